"""perfrec dump: a window of a store, or of any perf.data files, as one file that perf reads."""

import os
import re
import select
import shlex
import shutil
import socket
import subprocess
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from judge import FORMATS, PLAIN, TIMER, build_id, marks_in, numbers_in, samples_in
from support.cli import PERFREC, now, perfrec, perfrec_json
from support.machine import BUILD, in_cgroup, run
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, EMIT, GAMMA, MARKS, SPIN, WORKLOADS

SAMPLES = BUILD.parent.parent / "shared/samples"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.data"


@pytest.fixture
def made_up(tmp_path):
    run(WORKLOADS / "made-up", tmp_path / "made-up.data")
    return tmp_path / "made-up.data"


def counts(path, pids):
    return Counter(sample.pid for sample in PerfFile(path).samples() if sample.pid in pids)


@pytest.mark.parametrize("compression", FORMATS.values(), ids=FORMATS)
@pytest.mark.extended
def test_window_over_three_files_and_the_open_one(secluded, emit, out, tmp_path, compression):
    recorder = secluded(*MARKS, *compression, "--label", "rack=7")
    outside = [emit(50)]
    recorder.rotate()
    outside.append(emit(50))
    since, inside = now(), []
    for _ in range(3):
        inside.append(emit(300))
        recorder.rotate()
    inside.append(emit(300))
    until = now()
    outside.append(emit(50))

    said = perfrec("--store", recorder.store, "dump", "--since", since, "--until", until, "-o", out).stderr
    assert "partly" not in said
    assert counts(out, inside + outside) == dict.fromkeys(inside, 300)
    assert numbers_in([out], inside[-1]) == list(range(300))
    assert perfrec_json("info", out)["labels"] == {"rack": "7"}
    perfrec("verify", out)

    log = run("sample_merger", f"--profile={out}", f"--binary={EMIT}", f"--output_file={tmp_path / 'merged'}",
              "--logtostderr").stderr
    read, mapped = map(int, re.search(r"(\d+) SAMPLE events, (\d+) of these were mapped", log).groups())
    assert read == len(PerfFile(out).samples()) and mapped >= 1200


@pytest.mark.parametrize("side_band", ["needed", "all"])
def test_exec_and_reused_pid_between_files(daemon, actor, out, side_band):
    recorder = daemon(*MARKS)
    one = actor(ALPHA)
    child = one.do("mark", "fork", f"exec {GAMMA}", "mark", "nap 50")
    one.do("exit")
    recorder.rotate()
    one.do(f"exec {BETA}", "mark", f"fork {child.pid}", "mark", "nap 50", "exit")
    recorder.stop()

    perfrec("dump", recorder.store, "--side-band", side_band, "-o", out)
    assert len({mark.function for mark in one.marks if mark.pid == child.pid}) == 2
    assert marks_in([out], one.pids) == one.marks


@pytest.mark.parametrize("compression", FORMATS.values(), ids=FORMATS)
def test_filters(daemon, emit, actor, cgroup, out, compression):
    cpu = max(os.sched_getaffinity(0))
    unit = cgroup.folder / "web.service"
    unit.mkdir()
    try:
        recorder = daemon(*MARKS, "-e", "syscalls:sys_enter_getppid", *compression)
        in_unit = emit(10, *in_cgroup(unit))
        in_parent, pinned = emit(10, *cgroup.wrap()), emit(10, "taskset", "-c", cpu)
        other_event, named = emit(10, kind="getppid"), actor(ALPHA).do("name fifteen-letters", "mark").pid
        recorder.stop()
    finally:
        unit.rmdir()

    def selected(*flags):
        perfrec("--store", recorder.store, "dump", *flags, "-o", out)
        return set(counts(out, {in_unit, in_parent, pinned, other_event, named}))

    assert selected("--cgroup", f"/sys/fs/cgroup{cgroup.path}/") == {in_unit, in_parent}
    assert selected("--unit", "web") == {in_unit}
    assert selected("--pid", f"{pinned},{named}") == {pinned, named}
    assert selected("--comm", "fifteen-letters-and-more") == {named}
    assert selected("--event", "*getppid", "--comm", "em*") == {other_event}
    assert pinned in selected("--cpu", cpu)
    assert {sample.cpu for sample in PerfFile(out).samples()} == {cpu}
    said = perfrec("dump", recorder.store, "-G", cgroup.path[:-1], "-o", out, status=1).stderr
    assert "No sample matches" in said


