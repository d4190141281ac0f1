"""Many seeds of the simulation, on all CPUs."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

from support.machine import BUILD

from .subject import run_to_end

SIMULATION = BUILD / "tests/unit/sim/test-sim"
BATCH = 1000


def first_failure(seeds: range) -> str:
    result = run_to_end(SIMULATION, seeds[0], seeds[-1])
    if result.returncode == 0:
        return ""
    # It names each seed as it begins.
    last = [0, *(match.start() for match in re.finditer(r"^seed \d+$", result.stderr, re.M))][-1]
    return f"{SIMULATION} {seeds[0]} {seeds[-1]} exited {result.returncode}:\n{result.stderr[last:]}"


def run_trial(count: int) -> str:
    seeds = range(1, count + 1)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(filter(None, pool.map(first_failure, (seeds[i:i + BATCH] for i in range(0, count, BATCH)))))
    assert not failures, "\n".join(failures)
    return f"  seeds 1 to {count:,}"
