"""Throughput: every hit of a tracepoint, without call graphs, at zstd level 1, in a new file every second."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from ctypes import CDLL, c_size_t, c_void_p, create_string_buffer
from functools import partial
from pathlib import Path

from support.workloads import EMIT, Workload

from .counting import count, data_section, expand
from .figures import Benchmark, Figure, Values
from .measure import OURS, recording

CPU, LOST, BYTES = "CPU ns per written event", "events lost, %", "bytes per written event"

FLOOR, OVER_FLOOR = "the floor: zstd alone, ns per event", "CPU, in floors"
ROTATING, THREADED = "--switch-output=1s", "--threads"
BLOCK_BYTES = 240 * 1024
# perf is ready when its start is over, but perfrecd goes on to put the kernel's symbols into its empty store.
WARM_UP_S = 1.5


def zstd_ns_per_event(files: Sequence[Path]) -> float:
    """The best of three passes at level 1 over the records of the largest file, in blocks like the daemon's."""
    largest = max(files, key=lambda path: path.stat().st_size)
    plain = expand(data_section(largest))
    blocks = [plain[start:start + BLOCK_BYTES] for start in range(0, len(plain), BLOCK_BYTES)]
    zstd, frame = CDLL("libzstd.so.1"), create_string_buffer(2 * BLOCK_BYTES)
    zstd.ZSTD_createCCtx.restype = c_void_p
    context = c_void_p(zstd.ZSTD_createCCtx())

    def pass_ns() -> int:
        start_ns = time.thread_time_ns()
        for block in blocks:
            if zstd.ZSTD_compressCCtx(context, frame, c_size_t(len(frame)), block, c_size_t(len(block)), 1) <= 0:
                raise RuntimeError("zstd refuses a block")
        return time.thread_time_ns() - start_ns

    best_ns = min(pass_ns() for _ in range(3))
    zstd.ZSTD_freeCCtx(context)
    return best_ns / count(OURS, [largest]).written


def measure(n_emitters: int, n_each: int, per_second: int, ring: list[str], perf_mode: str, side: str) -> Values:
    flags = (["--call-graph", "none", "--compress", "1", "--rotate", "1s"] if side == OURS else
             ["--compression-level=1", "--buildid-mmap", perf_mode])
    with recording(side, ["-e", "syscalls:sys_enter_getppid", "-c", "1", *ring, *flags]) as subject:
        subject.warm_up(WARM_UP_S)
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
              [Figure(CPU, times_less=1), Figure(LOST, times_less=1), Figure(BYTES), Figure(FLOOR),
               Figure(OVER_FLOOR)]),
]