def test_restarts_unite_events(secluded, emit, out, tmp_path):
    store, pids = tmp_path / "store", []
    for rate, tracepoint in ((999, "getppid"), (499, "getsid")):
        recorder = secluded("-e", "cpu-clock", "-F", rate, "-e", f"syscalls:sys_enter_{tracepoint}/period=1/",
                            store=store)
        pids.append(emit(100, kind=tracepoint))
        run(SPIN, 30)
        files = recorder.stop()

    assert "nothing was recorded for" in perfrec("dump", store, "--compress", 3, "-o", out).stderr
    assert len(PerfFile(out).events()) == 3
    assert samples_in([out], "period", "stack") == samples_in(files, "period", "stack")
    perfrec("dump", store, "-e", "syscalls:*", "-o", out)
    assert numbers_in([out], pids[1]) == list(range(100))


def test_window_across_reloads(daemon, emit, actor, out, config):
    def write(*calls):
        config.write_text("[recording default]\ncount = 1\n" +
                          "".join(f"event = syscalls:sys_enter_{call}\n" for call in calls))

    write("getsid")
    recorder = daemon("--config", config)
    lasting, pids = actor(ALPHA), []
    for calls in (("getppid", "getsid"), ("getsid",)):
        lasting.do("mark")
        write(*calls)
        recorder.reload()
        pids += [emit(100, kind=call) for call in calls]
    lasting.do("mark")

    perfrec("--store", recorder.store, "dump", "-o", out)
    assert counts(out, pids) == dict.fromkeys(pids, 100)
    assert len(PerfFile(out).events()) == 2
    perfrec("verify", out)
    perfrec("--store", recorder.store, "dump", "-e", "*getsid", "-o", out)
    assert marks_in([out], lasting.pids) == lasting.marks


@pytest.fixture
def on_own_system(tmp_path):
    """Runs perfrec where run/ and lib/ are /run and /var/lib, under a systemd that runs no unit."""
    for folder in ("run/perfrecd", "run/systemd/system", "lib"):
        (tmp_path / folder).mkdir(parents=True)
    script = ('mount -n --bind "$0/lib" /var/lib && mount -n -t tmpfs none /sys/fs/cgroup && '
              'mount -n --bind "$0/run" /run && exec "$@"')
    return lambda *arguments: run("unshare", "-m", "sh", "-c", script, tmp_path, PERFREC, *arguments)


def test_flushes_the_systems_daemon_only_for_its_own_store(secluded, emit, on_own_system, out, tmp_path):
    recorder = secluded(*MARKS, "--socket", tmp_path / "run/perfrecd/control")
    (tmp_path / "link").symlink_to(recorder.store)
    since, pid = now(), emit(100)
    assert "partly" not in on_own_system("--store", tmp_path / "link", "dump", "--since", since, "-o", out).stderr
    assert counts(out, {pid}) == {pid: 100}

    with recorder.frozen():
        copy = shutil.copytree(recorder.store, tmp_path / "copy")
    assert "nothing after" in on_own_system("--store", copy, "dump", "--since", since, "-o", out).stderr


def test_reading_does_not_activate_a_stopped_service(daemon, emit, on_own_system, out, tmp_path):
    recorder = daemon(*MARKS, store=tmp_path / "lib/perfrecd")
    pid = emit(10)
    [path] = recorder.stop()
    with socket.socket(socket.AF_UNIX) as activator:
        activator.bind(str(tmp_path / "run/perfrecd/control"))
        activator.listen()
        for flags in ((), ("--store", "/var/lib/perfrecd")):
            assert path.name in on_own_system(*flags, "list").stdout
            on_own_system(*flags, "dump", "-o", out)
            assert counts(out, {pid}) == {pid: 10}
        assert not select.select([activator], [], [], 0)[0]


def test_a_file_for_each_boot(daemon, emit, out):
    recorder = daemon(*MARKS, *PLAIN)
    before = emit(10)
    recorder.rotate()
    after = emit(20)
    last = recorder.stop()[-1]
    last.write_bytes(re.sub(rb"boot_id=\w{32}", b"boot_id=" + b"0" * 32, last.read_bytes()))

    assert "2 boots" in perfrec("dump", recorder.store, "-o", out).stderr
    assert [counts(f"{out}.{n}", {before, after}) for n in (1, 2)] == [{before: 10}, {after: 20}]
    assert not out.exists()


