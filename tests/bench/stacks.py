"""Whole stacks of a program without frame pointers. perf has them only after perf script has unwound its file."""

import subprocess
import time
from contextlib import closing
from functools import partial

from support.machine import Cgroup, words
from support.workloads import INTERPRETER, Workload

from .figures import Benchmark, Figure, Values
from .measure import OURS, perf_program, recording

START_S, WORK_S = 3, 20
CPU, STEADY_CPU, BYTES = "CPU, ms", f"CPU after the first {START_S} s, ms", "bytes"


def measure(copy_kib: int, side: str) -> Values:
    with closing(Cgroup("work")) as work:
        size = copy_kib * 1024
        # perf gives no Python frames either.
        mode = ([f"unwind,{size}", "--cpu-budget", "none", "--runtimes", "no"] if side == OURS
                else [f"dwarf,{size}", "-z"])
        cgroup = work.path if side == OURS else work.folder.name
        with recording(side, ["-e", "cpu-clock", "-F", 999, "-G", cgroup, "--call-graph", *mode]) as subject:
            with closing(Workload(*work.wrap(*INTERPRETER, WORK_S))) as interpreter:
                # By then perfrecd has filled its empty symbol store and compiled its tables, which does not recur.
                time.sleep(START_S)
                start_cpu_s = subject.cgroup.cpu_s()
                interpreter.finish()
            files = subject.recorder.stop()
            record_cpu_s = subject.cgroup.cpu_s()
            for path in files if side != OURS else []:
                subprocess.run(words(subject.cgroup.wrap(perf_program(side), "script", "-i", path)),
                               stdout=subprocess.DEVNULL, check=True)
            cpu_s = subject.cgroup.cpu_s()
            # perf script, which comes last, has done the first seconds too.
            steady_s = (record_cpu_s - start_cpu_s) + (cpu_s - record_cpu_s) * (1 - START_S / WORK_S)
            return {CPU: 1000 * cpu_s, STEADY_CPU: 1000 * steady_s,
                    BYTES: sum(path.stat().st_size for path in files)}


# Both sides copy the same: perf's default, and then twice that.
BENCHMARKS = [
    Benchmark(name, f"{WORK_S} s of python3 at 999 Hz, copying {copy_kib}K, beside dwarf and perf script",
              partial(measure, copy_kib), [Figure(name, times_less=10) for name in (CPU, STEADY_CPU, BYTES)],
              runs=1, beside_new_perf=copy_kib == 8)
    for name, copy_kib in (("stacks", 8), ("stacks-16k", 16))
]
