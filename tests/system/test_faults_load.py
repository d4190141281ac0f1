"""The recorder is kept from running, or the machine has very many tasks and mappings."""

import os
import shutil
import time

import pytest

from judge import assert_never_wrong, build_id, marks_in, numbers_of, samples_in
from support.machine import wait_until
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, CROWD, EMIT, MARKS, PLUGIN_ONE, SPIN

pytestmark = pytest.mark.extended


@pytest.mark.alone
def test_a_realtime_hog_on_one_cpu(daemon, background, actor, cgroup):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    hogged = ("taskset", "-c", max(os.sched_getaffinity(0)), "prlimit", "--rttime=2000000", "chrt", "--fifo")
    recorder = daemon(*MARKS, "-G", cgroup.path, "--rotate", "400ms")
    # The emitter outranks the hog, so the ring fills on a CPU where the drain cannot run.
    emitter = background(*cgroup.wrap(*hogged, 2, EMIT, "getsid", 4000, 3000))
    hog = background(*hogged, 1, SPIN, 1500)
    one = actor(*cgroup.wrap(ALPHA))
    one.do("mark")
    hog.finish()
    emitter.finish()
    files = recorder.stop()

    assert numbers_of(samples_in(files, "trace"), emitter.pid) == list(range(4000))
    assert marks_in(files, one.pids) == one.marks
    assert "was kept from running" in recorder.log()


def test_a_stop_longer_than_every_wait(secluded, actor):
    recorder = secluded(*MARKS, "--rotate", "500ms")
    one = actor(ALPHA)
    one.do("mark")
    with recorder.frozen():
        one.do("mark", "fork", f"exec {BETA}", "mark", "exit", f"load {PLUGIN_ONE}", "nap 1200", "mark")
    recorder.rotate()
    child = one.do("fork", f"exec {BETA}", "mark")
    files = recorder.stop()

    seen = marks_in(files, one.pids)
    assert_never_wrong(seen, one.marks)
    assert child in seen
    stored = [time_ns for path in files if samples_in([path]) for time_ns in PerfFile(path).times_as_stored()]
    assert stored == sorted(stored)


def test_a_stop_does_not_use_up_the_wait_for_a_build_id(secluded, actor, tmp_path):
    recorder = secluded(*MARKS)
    with recorder.frozen():
        actors = [actor(shutil.copy(ALPHA, tmp_path / f"app{number}")) for number in range(10)]
        for one in actors:
            one.do("mark")
        actors[-1].do("nap 300")
        recorder.process.terminate()

    ids = [mapping.build_id for mapping in PerfFile(*recorder.wait()).mappings() if "/app" in mapping.path]
    assert ids == [build_id(ALPHA)] * len(actors)


def test_many_stops_lose_nothing(daemon, background, cgroup):
    recorder = daemon(*MARKS, "-G", cgroup.path, "--rotate", "200ms")
    emitter = background(*cgroup.wrap(EMIT, "getsid", 3000, 5000))

    def stop_once():
        with recorder.frozen():
            time.sleep(0.01)
        return emitter.process.poll() is not None

    wait_until(stop_once, "the last event")
    assert numbers_of(samples_in(recorder.stop(), "trace"), emitter.pid) == list(range(3000))


@pytest.mark.alone
def test_20000_threads(daemon, background, actor):
    witness = daemon(*MARKS)
    one = actor(ALPHA)
    crowd = background(CROWD, 0, 20000)
    assert crowd.read_line() == "ready"
    threads = set(map(int, os.listdir(f"/proc/{crowd.pid}/task")))
    latecomer = daemon(*MARKS, "--side-band", "all")
    one.do("mark")
    late_files = latecomer.stop()
    crowd.finish()

    assert len(threads) == 20001
    assert threads <= PerfFile(*late_files).named_threads()
    assert marks_in(late_files, one.pids) == one.marks
    assert_never_wrong(marks_in(witness.stop(), one.pids, lossy=True), one.marks)


@pytest.mark.parametrize("when", ["before-the-start", "while-recording"])
@pytest.mark.alone
def test_60000_mappings(daemon, actor, when):
    recorder = daemon(*MARKS) if when == "while-recording" else None
    one = actor(ALPHA)
    one.do("hoard 60000", f"load {PLUGIN_ONE}")
    recorder = recorder or daemon(*MARKS)

    # So many records at once may overflow the side-band ring, and then /proc has to be read.
    def latest_is_right():
        truth = one.do("mark")
        recorder.rotate()
        return truth in marks_in(recorder.files()[-1:], one.pids, lossy=True)

    wait_until(latest_is_right, "the process to be known")
    child = one.do("fork", "mark")
    seen = marks_in(recorder.stop(), one.pids, lossy=True)

    assert_never_wrong(seen, one.marks)
    assert child in seen


@pytest.mark.alone
def test_a_short_lived_child_of_a_process_not_yet_read(daemon, actor):
    recorder = daemon(*MARKS)
    one = actor("taskset", "-c", min(os.sched_getaffinity(0)), ALPHA)
    with recorder.frozen():
        one.do("storm 100000")
    # The overflow puts every process in doubt, and starts a scan. After another, the next scan is a
    # second away, and the children come and go before it.
    recorder.rotate()
    with recorder.frozen():
        one.do("storm 20000")
    recorder.rotate()
    with recorder.frozen():
        one.do("fork", "mark", "fork", "mark", "exit", f"exec {BETA}", "exit", "fork", "mark", "exit")

    assert marks_in(recorder.stop(), one.pids, lossy=True) == one.marks
