"""What ten times as much of one thing costs, at 999 Hz beside one busy process, in a new file every second."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

from support.cli import perfrec_json
from support.machine import Cgroup, wait_until
from support.workloads import CROWD, PLUGIN_ONE, SPIN, Workload

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, OURS, recording

START, MEMORY, SAMPLE = "CPU to start, ms", "peak MiB", "CPU ns per sample"
WATCH_S = 3
# It reads /proc, the store and its files flat out, and afterwards takes a small part of this.
SETTLED_CORES = 0.05
# What two equal runs can differ by.
NOISE = 1.15
MAPPINGS_PER_FILE = 10
MAP_AND_SPIN = f"""
import ctypes, mmap, pathlib, sys
call, word = ctypes.CDLL(None).mmap, ctypes.c_long
for path in pathlib.Path(sys.argv[1]).iterdir():
    with path.open() as file:
        for _ in range({MAPPINGS_PER_FILE}):
            assert call(None, word(1), mmap.PROT_EXEC, mmap.MAP_PRIVATE, file.fileno(), word(0)) != -1
print("ready", flush=True)
while True:
    pass
"""

# Given a count and the store, it keeps that many things in being, and one CPU busy.
Setting = Callable[[int, Path], AbstractContextManager[None]]


@contextmanager
def processes(count: int, _store: Path) -> Iterator[None]:
    with closing(Workload(CROWD, count, 0)) as crowd, closing(Workload(SPIN, 10**9)):
        crowd.read_line()
        yield
        crowd.finish()


@contextmanager
def mappings(count: int, store: Path) -> Iterator[None]:
    folder = store.with_name("libraries")
    folder.mkdir()
    for number in range(count // MAPPINGS_PER_FILE):
        shutil.copy(PLUGIN_ONE, folder / f"{number}.so")
    with closing(Workload("/usr/bin/python3", "-c", MAP_AND_SPIN, folder)) as busy:
        busy.read_line()
        yield


@contextmanager
def files(count: int, store: Path) -> Iterator[None]:
    with closing(Workload(SPIN, 10**9)):
        with recording(OURS, FRAME_POINTERS, store) as subject:
            [original] = subject.recorder.stop()
        now = datetime.now(timezone.utc)
        for number in range(1, count):
            name = (now - timedelta(seconds=10 * number)).strftime("%Y%m%dT%H%M%S.%fZ.perf.data")
            os.link(original, original.with_name(name))
        yield


@contextmanager
def cgroups(count: int, _store: Path) -> Iterator[None]:
    with closing(Cgroup("many")) as parent, ExitStack() as stack, closing(Workload(SPIN, 10**9)):
        for number in range(count):
            (parent.folder / str(number)).mkdir()
            stack.callback((parent.folder / str(number)).rmdir)
        yield


def cost(setting: Setting, count: int) -> Values:
    flags = ["-e", "cpu-clock", "-F", "999", "--cpu-budget", "none", "--rotate", "1s", *FRAME_POINTERS]
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch:
        store = Path(scratch, "store")
        with setting(count, store), recording(OURS, flags, store) as subject:
            subject.warm_up(1)
            wait_until(lambda: subject.watch(1).cores < SETTLED_CORES, "the daemon to take stock")
            start_cpu_s = subject.cgroup.cpu_s()
            usage = subject.watch(WATCH_S)
            whole_files = subject.recorder.stop()[-1 - WATCH_S:-1]
            n_samples = sum(perfrec_json("info", path)["samples"] for path in whole_files)
    return {START: 1000 * start_cpu_s, MEMORY: usage.peak_mib, SAMPLE: 1e9 * usage.cores * WATCH_S / n_samples}


def growth(name: str) -> str:
    return f"{name}, as a multiple of that with a tenth"


def measure(setting: Setting, count: int, _side: str) -> Values:
    few, many = cost(setting, count // 10), cost(setting, count)
    return {**many, **{growth(name): many[name] / few[name] for name in many}}


FIGURES = [Figure(START), Figure(growth(START), at_most=10), Figure(MEMORY), Figure(growth(MEMORY), at_most=10),
           Figure(SAMPLE), Figure(growth(SAMPLE), at_most=NOISE)]
BENCHMARKS = [
    Benchmark(f"many-{setting.__name__}", f"{count:,} {what}", partial(measure, setting, count), FIGURES, runs=1,
              beside_perf=False)
    for setting, count, what in ((processes, 5000, "idle processes"),
                                 (mappings, 50_000, f"mappings of the busy process, {MAPPINGS_PER_FILE} to a file"),
                                 (files, 20_000, "files in the store"),
                                 (cgroups, 3000, "cgroups"))
]
