"""--off-cpu, judged by stock perf against waits that the workload has measured."""

import os
import time
from pathlib import Path

import pytest

from judge import perf_of
from support.capture import Capture
from support.cli import PERFREC, now, perfrec
from support.machine import run, task_status, wait_until
from support.perf import PerfFile
from support.recorders import PERFRECD
from support.workloads import WAITS

BLOCKED, PREEMPTED = "offcpu-time", "preempted-time"
PLACES = ("timed_sleep", "timed_lock", "timed_read")
# Without frame pointers in libc, its caller is missing from a chain. The kernel's frames tell the waits apart too.
KERNEL_PLACES = ("sys_clock_nanosleep", "sys_futex", "sys_read")
MS = 1_000_000
CPUS = sorted(os.sched_getaffinity(0))


def waits_of(tid, files, *fields, **options):
    return [sample for path in files for sample in PerfFile(path, **options).samples("period", *fields)
            if sample.tid == tid and sample.event in (BLOCKED, PREEMPTED)]


def total(samples):
    return sum(sample.period for sample in samples)


def run_known(background, cgroup):
    # Being preempted on the way into a wait or out of it would add to what it measures.
    workload = background(*cgroup.wrap("chrt", "--fifo", 1, WAITS, "known"))
    measured = list(map(int, workload.read_line().split()))
    workload.finish()
    return workload.pid, measured


def totals_by_place(samples, places):
    return [total(sample for sample in samples if any(name.endswith(place) for name in sample.symbols))
            for place in places]


def assert_disjoint(samples):
    assert all(one.time_ns <= later.time_ns - later.period for one, later in zip(samples, samples[1:]))


class Sleeper:
    """A process that blocks in a read for as long as the test likes."""

    def __init__(self, workload):
        self.workload, self.pid = workload, workload.pid

    def nudge(self):
        """Returns two times, between which it has run and gone back to sleep."""
        before = time.monotonic_ns()
        print(file=self.workload.process.stdin, flush=True)
        self.workload.read_line()
        # The kernel shows a system call only for a thread that is off its CPU.
        wait_until(lambda: Path(f"/proc/{self.pid}/syscall").read_text().split()[0] != "running", "it to block")
        return before, time.monotonic_ns()


@pytest.fixture
def sleeper(background, cgroup):
    sleeper = Sleeper(background(*cgroup.wrap("cat")))
    sleeper.nudge()
    return sleeper


def ask(recorder, *words):
    return perfrec("--socket", recorder.store / "control", *words)


def wait_for_sleep(recorder, sleeper):
    """Until the daemon has read a sleep whose start it has not seen."""
    report = (PERFREC, "--store", recorder.store, "report", "--time=off-cpu", "--since", now(), "-p", sleeper.pid)
    wait_until(lambda: run(*report, check=False).returncode == 0, "a part of the sleep")


@pytest.mark.parametrize("mode, places", [("fp", KERNEL_PLACES), ("dwarf", PLACES), ("unwind", PLACES)])
@pytest.mark.extended
def test_known_waits_add_up_across_rotations(daemon, background, cgroup, mode, places):
    recorder = daemon("--off-cpu=1us", "--call-graph", mode, "-G", cgroup.path, "--rotate", "450ms")
    pid, measured = run_known(background, cgroup)
    gone_ns = time.monotonic_ns()
    recorder.rotate()
    samples = waits_of(pid, recorder.stop(), "stack")

    assert totals_by_place(samples, places) == pytest.approx(measured, rel=0.02)
    assert_disjoint(samples)
    assert samples[-1].time_ns < gone_ns


@pytest.mark.extended
def test_a_capture_has_them_for_the_newest_perf_too(daemon, own, background, cgroup, tmp_path):
    program = perf_of("new")
    capture = own(Capture(daemon("-G", cgroup.path), tmp_path / "out", "--off-cpu=1us", "-G", cgroup.path))
    pid, measured = run_known(background, cgroup)
    samples = waits_of(pid, capture.stop(), "stack", program=program)

    assert totals_by_place(samples, KERNEL_PLACES) == pytest.approx(measured, rel=0.02)
    assert f"of event '{BLOCKED}'" in PerfFile(capture.output, program=program).ask("report", "--stdio")


def test_a_sleep_is_counted_to_the_end_of_a_capture_of_its_process(daemon, own, sleeper, cgroup, tmp_path):
    capture = own(Capture(daemon("-G", cgroup.path), tmp_path / "out", "--off-cpu=1us", "--call-graph", "none",
                          "-p", sleeper.pid))
    _, asleep_ns = sleeper.nudge()
    stopping_ns = time.monotonic_ns()
    samples = PerfFile(capture.stop()[0], lossy=True).samples("period")
    last = samples[-1]

    assert {sample.tid for sample in samples} == {sleeper.pid}
    assert last.event == BLOCKED and last.time_ns >= stopping_ns
    assert any(sample.time_ns - sample.period < asleep_ns < sample.time_ns for sample in samples)


def test_short_sleeps_are_left_out_and_a_long_one_shows_early(daemon, background, sleeper, cgroup, tmp_path):
    recorder = daemon("--off-cpu=900ms", "-G", cgroup.path)
    sleeper.nudge()
    pid, _ = run_known(background, cgroup)

    def dumped():
        result = run(PERFREC, "--store", recorder.store, "dump", "--output", tmp_path / "dump", check=False)
        return result.returncode == 0 and waits_of(sleeper.pid, [tmp_path / "dump"])

    wait_until(dumped, "a part of the sleep")
    # Only a loaded machine stretches one of these that far.
    assert all(sample.period > 900 * MS for sample in waits_of(pid, recorder.stop())[:1])


