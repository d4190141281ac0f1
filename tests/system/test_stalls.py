"""Stalls at the defaults, and the sleeps that predate a capture."""

import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from support.capture import capture_command
from support.cli import PERFREC, folded, now, perfrec
from support.go import Go
from support.machine import BUILD, Cgroup, run
from support.perf import PerfFile
from support.programs import postgresql_programs
from support.runtimes import JAVA, NODE, PYTHON
from support.table_lock import database
from support.workloads import CROWD, STUCK

BLOCKED = BUILD.parent / "tests/workloads/blocked"
S = 10**9


def waited_ns(pattern, *selection):
    """Below the functions that match."""
    result = run(PERFREC, "export", "--format", "folded", "--time", "off-cpu", *selection, check=False)
    return 1000 * sum(int(line.split()[-1]) for line in result.stdout.splitlines() if re.search(pattern, line))


def wait_for_stalls(recorder, least_ns, pattern, *selection):
    def has_enough():
        time.sleep(0.3)  # each look has the daemon write what it holds
        return waited_ns(pattern, "--store", recorder.store, *selection) >= least_ns

    recorder.wait_until(has_enough, f"{least_ns} ns below {pattern}")


def only(connections):
    return [f"--pid={connection.pid}" for connection in connections]


def span_ns(since, until):
    return int(until.strip("@").replace(".", "")) - int(since.strip("@").replace(".", ""))


def capture_second(recorder, cgroup, folder):
    run(*capture_command(recorder, folder / "capture", "--off-cpu", "-G", cgroup.path, "--duration", "1s"))
    return folder / "capture"


def sleeps_by_thread(path):
    sleeps = Counter()
    for sample in PerfFile(path).samples("period"):
        if sample.event == "offcpu-time":
            sleeps[sample.tid] += sample.period
    return sleeps


@pytest.mark.parametrize("load", ["quiet", pytest.param("pgbench", marks=pytest.mark.extended)])
def test_backends_that_wait_for_a_table(daemon, cgroup, tmp_path, load):
    with database(cgroup) as server:
        pooled = [server.connect() for _ in range(4)]
        for connection in pooled:
            connection.ask("SELECT count(*) FROM orders")
        if load == "pgbench":
            pgbench = postgresql_programs() / "pgbench"
            run(pgbench, "--initialize", server.address)
            server.program.repeat(pgbench, "--client", 8, "--time", 3600, server.address)
        recorder = daemon("-G", cgroup.path)
        server.compute()
        fresh = [server.connect() for _ in range(4)]
        waiters = only(pooled + fresh)

        with server.locked(pooled + fresh) as waited:
            wait_for_stalls(recorder, 8 * 2 * S, "LockAcquire")
            since = now()
            capture = capture_second(recorder, cgroup, tmp_path)
            until = now()
            wait_for_stalls(recorder, 8 * 4 * S, "LockAcquire")
            recorder.rotate()
            n_earlier = len(recorder.files())
            wait_for_stalls(recorder, 8 * 5.5 * S, "LockAcquire")
        files = recorder.stop()

    for connections in (pooled, fresh):
        whole_ns = waited_ns("PostgresMain;.*;LockAcquire.*;ProcSleep", *files, *only(connections))
        assert 0.8 * waited.least_ns / 2 <= whole_ns <= waited.most_ns / 2
    # A change of the rate begins a file too.
    assert waited_ns("LockAcquire", *files[:n_earlier]) >= 8 * 4 * S
    assert waited_ns("LockAcquire", *files[n_earlier:]) > 0

    window = ("--since", since, "--until", until)
    perfrec("dump", "--store", recorder.store, *window, "--output", tmp_path / "dump")
    in_window_ns = waited_ns("LockAcquire", *files, *window, *waiters)
    assert 0.5 <= in_window_ns / (8 * span_ns(since, until)) <= 1.001
    assert waited_ns("LockAcquire", tmp_path / "dump", *waiters) == in_window_ns

    assert 0.95 * 8 * S <= waited_ns("LockAcquire", capture, *waiters) <= 8 * span_ns(since, until)

    # Stock perf has the CPU's samples, and nothing else.
    for path in files:
        stock = PerfFile(path)
        assert list(stock.events()) == ["cpu-clock"]
        assert {sample.event for sample in stock.samples()} <= {"cpu-clock"}
    assert sum(len(PerfFile(path).samples()) for path in files) == sum(folded(*files).values())
    perfrec("verify", *files)


