"""SIGHUP adds, removes and changes recordings with no gap."""

import os
from collections import Counter
from pathlib import Path

import pytest

from judge import numbers_in, numbers_of, samples_in
from support.machine import task_status, wait_until
from support.perf import PerfFile
from support.workloads import EMIT

MARK = "syscalls:sys_enter_getsid"
RELOADS = 20


def section(name, *lines):
    return "\n".join((f"[recording {name}]", f"event = {MARK}", "count = 1", *lines, ""))


@pytest.fixture
def config(config):
    config.write_text(section("default"))
    return config


@pytest.mark.extended
def test_counted_events_survive_reloads(daemon, background, config, cgroup):
    ours = f"cgroup = {cgroup.path}"

    def write(turn):
        config.write_text(section("default", ours) + section("relabelled", ours, f"label = turn={turn}") +
                          section("changed", ours, "call-graph = " + ("fp", "none")[turn % 2]) +
                          section("passing", ours) * (turn % 2))

    write(0)
    recorder = daemon("--config", config)
    emitters = [background(*cgroup.wrap("taskset", "-c", cpu, EMIT, "getsid", 10**9, 3000))
                for cpu in sorted(os.sched_getaffinity(0))[:2]]
    wait_until(lambda: all(int(task_status(Path(f"/proc/{emitter.pid}"))["voluntary_ctxt_switches"]) > RELOADS
                           for emitter in emitters), "both to be emitting")
    for turn in range(1, RELOADS + 1):
        write(turn)
        recorder.reload()
    for emitter in emitters:
        emitter.close()
    untouched = recorder.stop()

    assert len(untouched) == 1
    assert len(recorder.files("relabelled")) == len(recorder.files("changed")) == RELOADS + 1
    assert len(recorder.files("passing")) == RELOADS // 2
    samples = {name: samples_in(recorder.files(name), "trace") for name in ("default", "relabelled", "changed")}
    for emitter in emitters:
        numbers = numbers_of(samples["default"], emitter.pid)
        assert len(numbers) > RELOADS and numbers == list(range(len(numbers)))
        assert numbers_of(samples["relabelled"], emitter.pid) == numbers
        expected, changed = Counter(numbers), Counter(numbers_of(samples["changed"], emitter.pid))
        assert (expected - changed).total() + (changed - expected).total() <= RELOADS


def test_a_recording_lasts_from_the_reload_that_adds_it_to_the_one_that_removes_it(daemon, emit, config):
    recorder = daemon("--config", config)
    before = emit(10)
    config.write_text(section("default") + section("extra"))
    recorder.reload()
    during = emit(20)
    config.write_text(section("default"))
    recorder.reload()
    after = emit(30)
    wait_until(lambda: recorder.files("extra"), "the removed recording's file")

    def counts(files):
        by_pid = Counter(sample.pid for sample in samples_in(files))
        return by_pid[before], by_pid[during], by_pid[after]

    assert counts(recorder.files("extra")) == (0, 20, 0)
    assert counts(recorder.stop()) == (10, 20, 30)


@pytest.mark.parametrize("text, named", [
    (section("default", "rotat = 5s"), "rotate"),
    (section("default", "label = a=b") + section("extra") + "[recording bad]\nevent = cpu-clok\n", "cpu-clock"),
    (section("default", "label = a=b") + section("far", "cpu = 8000"), "8000"),
    (None, "perfrecd.conf"),
])
def test_a_bad_file_leaves_everything_running(daemon, emit, config, text, named):
    recorder = daemon("--config", config)
    if text:
        config.write_text(text)
    else:
        config.unlink()
    recorder.reload("Not reloading")
    pid = emit(100)
    [path] = recorder.stop()

    assert named in recorder.log()
    assert numbers_in([path], pid) == list(range(100))
    assert "a=b" not in PerfFile(path).header_value("cmdline")
    assert list(recorder.store.glob("*/*.perf.data*")) == [path]


def test_without_a_file_sighup_changes_nothing(daemon, emit):
    recorder = daemon("-e", MARK, "-c", "1")
    recorder.reload()
    pid = emit(100)
    [path] = recorder.stop()

    assert numbers_in([path], pid) == list(range(100))
