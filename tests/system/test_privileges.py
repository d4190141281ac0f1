"""What the daemon keeps of its privileges, what it does with fewer, and who can read its files."""

import grp
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from judge import assert_build_ids, marks_in
from support import recorders
from support.machine import run, task_status
from support.perf import PerfFile
from support.recorders import HELPERS, PERFRECD
from support.workloads import ALPHA, MARKS

BITS = {"dac_override": 1, "dac_read_search": 2, "setpcap": 8, "ipc_lock": 14, "sys_ptrace": 19, "sys_admin": 21,
        "syslog": 34, "perfmon": 38, "bpf": 39, "checkpoint_restore": 40}
FIXED = {"perfmon", "sys_ptrace", "dac_read_search", "checkpoint_restore", "syslog", "ipc_lock", "bpf"}
USER, GROUP = 64123, 64124


def mask(names):
    return sum(1 << BITS[name] for name in names)


def as_user(names):
    listed = "-all" + "".join(f",+{name}" for name in names)
    return ["setpriv", f"--reuid={USER}", f"--regid={GROUP}", "--clear-groups", f"--bounding-set={listed}",
            f"--inh-caps={listed}", f"--ambient-caps={listed}"]


@pytest.fixture(scope="module")
def needed():
    """The fixed set, and CAP_SYS_ADMIN if stock perf cannot do without it either."""
    probe = run("setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all", "perf", "stat", "-a", "-e", "cpu-clock",
                "true", check=False)
    return FIXED if probe.returncode == 0 else FIXED | {"sys_admin"}


@pytest.fixture
def start(daemon):
    return lambda store, *wrapper: daemon(*MARKS, store=store, wrapper=wrapper)


@pytest.fixture
def home(tmp_path):
    """Another user's folder."""
    (tmp_path / "home").mkdir(0o700)
    os.chown(tmp_path / "home", USER, GROUP)
    return tmp_path / "home"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Copies to run instead, whose modes do not depend on the checkout's."""
    folder = tmp_path / "programs"
    folder.mkdir()
    for name in "perfrecd", *HELPERS:
        shutil.copy(PERFRECD.with_name(name), folder)
        (folder / name).chmod(0o755)
    monkeypatch.setattr(recorders, "PERFRECD", folder / "perfrecd")
    return folder


def assert_holds(recorder, names):
    with recorder.frozen_with_helpers() as helpers:
        threads = list(map(task_status, Path(f"/proc/{recorder.process.pid}/task").iterdir()))
        assert {int(task_status(helper)["CapPrm"], 16) for helper in helpers} == {0}
    assert len(threads) > 3
    for fields in threads:
        assert [int(fields[key], 16) for key in ("CapPrm", "CapEff", "CapBnd")] == [mask(names)] * 3
        assert [int(fields[key], 16) for key in ("CapInh", "CapAmb", "NoNewPrivs")] == [0, 0, 1]


def assert_records(recorder, actor):
    one = actor(ALPHA)
    one.do("mark")
    files = recorder.stop()
    # perf reads only the files of its user and of root.
    copy = Path(shutil.copy(*files, recorder.store / "copy"))
    assert marks_in([copy], one.pids) == one.marks
    assert_build_ids(PerfFile(copy), ALPHA, ALPHA)


def owner_and_mode(path):
    info = path.stat()
    return info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode)


def test_root_keeps_the_fixed_set(start, actor, tmp_path, needed, programs):
    recorder = start(tmp_path / "store", "setpriv", "--inh-caps=+chown,+syslog", "--ambient-caps=+chown,+syslog")

    assert_holds(recorder, needed)
    assert_records(recorder, actor)
    assert "Without" not in recorder.log()


def test_the_service_user_drops_what_the_debian_drop_in_adds(start, actor, home, needed, programs):
    recorder = start(home, *as_user(FIXED | {"sys_admin", "setpcap"}))

    assert_holds(recorder, needed)
    assert_records(recorder, actor)
    assert "Without" not in recorder.log()


def test_the_service_user_names_what_root_already_runs(start, actor, home, needed, programs):
    one = actor(ALPHA)
    recorder = start(home, *as_user(needed))
    one.do("mark")

    assert marks_in([Path(shutil.copy(*recorder.stop(), home / "copy"))], one.pids) == one.marks


def test_the_service_user_stores_a_deleted_binary_of_root(secluded, actor, home, needed, programs, tmp_path):
    app = Path(shutil.copy(ALPHA, tmp_path / "app"))
    app.chmod(0o700)
    one = actor(app)
    app.unlink()
    recorder = secluded(*MARKS, store=home, wrapper=as_user(needed))
    one.do("mark")
    recorder.stop()

    assert ALPHA.read_bytes() in [path.read_bytes() for path in home.glob("symbols/.build-id/*/*/elf")]


