"""How often the recorder's threads wake on a machine with nothing to do.

Whatever else runs can only add wakeups, so the calmest stretch of a longer watch is an upper bound."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from support.machine import Cgroup

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, SHIPPED_CONFIG, recording
from .profiling import OFFSET_S

BUSIEST, ALL = "wakeups a second of the busiest thread", "wakeups a second of all threads"
STARTS = "tasks that the machine started meanwhile"
WATCH_S, STRETCH_S = 10, 5


def last_number(path: Path, key: str) -> int:
    return next(int(line.split()[-1]) for line in path.read_text().splitlines() if line.startswith(key))


def count_sleeps(cgroup: Cgroup) -> Counter[str]:
    sleeps: Counter[str] = Counter()
    for tid in (cgroup.folder / "cgroup.threads").read_text().split():
        with suppress(FileNotFoundError, ProcessLookupError):
            sleeps[tid] = last_number(Path("/proc", tid, "status"), "voluntary_ctxt_switches")
    return sleeps


def measure(side: str) -> Values:
    readings = []
    with recording(side, ["--config", SHIPPED_CONFIG, *FRAME_POINTERS]) as subject:
        subject.warm_up(OFFSET_S)
        for _ in range(WATCH_S + 1):
            # Midway between two of the daemon's ticks, so that none is counted in part.
            time.sleep((0.25 - time.monotonic()) % 1)
            readings.append((count_sleeps(subject.cgroup), last_number(Path("/proc/stat"), "processes")))
        subject.recorder.stop()

    stretches = [{BUSIEST: max((after - before).values(), default=0) / STRETCH_S,
                  ALL: (after - before).total() / STRETCH_S, STARTS: starts_after - starts_before}
                 for (before, starts_before), (after, starts_after) in zip(readings, readings[STRETCH_S:])]
    return min(stretches, key=lambda values: values[BUSIEST])


BENCHMARKS = [
    Benchmark("idle", f"as shipped but with frame pointers, the calmest {STRETCH_S} s of {WATCH_S}", measure,
              [Figure(BUSIEST, at_most=2), Figure(ALL), Figure(STARTS)], runs=1, beside_perf=False),
]