def test_preemption_has_its_own_event_in_a_dump_too(daemon, background, cgroup, tmp_path):
    recorder = daemon("--off-cpu=1us", "-G", cgroup.path)
    hogs = [background(*cgroup.wrap("taskset", "-c", CPUS[0], "sh", "-c", "echo; while :; do :; done"))
            for _ in range(2)]
    for hog in hogs:
        hog.read_line()

    def n_preemptions():
        return int(task_status(Path(f"/proc/{hogs[0].pid}"))["nonvoluntary_ctxt_switches"])

    start_ns, n_before = time.monotonic_ns(), n_preemptions()
    wait_until(lambda: n_preemptions() > n_before + 10, "the hogs to take turns")
    files = recorder.stop()
    perfrec("--store", recorder.store, "dump", "--output", tmp_path / "dump")

    for paths in (files, [tmp_path / "dump"]):
        samples = waits_of(hogs[0].pid, paths)
        assert {sample.event for sample in samples if sample.time_ns - sample.period > start_ns} == {PREEMPTED}


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_a_sleep_ends_on_another_cpu_and_in_another_cgroup(daemon, sleeper, cgroup):
    os.sched_setaffinity(sleeper.pid, CPUS[:1])
    recorder = daemon("--off-cpu=1us", "-G", cgroup.path, "-C", CPUS[0])
    sleeper.nudge()
    os.sched_setaffinity(sleeper.pid, CPUS[1:2])
    (cgroup.folder.parent / "cgroup.procs").write_text(str(sleeper.pid))
    earliest_ns, latest_ns = sleeper.nudge()
    samples = waits_of(sleeper.pid, recorder.stop())

    assert earliest_ns < samples[-1].time_ns < latest_ns
    assert_disjoint(samples)


def test_a_sleep_outlasts_a_reload_and_ends_with_a_pause(daemon, sleeper, cgroup, config):
    config.write_text(f"[recording default]\noff-cpu = 1us\ncgroup = {cgroup.path}\n")
    recorder = daemon("--config", config)
    wait_for_sleep(recorder, sleeper)
    _, asleep_ns = sleeper.nudge()
    config.write_text(config.read_text() + "event = cpu-clock\nevent = page-faults\n")
    recorder.reload()
    pausing_ns = time.monotonic_ns()
    ask(recorder, "pause")
    paused_ns, resuming_ns = sleeper.nudge()
    ask(recorder, "resume")
    resumed_ns = time.monotonic_ns()
    wait_for_sleep(recorder, sleeper)
    samples = waits_of(sleeper.pid, recorder.stop())
    before = [sample for sample in samples if asleep_ns < sample.time_ns < paused_ns]
    after = [sample for sample in samples if sample.time_ns > paused_ns]

    assert len(before) >= 2 and before[-1].time_ns >= pausing_ns
    assert before[-1].time_ns - total(before) < asleep_ns
    assert_disjoint(samples)
    assert resuming_ns < after[0].time_ns - after[0].period < resumed_ns


@pytest.mark.alone
@pytest.mark.extended
def test_a_lost_wakeup_invents_no_sleep(daemon, sleeper, cgroup):
    os.sched_setaffinity(sleeper.pid, CPUS[:1])
    recorder = daemon("--off-cpu=1us", "-G", cgroup.path, "-m", "64K")
    wait_for_sleep(recorder, sleeper)
    sleeper.nudge()
    with recorder.frozen():
        run("taskset", "-c", CPUS[0], WAITS, "pingpong", 2000)
        woken_ns, _ = sleeper.nudge()
        run("taskset", "-c", CPUS[0], WAITS, "pingpong", 10000)
    wait_for_sleep(recorder, sleeper)
    samples = waits_of(sleeper.pid, recorder.stop(), lossy=True)

    assert samples[0].time_ns < woken_ns < samples[-1].time_ns
    assert all(sample.time_ns < woken_ns or sample.time_ns - sample.period > woken_ns for sample in samples)


@pytest.mark.alone
@pytest.mark.extended
def test_a_sleep_keeps_its_time_and_its_stack_through_losses(daemon, sleeper, cgroup):
    """The second loss ends the unwinding of context switches, and the third comes after that."""
    recorder = daemon("--off-cpu", "-G", cgroup.path)
    wait_for_sleep(recorder, sleeper)
    for n_rounds in 1000, 15000:
        with recorder.frozen():
            run(*cgroup.wrap(WAITS, "pingpong", n_rounds))
        wait_for_sleep(recorder, sleeper)
    recorder.wait_for_log("follow frame pointers for sleeps")
    with recorder.frozen():
        run(*cgroup.wrap(WAITS, "pingpong", 50000))
    wait_for_sleep(recorder, sleeper)
    samples = waits_of(sleeper.pid, recorder.stop(), "stack", lossy=True)

    assert_disjoint(samples)
    assert total(samples[1:]) >= 0.95 * (samples[-1].time_ns - samples[0].time_ns)
    assert all(any(name.startswith("__libc_start_main") for name in sample.symbols) for sample in samples)


@pytest.mark.parametrize("value", ["0", "5", "soon", ""])
def test_a_threshold_needs_a_unit(value, tmp_path):
    result = run(PERFRECD, "--check", "--output", tmp_path, f"--off-cpu={value}", check=False)
    assert result.returncode != 0 and "not yes, no, or a duration" in result.stderr
