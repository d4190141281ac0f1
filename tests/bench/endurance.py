"""Days of rotations and short processes in two minutes: memory and descriptors must level off."""

import os
import time
from contextlib import closing, suppress
from statistics import median

from support.workloads import Workload

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, Subject, recording

N_ROTATIONS, N_PROCESSES = 5000, 200_000
# Two shells fork, and one child in ten runs a program. If all did, it would take several times as long.
STORM = f"for _ in 1 2; do for _ in $(seq {N_PROCESSES // 20}); do {'(:); ' * 9}/bin/true; done & done; wait"
FILES, MEMORY, DESCRIPTORS = "rotations", "MiB in the last quarter", "descriptors in the last quarter"
MORE_MEMORY, MORE_DESCRIPTORS = "MiB more than in the second", "descriptors more than in the second"
GROWTH_FIGURES = [Figure(MEMORY), Figure(MORE_MEMORY, at_most=1), Figure(DESCRIPTORS),
                  Figure(MORE_DESCRIPTORS, at_most=2)]


def quarter(readings: list[float], index: int) -> list[float]:
    return readings[len(readings) * index // 4:len(readings) * (index + 1) // 4]


def count_descriptors(subject: Subject) -> int:
    count = 0
    for pid in subject.cgroup.pids():
        with suppress(FileNotFoundError, ProcessLookupError):  # a helper that had nothing more to do
            count += len(os.listdir(f"/proc/{pid}/fd"))
    return count


def growth(mib: list[float], descriptors: list[float]) -> Values:
    """The first quarter fills the caches. Descriptors come and go, but a leak lifts their floor."""
    last_mib, last_descriptors = median(quarter(mib, 3)), min(quarter(descriptors, 3))
    return {MEMORY: last_mib, MORE_MEMORY: last_mib - median(quarter(mib, 1)),
            DESCRIPTORS: last_descriptors, MORE_DESCRIPTORS: last_descriptors - min(quarter(descriptors, 1))}


def measure(side: str) -> Values:
    names: set[str] = set()
    mib: list[float] = []
    descriptors: list[float] = []
    with recording(side, ["-e", "cpu-clock", "-F", 999, "--cpu-budget", "none", "--rotate", "15ms",
                          "--keep", "10s", *FRAME_POINTERS]) as subject:
        with closing(Workload("sh", "-c", STORM)) as storm:
            while storm.process.poll() is None or len(names) < N_ROTATIONS:
                time.sleep(0.5)
                if subject.recorder.process.poll() is not None:
                    raise RuntimeError(f"the recorder has ended:\n{subject.recorder.log()}")
                names.update(path.name for path in subject.recorder.files())
                mib.append(subject.resident_mib())
                descriptors.append(count_descriptors(subject))
            storm.finish()
        subject.recorder.stop()
    return {FILES: len(names), **growth(mib, descriptors)}


BENCHMARKS = [
    Benchmark("endurance", f"at least {N_ROTATIONS:,} rotations while {N_PROCESSES:,} short processes run", measure,
              [Figure(FILES), *GROWTH_FIGURES], runs=1, beside_perf=False),
]
