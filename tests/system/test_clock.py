"""Steps of the wall clock, which tests/workloads/mishap.c makes for single processes, and time namespaces."""

import re
import time
from datetime import datetime, timezone

import pytest

from judge import numbers_in
from support.cli import PERFREC, perfrec
from support.machine import run
from support.mishap import prepare_mishap
from support.perf import PerfFile
from support.workloads import MARKS

HOUR_S = 3600
STEPS = pytest.mark.parametrize("step_s", [HOUR_S, -HOUR_S], ids=["forward", "back"])


@pytest.fixture(autouse=True)
def perf_prints_utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")


def utc(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%d %H:%M:%S.%f UTC")


def dates_s(files, pid):
    """When perf says that a process's samples were taken."""
    script = "".join(PerfFile(path).ask("script", "-F", "pid,tod", "--hide-call-graph") for path in files)
    dates = re.findall(rf"^ *{pid} +(\S+ \S+)", script, re.M)
    return [datetime.fromisoformat(f"{date}Z").timestamp() for date in dates]


def step(recorder, orders, step_s):
    count = len(recorder.files())
    orders.wall_step_s += step_s
    recorder.wait_for_files(count + 1)


@STEPS
@pytest.mark.extended
def test_samples_are_dated_and_selected_rightly_on_both_sides_of_a_step(daemon, emit, tmp_path, step_s):
    def mark(offset_s):
        since_s, pid = time.time(), emit(10)
        return pid, since_s + offset_s, time.time() + offset_s

    orders, wrapper = prepare_mishap(tmp_path / "orders")
    recorder = daemon(*MARKS, wrapper=wrapper)
    before = mark(0)
    step(recorder, orders, step_s)
    recorder.rotate()
    after = mark(step_s)
    recorder.rotate()
    files = recorder.stop()

    for (pid, since_s, until_s), (other, _, _) in (before, after), (after, before):
        assert [since_s < date_s < until_s for date_s in dates_s(files, pid)] == [True] * 10
        dump = tmp_path / f"{pid}.data"
        perfrec("dump", "--since", utc(since_s), "--until", utc(until_s), "-o", dump, recorder.store)
        assert [since_s < date_s < until_s for date_s in dates_s([dump], pid)] == [True] * 10
        assert dates_s([dump], other) == []


@STEPS
def test_the_past_of_a_capture_reaches_across_a_step(daemon, emit, tmp_path, step_s):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    recorder = daemon(*MARKS, wrapper=wrapper)
    pid = emit(10)
    for _ in range(3):
        recorder.rotate()
    step(recorder, orders, step_s)
    output = tmp_path / "capture.data"
    run(*wrapper, PERFREC, "--socket", recorder.store / "control", "capture", *MARKS, "--before", "1min",
        "--duration", "10ms", "-o", output)

    assert numbers_in([output], pid) == list(range(10))


def test_a_time_that_came_twice_is_found_among_the_files_of_its_second_coming(daemon, emit, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    recorder = daemon(*MARKS, wrapper=wrapper)
    emit(20, per_second=10)
    since_s, pid, until_s = time.time(), emit(10), time.time()
    # The names of these short files fall between the start of the first and the marks.
    step(recorder, orders, -2)
    for _ in range(3):
        recorder.rotate()
    recorder.stop()
    perfrec("dump", "--since", utc(since_s), "--until", utc(until_s), "-o", tmp_path / "dump.data", recorder.store)

    assert numbers_in([tmp_path / "dump.data"], pid) == list(range(10))


def in_time_namespace(offset_s):
    return ["unshare", "--time", f"--monotonic={offset_s}", f"--boottime={offset_s}", "--fork", "--kill-child"]


@pytest.mark.parametrize("offset_s", [100000, -5], ids=["ahead", "behind"])
@pytest.mark.extended
def test_a_daemon_in_a_time_namespace_records_for_its_duration(daemon, emit, offset_s):
    recorder = daemon(*MARKS, "--duration", "1500ms", wrapper=in_time_namespace(offset_s))
    since_s, since_ns, pid = time.time(), time.monotonic_ns(), emit(10)
    until_s, until_ns = time.time(), time.monotonic_ns()
    [path] = recorder.wait()

    times_ns = [sample.time_ns for sample in PerfFile(path).samples() if sample.pid == pid]
    assert [since_ns < time_ns < until_ns for time_ns in times_ns] == [True] * 10
    assert [since_s < date_s < until_s for date_s in dates_s([path], pid)] == [True] * 10


@pytest.mark.parametrize("daemon_s, client_s", [(100000, 0), (0, 100000), (-5, 100000)])
@pytest.mark.extended
def test_a_client_in_another_time_namespace_captures_dumps_and_triggers(daemon, emit, config, tmp_path, daemon_s,
                                                                        client_s):
    def ask(*arguments):
        return run(*in_time_namespace(client_s), PERFREC, "--socket", tmp_path / "control", *arguments).stdout

    config.write_text("[trigger now]\nbefore = 1min\nafter = 0\n")
    daemon("--config", config, "--socket", tmp_path / "control", *MARKS, wrapper=in_time_namespace(daemon_s))
    pid = emit(10)
    ask("dump", "--since", "-1min", "-o", tmp_path / "dump.data")
    for _ in range(3):
        ask("rotate")
    ask("capture", *MARKS, "--before", "1min", "--duration", "10ms", "-o", tmp_path / "capture.data")
    saved = ask("trigger", "--wait", "now").strip()

    for path in tmp_path / "dump.data", tmp_path / "capture.data", saved:
        assert numbers_in([path], pid) == list(range(10)), path
