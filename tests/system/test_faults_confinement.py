"""Cgroups that come and go, tight limits, and pid namespaces."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from judge import TIMER, marks_in, numbers_in, samples_in, work_function
from support.machine import run, wait_until
from support.perf import PerfFile
from support.recorders import FRAME_POINTERS, PERFRECD, Daemon
from support.workloads import ALPHA, BETA, GAMMA, MARKS

N_CPUS = os.sysconf("SC_NPROCESSORS_ONLN")
TICK_S = 0.5
OWN_PIDS = ("unshare", "--pid", "--fork", "--kill-child")


def test_a_cgroup_that_is_absent_then_made_removed_and_made_again(daemon, actor, cgroup):
    cgroup.folder.rmdir()
    try:
        recorder = daemon(*MARKS, "-G", cgroup.path)
    finally:
        cgroup.folder.mkdir()
    assert "does not exist" in recorder.log()
    outsider, members = actor(GAMMA), []
    for life, program in enumerate([ALPHA, BETA], 1):
        wait_until(lambda: recorder.log().count("Recording cgroup") == life, "the cgroup to be noticed")
        recorder.rotate()
        members.append(actor(*cgroup.wrap(program)))
        for one in members[-1], outsider:
            one.do("mark", "mark")
        members[-1].finish()
        cgroup.close()
        cgroup.folder.mkdir()
    files = recorder.stop()

    first, second = members
    assert marks_in(files, first.pids | second.pids | outsider.pids) == first.marks + second.marks
    assert sum(PerfFile(path).report("cgroup")[cgroup.path,] for path in files if samples_in([path])) == 4


def test_a_new_cgroup_does_not_wait_for_a_tick(daemon, cgroup):
    recorder = daemon(*MARKS, "-G", cgroup.path)

    def noticed_between_ticks():
        absences, lives = (recorder.log().count(text) for text in ("does not exist", "Recording cgroup"))
        cgroup.folder.rmdir()
        try:
            recorder.wait_for_log("does not exist", absences + 1)
            time.sleep(TICK_S - time.monotonic() % TICK_S + 0.05)
        finally:
            cgroup.folder.mkdir()
        next_tick_s = (time.monotonic() // TICK_S + 1) * TICK_S
        recorder.wait_for_log("Recording cgroup", lives + 1)
        return time.monotonic() < next_tick_s - 0.05

    wait_until(noticed_between_ticks, "a cgroup to be noticed before the next tick")


def test_each_descriptor_limit_gives_a_recording_or_names_the_limit(tmp_path):
    outcomes = {}
    for limit in range(12, 4096, 2):
        store = tmp_path / str(limit)
        result = run("prlimit", f"--nofile={limit}", PERFRECD, *FRAME_POINTERS, "--output", store, *TIMER,
                     "--duration", "10ms", check=False)
        outcomes[limit] = result.returncode, result.stderr
        if result.returncode == 0:
            [path] = store.glob("default/*.perf.data")
            assert "cpu-clock" in PerfFile(path).events()
            if "Too many open files" not in result.stderr:
                break

    assert outcomes.pop(limit)[0] == 0 and outcomes
    assert {limit: (status, log) for limit, (status, log) in outcomes.items()
            if status not in (0, 1) or "ulimit -n" not in log} == {}


def short_of_locked_memory():
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 0:
        pytest.skip("at this paranoid level the kernel does not limit rings")
    return "prlimit", f"--memlock={N_CPUS << 20}", "setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"


def test_a_low_memlock_limit_shrinks_the_rings(secluded, emit):
    recorder = secluded(*MARKS, wrapper=short_of_locked_memory())
    pid = emit(500)

    assert numbers_in(recorder.stop(), pid) == list(range(500))
    # Half of the limit is free for them, so an attempt that failed has left nothing locked.
    assert re.search("rings have (512 KiB|1 MiB) instead of .*memlock", recorder.log())


def test_a_low_memlock_limit_refuses_rings_of_a_chosen_size(tmp_path):
    result = run(*short_of_locked_memory(), PERFRECD, *FRAME_POINTERS, "--output", tmp_path, "-m", "16M",
                 "--duration", "1s", check=False)

    assert result.returncode == 1
    assert "CAP_IPC_LOCK" in result.stderr and "ulimit -l" in result.stderr


class ContainedDaemon(Daemon):
    """The first process of a pid namespace."""

    def __init__(self, store, *flags):
        super().__init__(store, *flags, wrapper=(*OWN_PIDS, "--mount-proc"))
        self.pid = int(run("ps", "--ppid", self.process.pid, "-o", "pid=").stdout)
        self.enter = ("nsenter", "--target", self.pid, "--pid", "--mount")

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        return self.wait()


def test_inside_a_pid_namespace(own, actor, cgroup, tmp_path):
    recorder = own(ContainedDaemon(tmp_path / "store", *MARKS, "-G", cgroup.path))
    inside, outside = actor(*cgroup.wrap(*recorder.enter, ALPHA)), actor(*cgroup.wrap(BETA))
    inside.do("mark", "fork", f"exec {GAMMA}", "mark", "nap 50", "exit", "mark")
    outside.do("mark", "mark")
    inside.finish()
    files = recorder.stop()

    assert marks_in(files, inside.pids) == inside.marks
    assert [(sample.pid, work_function(sample)) for sample in samples_in(files, "stack")
            if sample.pid not in inside.pids] == [(0, "[unknown]")] * 2
    assert "pid namespace" in recorder.log()


def test_another_namespaces_proc_is_refused(tmp_path):
    result = run(*OWN_PIDS, PERFRECD, *FRAME_POINTERS, "--output", tmp_path, "--duration", "1s", check=False)

    assert result.returncode == 1
    assert "another pid namespace" in result.stderr


@pytest.mark.alone
@pytest.mark.extended
def test_a_fork_storm_that_reuses_three_pids(own, actor, cgroup, tmp_path):
    recorder = own(ContainedDaemon(tmp_path / "store", *MARKS, "-G", cgroup.path, "--rotate", "200ms"))
    one = actor(*cgroup.wrap(*recorder.enter, "setarch", "--addr-no-randomize", ALPHA))
    truth = []
    for turn in range(1000):
        truth.append(one.do(f"fork {5000 + turn % 3}", "mark"))
        truth.append(one.do(f"exec {(BETA, GAMMA)[turn % 2]}", "mark"))
        one.do("exit")
    one.finish()
    samples = samples_in(recorder.stop(), "stack")

    assert [(sample.pid, sample.comm) for sample in samples] == [(mark.pid, mark.comm) for mark in truth]
    functions = [work_function(sample) for sample in samples]
    assert all(function in (mark.function, "[unknown]") for function, mark in zip(functions, truth))
    assert set(functions) >= {"work_alpha", "work_beta", "work_gamma"}
