"""perfrec capture: its own events for a while, beside the continuous recording."""

import itertools
import json
import os
import socket
import time
from collections import Counter

import pytest

from judge import PLAIN, TIMER, marks_in, numbers_in, samples_in
from support.capture import Capture, capture_command
from support.cli import perfrec_json
from support.machine import PATIENCE_S, in_cgroup, run, wait_until
from support.perf import PerfFile
from support.workloads import ALPHA, EMIT, MARKS, SPIN

NOBODY = 65534


@pytest.fixture
def capture(own, tmp_path):
    numbers = itertools.count()
    return lambda running, *flags: own(Capture(running, tmp_path / f"capture{next(numbers)}.data", *flags))


@pytest.fixture
def refusal(tmp_path):
    def ask(running, *flags):
        result = run(*capture_command(running, tmp_path / "refused.data", *flags), check=False)
        assert result.returncode in (1, 2)
        assert not list(tmp_path.glob("*refused*"))
        return result.stderr

    return ask


def temporary_folders(running):
    return list(running.store.glob("captures/.*"))


def wait_for_no_folder(running):
    wait_until(lambda: not temporary_folders(running), "the capture's folder to go")


def test_holds_exactly_its_time_and_disturbs_no_recording(daemon, capture, emit):
    running = daemon(*MARKS)
    before = emit(1000)
    taking = capture(running, *MARKS, "--label", "why=test")
    running.reload()
    during = emit(3000)
    files = taking.stop()
    after = emit(1000)

    assert [numbers_in(files, pid) for pid in (before, during, after)] == [[], list(range(3000)), []]
    assert "COMPRESSED" not in PerfFile(files[0]).record_counts()
    assert "why=test" in PerfFile(files[0]).header_value("cmdline")
    wait_for_no_folder(running)
    assert "uid 0" in running.log()
    [continuous] = running.stop()
    assert [numbers_in([continuous], pid) for pid in (before, during, after)] == \
        [list(range(count)) for count in (1000, 3000, 1000)]


def test_ends_after_its_duration_with_symbols(daemon, capture, background, cgroup):
    busy = background(*cgroup.wrap(SPIN, 10**9))
    files = capture(daemon(*MARKS), *TIMER, "-G", cgroup.path, "--duration", "1s", "--compress", "3").wait()
    assert any("descend" in sample.symbols for sample in samples_in(files, "stack") if sample.pid == busy.pid)
    assert PerfFile(files[0]).record_counts()["COMPRESSED"] > 0


def test_before_meets_the_capture(daemon, capture, background):
    running = daemon(*MARKS, "--rotate", "300ms")
    emitter = background(EMIT, "getsid", 10**9, 5000)
    running.wait_for_files(3)
    taking = capture(running, *MARKS, "--before", "1min")
    started_ns = time.monotonic_ns()
    count = len(running.files())
    running.wait_for_files(count + 3)
    [path] = taking.stop()
    emitter.close()

    numbers = numbers_in([path], emitter.pid)
    counts = Counter(numbers)
    assert numbers[0] == 0
    assert max(sample.time_ns for sample in samples_in([path])) > started_ns
    assert sum(abs(counts[number] - 1) for number in range(max(numbers) + 1)) <= os.cpu_count()


def test_before_tells_of_a_gap_as_a_report_does(daemon, capture):
    first = daemon(*MARKS)
    first.stop()
    taking = capture(daemon(*MARKS, store=first.store), *MARKS, "--before", "1min")
    taking.stop()

    assert taking.log().count("The window has a gap: nothing was recorded for ") == 1


def test_before_keeps_the_recordings_own_events_and_the_captures_filter(daemon, capture, background, actor):
    running = daemon(*MARKS)
    wanted, other = actor(ALPHA), actor(ALPHA)
    wanted.do("mark")
    other.do("mark")
    taking = capture(running, "-e", "syscalls:sys_enter_getppid", "-c", 1, "--before", "1min", "-p", wanted.pid)
    past = Counter(wanted.marks)
    wanted.do("mark")
    assert marks_in(taking.stop(), wanted.pids | other.pids) == past