def test_sys_admin_stands_in_for_perfmon(start, actor, tmp_path, programs):
    recorder = start(tmp_path / "store", "setpriv", "--bounding-set=-perfmon")

    assert_holds(recorder, FIXED - {"perfmon"} | {"sys_admin"})
    assert_records(recorder, actor)
    assert "Keeping CAP_SYS_ADMIN" in recorder.log()


@pytest.mark.parametrize("missing", sorted(FIXED - {"perfmon"}))
def test_a_missing_capability_is_told_once(start, actor, tmp_path, needed, programs, missing):
    recorder = start(tmp_path / "store", "setpriv", f"--bounding-set=-{missing}")
    assert_holds(recorder, needed - {missing})
    one = actor(ALPHA)
    one.do("mark")

    assert [sample.pid for sample in PerfFile(*recorder.stop()).samples()].count(one.pid) == 1
    covered = missing in ("checkpoint_restore", "bpf") and "sys_admin" in needed
    assert recorder.log().count("Without") == recorder.log().count(f"Without CAP_{missing.upper()},") == 1 - covered


@pytest.mark.parametrize("umask", ["000", "077"])
def test_modes_do_not_follow_the_umask(start, tmp_path, umask):
    store = tmp_path / "store"
    [file] = start(store, "sh", "-c", f'umask {umask} && exec "$@"', "sh").stop()

    group = next((group.gr_gid for group in grp.getgrall() if group.gr_name == "perfrec"), os.getegid())
    assert owner_and_mode(file) == (0, group, 0o640)
    assert owner_and_mode(store) == owner_and_mode(file.parent) == (0, group, 0o750)


def test_root_gives_its_files_to_the_operators(start, tmp_path):
    (tmp_path / "group").write_text(f"perfrec:x:{GROUP}:\n")
    script = 'mount --bind "$0" /etc/group && exec "$@"'
    [file] = start(tmp_path / "store", "unshare", "--mount", "sh", "-c", script, tmp_path / "group").stop()

    assert owner_and_mode(file) == (0, GROUP, 0o640)


@pytest.mark.parametrize("below", [".", "new/store"])
def test_root_writes_as_the_owner_of_the_folder(start, actor, home, needed, programs, below):
    recorder = start(home / below)

    assert_holds(recorder, needed)
    with recorder.frozen_with_helpers() as helpers:
        assert {uid for helper in helpers for uid in task_status(helper)["Uid"].split()} == {"0"}
    assert_records(recorder, actor)
    user, group, mode = owner_and_mode(*recorder.files())
    assert (user, mode) == (USER, 0o640)
    assert (group == GROUP) == (below == ".")


def test_the_owner_of_a_public_folder_gets_nothing(start, home):
    home.chmod(0o1777)

    assert start(home / "store").stop()[0].stat().st_uid == 0


def test_root_makes_a_store_in_a_read_only_folder(start, tmp_path, needed, programs):
    (tmp_path / "root").mkdir(0o550)
    recorder = start(tmp_path / "root/store")

    assert_holds(recorder, needed)
    assert recorder.stop()


@pytest.mark.parametrize("obstacle", ["home/default", "programs/perfrecd-elf", "programs/perfrecd-frames"])
def test_root_overrides_modes_only_where_it_must(start, actor, tmp_path, home, needed, programs, obstacle):
    if not (tmp_path / obstacle).exists():
        (tmp_path / obstacle).mkdir()
    (tmp_path / obstacle).chmod(0o700)
    recorder = start(home)

    assert_holds(recorder, needed | {"dac_override"})
    assert_records(recorder, actor)
    assert obstacle in recorder.log()


def test_a_passed_socket_does_not_reach_the_helper(start, tmp_path):
    path = tmp_path / "control"
    script = ("import os, socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen();"
              "assert s.fileno() == 3; s.set_inheritable(True);"
              "os.environ.update(LISTEN_FDS='1', LISTEN_FDNAMES='control', LISTEN_PID=str(os.getpid()));"
              "os.execv(sys.argv[2], sys.argv[2:])")
    recorder = start(tmp_path / "store", sys.executable, "-c", script, path)
    passed = os.readlink(f"/proc/{recorder.process.pid}/fd/3")

    assert passed.startswith("socket:")
    with recorder.frozen_with_helpers() as helpers:
        held = [os.readlink(fd) for helper in helpers for fd in (helper / "fd").iterdir()]
    assert held and passed not in held
    assert recorder.stop()
