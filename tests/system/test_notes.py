"""An answer says what it lacks."""

import re
import shutil
from contextlib import closing
from datetime import datetime

import pytest

from judge import TIMER, build_id, numbers_in, recorded_by_perf, wait_until_written
from support.bundle import Bundle
from support.cli import folded, now, page_data, perfrec, perfrec_json
from support.forgery import step_wall_clock
from support.machine import Cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import MARKS, OLD_SHOP, WORKLOADS


def answers(scratch, *selection):
    """The notes of each kind of answer. A dump and a bundle must also pass theirs on."""
    scratch.mkdir(exist_ok=True)
    dump, bundle = scratch / "dump.data", scratch / "bundle.tar.zst"
    told = {
        "report": perfrec("report", *selection).stdout,
        "json": "\n".join(perfrec_json("report", *selection)["notes"]),
        "page": "\n".join(page_data(*selection)["notes"]),
        "export": perfrec("export", "--format", "folded", *selection).stderr,
        "dump": perfrec("dump", *selection, "-o", dump).stderr,
        "report of the dump": perfrec("report", dump).stdout,
        "bundle": perfrec("dump", "--bundle", *selection, "-o", bundle).stderr,
    }
    return told | {"bundle's file": (Bundle(bundle, scratch / "unpacked").folder / "NOTES").read_text()}


def assert_each_tells_once(told, pattern):
    assert {kind: len(re.findall(pattern, text)) for kind, text in told.items()} == dict.fromkeys(told, 1), told


# Other tests' processes would cost more than these samples.
@pytest.mark.alone
@pytest.mark.extended
def test_a_lowered_rate(secluded, config, tmp_path):
    # No daemon keeps within this budget, and at this rate the samples are most of its cost.
    config.write_text("[daemon]\ncpu-budget = 0.001%\n")
    recorder = secluded(*TIMER, "-F", 4999, "--config", config)
    recorder.wait_until(lambda: run(OLD_SHOP, 200, 0) and "to stay within the CPU budget" in recorder.log(),
                        "a lower rate")
    run(OLD_SHOP, 300, 0)
    recorder.stop()
    assert_each_tells_once(answers(tmp_path, recorder.store), r"cpu-clock is sampled at \d+ Hz instead of 4999")


def test_a_gap(secluded, emit, tmp_path):
    for _ in range(2):
        recorder = secluded(*MARKS, store=tmp_path / "store")
        emit(10)
        files = recorder.stop()
    [first, second] = (perfrec_json("info", path) for path in files)
    ends = [datetime.fromisoformat(time).timestamp() for time in
            (first["start"], first["end"], second["start"], second["end"])]

    assert_each_tells_once(answers(tmp_path, recorder.store), "The window has a gap: nothing was recorded for")
    for path in (recorder.store, tmp_path / "dump.data"):
        assert perfrec_json("report", path)["recorded_ns"] / 1e9 == pytest.approx(
            ends[1] - ends[0] + ends[3] - ends[2], abs=0.001)
    assert not any("gap" in note for note in perfrec_json("report", files[0])["notes"])


def test_a_pause_is_a_gap(secluded, emit, tmp_path):
    socket = ("--socket", tmp_path / "control")
    recorder = secluded(*MARKS, *socket)
    emit(10)
    recorder.rotate()
    assert not any("gap" in note for note in perfrec_json("report", *socket)["notes"])
    perfrec(*socket, "pause")
    since = now()
    emit(1000)
    until = now()
    perfrec(*socket, "resume")
    emit(10)
    files = recorder.stop()

    assert_each_tells_once(answers(tmp_path, recorder.store), "The window has a gap")
    start, end = (datetime.fromisoformat(perfrec_json("info", path)[key]).timestamp()
                  for path, key in ((files[0], "start"), (files[-1], "end")))
    paused_s = end - start - perfrec_json("report", recorder.store)["recorded_ns"] / 1e9
    assert paused_s >= float(until[1:]) - float(since[1:])

    assert_each_tells_once(answers(tmp_path / "later", recorder.store, "-S", since), "The window has a gap")
    assert "was paused" in perfrec("report", recorder.store, "-S", since, "-U", until, status=1).stderr


def test_a_file_that_was_left_open_hides_no_gap(secluded, emit, tmp_path):
    killed = secluded(*MARKS)
    pid = emit(10)
    wait_until_written(killed, lambda files: numbers_in(files, pid))
    killed.kill()
    socket = ("--socket", tmp_path / "control")
    recorder = secluded(*MARKS, *socket)
    emit(10)
    # Too late for the start to finalize it.
    shutil.copy(*killed.open_files(), recorder.store / "default")

    assert_each_tells_once(answers(tmp_path, *socket), "The window has a gap")


