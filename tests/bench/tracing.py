"""Throughput: every hit of a tracepoint, without call graphs, at zstd level 1, in a new file every second."""

import os
from contextlib import ExitStack, closing
from functools import partial

from support.workloads import EMIT, Workload

from .counting import count
from .figures import Benchmark, Figure, Values
from .measure import OURS, recording

CPU, LOST, BYTES = "CPU ns per written event", "events lost, %", "bytes per written event"


def measure(n_emitters: int, n_each: int, per_second: int, ring: list[str], side: str) -> Values:
    flags = (["--call-graph", "none", "--compress", "1", "--rotate", "1s"] if side == OURS else
             ["--compression-level=1", "--buildid-mmap", "--switch-output=1s"])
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
        return {CPU: 1e9 * cpu_s / written, LOST: 100 * lost / produced,
                BYTES: sum(path.stat().st_size for path in files) / written}


BENCHMARKS = [
    Benchmark("paced", "100,000 events a second, default rings", partial(measure, 1, 500_000, 100_000, []),
              [Figure(LOST, at_most=0), Figure(CPU), Figure(BYTES)], crowded=True),
    Benchmark("flood", "events flat out on up to 4 CPUs, 512 KiB rings",
              partial(measure, min(len(os.sched_getaffinity(0)), 4), 3_000_000, 0, ["-m", "512K"]),
              [Figure(CPU, times_less=2), Figure(LOST), Figure(BYTES)]),
]
