"""Whole stacks of a program without frame pointers. perf has them only after perf script has unwound its file."""

import subprocess
from contextlib import closing
from functools import partial

from support.machine import Cgroup, run, words
from support.workloads import INTERPRETER

from .figures import Benchmark, Figure, Values
from .measure import OURS, perf_program, recording

CPU, BYTES = "CPU, ms", "bytes"
WORK_S = 20


def measure(copy_kib: int, side: str) -> Values:
    with closing(Cgroup("work")) as work:
        size = copy_kib * 1024
        mode = [f"unwind,{size}", "--cpu-budget", "none"] if side == OURS else [f"dwarf,{size}", "-z"]
        cgroup = work.path if side == OURS else work.folder.name
        with recording(side, ["-e", "cpu-clock", "-F", 999, "-G", cgroup, "--call-graph", *mode]) as subject:
            run(*work.wrap(*INTERPRETER, WORK_S))
            files = subject.recorder.stop()
            for path in files if side != OURS else []:
                subprocess.run(words(subject.cgroup.wrap(perf_program(side), "script", "-i", path)),
                               stdout=subprocess.DEVNULL, check=True)
            return {CPU: 1000 * subject.cgroup.cpu_s(), BYTES: sum(path.stat().st_size for path in files)}


# Both sides copy the same: perf's default, and then ours.
BENCHMARKS = [
    Benchmark(name, f"{WORK_S} s of python3 at 999 Hz, copying {copy_kib}K, beside dwarf and perf script",
              partial(measure, copy_kib), [Figure(CPU, times_less=10), Figure(BYTES, times_less=10)], runs=1,
              beside_new_perf=copy_kib == 8)
    for name, copy_kib in (("stacks", 8), ("stacks-16k", 16))
]
