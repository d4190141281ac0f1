"""The CPU budget and the memory limit."""

import re

import pytest

from judge import samples_in
from support.machine import run, wait_until
from support.perf import PerfFile
from support.workloads import EMIT, MARKS, SPIN


@pytest.mark.extended
def test_the_cpu_budget_lowers_the_rate_and_keeps_the_weights(daemon, background, cgroup, config):
    config.write_text("[daemon]\ncpu-budget = 0.001%\n")
    recorder = daemon("--config", config, "-e", "cpu-clock", "-F", 2000, "-G", cgroup.path, "--call-graph", "none")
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
    assert rates[0] == rates[-1] == 2000 and all(10 <= rate < 2000 for rate in rates[1:-1]) and rates[1:-1]
    for path, rate in zip(files, rates):
        assert {sample.period for sample in samples_in([path], "period")} <= {10**9 // rate}
        note = re.search(r"sampled at (\d+) Hz instead of 2000", PerfFile(path).header_value("cmdline"))
        assert (int(note[1]) if note else 2000) == rate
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
