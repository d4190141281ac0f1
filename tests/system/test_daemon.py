"""Signals, the terminal, and refusals."""

import os
import pty
import signal
import subprocess

import pytest

from judge import numbers_in
from support.machine import PATIENCE_S, TRACEFS, run
from support.perf import PerfFile
from support.recorders import FRAME_POINTERS, PERFRECD
from support.workloads import MARKS


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_all_between_ready_and_the_signal_is_written(daemon, emit, number):
    recorder = daemon(*MARKS)
    pid = emit(1000)
    recorder.process.send_signal(number)

    assert numbers_in(recorder.wait(), pid) == list(range(1000))


def test_sigusr2_cuts_at_its_instant(daemon, emit):
    recorder = daemon(*MARKS)
    before = emit(300)
    recorder.rotate()
    after = emit(700)
    files = recorder.stop()

    assert [[len(numbers_in([path], pid)) for pid in (before, after)] for path in files] == [[300, 0], [0, 700]]


def test_a_second_daemon_on_one_store_is_refused(daemon, emit):
    first = daemon(*MARKS)
    pid = emit(100)
    second = run(PERFRECD, *FRAME_POINTERS, "--output", first.store, "--duration", "1s", check=False)

    assert second.returncode == 1
    assert str(first.store) in second.stderr
    [path] = first.stop()
    assert numbers_in([path], pid) == list(range(100))


def test_a_duration_shorter_than_the_first_scan_still_gives_a_file(tmp_path):
    run(PERFRECD, *FRAME_POINTERS, "--output", tmp_path, "--side-band", "all", "--duration", "1ms")

    [path] = tmp_path.glob("default/*.perf.data")
    assert PerfFile(path).record_counts()["COMM"] > 0


def test_progress_and_summary_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        subprocess.run([PERFRECD, *FRAME_POINTERS, "--output", tmp_path, "--duration", "2s"], stdin=theirs,
                       stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}, timeout=PATIENCE_S,
                       check=True)
        os.set_blocking(ours, False)
        shown = terminal.readall().decode().replace("\r\n", "\n")
    os.close(theirs)

    assert shown.count("\r") >= 2, "the progress line is redrawn in place"
    summary = shown.rsplit("\r", 1)[1]
    assert "sample" in summary and str(tmp_path) in summary and summary.endswith("\n")


def test_no_progress_line_in_a_log(tmp_path):
    result = subprocess.run([PERFRECD, *FRAME_POINTERS, "--output", tmp_path, "--duration", "1s"],
                            capture_output=True, timeout=PATIENCE_S, check=True)

    assert not set(b"\r\x1b") & set(result.stdout + result.stderr)


@pytest.mark.parametrize("flags, named", [
    ("--no-such-flag", "--no-such-flag"),
    ("stray", "stray"),
    ("--rotate", "--rotate"),
    ("--rotate soon", "soon"),
    ("--duration -5s", "-5s"),
    ("-F fast", "fast"),
    ("-F 99 -c 1000", "-c"),
    ("-m lots", "lots"),
    ("-C 3-1", "3-1"),
    ("--label novalue", "novalue"),
    ("--compress 99", "99"),
    ("--call-graph sideways", "sideways"),
    ("--side-band some", "some"),
    ("-e {cpu-clock", "{cpu-clock"),
    ("-e cpu-clok", "cpu-clok cpu-clock"),
    ("-e sched:sched_swich", "sched_swich sched_switch"),
])
def test_wrong_usage_exits_2_and_names_the_cause(tmp_path, flags, named):
    result = run(PERFRECD, *FRAME_POINTERS, "--output", tmp_path / "store", "--duration", "1s", *flags.split(),
                 check=False)

    assert result.returncode == 2
    for word in named.split():
        assert word in result.stderr
    assert list(tmp_path.glob("store/*/*.perf.data*")) == []


@pytest.mark.parametrize("flag, shown", [("--help", "--rotate"), ("--version", "perfrecd")])
def test_help_and_version(flag, shown):
    assert shown in run(PERFRECD, flag).stdout


def refusal(tmp_path, wrapper, *flags):
    result = run(*wrapper, PERFRECD, *FRAME_POINTERS, "--output", tmp_path / "store", "--duration", "1s", *flags,
                 check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_refusal_names_the_capability_and_the_sysctl(tmp_path):
    with open("/proc/sys/kernel/perf_event_paranoid") as paranoid:
        if int(paranoid.read()) <= 0:
            pytest.skip("anyone may record on this machine")
    message = refusal(tmp_path, ["setpriv", "--bounding-set=-perfmon,-sys_admin", "--inh-caps=-all"])

    assert "CAP_" in message and "perf_event_paranoid" in message


def test_a_refusal_names_the_missing_mount(tmp_path):
    script = f'umount --all --types tracefs,debugfs; ! mountpoint -q {TRACEFS} && exec "$@"'

    assert "tracefs" in refusal(tmp_path, ["unshare", "--mount", "sh", "-c", script, "sh"], *MARKS)


def test_a_refusal_names_the_store_that_cannot_be_made(tmp_path):
    (tmp_path / "store").write_text("a file")

    assert str(tmp_path / "store") in refusal(tmp_path, [])