def test_pid_follows_threads_and_children(daemon, capture, background, emit):
    script = f"""
import os, subprocess, sys, threading
older = subprocess.Popen(["sh", "-c", "read x; exec {EMIT} getsid 7 0"], stdin=subprocess.PIPE)
print(older.pid, flush=True)
sys.stdin.read()
thread = threading.Thread(target=os.getsid, args=(0,))
thread.start()
thread.join()
older.communicate()
subprocess.run(["sh", "-c", "{EMIT} getsid 11 0; true"])
"""
    running = daemon()
    parent = background("/usr/bin/python3", "-c", script)
    older = int(parent.read_line())
    taking = capture(running, *MARKS, "-p", parent.pid)
    emit(100)
    parent.finish()
    counts = Counter(sample.pid for sample in samples_in(taking.stop()))
    assert (counts.pop(parent.pid), counts.pop(older), list(counts.values())) == (1, 7, [11])


def test_unit_is_found_by_its_cgroup(daemon, capture, emit, cgroup):
    name = f"{cgroup.folder.name}-web"
    unit = cgroup.folder / f"{name}.service"
    unit.mkdir()

    try:
        running = daemon(*MARKS)
        emit(20, *cgroup.wrap())
        earlier = emit(30, *in_cgroup(unit))
        taking = capture(running, *MARKS, "--unit", name, "--before", "1min")
        emit(50, *cgroup.wrap())
        inside = emit(70, *in_cgroup(unit))
        assert Counter(sample.pid for sample in samples_in(taking.stop())) == {earlier: 30, inside: 70}
    finally:
        unit.rmdir()


def test_ends_with_its_client(daemon, capture, refusal, tmp_path):
    running = daemon("--max-captures", 1)
    taking = capture(running, *TIMER)
    assert "max-captures is 1" in refusal(running, "--duration", "1s")
    assert len(temporary_folders(running)) == 1
    taking.kill()
    wait_for_no_folder(running)
    assert not list(tmp_path.glob("*capture0*"))
    capture(running, "--duration", "10ms").wait()


def test_is_written_when_the_daemon_stops(daemon, capture, emit):
    running = daemon()
    taking = capture(running, *MARKS)
    pid = emit(500)
    running.stop()
    assert numbers_in(taking.wait(), pid) == list(range(500))
    assert "the daemon is stopping" in taking.log()


def test_a_killed_daemon_is_reported_and_its_leftovers_go(daemon, capture):
    running = daemon()
    taking = capture(running, *TIMER)
    running.kill()
    assert taking.process.wait(PATIENCE_S) == 1
    assert temporary_folders(running)
    assert not temporary_folders(daemon(store=running.store))


def test_ends_at_the_size_limit(daemon, capture, background, cgroup):
    taking = capture(daemon("--capture-size", "64K"), *MARKS, "-G", cgroup.path)
    emitter = background(*cgroup.wrap(EMIT, "getsid", 10**9, 20000))
    numbers = numbers_in(taking.wait(), emitter.pid)
    assert numbers and numbers == list(range(len(numbers)))
    assert "capture-size" in taking.log()


def test_refusals_name_their_cause(daemon, refusal, tmp_path):
    running = daemon(*PLAIN, "--capture-duration", "1min", "--capture-freq", 1000)
    for flags, cause in [(("--duration", "2min"), "capture-duration is 1 min"),
                         (("--duration", "10"), "--duration"),
                         (("-F", 1001), "capture-freq is 1000"),
                         (("-e", "cpu-clock/freq=5000/"), "capture-freq is 1000"),
                         (("-e", "cpu-clock", "-c", 10000), "capture-freq is 1000"),
                         (("-e", "no-such-event"), "no-such-event"),
                         (("-G", "no/such/cgroup"), "no/such/cgroup"),
                         (("-G", "../.."), "not the path of a cgroup"),
                         (("--unit", "no-such-unit"), "no-such-unit.service is not running"),
                         (("-p", 2**22 + 1), "no process"),
                         (("-G", "a", "--unit", "b"), "one --unit or one --cgroup"),
                         (("--output", tmp_path / "absent/out.data"), "absent/out.data"),
                         (("--output", tmp_path), str(tmp_path))]:
        assert cause in refusal(running, *flags)
    assert "part of a recording" in refusal(running, "--duration", "1s", "--output", running.open_files()[0])
    assert "no recording named 'absent'" in refusal(running, "--before", "1s", "--recording", "absent")
    assert "Started capture" not in running.log()
    wait_for_no_folder(running)


