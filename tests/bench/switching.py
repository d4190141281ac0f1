"""What --off-cpu costs a load that does nothing but switch."""

import os

from support.machine import run
from support.workloads import WAITS

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, OURS, recording

ROUNDS = 200_000
SLOWDOWN, ADDED = "time of the load, as a multiple of its time alone", "ns added to a switch"
CPU, BYTES = "recorder's CPU ns per switch", "bytes per switch"


def load_ns() -> int:
    return int(run("taskset", "-c", max(os.sched_getaffinity(0)), WAITS, "pingpong", ROUNDS).stdout)


def measure(side: str) -> Values:
    alone_ns = load_ns()
    flags = ["--off-cpu", *FRAME_POINTERS] if side == OURS else ["-e", "context-switches", "-c", "1", "-g"]
    with recording(side, flags) as subject:
        start_cpu_s = subject.cgroup.cpu_s()
        recorded_ns = load_ns()
        n_bytes = sum(path.stat().st_size for path in subject.recorder.stop())
        cpu_s = subject.cgroup.cpu_s() - start_cpu_s
    n_switches = 2 * ROUNDS
    return {SLOWDOWN: recorded_ns / alone_ns, ADDED: (recorded_ns - alone_ns) / n_switches,
            CPU: 1e9 * cpu_s / n_switches, BYTES: n_bytes / n_switches}


BENCHMARKS = [
    Benchmark("off-cpu", "two threads that wake each other on one CPU, beside perf's samples of every switch",
              measure, [Figure(SLOWDOWN), Figure(ADDED), Figure(CPU), Figure(BYTES)]),
]