def test_coverage_and_choice_of_recording(daemon, emit, out):
    recorder = daemon(*MARKS)
    pid = emit(10)
    recorder.stop()
    dump = ("--store", recorder.store, "dump", "-o", out)

    assert "the files cover 2" in perfrec(*dump, "--until", "-1h", status=1).stderr
    assert not out.exists()
    said = perfrec(*dump, "--since", "-1h", "--until", "+1h").stderr
    assert "nothing before" in said and "nothing after" in said
    (recorder.store / "default").rename(recorder.store / "one")
    perfrec(*dump)
    assert counts(out, {pid}) == {pid: 10}
    shutil.copytree(recorder.store / "one", recorder.store / "two")
    assert "one, two" in perfrec(*dump, status=2).stderr
    assert "one, two" in perfrec(*dump, "--recording", "three", status=1).stderr
    perfrec("dump", recorder.store, "-o", out)
    assert counts(out, {pid}) == {pid: 10}
    perfrec("dump", recorder.store, "--host", "elsewhere", "-o", out, status=1)


def test_beside_retention(secluded, background, out):
    recorder = secluded(*MARKS, "--rotate", "100ms", "--keep", "1s")
    emitter = background(EMIT, "getsid", 10**9, 2000)
    recorder.wait_until(lambda: run(PERFREC, "report", recorder.store, "-p", emitter.pid, check=False).stdout,
                        "the first samples")
    recorder.wait_for_files(1)
    oldest, dumps = recorder.files()[0], []

    def dump_once_more():
        perfrec("--store", recorder.store, "dump", "-p", emitter.pid, "-o", out)
        dumps.append(numbers_in([out], emitter.pid))
        return not oldest.exists() and len(dumps) >= 5

    recorder.wait_until(dump_once_more, "retention to delete the oldest file")
    assert all(numbers == list(range(numbers[0], numbers[-1] + 1)) for numbers in dumps)


def test_loss_is_carried_over(secluded, emit, out):
    recorder = secluded(*MARKS, "-m", 8)
    with recorder.frozen():
        emit(2000)
    emit(1)
    files = recorder.stop()
    perfrec("dump", recorder.store, "-o", out)
    assert PerfFile(out, lossy=True).lost() == sum(PerfFile(path, lossy=True).lost() for path in files) > 0


@pytest.mark.parametrize("flags", [TIMER + ("-g",), TIMER + ("-g", "-z"), ("-e", "{cpu-clock,page-faults}:S"),
                                   TIMER + ("-d", "--switch-events"), ("-e", "sched:sched_switch")], ids=" ".join)
@pytest.mark.extended
def test_converts_perfs_files(tmp_path, out, flags):
    theirs = tmp_path / "perf.data"
    run("perf", "record", "--no-buildid-cache", *flags, "-o", theirs, "--", "sh", "-c", f"{SPIN} 60; sleep 0.01")
    perfrec("dump", theirs, "-o", out)

    def script(path):
        text = PerfFile(path).ask("script", "--ns", "--no-inline", "-F", "comm,tid,time,period,event,ip,sym,dso")
        # Late in an exec the user frames are still the old program's. perf keeps its mappings, and we do not.
        return re.sub(r"(_sys_execve .*\n(?:.*kallsyms.*\n)*)(?:\t.*\n)*", r"\1", text)

    assert script(out) == script(theirs) != ""
    assert PerfFile(out).record_counts()["SWITCH"] == PerfFile(theirs).record_counts()["SWITCH"]
    if flags == TIMER + ("-g",):
        assert (build_id(SPIN), str(SPIN)) in PerfFile(out).build_ids()


def test_merges_files_that_overlap(secluded, actor, out):
    recorders = [secluded(*MARKS), secluded("-e", "syscalls:sys_exit_getsid", "-c", 1)]
    actor(ALPHA).do(*["mark"] * 20, f"exec {BETA}", "mark", "nap 50")
    files = [path for recorder in recorders for path in recorder.stop()]
    perfrec("dump", *files, files[0], "-o", out)
    assert samples_in([out], "stack") == sorted(samples_in(files, "stack"), key=lambda sample: sample.time_ns)


def test_samples_of_other_versions(out):
    if not SAMPLES.is_dir():
        pytest.skip(f"there is no {SAMPLES}")
    expected = re.findall(r"^\| (perf\.data\S+) \| (\d+) ", (SAMPLES / "README.md").read_text(), re.M)
    assert expected
    for name, count in expected:
        perfrec("dump", SAMPLES / name, "-o", out)
        theirs, ours = (run("perf", "script", "-f", "-F", "comm,tid,event,ip,dso", "-i", path).stdout.splitlines()
                        for path in (SAMPLES / name, out))
        assert sorted(ours) == sorted(theirs) and len(ours) == int(count)


