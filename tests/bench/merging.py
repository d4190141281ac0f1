"""What the merge thread of a large machine pays for a small event, measured with fake rings."""

import math
import tempfile
from pathlib import Path

from support.machine import BUILD, run

from .counting import count
from .figures import Benchmark, Figure, Values
from .measure import OURS

RINGS, EVENTS = (2, 16, 256), 4_000_000
KINDS = ("tracepoint", "timer")


def cost_name(n_rings: int, kind: str) -> str:
    return f"ns per event, {n_rings} rings, {kind}"


def growth_name(kind: str) -> str:
    return f"growth from {RINGS[1]} to {RINGS[2]} rings, {kind}"


def cost_ns(n_rings: int, kind: str) -> float:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as store:
        produced, cpu_ns = map(int, run(BUILD / "tests/bench/many-rings", store, n_rings, EVENTS,
                                        kind).stdout.split())
        if (found := count(OURS, sorted(Path(store).glob("default/*.perf.data")))) != (produced, 0):
            raise AssertionError(f"of {produced} events, perf finds {found}")
    return cpu_ns / produced


def measure(side: str) -> Values:
    values: dict[str, float] = {}
    for kind in KINDS:
        values |= {cost_name(n_rings, kind): cost_ns(n_rings, kind) for n_rings in RINGS}
        values[growth_name(kind)] = values[cost_name(RINGS[2], kind)] / values[cost_name(RINGS[1], kind)]
    return values


def figures(kind: str) -> list[Figure]:
    return [*(Figure(cost_name(n_rings, kind), at_most=100) for n_rings in RINGS),
            Figure(growth_name(kind), at_most=math.log2(RINGS[2]) / math.log2(RINGS[1]))]


BENCHMARKS = [
    Benchmark("merge", "fake rings through the real drain, merge and sink; 100 ns is 10 million events a second",
              measure, [figure for kind in KINDS for figure in figures(kind)], runs=1, beside_perf=False),
]