# Other tests' processes would cost more than these samples.
@pytest.mark.alone
@pytest.mark.extended
def test_the_cpu_budget_waits_for_it_but_not_forever(daemon, capture, config, background):
    """Any work is over this budget. Three windows of 2 s lower a rate, and a capture gets five before those."""
    config.write_text("[daemon]\ncpu-budget = none\n")  # no rate may fall before the capture has begun
    background(SPIN, 10**9)
    running = daemon(*TIMER, "-F", 4999, "--call-graph", "fp", "--config", config)
    taking = capture(running, *TIMER)
    config.write_text("[daemon]\ncpu-budget = 0.001%\n")
    running.reload()
    running.wait_for_log("CPU budget")
    [path] = taking.stop()
    assert [attr["rate"] for attr in PerfFile(path).events().values()] == ["999"]

    # A new rate begins a new file.
    running.wait_for_files(1)
    assert perfrec_json("info", running.files()[0])["end_ns"] - perfrec_json("info", path)["start_ns"] > 10 * 10**9


def test_rate_of_captures_is_limited(daemon, capture, refusal):
    running = daemon("--captures-per-minute", 1)
    capture(running, "--duration", "10ms").wait()
    assert "captures-per-minute is 1" in refusal(running, "--duration", "10ms")


def first_reply(running, uid, method, **parameters):
    """As a member of the socket's group. The kernel notes who the peer is when it connects."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE_S)
        path = os.open(running.store / "control", os.O_PATH)
        os.setegid(os.fstat(path).st_gid)
        os.seteuid(uid)
        try:
            connection.connect(f"/proc/self/fd/{path}")
        finally:
            os.seteuid(0)
            os.setegid(0)
            os.close(path)
        call = {"method": f"io.perfrecd.{method}", "parameters": parameters, "more": True}
        connection.sendall(json.dumps(call).encode() + b"\0")
        return json.loads(connection.recv(65536).split(b"\0")[0])


def test_copies_of_stacks_need_root_or_the_setting(daemon, cgroup):
    strict, lenient = daemon(), daemon("--capture-stacks", "all")
    for stacks in ("call-graph=dwarf", "event=cpu-clock/call-graph=dwarf/"):
        settings = [stacks, f"cgroup={cgroup.path}"]
        refused = first_reply(strict, NOBODY, "Capture", settings=settings)
        assert "capture-stacks" in refused["parameters"]["message"]
        assert first_reply(strict, 0, "Capture", settings=settings)["continues"]
        assert first_reply(lenient, NOBODY, "Capture", settings=settings)["continues"]


def test_unwinding_needs_no_root(daemon, cgroup):
    settings = ["call-graph=unwind", f"cgroup={cgroup.path}"]
    assert first_reply(daemon(), NOBODY, "Capture", settings=settings)["continues"]


def test_a_client_can_neither_set_other_keys_nor_stop_anothers_capture(daemon, capture):
    running = daemon()
    for setting in ("output=/tmp", "keep=none", "freq", ""):
        assert "error" in first_reply(running, 0, "Capture", settings=[setting])
    taking = capture(running, *TIMER)
    assert "error" in first_reply(running, NOBODY, "StopCapture", id=1)
    assert "error" not in first_reply(running, 0, "StopCapture", id=1)
    taking.wait()
