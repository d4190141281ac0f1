"""What it costs to turn samples with call chains into names."""

import tempfile
from functools import partial
from pathlib import Path

from support.cli import PERFREC, perfrec_json
from support.machine import Argument
from support.workloads import STACKS

from .dumping import CPU, ELAPSED, EVENTS, MEMORY, cost, record_getppid
from .figures import Benchmark, Figure, Values
from .measure import OURS


def measure(ours: list[Argument], perfs: list[Argument], side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        path = record_getppid(Path(name, "store"), STACKS, EVENTS, EVENTS // 5)
        assert perfrec_json("info", path)["samples"] >= 0.99 * EVENTS, "too many samples were lost to compare"
        command: list[Argument] = [PERFREC, *ours] if side == OURS else ["perf", *perfs, "-i"]
        return cost(Path(name), "sh", "-c", 'exec "$@" >/dev/null', "sh", *command, path)


BENCHMARKS = [
    Benchmark("folded", f"{EVENTS:,} samples, 10 to 50 calls deep, as folded stacks, beside perf script",
              partial(measure, ["export", "--format", "folded"], ["script"]),
              [Figure(ELAPSED, times_less=10), Figure(CPU), Figure(MEMORY)], runs=1),
    Benchmark("report", "their top functions, beside perf report --no-children -g none",
              partial(measure, ["report"], ["report", "--stdio", "--no-children", "-g", "none"]),
              [Figure(ELAPSED, times_less=3), Figure(CPU), Figure(MEMORY)], runs=1),
]
