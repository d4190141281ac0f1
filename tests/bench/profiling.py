"""The cost of being always on: 99 Hz with call graphs and zstd, beside one busy process, and no idle samples."""

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from statistics import mean

from support.machine import Argument, Cgroup
from support.workloads import SPIN, Workload

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, OURS, SHIPPED_CONFIG, recording

CPU, START, BYTES, MEMORY = "CPU, % of a core", "CPU to start, ms", "bytes per second", "peak MiB without rings"
# The window opens this long after the start. It then holds whole rotations, and the symbol store has been filled.
OFFSET_S = 9


def always_on_flags(side: str, rotation_s: int) -> list[Argument]:
    if side == OURS:
        return ["-F", 99, "-e", "cpu-clock", "--rotate", f"{rotation_s}s", *FRAME_POINTERS]
    return ["-F", 99, "-e", "cpu-clock:I", "-g", "-z", "--buildid-mmap", f"--switch-output={rotation_s}s"]


def shipped_flags(side: str, work: Cgroup) -> list[Argument]:
    """The defaults copy stacks, so they are kept to the benchmark's own processes."""
    if side == OURS:
        return ["--config", SHIPPED_CONFIG, "-G", work.path]
    return [*always_on_flags(side, 60), "-G", work.folder.name]


def measure(side: str, flags: Sequence[Argument], rotation_s: int, n_rotations: int) -> Values:
    with recording(side, flags) as subject:
        subject.warm_up(OFFSET_S)
        start_cpu_s = subject.cgroup.cpu_s()
        usage = subject.watch(rotation_s * n_rotations)
        whole_files = subject.recorder.stop()[:n_rotations]
        return {CPU: 100 * usage.cores, START: 1000 * start_cpu_s, MEMORY: usage.peak_mib,
                BYTES: mean(path.stat().st_size for path in whole_files) / rotation_s}


def measure_machine(rotation_s: int, n_rotations: int, side: str) -> Values:
    with closing(Workload(SPIN, 10**9)):
        return measure(side, always_on_flags(side, rotation_s), rotation_s, n_rotations)


def measure_shipped(side: str) -> Values:
    """With one busy CPU, which so bears all the cost that does not grow with the samples."""
    with closing(Cgroup("work")) as work, closing(Workload(*work.wrap(SPIN, 10**9))):
        return measure(side, shipped_flags(side, work), 60, 1)


def figures(cpu: Figure, size: int | None = None, mib: int | None = None) -> list[Figure]:
    return [cpu, Figure(BYTES, times_less=size), Figure(MEMORY, at_most=mib), Figure(START)]


BENCHMARKS = [
    Benchmark("quiet", "99 Hz, frame pointers, a file every 2 s", partial(measure_machine, 2, 3),
              figures(Figure(CPU, times_less=20), size=2, mib=16), beside_new_perf=True),
    Benchmark("crowded", "99 Hz, frame pointers, a file every 2 s", partial(measure_machine, 2, 3),
              figures(Figure(CPU, times_less=100), size=30, mib=32), crowded=True, beside_new_perf=True),
    Benchmark("shipped", "the shipped configuration, 99 Hz and a file every 60 s, on a cgroup with one busy CPU",
              measure_shipped, figures(Figure(CPU, at_most=0.2), mib=24 + (os.cpu_count() or 1)), runs=1),
]