def test_a_window_that_is_partly_covered(secluded, emit, tmp_path):
    recorder = secluded(*MARKS)
    emit(10)
    recorder.stop()
    told = answers(tmp_path, recorder.store, "--since", "-1h")
    del told["report of the dump"]  # which has no such window
    assert_each_tells_once(told, "it has nothing before")


@pytest.mark.parametrize("step_s", [3600, -3600, -0.15])
def test_a_dump_keeps_the_dates_across_a_step_of_the_clock(secluded, emit, tmp_path, step_s):
    recorder = secluded(*MARKS)
    emit(10)
    recorder.rotate()
    emit(20)
    files = [shutil.copy(path, tmp_path / f"file{i}") for i, path in enumerate(recorder.stop())]
    step_wall_clock(tmp_path / "file1", step_s)

    assert "The wall clock stepped" in perfrec("dump", *files, "-o", tmp_path / "dump").stderr
    assert len(PerfFile(tmp_path / "dump").samples()) == 30
    assert perfrec_json("report", tmp_path / "dump") == perfrec_json("report", *files)
    assert perfrec_json("report", *files)["recorded_ns"] == pytest.approx(
        sum(perfrec_json("report", path)["recorded_ns"] for path in files), abs=1e6)
    if abs(step_s) > 1:
        stepped = ("--since", "+30min") if step_s > 0 else ("--until", "-30min")
        assert perfrec_json("report", tmp_path / "dump", *stepped)["events"][0]["samples"] == 20


def test_each_binary_without_names_and_why(tmp_path):
    programs = {name: shutil.copy(WORKLOADS / source, tmp_path / name)
                for name, source in (("gone", "shop-1.2"), ("stripped", "shop-1.3"), ("named", "spin"))}
    run("strip", programs["stripped"])
    store = tmp_path / "store"
    with closing(Cgroup()) as cgroup, closing(Daemon(store, *TIMER, "-G", cgroup.path)) as daemon:
        for name, program in programs.items():
            run(*cgroup.wrap(program, 100, *[0] * (name != "named")))
        [path] = daemon.stop()
    gone_id = build_id(programs["gone"])
    programs["gone"].unlink()
    shutil.rmtree(store / "symbols/.build-id" / gone_id[:2] / gone_id[2:])
    counts = {name: sum(any(frame.dso == str(program) for frame in sample.stack)
                        for sample in PerfFile(path).samples("stack")) for name, program in programs.items()}

    told = answers(tmp_path, store)
    assert_each_tells_once(told, f"missing for {tmp_path}/gone in {counts['gone']} samples: "
                                 f"it is not among the stored symbols.*{gone_id}")
    assert_each_tells_once(told, rf"missing for {tmp_path}/stripped in \d+ samples: it is stripped")
    assert not any(f"{tmp_path}/named" in text for text in told.values())


def test_a_bundle_lacks_what_is_only_in_perfs_cache(tmp_path):
    program = shutil.copy(OLD_SHOP, tmp_path / "shop")
    path = recorded_by_perf(tmp_path / "perf.data", "-e", "cpu-clock", "--buildid-mmap", program, 50, 0)
    run("perf", "buildid-cache", "--add", program)
    program.unlink()
    assert str(program) not in perfrec("dump", path, "-o", tmp_path / "dump").stderr
    assert f"missing for {program}" in perfrec("dump", "--bundle", path, "-o", tmp_path / "bundle").stderr


@pytest.mark.parametrize("whose", ["ours", "perf's"])
def test_a_stack_that_was_cut_ends_in_a_frame_that_says_so(whose, secluded, tmp_path):
    command = (OLD_SHOP, 100, 100, 2000)
    if whose == "ours":
        recorder = secluded(*TIMER)
        run(*command)
        [path] = recorder.stop()
    else:
        path = recorded_by_perf(tmp_path / "perf.data", "-e", "cpu-clock", *command)
    deep = [sample for sample in PerfFile(path).samples("stack") if "render" in sample.symbols]

    stacks = folded(path)
    cut = {stack: count for stack, count in stacks.items() if stack.startswith("shop-1.2;[stack truncated];")}
    assert sum(count for stack, count in cut.items() if ";render" in stack) == len(deep) > 0
    assert not any(";main;" in stack for stack in cut) and any(";main;parse" in stack for stack in stacks)
