"""Services in Python, Java and JavaScript: how whole and how right their stacks are, and what those cost."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median, stdev

from support.machine import Argument, Cgroup
from support.perf import PerfFile
from support.recorders import Daemon, PerfRecord
from support.runtimes import LANGUAGES, PY_SPY, stacks_of
from support.service_judges import judge_shares, judge_wholeness
from support.services import SERVICES, Shop, serving
from support.stack_judges import sampling_timer_filter
from support.workloads import Workload

from .endurance import GROWTH_FIGURES, count_descriptors, growth
from .figures import Benchmark, Figure, Values
from .measure import OURS, Subject, recording

N_SAMPLES, N_COMPARED = 3000, 20_000
SETTLE_S, WATCH_S, INTERRUPTS_S = 15, 30, 10
N_TURNS, TURN_S = 8, 3
LIGHT_PAUSE_MS = 40
OFF = ("--runtimes", "no")

NOT_WHOLE = "samples without a whole stack in the language, %"
NOT_WHOLE_OF_ALL = "the same, with those of compilers, collectors and event loops, %"
WORST, COMPARED = "greatest difference from the judge's shares, points", "samples of the side that has fewer"
CPU, CPU_OFF, CPU_PY_SPY = "CPU, % of a core per busy CPU", "the same with runtimes = no", "the same of py-spy"
MEMORY, MEMORY_OFF = "MiB", "MiB with runtimes = no"
INTERRUPT, BPF = "the sampling timer's handler, µs", "what the BPF program adds to it, µs"
SLOWDOWN, SLOWDOWN_ERROR = "fewer answers than with no daemon, %", "the standard error of that"

scratch_folder = partial(tempfile.TemporaryDirectory, prefix="perfrecd-bench-")


def measure_stacks(name: str, _side: str) -> Values:
    with scratch_folder() as scratch:
        wholeness = judge_wholeness(name, Path(scratch), lambda so_far: so_far.n_samples >= N_SAMPLES)
        comparison = judge_shares(name, Path(scratch), lambda so_far: so_far.n_samples >= N_COMPARED)
    print(wholeness, comparison, sep="", end="")
    return {NOT_WHOLE: 100 - wholeness.percent, NOT_WHOLE_OF_ALL: 100 - wholeness.percent_of_all,
            WORST: comparison.worst_points, COMPARED: comparison.n_samples}


@contextmanager
def shops(names: Sequence[str]) -> Iterator[tuple[Cgroup, list[Shop]]]:
    """In one cgroup, and warm, but not loaded."""
    with closing(Cgroup("work")) as work, ExitStack() as stack:
        opened = [stack.enter_context(serving(SERVICES[name], work)) for name in names]
        for name, shop in zip(names, opened):
            shop.visit(2 * SERVICES[name].warm_up_s)
        yield work, opened


def require_languages(subject: Subject, count: int) -> None:
    """A daemon that has given up reading would be cheap."""
    assert isinstance(subject.recorder, Daemon)
    stacks = stacks_of("--store", subject.recorder.store, "--since", "-30s")
    found = {binary for stack in stacks for binary in stack.binaries if binary in LANGUAGES}
    assert len(found) == count, f"it has frames only of {found}:\n{subject.recorder.log()}"


def measure_recorders(names: Sequence[str]) -> Values:
    """They all watch the same run."""
    with shops(names) as (work, opened), ExitStack() as stack:
        ours, off = (stack.enter_context(recording(OURS, ["-G", work.path, *flags])) for flags in ((), OFF))
        cgroups = {CPU: ours.cgroup, CPU_OFF: off.cgroup}
        if list(names) == ["gunicorn"]:
            cgroups[CPU_PY_SPY] = stack.enter_context(closing(Cgroup()))
            spy = stack.enter_context(closing(Workload(*cgroups[CPU_PY_SPY].wrap(
                PY_SPY, "record", "--nonblocking", "--subprocesses", "--rate", 99, "--pid", opened[0].pid,
                "--output", os.devnull))))
            spy.read_line()
        for shop in opened:
            shop.load()
        time.sleep(SETTLE_S)
        for subject in (ours, off):
            subject.await_copies()
        start_s, work_start_s = {title: cgroup.cpu_s() for title, cgroup in cgroups.items()}, work.cpu_s()
        peak_mib = ours.watch(WATCH_S).peak_mib
        work_s = work.cpu_s() - work_start_s
        values = {title: 100 * (cgroup.cpu_s() - start_s[title]) / work_s for title, cgroup in cgroups.items()}
        values |= {MEMORY: peak_mib, MEMORY_OFF: off.resident_mib()}
        require_languages(ours, len(names))
    return values


def handler_us(work: Cgroup, shop: Shop, *flags: Argument) -> float:
    """The median time between the tracepoints around the timer that samples. The BPF program runs in there."""
    with scratch_folder() as scratch, recording(OURS, ["-G", work.path, *flags]):
        shop.visit(TURN_S)
        with closing(PerfRecord(Path(scratch, "perf"), "-e", "timer:hrtimer_expire_entry", *sampling_timer_filter(),
                                "-e", "timer:hrtimer_expire_exit", "-c", 1, "-G", work.folder.name,
                                "--synth=no", "--no-buildid", "--no-bpf-event")) as witness:
            shop.visit(INTERRUPTS_S)
            [path] = witness.stop()
        hits = sorted(PerfFile(path).samples(), key=lambda hit: (hit.cpu, hit.time_ns))
    return median(after.time_ns - hit.time_ns for hit, after in zip(hits, hits[1:])
                  if hit.event.endswith("entry") and hit.cpu == after.cpu) / 1000


def slowdowns_percent(work: Cgroup, shop: Shop) -> Iterator[float]:
    """Each turn with a daemon is held against the turns before and after it."""
    with scratch_folder() as scratch:
        before = shop.visit(TURN_S)
        for _ in range(N_TURNS):
            with recording(OURS, ["-G", work.path], Path(scratch, "store")) as subject:
                shop.visit(TURN_S)  # for what the daemon does only once
                recorded = shop.visit(TURN_S)
                subject.recorder.stop()
            after = shop.visit(TURN_S)
            yield 100 * (1 - recorded / mean((before, after)))
            before = after


def measure_cost(name: str, _side: str) -> Values:
    with shops([name]) as (work, [shop]):
        on_us, off_us = handler_us(work, shop), handler_us(work, shop, *OFF)
        slowdowns = list(slowdowns_percent(work, shop))
    return {INTERRUPT: on_us, BPF: on_us - off_us, SLOWDOWN: mean(slowdowns),
            SLOWDOWN_ERROR: stdev(slowdowns) / N_TURNS ** 0.5, **measure_recorders([name])}


def watch_growth(subject: Subject, opened: Sequence[Shop], duration_s: float) -> Values:
    mib: list[float] = []
    descriptors: list[float] = []
    end_s = time.monotonic() + duration_s
    while time.monotonic() < end_s:
        time.sleep(1)
        for shop in opened:
            shop.program.check()
        mib.append(subject.resident_mib())
        descriptors.append(count_descriptors(subject))
    require_languages(subject, len(opened))
    return growth(mib, descriptors)


def measure_growth(minutes: float, _side: str) -> Values:
    with shops(list(SERVICES)) as (work, opened), recording(OURS, ["-G", work.path]) as subject:
        for shop in opened:
            shop.load(LIGHT_PAUSE_MS)
        return watch_growth(subject, opened, 60 * minutes)


def growth_benchmark(minutes: float) -> Benchmark:
    return Benchmark("growth", f"all three services under a light load, at the defaults, for {minutes:g} minutes",
                     partial(measure_growth, minutes), GROWTH_FIGURES, runs=1, beside_perf=False)


STACK_FIGURES = [Figure(NOT_WHOLE, at_most=5), Figure(NOT_WHOLE_OF_ALL), Figure(WORST, at_most=3), Figure(COMPARED)]
RECORDER_FIGURES = [Figure(CPU, at_most=0.3), Figure(CPU_OFF), Figure(CPU_PY_SPY), Figure(MEMORY, at_most=40),
                    Figure(MEMORY_OFF)]
BENCHMARKS = [
    *(Benchmark(f"runtimes-stacks-{name}", "its stacks under load, beside those of the runtime's own profiler",
                partial(measure_stacks, name), STACK_FIGURES, runs=1, beside_perf=False) for name in SERVICES),
    *(Benchmark(f"runtimes-cost-{name}", "what recording it at the defaults costs", partial(measure_cost, name),
                [*RECORDER_FIGURES, *map(Figure, (INTERRUPT, BPF, SLOWDOWN, SLOWDOWN_ERROR))], runs=1,
                beside_perf=False) for name in SERVICES),
    Benchmark("runtimes-together", "all three services at once, at the defaults",
              lambda _: measure_recorders(list(SERVICES)), RECORDER_FIGURES, runs=1, beside_perf=False),
    growth_benchmark(4),
]
