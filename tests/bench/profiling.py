"""The cost of being always on: 99 Hz with call graphs and zstd, beside one busy process, and no idle samples."""

import time
from contextlib import closing
from functools import partial
from statistics import mean

from support.workloads import SPIN, Workload

from .figures import Benchmark, Figure, Values
from .measure import OURS, recording

CPU, START, BYTES, MEMORY = "CPU, % of a core", "CPU to start, ms", "bytes per second", "peak MiB without rings"
# The window opens this long after the start, so that it holds whole rotations and cuts none in half.
OFFSET_S = 1


def measure(rotation_s: int, n_rotations: int, side: str) -> Values:
    flags = (["-e", "cpu-clock", "--rotate", f"{rotation_s}s"] if side == OURS else
             ["-e", "cpu-clock:I", "-g", "-z", "--buildid-mmap", f"--switch-output={rotation_s}s"])
    with closing(Workload(SPIN, 10**9)), recording(side, ["-F", 99, *flags]) as subject:
        time.sleep(OFFSET_S)
        start_cpu_s, start_s = subject.cgroup.cpu_s(), time.monotonic()
        end_s = start_s + rotation_s * n_rotations
        resident_mib = 0.0
        while (left_s := end_s - time.monotonic()) > 0:
            resident_mib = max(resident_mib, subject.resident_mib())
            time.sleep(min(left_s, 0.5))
        cores = (subject.cgroup.cpu_s() - start_cpu_s) / (time.monotonic() - start_s)
        whole_files = subject.recorder.stop()[:n_rotations]
        return {CPU: 100 * cores, START: 1000 * start_cpu_s, MEMORY: resident_mib,
                BYTES: mean(path.stat().st_size for path in whole_files) / rotation_s}


def figures(cpu: int | None = None, size: int | None = None, mib: int | None = None) -> list[Figure]:
    return [Figure(CPU, times_less=cpu), Figure(BYTES, times_less=size), Figure(MEMORY, at_most=mib), Figure(START)]


BENCHMARKS = [
    Benchmark("quiet", "99 Hz, a file every 2 s", partial(measure, 2, 3), figures(cpu=10, size=2, mib=16)),
    Benchmark("crowded", "99 Hz, a file every 2 s", partial(measure, 2, 3), figures(cpu=30, size=30, mib=32),
              crowded=True),
    Benchmark("quiet-60s", "99 Hz, a file every 60 s", partial(measure, 60, 1), figures(), runs=1),
    Benchmark("crowded-60s", "99 Hz, a file every 60 s", partial(measure, 60, 1), figures(), crowded=True, runs=1),
]
