"""A real load under the shipped configuration: a compile, an interpreter and file traffic, all at once."""

import os
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from support.churn import allocated_bytes
from support.machine import Argument, Cgroup
from support.recorders import Daemon
from support.workloads import INTERPRETER, Workload

from .counting import count
from .figures import Benchmark, Figure, Values
from .measure import recording
from .profiling import shipped_flags

BYTES, CPU, MEMORY = "bytes per sample", "CPU, % of a core per busy CPU", "peak MiB without rings"
SYMBOLS = "symbol store, MiB"
# The first seconds fill the symbol store, whose cost does not recur. The files are of the whole time.
WARM_UP_S, WATCH_S = 8, 12
SOURCES = Path(__file__).resolve().parents[2]
COMPILE = 'for file in "$0"/common/tasks/*.c; do cc -O2 -D_GNU_SOURCE -I "$0/include" -c "$file"; done'
TRAFFIC = 'cp -r "$0/common" "$0/docs" . && tar -czf copy.tgz common docs && rm -r common docs && sleep 0.1'


def commands(scratch: str) -> list[list[Argument]]:
    def repeat(script: str) -> list[Argument]:
        return ["env", "--chdir", scratch, "sh", "-ec", f"while :; do {script}; done", SOURCES]

    return [[*INTERPRETER, 10**6], repeat(COMPILE), repeat(TRAFFIC)]


def measure(side: str) -> Values:
    with (tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch, closing(Cgroup("work")) as work,
          recording(side, shipped_flags(side, work)) as subject):
        with ExitStack() as stack:
            parts = [stack.enter_context(closing(Workload(*work.wrap(*command)))) for command in commands(scratch)]
            time.sleep(WARM_UP_S)
            start_work_s = work.cpu_s()
            usage = subject.watch(WATCH_S)
            busy_cpus = (work.cpu_s() - start_work_s) / WATCH_S
            if any(part.process.poll() is not None for part in parts):
                raise RuntimeError("a part of the load has failed")
        files = subject.recorder.stop()
        values = {BYTES: sum(path.stat().st_size for path in files) / count(side, files).written,
                  CPU: 100 * usage.cores / busy_cpus, MEMORY: usage.peak_mib}
        if isinstance(subject.recorder, Daemon):
            values[SYMBOLS] = allocated_bytes(subject.recorder.store / "symbols") / 2**20
        return values


BENCHMARKS = [
    Benchmark("mixed", f"{WARM_UP_S + WATCH_S} s of gcc, python3, cp and tar, as shipped", measure,
              [Figure(BYTES, times_less=3), Figure(CPU), Figure(MEMORY, at_most=24 + (os.cpu_count() or 1)),
               Figure(SYMBOLS)], runs=1, beside_new_perf=True),
]
