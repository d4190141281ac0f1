"""Every sample has its right name and symbols in the file that holds it."""

import os
import re
import shutil
from collections import Counter

import pytest

from judge import FORMATS, marks_in
from support.machine import run, wait_until
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, EMIT, GAMMA, MARKS, PLUGIN_ONE, PLUGIN_TWO

# Long enough for a binary to be opened, which is promised of processes that live this long.
LINGER = "nap 50"

STORIES = {
    "fork": ["fork", "mark", "exit"],
    "exec": [f"exec {BETA}", "mark", LINGER, f"exec {GAMMA}"],
    "fork-exec": ["fork", f"exec {BETA}", "mark", LINGER, "exit"],
    "dlopen": [f"load {PLUGIN_ONE}", "mark", f"load {PLUGIN_TWO}"],
    "rename": ["thread", "mark", "name a worker", "mark", "exit", "name leader"],
    "inherit": ["name parent", f"load {PLUGIN_ONE}", "fork", "mark", f"load {PLUGIN_TWO}", "mark", LINGER, "exit"],
}


@pytest.mark.parametrize("side_band", ["needed", "all"])
@pytest.mark.extended
def test_all_stories_within_one_file(daemon, actor, side_band):
    recorder = daemon(*MARKS, "--side-band", side_band)
    actors = [actor(ALPHA) for _ in STORIES]
    for one, story in zip(actors, STORIES.values()):
        one.do("mark", *story, "mark")
    files = recorder.stop()

    assert len(files) == 1
    for one in actors:
        assert marks_in(files, one.pids) == one.marks


@pytest.mark.parametrize("side_band", ["needed", "all"])
@pytest.mark.extended
def test_a_cut_between_any_two_steps(secluded, actor, side_band):
    recorder = secluded(*MARKS, "--side-band", side_band)
    actors = {actor(ALPHA): ["mark", *story, "mark"] for story in STORIES.values()}
    for step in range(max(map(len, actors.values()))):
        recorder.rotate()
        for one, story in actors.items():
            if step < len(story):
                one.do(story[step])

    pids = set().union(*(one.pids for one in actors))
    assert marks_in(recorder.stop(), pids) == sum((one.marks for one in actors), Counter())


@pytest.mark.parametrize("compression", FORMATS.values(), ids=FORMATS)
@pytest.mark.extended
def test_stories_race_with_rotation(secluded, actor, compression):
    recorder = secluded(*MARKS, *compression, "--rotate", "100ms")
    one = actor(ALPHA)

    def tell_stories():
        for story in STORIES.values():
            one.do("fork", "mark", *story, "mark", LINGER, "mark", "exit")
        return len(recorder.files()) >= 10

    recorder.wait_until(tell_stories, "10 files")
    assert marks_in(recorder.stop(), one.pids) == one.marks


def test_tasks_older_than_the_recorder(daemon, actor):
    one = actor(ALPHA)
    one.do(f"load {PLUGIN_ONE}", "name leader", "thread", "name worker")
    recorder = daemon(*MARKS)
    one.do("mark", "fork", "mark", "exit", "exit", "mark")

    assert marks_in(recorder.stop(), one.pids) == one.marks


def test_an_exit_right_after_a_cut(daemon, actor):
    recorder = daemon(*MARKS)
    one = actor(ALPHA)
    one.do("fork", f"exec {BETA}")
    recorder.rotate()
    one.do("mark", "exit")

    assert marks_in(recorder.stop(), one.pids) == one.marks


@pytest.mark.parametrize("cut", [False, True], ids=["same-file", "next-file"])
def test_a_reused_pid(daemon, actor, cut):
    recorder = daemon(*MARKS)
    one = actor(ALPHA)
    pid = one.do("fork", f"exec {BETA}", "mark", LINGER).pid
    one.do("exit")
    if cut:
        recorder.rotate()
    assert one.do(f"fork {pid}", "mark").pid == pid

    assert marks_in(recorder.stop(), one.pids) == one.marks


def test_another_binary_at_the_same_addresses(daemon, actor):
    recorder = daemon(*MARKS)
    one = actor("setarch", "--addr-no-randomize", ALPHA)
    one.do("mark", LINGER, f"exec {BETA}", "mark", LINGER, f"exec {ALPHA}", "mark")

    assert marks_in(recorder.stop(), one.pids) == one.marks


@pytest.mark.parametrize("side_band, announced", [("needed", False), ("all", True)])
def test_idle_tasks_are_announced_only_on_request(daemon, actor, side_band, announced):
    older = actor(ALPHA)
    recorder = daemon(*MARKS, "--side-band", side_band)
    newer = actor(BETA)
    recorder.rotate()

    for file in map(PerfFile, recorder.stop()):
        named, mapped = file.named_threads(), {mapping.pid for mapping in file.mappings()}
        for pid in older.pid, newer.pid:
            assert (pid in named, pid in mapped) == (announced, announced)


@pytest.mark.alone
@pytest.mark.extended
def test_resync_after_side_band_loss(secluded, actor):
    recorder = secluded(*MARKS, "--rotate", "200ms")
    one = actor("taskset", "-c", min(os.sched_getaffinity(0)), "setarch", "--addr-no-randomize", ALPHA)
    one.do("mark", LINGER)
    with recorder.frozen():
        # The storm fills this CPU's side-band ring, so that the exec goes unreported.
        one.do("storm 100000", f"exec {BETA}")
        truth = one.do("mark")

    def latest_is_right():
        one.do("mark")
        recorder.rotate()
        return truth in marks_in(recorder.files()[-2:], one.pids, lossy=True)

    wait_until(latest_is_right, "the resync")
    seen = marks_in(recorder.stop(), one.pids, lossy=True)

    assert seen.total() == one.marks.total()
    assert sum(count for mark, count in seen.items() if mark.function == "work_alpha") == 1
    assert re.search("side.band", recorder.log(), re.I)


@pytest.mark.alone
@pytest.mark.extended
def test_sched_timehist_names_tasks_as_on_perfs_recording(daemon, perf_record, actor):
    flags = ("-e", "sched:sched_switch,sched:sched_waking,sched:sched_wakeup_new,sched:sched_migrate_task",
             "-c", "1", "-m", "8M")
    older = actor(ALPHA)
    older.do("name older")
    recorders = [daemon(*flags, "--call-graph", "none"), perf_record(*flags)]
    newer = actor(BETA)
    for one in older, newer:
        one.do("nap 5", "thread", "name worker", "nap 5", "exit", "fork", f"exec {GAMMA}", "nap 5", "exit", "nap 5")
    files = [recorder.stop()[0] for recorder in recorders]

    def names(path):
        result = run("perf", "sched", "timehist", "--no-call-graph", "--wakeups", "--input", path)
        assert result.stderr == ""
        tasks = re.findall(r"(\S+\[(?:\d+/)?(\d+)\])", result.stdout)
        return {task for task, pid in tasks if int(pid) in older.pids | newer.pids}

    ours, perfs = map(names, files)
    assert {f"older[{older.pid}]", f"actor-beta[{newer.pid}]"} < perfs
    assert ours == perfs


def test_a_name_with_a_newline_reaches_perf(daemon, cgroup, tmp_path):
    program = shutil.copy(EMIT, tmp_path / "a;b\nc")
    recorder = daemon(*MARKS, "-G", cgroup.path)
    run(*cgroup.wrap(program, "getsid", 3, 0))
    file = PerfFile(*recorder.stop())

    assert [sample.comm for sample in file.samples("stack")] == ["a;b\nc"] * 3
    assert file.report("comm") == {("a;b\nc",): 3}
