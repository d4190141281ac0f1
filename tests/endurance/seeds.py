"""Many seeds of the simulation, on all CPUs."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

from support.machine import BUILD

from .subject import run_to_end

SIMULATION = BUILD / "tests/unit/sim/test-sim"
BATCH = 1000


def failures_among(seeds: range) -> str:
    result = run_to_end(SIMULATION, seeds[0], seeds[-1])
    if result.returncode == 0:
        return ""
    verdicts = "".join(re.findall(r"^(?:# seed|not ok) .*\n", result.stdout, re.M))
    return f"{SIMULATION} {seeds[0]} {seeds[-1]} exited {result.returncode}:\n{verdicts}{result.stderr[-4000:]}"


def run_trial(count: int) -> str:
    seeds = range(1, count + 1)
    batches = (seeds[first:first + BATCH] for first in range(0, count, BATCH))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(filter(None, pool.map(failures_among, batches)))
    assert not failures, "\n".join(failures)
    return f"  seeds 1 to {count:,}"