def test_streams(made_up, out):
    perfrec("dump", made_up, "-o", out)
    piped = subprocess.run([PERFREC, "dump", "-", "-o", "-"], input=made_up.read_bytes(), capture_output=True)
    assert piped.stdout == out.read_bytes()
    assert b"not perf's pipe format" in piped.stderr


def test_failure_leaves_files_alone(made_up, out, tmp_path):
    content = made_up.read_bytes()
    (tmp_path / "link").symlink_to(made_up)
    assert "is an input" in perfrec("dump", made_up, "-o", tmp_path / "link", status=2).stderr
    out.write_text("earlier")
    refused = run("prlimit", "--fsize=2000", PERFREC, "dump", made_up, "-o", out, check=False)
    assert refused.returncode == 1 and "too large" in refused.stderr
    assert (made_up.read_bytes(), out.read_text()) == (content, "earlier")
    assert not list(tmp_path.glob(".*"))

    (tmp_path / "perf.data").write_text("earlier")
    run("sh", "-c", f"cd {shlex.quote(str(tmp_path))} && {PERFREC} dump made-up.data")
    assert (tmp_path / "perf.data.old").read_text() == "earlier"


def test_damage_gives_what_precedes_it(secluded, emit, out):
    recorder = secluded(*MARKS, *PLAIN)
    pid = emit(2000)
    [path] = recorder.stop()
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle:middle + 4096] = bytes(4096)
    path.write_bytes(content)
    assert "at offset" in perfrec("dump", path, "-o", out, status=1).stderr
    assert 0 < counts(out, {pid})[pid] < 2000


@pytest.mark.parametrize("text, meaning", {
    "2026-12-25 03:12": "2026-12-25 03:12:00.000 CET",
    " Fri 26-12-25 03:12:05.25 UTC": "2026-12-25 04:12:05.250 CET",
    "2026-07-01": "2026-07-01 00:00:00.000 CEST",
    "2026-12-25T03:12:00.5-05:00": "2026-12-25 09:12:00.500 CET",
    "2026-12-25t03:12:00z": "2026-12-25 04:12:00.000 CET",
    "2026-12-25 12:00 Asia/Tokyo": "2026-12-25 04:00:00.000 CET",
    "2026-10-25 02:30 CEST": "2026-10-25 02:30:00.000 CEST",
    "20261229T031000Z": "2026-12-29 04:10:00.000 CET",
    "20261229T031000.25Z": "2026-12-29 04:10:00.250 CET",
    "20261229T0310": "2026-12-29 03:10:00.000 CET",
    "store/default/20261229T031000.123456Z.perf.data": "2026-12-29 04:10:00.123 CET",
    "2026-12-29 03:10 -05:00": "2026-12-29 09:10:00.000 CET",
    "2026-12-29 03:10:00-05:00": "2026-12-29 09:10:00.000 CET",
    "2026-12-29-03:10": "could be a time or a UTC offset",
    "03:10-03:15": "could be a time or a UTC offset",
    "2026-12-29 03:10-03:15": "could be a time or a UTC offset",
    "20261329T031000Z": "is not a time",
    "@1798168320.5": "2026-12-25 04:12:00.500 CET",
    "2026-10-25 02:30": "comes twice",
    "2026-03-29 02:30": "no such day or local time",
    "2026-02-30": "no such day",
    "Mon 2026-12-25": "no such day",
    "@1798168320500": "takes seconds",
    "03:12 pm": "is not a time",
    "5min": "is not a time",
}.items())
def test_when(monkeypatch, text, meaning):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    if "Asia" in text and not Path("/usr/share/zoneinfo/Asia/Tokyo").exists():
        meaning = "is not a time"
    assert meaning in perfrec("dump", "--since", text, "--until", "@1", status=2).stderr


@pytest.mark.parametrize("text, offset_s", {
    "now": 0, "-5min": -300, "1h 30min ago": -5400, "+2s": 2, "-1m": -60, "-5MIN": -300,
    "-1M": -2629800, "2M ago": -5259600, "-1M 1m": -2629860,  # as systemd counts a month
}.items())
def test_relative_when(monkeypatch, text, offset_s):
    monkeypatch.setenv("TZ", "UTC")
    before = time.time()
    said = perfrec("dump", "--since", text, "--until", "@1", status=2).stderr
    meant = datetime.fromisoformat(re.search(r"--since \((.*) UTC\)", said)[1] + "Z").timestamp()
    assert before - 0.002 <= meant - offset_s <= time.time()
