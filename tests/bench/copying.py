"""What a sample costs with the kernel's copy of the stack, beside one that follows frame pointers.

The workload notes each gap in its readings of the clock. The gap that holds a sample's time is what that sample
took from it, which other work on the machine hardly changes. Its stack fills the whole copy."""

import bisect
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from statistics import median
from typing import NamedTuple

from support.cli import perfrec
from support.machine import BUILD, Argument, Cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, OURS, Subject, recording

HIGH_HZ, DEFAULT_HZ = 4999, 99
WARM_UP_S, HIGH_S, DEFAULT_S = 3, 4, 20
FP, DEFAULT = "fp", "default"
ADDED = f"what the copy adds to an interrupt at {HIGH_HZ:,} Hz, µs"
INTERRUPT, RECORDER = f"interrupt at {HIGH_HZ:,} Hz, µs", f"recorder's CPU per sample at {HIGH_HZ:,} Hz, µs"
SCALED = f"those two at {DEFAULT_HZ} Hz, % of a busy CPU"
COLD = f"interrupt at {DEFAULT_HZ} Hz, µs"
WHOLE = f"interrupts and recorder, measured at {DEFAULT_HZ} Hz, % of a busy CPU"


class Cost(NamedTuple):
    interrupt_us: float
    recorder_us: float


def cost(subject: Subject, cpu_s: float, edges_ns: Sequence[int]) -> Cost:
    """Of one sample. The edges are the start and the end of each gap."""
    samples = [sample for path in subject.recorder.stop() for sample in PerfFile(path, lossy=True).samples()]
    places = [bisect.bisect(edges_ns, sample.time_ns) for sample in samples
              if edges_ns[0] < sample.time_ns < edges_ns[-1]]
    gaps_ns = [edges_ns[place] - edges_ns[place - 1] for place in places if place % 2 == 1]
    assert len(gaps_ns) > 0.9 * len(places), "the workload did not notice its samples"
    return Cost(median(gaps_ns) / 1000, 1e6 * cpu_s / len(places))


def costs(hz: int, duration_s: int, *flags: Argument) -> dict[str, Cost]:
    """Both daemons sample the same run. Timers with nearly one rate would fire together."""
    with closing(Cgroup("work")) as work, ExitStack() as stack:
        subjects = {mode: stack.enter_context(recording(OURS, ["-G", work.path, "-F", rate, *call_graph, *flags]))
                    for mode, call_graph, rate in ((FP, FRAME_POINTERS, hz * 9 // 10), (DEFAULT, (), hz))}
        command = work.wrap("taskset", "-c", max(os.sched_getaffinity(0)), BUILD / "tests/bench/gaps")
        run(*command, WARM_UP_S)
        for subject in subjects.values():
            assert isinstance(subject.recorder, Daemon)
            perfrec("rotate", "--store", subject.recorder.store)  # it waits for the symbol store
        start_s = {mode: subject.cgroup.cpu_s() for mode, subject in subjects.items()}
        lines = run(*command, duration_s).stdout
        cpu_s = {mode: subject.cgroup.cpu_s() - start_s[mode] for mode, subject in subjects.items()}
        edges_ns = [int(word) for word in lines.split()]
        by_mode = {mode: cost(subject, cpu_s[mode], edges_ns) for mode, subject in subjects.items()}
    return by_mode


def measure(_side: str) -> Values:
    high, low = costs(HIGH_HZ, HIGH_S, "--cpu-budget", "none"), costs(DEFAULT_HZ, DEFAULT_S)
    values = {ADDED: high[DEFAULT].interrupt_us - high[FP].interrupt_us}
    for mode in (FP, DEFAULT):
        values |= {f"{mode}: {name}": value for name, value in (
            (INTERRUPT, high[mode].interrupt_us), (RECORDER, high[mode].recorder_us),
            (SCALED, DEFAULT_HZ * sum(high[mode]) / 1e4), (COLD, low[mode].interrupt_us),
            (WHOLE, DEFAULT_HZ * sum(low[mode]) / 1e4))}
    return values


BENCHMARKS = [
    Benchmark("copy", "what a full copy of the stack costs a busy process, beside frame pointers", measure,
              [Figure(ADDED), *(Figure(f"{mode}: {name}") for name in (INTERRUPT, RECORDER, SCALED, COLD, WHOLE)
                                for mode in (FP, DEFAULT))], beside_perf=False),
]
