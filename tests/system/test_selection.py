"""What people type to select samples, and what they are told when nothing matches."""

from contextlib import closing

import pytest

from support.cli import perfrec, perfrec_json
from support.machine import Cgroup, in_cgroup, run
from support.recorders import Daemon
from support.workloads import EMIT, MARKS


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """emit ran in nginx.service, and python3 in pg.service, both below a cgroup that is no unit."""
    store = tmp_path_factory.mktemp("selection") / "store"
    with closing(Cgroup()) as cgroup, closing(Daemon(store, *MARKS, "-G", cgroup.path, "--label",
                                                     "role=database")) as daemon:
        for unit, command in (("nginx", (EMIT, "getsid", 10, 0)),
                              ("pg", ("/usr/bin/python3", "-c", "import os; os.getsid(0)"))):
            (cgroup.folder / f"{unit}.service").mkdir()
            run(*in_cgroup(cgroup.folder / f"{unit}.service", *command))
        daemon.stop()
        for unit in cgroup.folder.glob("*.service"):
            unit.rmdir()
    return store


def test_a_unit_that_can_be_selected_is_a_group_too(store):
    [event] = perfrec_json("report", store, "-u", "pg", "--group-by", "unit")["events"]
    assert [(group["name"], group["self"]["samples"]) for group in event["groups"]] == [("pg.service", 1)]


@pytest.mark.parametrize("verb", [("report",), ("dump",), ("flamegraph",), ("export", "--format", "rows")],
                         ids=lambda verb: verb[0])
@pytest.mark.parametrize("flags, message", [
    (("-u", "ngnix"), "No sample matches --unit ngnix.service; did you mean nginx.service?"),
    (("-u", "redis", "--comm", "emit"), "--unit redis.service; the samples have nginx.service, pg.service"),
    (("-u", "nginx", "--comm", "pyhton3"), "No sample matches --comm pyhton3; did you mean python3?"),
    (("-u", "nginx", "--comm", "python3", "-C", "0-4095"), "No sample matches all of --unit, --comm, though"),
    (("-G", "nginx.service"), "/nginx.service?"),
    (("-e", "cycles"), "No sample matches --event cycles; the samples have syscalls:sys_enter_getsid"),
    (("-p", "1"), "No sample matches --pid"),
    (("--label", "role=databse"), "No file matches --label role=databse; did you mean role=database?"),
    (("--host", "elsewhere.example.org"), "No file matches --host elsewhere.example.org; the files have "),
    (("--until", "-1h"), "Nothing is recorded for that time; the files cover"),
], ids=lambda value: " ".join(value) if isinstance(value, tuple) else "")
def test_the_filter_that_emptied_the_selection_is_named(store, verb, flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in perfrec(*verb, store, *flags, status=1).stderr


@pytest.mark.parametrize("words, message", [
    (["run"], "Unknown verb 'run'; see --help"),
    (["reprot"], "did you mean report?"),
    (["flame"], "did you mean flamegraph?"),
    (["report", "--colour"], "Unknown option --colour; see --help"),
    (["report", "--sinec"], "did you mean --since?"),
    (["export", "--format", "svg"], "choose folded, pprof or rows"),
])
def test_only_what_is_close_is_suggested(words, message):
    assert message in perfrec(*words, status=2).stderr
