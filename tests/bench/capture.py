"""How soon after the command is typed a capture samples, beside one busy process."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from support.capture import capture_command
from support.machine import run
from support.perf import PerfFile
from support.recorders import Daemon, PerfRecord
from support.workloads import SPIN, Workload

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, OURS

FIRST = "first named sample, ms"
FLAGS = ("-e", "cpu-clock", "-F", 999, *FRAME_POINTERS)
RECORDING_S = 1


def capture(scratch: Path) -> tuple[int, list[Path]]:
    with closing(Daemon(scratch / "store", *FRAME_POINTERS)) as daemon:
        request_ns = time.monotonic_ns()
        run(*capture_command(daemon, scratch / "perf.data", "--duration", f"{RECORDING_S}s", *FLAGS))
    return request_ns, [scratch / "perf.data"]


def perf_record(scratch: Path) -> tuple[int, list[Path]]:
    request_ns = time.monotonic_ns()
    with closing(PerfRecord(scratch / "store", *FLAGS)) as recorder:
        time.sleep(RECORDING_S)
        return request_ns, recorder.stop()


def measure(side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch, closing(Workload(SPIN, 10**9)) as busy:
        request_ns, [path] = (capture if side == OURS else perf_record)(Path(scratch))
        samples = PerfFile(path, lossy=True).samples("stack")
    first_ns = min(sample.time_ns for sample in samples if sample.pid == busy.pid and "descend" in sample.symbols)
    return {FIRST: (first_ns - request_ns) / 1e6}


BENCHMARKS = [
    Benchmark("capture", "from the launch of perfrec capture, at 999 Hz", measure, [Figure(FIRST, at_most=50)],
              crowded=True),
]
