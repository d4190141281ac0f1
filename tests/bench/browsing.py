"""What it costs to look through a week: timeline, top and report, on a made-up store that is in the page cache."""

import json
import os
import pty
import select
import subprocess
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from pathlib import Path

from support.cli import PERFREC, page_data, perfrec, perfrec_json
from support.machine import PATIENCE_S, Argument, Cgroup, words

from .busy_week import BURST_S, FILES, SAMPLES, WEEK_S, Week
from .dumping import CPU, ELAPSED, MEMORY, cost
from .figures import Benchmark, Figure, Values
from .measure import OURS

MISSED, FALSE = "planted bursts not found", "other spikes of a CPU or more"
ON_ONE, SPEEDUP, BUSY = "elapsed on one CPU, s", "elapsed, on all / on one", "CPUs left idle"
FIRST, UNITS, FUNCTIONS = "first screen, s", "units, % of a core", "all functions, % of a core"
WITH_VITALS, STRIPS = "with bars and vital signs, s", "vital signs on the page, KiB"
HOUR_S, BUSY_CPUS, WATCH_S = 3600, 8, 30
# top reads the samples of the open file, so it starts when that is nearly full.
OPEN_FILE_AGE_S = 50


@cache
def week() -> Week:
    """It takes a minute to write, so the benchmarks share it. It is removed with the home of the run."""
    made = Week(Path.home() / "week", time.time() - OPEN_FILE_AGE_S)
    made.write()
    os.sync()
    return made


def last(length_s: int) -> list[Argument]:
    store = week().store
    return [store.folder, "--since", store.at(WEEK_S - length_s), "--until", store.at(WEEK_S)]


def timed(*command: Argument) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        return cost(Path(name), *command)


def measure_timeline(length_s: int, _side: str) -> Values:
    values = timed(PERFREC, "timeline", *last(length_s))
    planted_s = [week().store.start + burst.start_s for burst in week().bursts if burst.start_s > WEEK_S - length_s]
    found_s = [datetime.fromisoformat(spike["start"]).timestamp()
               for spike in perfrec_json("timeline", *last(length_s))["spikes"] if spike["cpus"] >= 1]
    n_found = sum(any(abs(start_s - found) <= BURST_S for found in found_s) for start_s in planted_s)
    return values | {MISSED: len(planted_s) - n_found, FALSE: len(found_s) - n_found}


def measure_hour(side: str) -> Values:
    if side == OURS:
        return measure_timeline(HOUR_S, side)
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        perfrec("dump", *last(HOUR_S), "-o", Path(name, "hour"))
        return timed("perf", "--buildid-dir", week().store.symbols, "report", "--stdio", "--no-children",
                     "-g", "none", "--sort", "time,comm", "--time-quantum", "1s", "-i", Path(name, "hour"))


def rename_last_fact(old: bytes, new: bytes) -> None:
    for path in week().store.files():
        with path.open("r+b") as file:
            file.seek(file.read().rindex(old))
            file.write(new)


def measure_without_summaries(_side: str) -> Values:
    """A reader finds a summary by a fact, and passes over facts that it does not know."""
    rename_last_fact(b"summary_bytes=", b"unknown_bytes=")
    try:
        return timed(PERFREC, "timeline", *last(WEEK_S))
    finally:
        rename_last_fact(b"unknown_bytes=", b"summary_bytes=")


def measure_report(_side: str) -> Values:
    cpus = os.sched_getaffinity(0)
    on_one_s = timed("taskset", "-c", min(cpus), PERFREC, "report", *last(WEEK_S))[ELAPSED]
    values = timed(PERFREC, "report", *last(WEEK_S))
    return values | {ON_ONE: on_one_s, SPEEDUP: values[ELAPSED] / on_one_s,
                     BUSY: len(cpus) - values[CPU] / values[ELAPSED]}


def measure_page(_side: str) -> Values:
    strips = page_data(*last(WEEK_S))["timeline"]["vitals"]
    return {STRIPS: len(json.dumps(strips, separators=(",", ":"))) / 1024}


