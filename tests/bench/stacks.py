"""Whole stacks of a program without frame pointers. perf has them only after perf script has unwound its file."""

import subprocess
from contextlib import closing

from support.machine import Cgroup, run, words

from .figures import Benchmark, Figure, Values
from .measure import OURS, recording

CPU, BYTES = "CPU, ms", "bytes"
WORK = """
import json, re, time
while time.process_time() < 20:
    for i in range(1000):
        re.sub("a", "b", json.dumps({"a": [i, str(i)]}))
"""


def measure(side: str) -> Values:
    with closing(Cgroup("work")) as work:
        mode = ["unwind", "--cpu-budget", "none"] if side == OURS else ["dwarf", "-z"]
        cgroup = work.path if side == OURS else work.folder.name
        with recording(side, ["-e", "cpu-clock", "-F", 999, "-G", cgroup, "--call-graph", *mode]) as subject:
            run(*work.wrap("/usr/bin/python3", "-c", WORK))
            files = subject.recorder.stop()
            for path in files if side != OURS else []:
                subprocess.run(words(subject.cgroup.wrap("perf", "script", "--no-inline", "-i", path)),
                               stdout=subprocess.DEVNULL, check=True)
            return {CPU: 1000 * subject.cgroup.cpu_s(), BYTES: sum(path.stat().st_size for path in files)}


BENCHMARKS = [
    Benchmark("stacks", "20 s of python3 at 999 Hz, beside dwarf and perf script", measure,
              [Figure(CPU, times_less=10), Figure(BYTES, times_less=10)]),
]
