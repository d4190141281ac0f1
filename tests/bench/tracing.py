"""Throughput: every hit of a tracepoint, without call graphs, at zstd level 1, in a new file every second."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from support.machine import run
from support.workloads import EMIT, Workload

from .counting import count, data_section, expand
from .figures import Benchmark, Figure, Values
from .measure import OURS, recording

CPU, LOST, BYTES = "CPU ns per written event", "events lost, %", "bytes per written event"

FLOOR, OVER_FLOOR = "the floor: zstd alone, ns per event", "CPU, in floors"
ROTATING, THREADED = "--switch-output=1s", "--threads"


def zstd_ns_per_event(files: Sequence[Path]) -> float:
    """The best pass of zstd's own benchmark over the records of the largest file, in pieces like the daemon's."""
    largest = max(files, key=lambda path: path.stat().st_size)
    plain = largest.parents[2] / "records"
    n_bytes = plain.write_bytes(expand(data_section(largest)))
    mb_per_s = float(re.findall(r"([\d.]+) MB/s", run("zstd", "-q", "-b1", "-i1", "-B240K", plain).stdout)[0])
    return 1000 * n_bytes / mb_per_s / count(OURS, [largest]).written


def measure(n_emitters: int, n_each: int, per_second: int, ring: list[str], perf_mode: str, side: str) -> Values:
    flags = (["--call-graph", "none", "--compress", "1", "--rotate", "1s"] if side == OURS else
             ["--compression-level=1", "--buildid-mmap", perf_mode])
    with recording(side, ["-e", "syscalls:sys_enter_getppid", "-c", "1", *ring, *flags]) as subject:
        start_cpu_s = subject.cgroup.cpu_s()
        with ExitStack() as stack:
            emitters = [stack.enter_context(closing(Workload(EMIT, "getppid", n_each, per_second)))
                        for _ in range(n_emitters)]
            for emitter in emitters:
                emitter.finish()
        files = subject.recorder.stop()
        cpu_s = subject.cgroup.cpu_s() - start_cpu_s

        written, reported_lost = count(side, files)
        produced = n_emitters * n_each
        # A recorder may not report all its loss, and other processes' calls may hide some of it.
        lost = max(reported_lost, produced - written)
        n_bytes = sum(part.stat().st_size for path in files for part in (path, *path.glob("*")) if part.is_file())
        values = {CPU: 1e9 * cpu_s / written, LOST: 100 * lost / produced, BYTES: n_bytes / written}
        if side == OURS and perf_mode == THREADED:
            values[FLOOR] = zstd_ns_per_event(files)
            values[OVER_FLOOR] = values[CPU] / values[FLOOR]
        return values


flood = partial(measure, min(len(os.sched_getaffinity(0)), 4), 3_000_000, 0, ["-m", "512K"])


BENCHMARKS = [
    Benchmark("paced", "100,000 events a second, default rings",
              partial(measure, 1, 500_000, 100_000, [], ROTATING),
              [Figure(LOST, at_most=0), Figure(CPU), Figure(BYTES)], crowded=True),
    Benchmark("flood", "events flat out on up to 4 CPUs, 512 KiB rings", partial(flood, ROTATING),
              [Figure(CPU, times_less=2), Figure(LOST), Figure(BYTES)]),
    Benchmark("flood-threads", "the same flood, beside perf record --threads, which cannot rotate",
              partial(flood, THREADED),
              [Figure(CPU, times_less=1), Figure(LOST, times_less=1), Figure(BYTES), Figure(FLOOR), Figure(OVER_FLOOR)]),
]
