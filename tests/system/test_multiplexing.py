"""An event that shares a PMU's counters, or gets none. tests/workloads/pmu.c stands in for the PMU."""

import os

import pytest

from support.capture import capture_command
from support.cli import perfrec, perfrec_json
from support.machine import run
from support.perf import PerfFile
from support.workloads import SPIN, WORKLOADS

MULTIPLEXED = "cycles is multiplexed, and has too few samples: it shares the hardware counters with other events"
NOT_RUNNING = "cycles is not running, and has no samples: other events hold the hardware counters"


def pmu(percent):
    return ["env", f"LD_PRELOAD={WORKLOADS / 'pmu.so'}", f"PMU_PERCENT={percent}",
            f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"]


def notes(recorder):
    return perfrec_json("--socket", recorder.store / "control", "status")["recordings"][0]["notes"]


@pytest.mark.parametrize("percent, note", [(50, MULTIPLEXED), (0, NOT_RUNNING)], ids=["multiplexed", "not-running"])
def test_it_is_told_in_the_log_the_status_and_the_files(daemon, percent, note):
    recorder = daemon("-e", "cycles", "--call-graph", "fp", wrapper=pmu(percent))
    recorder.wait_for_log(note)
    assert notes(recorder) == [note]
    recorder.reload()
    recorder.rotate()
    files = recorder.stop()

    assert recorder.log().count(note) == 1
    assert len(files) >= 2 and all(f"note={note}\0".encode() in path.read_bytes() for path in files[1:])
    assert note in PerfFile(files[-1]).header_value("cmdline")


def test_a_capture_that_is_shorter_than_a_tick_tells_it_too(daemon, tmp_path):
    recorder = daemon("--call-graph", "fp", wrapper=pmu(0))
    output = tmp_path / "capture.data"
    result = run(*capture_command(recorder, output, "-e", "cycles", "--call-graph", "fp", "--duration", "150ms"))

    assert result.stderr.count(NOT_RUNNING) == 1
    assert f"note={NOT_RUNNING}\0".encode() in output.read_bytes()
    assert notes(recorder) == []


def test_neither_a_pause_nor_a_cgroup_that_seldom_runs_is_taken_for_it(daemon, cgroup):
    recorder = daemon("-e", "cycles", "-G", cgroup.path, wrapper=pmu(100))
    for verb in "pause", "resume":
        run(*cgroup.wrap(SPIN, 300))
        perfrec("--socket", recorder.store / "control", verb)
    run(*cgroup.wrap(SPIN, 300))
    files = recorder.stop()

    assert {sample.event for path in files for sample in PerfFile(path).samples()} == {"cycles"}
    assert not any(b"note=" in path.read_bytes() for path in files)
