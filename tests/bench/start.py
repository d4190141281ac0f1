"""How soon after its launch a recorder is of use, beside one busy process that was there before it."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from support.perf import PerfFile
from support.workloads import SPIN, Workload

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, OURS, launch

NAMED, READY = "first named sample, ms", "READY (perf: its first sample), ms"
FLAGS = ("-e", "cpu-clock", "-F", 99, *FRAME_POINTERS)
RECORDING_S = 1


def measure(side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch, closing(Workload(SPIN, 10**9)) as busy:
        # Not in a cgroup of its own: joining one takes a good part of the time measured.
        launch_ns = time.monotonic_ns()
        with closing(launch(side, Path(scratch, "store"), *FLAGS)) as recorder:
            ready_ns = time.monotonic_ns()
            time.sleep(RECORDING_S)
            samples = [sample for path in recorder.stop() for sample in PerfFile(path, lossy=True).samples("stack")]

    named_ns = min(sample.time_ns for sample in samples
                   if (sample.pid, sample.comm) == (busy.pid, SPIN.name) and "descend" in sample.symbols)
    if side != OURS:
        ready_ns = min(sample.time_ns for sample in samples)
    return {NAMED: (named_ns - launch_ns) / 1e6, READY: (ready_ns - launch_ns) / 1e6}


BENCHMARKS = [
    Benchmark("start", "from the launch, at 99 Hz", measure,
              [Figure(NAMED, at_most=100), Figure(READY, times_less=1)], crowded=True),
]
