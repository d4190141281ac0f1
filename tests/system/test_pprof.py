"""perfrec export --format pprof, as go tool pprof reads it."""

import gzip
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from judge import PLAIN, TIMER, build_id
from support.cli import PERFREC, perfrec, perfrec_json
from support.machine import Cgroup, in_cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import SPIN

pytestmark = pytest.mark.extended

CONTAINER = "0123456789abcdef" * 4
POD = "11111111-2222-4333-8444-abcdefabcdef"
NAMES = {b"a\xff": r"a\xff", b"a\xfe": r"a\xfe", rb"a\xff": r"a\x5cxff", b"b\n\x1b[2J": r"b\x0a\x1b[2J",
         rb"c\x2d": r"c\x2d", "é".encode(): "é"}


def pprof(path, *flags):
    result = run("go", "tool", "pprof", "-symbolize=none", *flags, path)
    assert not result.stderr.replace("Main binary filename not available.", "").strip()
    return result.stdout


def export(source, target, *flags):
    perfrec("export", "--format", "pprof", "-o", target, *flags, source)
    return target


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pprof")
    with closing(Cgroup(suffix=".service")) as cgroup:
        inner = cgroup.folder / f"pod{POD}" / CONTAINER
        inner.mkdir(parents=True)
        try:
            with closing(Daemon(folder / "store", *TIMER, "-G", cgroup.path, "-e", "page-faults", *PLAIN,
                                "--label", "host=blue")) as daemon:
                run(*in_cgroup(inner, SPIN, 200))
                for name in NAMES:
                    run(*cgroup.wrap(shutil.copy(SPIN, folder / os.fsdecode(name)), 30))
                [data] = daemon.stop()
        finally:
            inner.rmdir()
            inner.parent.rmdir()
    return SimpleNamespace(data=data, unit=cgroup.folder.name, profile=export(data, folder / "all.pb.gz"))


def test_report_keeps_the_same_names_apart(recorded):
    event = perfrec_json("report", "--group-by", "process", recorded.data)["events"][0]
    assert set(NAMES.values()) <= {group["name"] for group in event["groups"]}


def test_folded_stacks_keep_the_same_names_apart(recorded):
    lines = perfrec("export", "--format", "folded", recorded.data).stdout.splitlines()
    assert {name.replace(";", r"\x3b") for name in NAMES.values()} <= {line.split(";")[0] for line in lines}


def test_counts_per_function_are_perfs(recorded):
    samples = PerfFile(recorded.data).ask("report", "--stdio", "--no-children", "-g", "none", "--comms", "spin",
                                          "--dsos", "spin", "-F", "sample,sym").split("page-faults")[0]
    expected = Counter({name: int(count) for count, name in re.findall(r"(\d+) +\[\.\] ([a-z_]\w*)", samples)})
    assert expected.total() > 20
    top = pprof(recorded.profile, "-top", "-noinlines", "-nodefraction=0", "-sample_index=0",
                "-tagfocus=process=^spin$")
    found = {row[5]: int(row[0]) for row in map(str.split, top.split("cum%\n")[1].splitlines())}
    assert {name: found.get(name) for name in expected} == expected


def test_types_mappings_and_lines(recorded, tmp_path):
    raw = pprof(recorded.profile, "-raw")
    assert re.search(r"cpu-clock\S*/nanoseconds\[dflt\] page-faults\S*_samples/count page-faults\S*/count", raw)
    assert re.search(rf"{re.escape(str(SPIN))} {build_id(SPIN)} \[FN\]", raw)
    assert re.search(r"0x[0-9a-f]+ M=\d+ \w+ \S*spin\.c:[1-9]", raw)
    assert re.search(r"^Time: 2\d{3}-.*\nDuration: ", raw, re.M)

    raw = pprof(export(recorded.data, tmp_path / "cpu.pb.gz", "--event", "cpu-clock"), "-raw")
    assert "PeriodType: cpu nanoseconds\nPeriod: 1001001\n" in raw
    assert "samples/count cpu/nanoseconds[dflt]\n" in raw


def test_labels_keep_hostile_names_apart(recorded):
    tags = {block.split(":")[0].strip(): set(re.findall(r"%\): (.*)", block))
            for block in pprof(recorded.profile, "-tags").split("\n\n")}
    assert tags["process"] >= set(NAMES.values())
    assert tags["container"] == {CONTAINER} and tags["pod"] == {POD}
    assert tags["host"] == {os.uname().nodename} and tags["label.host"] == {"blue"}
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert {one.replace("-", "") for one in tags["boot_id"]} == {boot_id.replace("-", "")}


def test_a_pipe_gets_it_and_a_terminal_does_not(recorded):
    command = [PERFREC, "export", "--format", "pprof", recorded.data]
    piped = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    assert gzip.decompress(piped) == gzip.decompress(recorded.profile.read_bytes())

    ours, theirs = os.openpty()
    with open(ours, "rb"), open(theirs, "wb") as terminal:
        refused = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, text=True)
    assert refused.returncode != 0 and "terminal" in refused.stderr


@pytest.mark.parametrize("key, name", [("process", "spin"), ("unit", None), ("container", CONTAINER), ("pod", POD)])
def test_report_groups_as_the_labels_do(recorded, key, name):
    name = name or recorded.unit
    [event] = perfrec_json("report", recorded.data, "--event", "cpu-clock", "--group-by", key)["events"]
    [samples] = [group["self"]["samples"] for group in event["groups"] if group["name"] == name]
    labelled = re.search(rf"([\d.]+) \(.*%\): {re.escape(name)}$",
                         pprof(recorded.profile, "-tags", "-sample_index=0", f"-tagshow=^{key}$"), re.M)
    assert 20 < samples == float(labelled[1]) <= event["samples"]
    assert (samples == event["samples"]) == (key == "unit")
    assert sum(group["self"]["samples"] for group in event["groups"]) == event["samples"]


@pytest.mark.parametrize("verb", [("export", "--format", "pprof"), ("flamegraph",), ("dump",)])
def test_an_input_outside_the_window_is_not_replaced(recorded, daemon, cgroup, tmp_path, verb):
    old = tmp_path / "old.data"
    perfrec("dump", recorded.data, "-o", old)
    content = old.read_bytes()
    recorder = daemon(*TIMER, "-G", cgroup.path, *PLAIN)
    since = f"@{time.time():.6f}"
    run(*cgroup.wrap(SPIN, 30))
    [new] = recorder.stop()
    refused = subprocess.run([PERFREC, *verb, "--since", since, "-o", old, old, new],
                             capture_output=True, text=True)
    assert refused.returncode != 0 and "is an input" in refused.stderr
    assert old.read_bytes() == content
