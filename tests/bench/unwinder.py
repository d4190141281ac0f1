"""What the unwinder alone costs, with stacks that come from memory rather than from a cache."""

import tempfile
from pathlib import Path

from support.snapshots import judge_frames

from .figures import Benchmark, Figure, Values

COST = "CPU for 20 frames, µs"


def measure(side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch:
        return {COST: judge_frames(Path(scratch), 10000)["frame_ns"] * 20 / 1000}


BENCHMARKS = [
    Benchmark("unwinder", "stacks without frame pointers", measure, [Figure(COST, at_most=5)], beside_perf=False),
]
