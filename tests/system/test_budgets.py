"""The CPU budget and the memory limit."""

import re
import time
from datetime import datetime, timedelta, timezone

import pytest

from judge import samples_in
from support.churn import rotate_and_await_copies, run_each, write_binaries
from support.cli import perfrec_json
from support.machine import Cgroup, run, wait_until
from support.perf import PerfFile
from support.workloads import EMIT, LAUNCHER, MARKS, SPIN

# Small enough to be exceeded on any machine.
TIGHT_PERCENT = 0.002
TIGHT = "--cpu-budget", f"{TIGHT_PERCENT}%"
# The budget looks every 2 s, and lowers a rate at its second look.
JUDGED_S = 7


def status(recorder):
    return perfrec_json("--store", recorder.store, "status")


def let_run(recorder, seconds):
    end_ns = status(recorder)["uptime_ns"] + seconds * 10**9
    recorder.wait_until(lambda: status(recorder)["uptime_ns"] > end_ns, f"{seconds} s to pass")


def assert_rate_stays(recorder):
    let_run(recorder, JUDGED_S)
    now = status(recorder)
    assert now["cpu_percent"] > TIGHT_PERCENT and now["recordings"][0]["samples"] > 0
    assert now["recordings"][0]["events"][0]["freq_hz"] == 99 and "CPU budget" not in recorder.log()


@pytest.mark.extended
def test_new_programs_do_not_lower_the_rate(daemon, background, cgroup, tmp_path):
    per_second = 185
    programs = write_binaries(tmp_path, (JUDGED_S + 1) * per_second, LAUNCHER)
    recorder = daemon(*TIGHT, "-G", cgroup.path)
    background(*cgroup.wrap(LAUNCHER, len(programs), per_second, 3000, *programs))
    assert_rate_stays(recorder)


@pytest.mark.extended
def test_a_start_on_a_big_store_does_not_lower_the_rate(daemon, background, cgroup):
    background(*cgroup.wrap(SPIN, 10**9))
    first = daemon("-G", cgroup.path)
    [file] = first.stop()
    start = datetime.now(timezone.utc) - timedelta(days=1)
    for second in range(30000):
        file.with_name(f"{start + timedelta(seconds=second):%Y%m%dT%H%M%S.%fZ}.perf.data").hardlink_to(file)

    recorder = daemon(*TIGHT, "-G", cgroup.path, store=first.store)
    assert_rate_stays(recorder)
    assert status(recorder)["recordings"][0]["files"] > 30000


@pytest.mark.extended
def test_a_busy_tracepoint_does_not_lower_the_rate(daemon, background, cgroup):
    recorder = daemon(*TIGHT, "-e", "cpu-clock", "-e", "syscalls:sys_enter_getsid", "-G", cgroup.path)
    background(*cgroup.wrap(EMIT, "getsid", 10**9, 20000))
    assert_rate_stays(recorder)


@pytest.mark.extended
def test_whole_copies_wait_while_it_is_over_and_names_do_not(daemon, cgroup, config, tmp_path):
    [(program, build_id)] = write_binaries(tmp_path, 1).items()
    config.write_text(f"[daemon]\ncpu-budget = {TIGHT_PERCENT}%\n")
    recorder = daemon(*MARKS, "--config", config, "-G", cgroup.path)
    entry = recorder.store / "symbols/.build-id" / build_id[:2] / build_id[2:]
    recorder.wait_until(lambda: status(recorder)["cpu_percent"] > 0, "the budget's first look")
    run_each(cgroup, program)
    recorder.wait_until(lambda: list(entry.glob("*")), "the names")
    let_run(recorder, 2)  # twice the usual delay of a copy
    assert not (entry / "elf").exists()

    config.write_text("[daemon]\ncpu-budget = none\n")
    recorder.reload()
    recorder.wait_until((entry / "elf").exists, "the whole copy")


def test_the_time_of_the_helpers_is_counted(daemon, cgroup, own, tmp_path):
    programs, with_helpers = write_binaries(tmp_path, 200), own(Cgroup())
    recorder = daemon(*MARKS, "-G", cgroup.path, wrapper=with_helpers.wrap())
    run_each(cgroup, *programs)
    rotate_and_await_copies(recorder)

    # What clock_getcpuclockid() gives.
    clock = ~recorder.process.pid << 3 | 2
    helpers_s = with_helpers.cpu_s() - time.clock_gettime(clock)
    told_s = status(recorder)["cpu_time_ns"] / 1e9
    assert told_s - time.clock_gettime(clock) > helpers_s / 2 > 0


# Other tests' processes would cost more than these samples.
@pytest.mark.alone
@pytest.mark.extended
def test_the_cpu_budget_lowers_the_rate_and_keeps_the_weights(daemon, background, cgroup, config):
    config.write_text("[daemon]\ncpu-budget = 0.001%\n")
    recorder = daemon("--config", config, "-e", "cpu-clock", "-F", 5000, "-G", cgroup.path, "--call-graph", "none")
    worker = background(*cgroup.wrap(SPIN, 10**9))
    recorder.wait_for_log("to stay within the CPU budget")
    slowed_at_s = cgroup.cpu_s()
    wait_until(lambda: cgroup.cpu_s() > slowed_at_s + 1, "a second of work")
    config.write_text("[daemon]\ncpu-budget = none\n")
    recorder.reload()
    recorder.wait_for_log("full rate again")
    worker.close()
    files = recorder.stop()

    rates = [int(PerfFile(path).events()["cpu-clock"]["rate"]) for path in files]
    assert rates[0] == rates[-1] == 5000 and all(10 <= rate < 5000 for rate in rates[1:-1]) and rates[1:-1]
    for path, rate in zip(files, rates):
        assert {sample.period for sample in samples_in([path], "period")} <= {10**9 // rate}
        note = re.search(r"sampled at (\d+) Hz instead of 5000", PerfFile(path).header_value("cmdline"))
        assert (int(note[1]) if note else 5000) == rate
    assert samples_in(files[1:-1])


@pytest.mark.alone
def test_what_exceeds_the_memory_limit_is_dropped_and_counted(daemon, cgroup):
    count = 100000
    recorder = daemon(*MARKS, "--call-graph", "none", "-G", cgroup.path, "-m", "16M", "--memory-limit", "1M")
    with recorder.frozen():
        run(*cgroup.wrap(EMIT, "getsid", count, 0))
    files = [PerfFile(path, lossy=True) for path in recorder.stop()]

    written = sum(file.record_counts()["SAMPLE"] for file in files)
    assert 0 < written < count
    assert written + sum(file.lost() for file in files) == count
    assert "dropped" in recorder.log() and "in the kernel" not in recorder.log()
