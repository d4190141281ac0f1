"""Runs the benchmarks. To add some, give a module a BENCHMARKS list and name it below."""

import argparse
import fnmatch
import os
import platform
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from support.machine import isolate, run
from support.workloads import CROWD, Workload

from . import (browsing, capture, churning, copying, desktop, dumping, endurance, idling, launching, leaking,
               merging, mixing, profiling, programs, reporting, runtimes, scaling, shipping, stacks, stalling,
               start, switching, tracing, unwinder, vitals)
from .figures import Benchmark, Values, table
from .measure import NEW_PERF, OURS, PERF, perf_program

BENCHMARKS = {benchmark.name: benchmark
              for module in (programs, desktop, copying, profiling, mixing, launching, idling, scaling, stacks,
                             tracing, merging, switching, start, capture, dumping, reporting, browsing, churning,
                             endurance, shipping, unwinder, runtimes, leaking, vitals, stalling)
              for benchmark in module.BENCHMARKS}
IDLE_PROCESSES, IDLE_THREADS = 2000, 5000


def describe(benchmark: Benchmark) -> str:
    crowd = f", among {IDLE_PROCESSES:,} idle processes and {IDLE_THREADS:,} idle threads" * benchmark.crowded
    return f"{benchmark.name}: {benchmark.summary}{crowd}"


def select(pattern: str) -> list[str]:
    return fnmatch.filter(BENCHMARKS, pattern) or fnmatch.filter(BENCHMARKS, f"{pattern}-*")


def compare(benchmark: Benchmark, runs: int) -> None:
    print(f"\n{describe(benchmark)}; runs: {runs}", flush=True)
    results: dict[str, list[Values]] = {OURS: [], PERF: [], NEW_PERF: []}
    with ExitStack() as stack:
        if benchmark.crowded:
            crowd = stack.enter_context(closing(Workload(CROWD, IDLE_PROCESSES, IDLE_THREADS)))
            crowd.read_line()
            stack.callback(crowd.finish)
        # In turns, so that a change in the machine's load falls on both.
        for side in ([OURS, PERF] if benchmark.beside_perf else [OURS]) * runs:
            results[side].append(benchmark.measure(side))
        if benchmark.beside_new_perf and perf_program(NEW_PERF).exists():
            results[NEW_PERF].append(benchmark.measure(NEW_PERF))
    print(table(benchmark.figures, results[OURS], results[PERF], results[NEW_PERF]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", formatter_class=argparse.RawDescriptionHelpFormatter,
                                     epilog="\n  ".join(["benchmarks:", *map(describe, BENCHMARKS.values())]))
    parser.add_argument("names", nargs="*", metavar="BENCHMARK",
                        help="a name, a first word such as real, or a pattern; default: all, in about an hour")
    parser.add_argument("--runs", type=int, metavar="N", help="of each side; default: 3, or 1 for the long ones")
    parser.add_argument("--minutes", type=float, metavar="N", help="how long growth runs")
    options = parser.parse_args()
    if unknown := [name for name in options.names if not select(name)]:
        parser.error(f"no benchmark is named {unknown[0]}; there are {', '.join(BENCHMARKS)}")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be 1 or more")
    if options.minutes is not None:
        if not options.minutes >= 0.1:
            parser.error("--minutes must be 0.1 or more")
        BENCHMARKS["growth"] = runtimes.growth_benchmark(options.minutes)

    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as home:
        isolate(Path(home))
        print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} CPUs, "
              f"load {os.getloadavg()[0]:.1f}, {run('perf', '--version').stdout.strip()}")
        if perf_program(NEW_PERF).exists():
            print(f"new perf: {run(perf_program(NEW_PERF), '--version').stdout.strip()}")
        for pattern in options.names or ["*"]:
            for name in select(pattern):
                compare(BENCHMARKS[name], options.runs or BENCHMARKS[name].runs)


if __name__ == "__main__":
    main()
