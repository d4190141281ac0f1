"""perfrecd-elf fails, or a file is not what was mapped."""

import os
import shutil
import signal

import pytest

from judge import assert_build_ids, assert_never_wrong, build_id, marks_in, samples_in, work_function
from support.machine import run, wait_until
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, MARKS, PLUGIN_ONE, PLUGIN_TWO


def signal_helpers(recorder, number):
    with recorder.frozen_with_helpers() as helpers:
        for helper in helpers:
            os.kill(int(helper.name), number)
    return helpers


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
@pytest.mark.extended
def test_a_failed_helper_is_replaced(daemon, actor, tmp_path, number):
    recorder = daemon(*MARKS)
    helpers = signal_helpers(recorder, number)
    during = actor(shutil.copy(ALPHA, tmp_path / "during"))
    during.do("mark")
    wait_until(lambda: not any(helper.exists() for helper in helpers), "the helper to be reaped")
    after = actor(shutil.copy(BETA, tmp_path / "after"))
    after.do("mark")
    files = recorder.stop()

    assert_never_wrong(marks_in(files, during.pids), during.marks)
    assert marks_in(files, after.pids) == after.marks
    assert_build_ids(PerfFile(*files), tmp_path / "after", BETA)
    assert "starting another" in recorder.log()


def test_a_hung_helper_does_not_outlive_the_recorder(daemon, actor, tmp_path):
    recorder = daemon(*MARKS)
    helpers = signal_helpers(recorder, signal.SIGSTOP)
    one = actor(shutil.copy(ALPHA, tmp_path / "app"))
    one.do("mark")

    assert_never_wrong(marks_in(recorder.stop(), one.pids), one.marks)

    def has_ended(helper):
        return run("ps", "-o", "state=", helper.name, check=False).stdout.strip() in ("", "Z")

    wait_until(lambda: all(map(has_ended, helpers)), "the helper to end")


@pytest.mark.parametrize("alive", [True, False], ids=["running", "gone"])
@pytest.mark.alone
def test_a_path_swapped_for_a_fifo(daemon, actor, background, tmp_path, alive):
    app = shutil.copy(ALPHA, tmp_path / "app")
    recorder = daemon(*MARKS)
    with recorder.frozen():
        one = actor(app)
        one.do("mark")
        if not alive:
            one.finish()
        app.unlink()
        os.mkfifo(app)
        # It gets past its open() as soon as anybody opens the other end.
        writer = background("sh", "-c", 'echo ready; : >"$0"', app)
        writer.read_line()
    files = recorder.stop()

    assert writer.process.poll() is None
    app.unlink()
    run("perf", "buildid-cache", "--add", ALPHA)
    [(mark, count)] = marks_in(files, one.pids).items()
    assert (mark.function, count) == ("work_alpha" if alive else "[unknown]", 1)


def test_a_library_overwritten_between_two_loads(secluded, actor, tmp_path):
    plugin = shutil.copy(PLUGIN_ONE, tmp_path / "plugin.so")
    recorder = secluded(*MARKS)
    one = actor(ALPHA)
    with recorder.frozen():
        one.do(f"load {plugin}", "mark", f"load {PLUGIN_ONE}")
        shutil.copy(PLUGIN_TWO, plugin)
        # The same inode at the same address: only the time tells the two mappings apart.
        one.do(f"load {plugin}", "mark")
    files = recorder.stop()

    first, second = (work_function(sample) for sample in samples_in(files, "stack") if sample.pid == one.pid)
    assert first in ("work_one", "[unknown]")
    assert second == "work_two"


@pytest.fixture
def overlay(tmp_path):
    """An overlay whose lower layer has an actor as "app"."""
    top = tmp_path / "overlay"
    top.mkdir()
    run("mount", "-t", "tmpfs", "none", top)
    for name in "lower", "upper", "work", "merged":
        (top / name).mkdir()
    shutil.copy(ALPHA, top / "lower/app")
    run("mount", "-t", "overlay", "-o", f"lowerdir={top}/lower,upperdir={top}/upper,workdir={top}/work", "none",
        top / "merged")
    yield top / "merged"
    run("umount", "--lazy", top)


@pytest.mark.parametrize("when", ["before-the-start", "while-recording"])
def test_a_library_copied_up_and_overwritten_on_an_overlay(daemon, actor, overlay, when):
    shutil.copy(PLUGIN_ONE, overlay.parent / "lower/plugin.so")
    plugin = overlay / "plugin.so"
    recorder = daemon(*MARKS) if when == "while-recording" else None
    old, new = actor(overlay / "app"), actor(overlay / "app")
    old.do(f"load {plugin}", "nap 50")
    shutil.copyfile(PLUGIN_TWO, plugin)
    new.do("nap 50", f"load {plugin}")
    recorder = recorder or daemon(*MARKS)
    assert [one.do("mark").function for one in (old, new)] == ["work_one", "work_two"]
    files = recorder.stop()

    ids = {(mapping.pid, mapping.build_id) for mapping in PerfFile(*files).mappings()}
    assert (old.pid, build_id(PLUGIN_TWO)) not in ids
    assert (new.pid, build_id(PLUGIN_ONE)) not in ids
    assert (old.pid, build_id(ALPHA)) in ids
    for one in old, new:
        assert_never_wrong(marks_in(files, one.pids), one.marks)
