"""What the daemon and its helpers cost at the defaults, on as many and as large binaries as a desktop has."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from support.browser import Browser
from support.churn import allocated_bytes
from support.cli import perfrec_json
from support.machine import Cgroup
from support.perf import PerfFile
from support.programs import PROGRAMS, Program, running
from support.recorders import Daemon

from .figures import Benchmark, Figure, Values
from .measure import Memory, Subject, recording
from .profiling import shipped_flags

# Each holds one rotation.
FIRST_S, STEADY_S = 60, 60
LOOK_S = 0.05
CPU, ONCE = "steady CPU, % of a core per busy CPU", f"CPU of the first {FIRST_S} s beyond the steady rate, ms"
STEADY, STEADY_OWN = "steady MiB, at most", "of it anonymous or in memfds"
PEAK, PEAK_OWN = f"MiB in the first {FIRST_S} s, at most", "of that anonymous or in memfds"
RINGS, STORE = "rings, MiB", "symbol store, MiB"
BUSY, RATE = "busy CPUs", "samples a second per busy CPU"
BINARIES, BROKEN = "sampled binaries", "stacks not whole, %"
GOAL_MIB = 32 + (os.cpu_count() or 1)

PAGE = """<!doctype html><canvas id=canvas width=800 height=400></canvas><table id=table></table><script>
const pen = canvas.getContext("2d");
(function draw(time) {
    const numbers = Array.from({length: 200}, (_, i) => Math.sin(i * time)).sort();
    table.innerHTML = JSON.parse(JSON.stringify(numbers)).map(n => `<tr><td>${n}<td>${n.toString(2)}`).join("");
    numbers.forEach((n, i) => pen.fillText(n.toFixed(3), 4 * i, 200 + 200 * n));
    requestAnimationFrame(draw);
})(1);
</script>"""
SOURCE = """#include <regex>
bool matches(const std::string &text) { return std::regex_search(text, std::regex("a+(b|c)*")); }
"""
CHORES = ("gcc -O2 -D_GNU_SOURCE -I \"$0/include\" -c \"$0/common/tasks/maps.c\"; "
          "ls -lR /usr/include | sort | gzip; "
          "tar -C \"$0\" -c common | zstd -9; find /usr/include -name '*.h' | perl -ne 'print if /(.)\\1/' | "
          "sed s/a/b/ | awk '{ print length }' | sha256sum; sleep 1")


def compilers(program: Program) -> None:
    (program.folder / "match.cc").write_text(SOURCE)
    program.repeat(*program.cgroup.wrap("clang++", "-O2", "-c", "match.cc"))
    program.repeat(*program.cgroup.wrap("bash", "-ec", CHORES, Path(__file__).resolve().parents[2]))


@contextmanager
def desktop(cgroup: Cgroup) -> Iterator[None]:
    with running(cgroup, compilers, *PROGRAMS.values()) as [first, *_]:
        (first.folder / "page.html").write_text(PAGE)
        with cgroup.entered():
            browser = Browser(first.folder / "chromium")
        with closing(browser):
            browser.open(first.folder / "page.html")
            yield


def watch_memory(subject: Subject, until_s: float) -> Memory:
    peak = subject.memory()
    while time.monotonic() < until_s:
        peak = Memory(*(max(pair) for pair in zip(peak, subject.memory())))
        time.sleep(LOOK_S)
    return peak


def measure(side: str) -> Values:
    with closing(Cgroup("work")) as work:
        with recording(side, shipped_flags(side, work)) as subject:
            assert isinstance(subject.recorder, Daemon)
            store = subject.recorder.store
            with ThreadPoolExecutor() as pool:
                first = pool.submit(watch_memory, subject, time.monotonic() + FIRST_S)
                with desktop(work):
                    peak = first.result()
                    subject.await_copies()
                    first_cpu_s, first_work_s, start_s = subject.cgroup.cpu_s(), work.cpu_s(), time.monotonic()
                    steady = watch_memory(subject, start_s + STEADY_S)
                    work_s = work.cpu_s() - first_work_s
                    share = (subject.cgroup.cpu_s() - first_cpu_s) / work_s
                    [status] = perfrec_json("--store", store, "status")["recordings"]
                    all_work_s = work.cpu_s()

            files = [PerfFile(path, lossy=True) for path in subject.recorder.stop()]
            return {CPU: 100 * share, ONCE: 1000 * (first_cpu_s - share * first_work_s),
                    STEADY: steady.resident_mib, STEADY_OWN: steady.own_mib,
                    PEAK: peak.resident_mib, PEAK_OWN: peak.own_mib, RINGS: steady.rings_mib,
                    STORE: allocated_bytes(store / "symbols") / 2**20, BUSY: work_s / STEADY_S,
                    RATE: sum(file.record_counts()["SAMPLE"] for file in files) / all_work_s,
                    BINARIES: len({entry for file in files for entry in file.build_ids()}),
                    BROKEN: 100 * (1 - status["stacks"]["complete"] / sum(status["stacks"].values()))}


BENCHMARKS = [
    Benchmark("desktop", "chromium, clang, the real programs and a shell's tools, with an empty store", measure,
              [Figure(CPU, at_most=0.2), Figure(ONCE), Figure(STEADY, at_most=GOAL_MIB), Figure(STEADY_OWN),
               Figure(PEAK, at_most=GOAL_MIB), Figure(PEAK_OWN),
               *map(Figure, (RINGS, STORE, BUSY, RATE, BINARIES, BROKEN))], runs=1, beside_perf=False),
]