@contextmanager
def going_on() -> Iterator[None]:
    """The week's services get busy, and are recorded up to the present and beyond."""
    store, services = week().store, week().services
    scale = BUSY_CPUS / sum(load.cpus for load in services)
    open_s = time.time() - store.start - OPEN_FILE_AGE_S
    try:
        with store.live([*(replace(load, cpus=load.cpus * scale) for load in services), *week().vitals()],
                        start_s=open_s - min(open_s - WEEK_S, HOUR_S) // 60 * 60):
            time.sleep(1)
            yield
    finally:
        for path in store.files()[FILES:]:
            path.unlink()


class Top:
    """On a terminal of 80 by 24. tmux would add delays of its own."""

    def __init__(self, stack: ExitStack) -> None:
        self.cgroup = stack.enter_context(closing(Cgroup()))
        self.shown = b""
        self.fd, theirs = pty.openpty()
        stack.callback(os.close, self.fd)
        termios.tcsetwinsize(theirs, (24, 80))
        command = self.cgroup.wrap("setsid", "--ctty", PERFREC, "top", "--store", week().store.path)
        process = stack.enter_context(subprocess.Popen(
            words(command), stdin=theirs, stdout=theirs, stderr=theirs,
            env=os.environ | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}))
        stack.callback(process.kill)
        os.close(theirs)

    def read(self, duration_s: float, until: bytes | None = None) -> bytes:
        shown, end_s = b"", time.monotonic() + duration_s
        while not (until and until in shown):
            if not select.select([self.fd], [], [], max(end_s - time.monotonic(), 0))[0]:
                break
            shown += os.read(self.fd, 65536)
        return shown

    def wait_for(self, text: bytes) -> None:
        if text not in self.shown:
            self.shown = self.read(PATIENCE_S, text)
        assert text in self.shown, self.shown

    def percent_of_a_core(self) -> float:
        self.read(5)
        start_cpu_s = self.cgroup.cpu_s()
        assert self.read(WATCH_S), "the screen stands still"
        return 100 * (self.cgroup.cpu_s() - start_cpu_s) / WATCH_S


def measure_top(_side: str) -> Values:
    with going_on(), ExitStack() as stack:
        start_s = time.monotonic()
        top = Top(stack)
        top.wait_for(b"postgres@0.service")
        values = {FIRST: time.monotonic() - start_s}
        top.wait_for(b"Pressure:")
        values |= {WITH_VITALS: time.monotonic() - start_s, UNITS: top.percent_of_a_core()}
        os.write(top.fd, b"\r")
        top.wait_for(b"libc.so.6")
        values[FUNCTIONS] = top.percent_of_a_core()
    return values


STORE = f"{FILES:,} files with {SAMPLES:,} samples"
FINDINGS = [Figure(CPU), Figure(MEMORY), Figure(MISSED, at_most=0), Figure(FALSE, at_most=0)]
BENCHMARKS = [
    Benchmark("week-timeline", f"a timeline of {STORE}", partial(measure_timeline, WEEK_S),
              [Figure(ELAPSED, at_most=2), *FINDINGS], beside_perf=False),
    Benchmark("week-hour", "that of their last hour, beside perf report --sort time,comm on a dump of it",
              measure_hour, [Figure(ELAPSED, at_most=0.2), *FINDINGS]),
    Benchmark("week-old-files", "the timeline of all, from files without summaries", measure_without_summaries,
              [Figure(ELAPSED), Figure(CPU), Figure(MEMORY)], runs=1, beside_perf=False),
    Benchmark("week-report", "a report over all of them, on one CPU and on all", measure_report,
              [Figure(name) for name in (ON_ONE, ELAPSED, SPEEDUP, CPU, BUSY, MEMORY)], runs=1, beside_perf=False),
    Benchmark("week-top", f"top on that store, while it grows by the samples of {BUSY_CPUS} busy CPUs", measure_top,
              [Figure(FIRST, at_most=0.2), Figure(WITH_VITALS), Figure(UNITS, at_most=1),
               Figure(FUNCTIONS, at_most=1)], runs=1, beside_perf=False),
    Benchmark("week-page", "what the week's vital signs add to its flame graph", measure_page, [Figure(STRIPS)],
              runs=1, beside_perf=False),
]
