"""What vital signs add: a daemon as shipped beside one without them, both on the same busy process and cgroups."""

import sys
import uuid
from contextlib import ExitStack, closing
from functools import partial

from support.vitals import Hierarchies
from support.workloads import SPIN, Workload

from .figures import Benchmark, Figure, Values
from .measure import recording

CPU, BYTES, RATE = "more CPU, % of a core", "more bytes, %", "more bytes a second"
CGROUPS, FILE_S, SETTLE_S = 200, 60, 12
# One program for all, which would otherwise start 200 times. A child that is awake wakes ten times a second.
CHILDREN = """
import os, sys, time
for number, folders in enumerate(sys.argv[2:]):
    if os.fork() == 0:
        for folder in folders.split(":"):
            with open(folder + "/cgroup.procs", "w") as file:
                file.write("0")
        kept = b"x" * (number + 20 << 14)
        while True:
            time.sleep(0.1 if number < int(sys.argv[1]) else 3600)
print(flush=True)
sys.stdin.read()
"""


def measure(n_awake: int, side: str) -> Values:
    """Half of the cgroups are services. The others are containers, with random ids, a quota and a limit."""
    with ExitStack() as stack:
        hierarchies = stack.enter_context(closing(Hierarchies()))
        top = f"/perfrecd-test-{uuid.uuid4().hex}.slice"
        paths = [hierarchies.make(f"{top}/docker-{uuid.uuid4().hex}{uuid.uuid4().hex}.scope", 100, 1 << 30)
                 if number % 2 else hierarchies.make(f"{top}/{uuid.uuid4().hex[:10]}.service")
                 for number in range(CGROUPS)]
        folders = (":".join(map(str, hierarchies.folders(path))) for path in paths)
        stack.enter_context(closing(Workload(sys.executable, "-c", CHILDREN, n_awake, *folders))).read_line()
        busy = hierarchies.make(f"{top}/busy.service")
        stack.enter_context(closing(Workload(*hierarchies.wrap(busy, SPIN, 10**6))))

        subjects = [stack.enter_context(recording(side, ["-G", top, "--vitals", choice]))
                    for choice in ("yes", "no")]
        subjects[0].warm_up(SETTLE_S)
        before_s = [subject.cgroup.cpu_s() for subject in subjects]
        subjects[0].warm_up(2 * FILE_S - SETTLE_S + 1)
        with_s, without_s = (subject.cgroup.cpu_s() - start_s for subject, start_s in zip(subjects, before_s))
        with_bytes, without_bytes = (subject.recorder.stop()[1].stat().st_size for subject in subjects)
    return {CPU: 100 * (with_s - without_s) / (2 * FILE_S - SETTLE_S + 1),
            BYTES: 100 * (with_bytes / without_bytes - 1), RATE: (with_bytes - without_bytes) / FILE_S}


BENCHMARKS = [
    Benchmark(f"vitals-{name}", f"what vital signs add to one busy CPU, with {n_awake} of {CGROUPS} cgroups awake",
              partial(measure, n_awake), [Figure(CPU, at_most=0.15), Figure(BYTES, at_most=10), Figure(RATE)],
              runs=1, beside_perf=False)
    for name, n_awake in (("calm", 20), ("awake", CGROUPS))
]