def test_a_mutex_through_a_pause_and_a_reload(daemon, background, own, cgroup, config):
    config.write_text(f"[recording default]\ncgroup = {cgroup.path}\n"
                      f"[recording without]\ncgroup = {cgroup.path}\nstalls = no\n"
                      f"[recording faults]\ncgroup = {cgroup.path}\nevent = page-faults\ncount = 1000\n")
    idle = background(*cgroup.wrap(CROWD, 0, 2))
    idle.read_line()
    recorder = daemon("--config", config)
    start_ns = time.monotonic_ns()
    outsider = background(*own(Cgroup()).wrap(STUCK, 1))
    stuck = background(*cgroup.wrap(STUCK, 1))
    stopped = background(*cgroup.wrap("sh", "-c", "echo; while :; do :; done"))
    stopped.read_line()
    os.kill(stopped.pid, signal.SIGSTOP)
    wait_for_stalls(recorder, S, "wait_for_mutex;.*mutex_lock")
    wait_for_stalls(recorder, S, "retry_mutex")

    perfrec("--store", recorder.store, "pause")
    paused = now()
    time.sleep(1)
    resuming = now()
    perfrec("--store", recorder.store, "resume")
    wait_for_stalls(recorder, S, "wait_for_mutex", "--since", now())
    config.write_text(config.read_text().replace("]\n", "]\nfreq = 49\n", 1))
    recorder.reload()
    wait_for_stalls(recorder, S, "wait_for_mutex", "--since", now())
    stuck.finish()
    recorded_ns = time.monotonic_ns() - start_ns - span_ns(paused, resuming)
    files = recorder.stop()

    assert 0.5 * recorded_ns <= waited_ns("wait_for_mutex", *files) <= recorded_ns
    assert waited_ns("retry_mutex", *files) <= recorded_ns
    assert waited_ns("", *files, "--pid", stopped.pid) > 0
    assert waited_ns("take_naps", *files) == 0
    assert waited_ns("", *files, "--pid", outsider.pid, "--pid", idle.pid) == 0
    assert waited_ns("", *recorder.files("without")) == waited_ns("", *recorder.files("faults")) == 0


def test_a_thread_that_cannot_be_killed_holds_up_no_stop(daemon, background, cgroup, stall_fs):
    (stall_fs.source / "file").touch()
    recorder = daemon("-G", cgroup.path)
    with stall_fs.stalled():
        reader = background(*cgroup.wrap("cat", stall_fs.path / "file"))
        wait_for_stalls(recorder, S, "open", "--pid", reader.pid)
        recorder.stop()
        assert stall_fs.held() == [reader.pid] and reader.process.poll() is None


@pytest.mark.parametrize("language", ["python", *(pytest.param(name, marks=pytest.mark.extended)
                                                  for name in ("java", "node", "go"))])
def test_a_stall_has_its_languages_frames(daemon, background, cgroup, tmp_path, language):
    command = {"python": [PYTHON, BLOCKED / "stuck.py"], "node": [NODE, BLOCKED / "stuck.js"],
               "java": [JAVA, "-cp", tmp_path, "Stuck"], "go": [tmp_path / "stuck"]}[language]
    if language == "java":
        run("javac", "-d", tmp_path, BLOCKED / "Stuck.java")
    elif language == "go":
        Go("go", tmp_path / "cache").build("blocked/stuck.go", tmp_path / "stuck")
    frames = r"outer[^;]*;[^;]*inner"

    recorder = daemon("-G", cgroup.path)
    background(*cgroup.wrap(*command))
    wait_for_stalls(recorder, S, frames)
    recorder.stop()

    # This daemon has never seen it run.
    recorder = daemon("-G", cgroup.path)
    assert waited_ns(frames, "--store", recorder.store, capture_second(recorder, cgroup, tmp_path)) >= 0.95 * S


@pytest.mark.alone
def test_thousands_are_too_many_for_stalls_and_not_for_a_capture(daemon, background, cgroup, tmp_path):
    recorder = daemon("-G", cgroup.path)
    workloads = []
    for _ in range(10):
        workloads.append(background(*cgroup.wrap(STUCK, 200)))
        workloads[-1].read_line()
    recorder.wait_for_log("some stalls are missing")

    start_ns = time.monotonic_ns()
    capture = capture_second(recorder, cgroup, tmp_path)
    most_ns = time.monotonic_ns() - start_ns
    sleeps = sleeps_by_thread(capture)

    for workload in workloads:
        tids = [int(task.name) for task in Path(f"/proc/{workload.pid}/task").iterdir()]
        assert sum(S <= sleeps[tid] for tid in tids) >= 201 and all(sleeps[tid] <= most_ns for tid in tids)
    assert waited_ns("clone.*;wait_for_mutex", capture) >= 2000 * S
    assert "some stalls are missing" in perfrec("info", recorder.stop()[-1]).stdout
