"""What new processes cost the daemon and its helpers, under the shipped configuration and with a warm store."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from support.churn import write_binaries
from support.cli import folded, perfrec
from support.machine import Argument, Cgroup, run
from support.recorders import Daemon
from support.workloads import LAUNCHER

from .figures import Benchmark, Figure, Values
from .measure import Subject, recording
from .profiling import shipped_flags

OF_LOAD, OF_CORE = "CPU, % of the load's", "CPU, % of a core"
RATE, UNNAMED = "programs per second", "samples without a name, %"
WARM_UP_S, WATCH_S = 20, 30
# The last samples' names are stored, and synced, after the load has ended.
TAIL_S = 1.5
EXECS_PER_S, NEW_PER_S, NEW_PROGRAM_US = 1300, 180, 1000

LOOP = """cd "$0"; end=$(($(date +%s) + $1))
while [ "$(date +%s)" -lt $end ]; do
    cc -O2 -D_GNU_SOURCE -I "$2/include" -c "$2/common/tasks/maps.c"
    ls -l /usr/bin | sort | gzip >list.gz
done"""


@contextmanager
def shipped(side: str) -> Iterator[tuple[Subject, Cgroup]]:
    with closing(Cgroup("work")) as work, recording(side, shipped_flags(side, work)) as subject:
        yield subject, work


def cost(subject: Subject, work: Cgroup, load: Callable[[int], Sequence[Argument]]) -> Values:
    """The load is given its seconds."""
    run(*work.wrap(*load(WARM_UP_S)))
    assert isinstance(subject.recorder, Daemon)
    perfrec("rotate", "--store", subject.recorder.store)  # it waits until the store has all that was sampled
    time.sleep(2 * TAIL_S)
    command = work.wrap(*load(WATCH_S))
    start_cpu_s, start_work_s, start_s = subject.cgroup.cpu_s(), work.cpu_s(), time.monotonic()
    run(*command)
    duration_s = time.monotonic() - start_s
    time.sleep(TAIL_S)
    used_s = subject.cgroup.cpu_s() - start_cpu_s
    return {OF_LOAD: 100 * used_s / (work.cpu_s() - start_work_s), OF_CORE: 100 * used_s / duration_s,
            "seconds": duration_s}


def measure_loop(side: str) -> Values:
    sources = Path(__file__).resolve().parents[2]
    with tempfile.TemporaryDirectory() as scratch, shipped(side) as (subject, work):
        return cost(subject, work, lambda seconds: ["sh", "-ec", LOOP, scratch, seconds, sources])


def measure_execs(side: str) -> Values:
    with shipped(side) as (subject, work):
        values = cost(subject, work, lambda seconds: [LAUNCHER, seconds * EXECS_PER_S, EXECS_PER_S, 0, LAUNCHER])
        return {**values, RATE: WATCH_S * EXECS_PER_S / values["seconds"]}


def measure_new(side: str) -> Values:
    with tempfile.TemporaryDirectory() as scratch, shipped(side) as (subject, work):
        unused = list(write_binaries(Path(scratch), (WARM_UP_S + WATCH_S) * NEW_PER_S, LAUNCHER))
        run("sync", "--file-system", scratch)

        def load(seconds: int) -> list[Argument]:
            count = seconds * NEW_PER_S
            return [LAUNCHER, count, NEW_PER_S, NEW_PROGRAM_US, *(unused.pop() for _ in range(count))]

        values = cost(subject, work, load)
        assert isinstance(subject.recorder, Daemon)
        subject.recorder.stop()
        for path in Path(scratch).iterdir():
            path.unlink()
        leaves = [(stack.rpartition(";")[2], count) for stack, count in folded(subject.recorder.store).items()]
        unnamed = sum(count for leaf, count in leaves if leaf.startswith("[binary-"))
        named = sum(count for leaf, count in leaves if leaf == "burn")
        return {**values, RATE: WATCH_S * NEW_PER_S / values["seconds"], UNNAMED: 100 * unnamed / (named + unnamed)}


BENCHMARKS = [
    Benchmark("build", "a shell loop of gcc, ls, sort and gzip, as shipped", measure_loop,
              [Figure(OF_LOAD, at_most=0.4)], runs=1, beside_perf=False),
    Benchmark("execs", f"{EXECS_PER_S:,} execs a second of one program, as shipped", measure_execs,
              [Figure(OF_CORE, at_most=2), Figure(RATE)], runs=1, beside_perf=False),
    Benchmark("new-programs", f"{NEW_PER_S} never-seen programs a second, of 1 ms each, as shipped", measure_new,
              [Figure(OF_CORE, at_most=2), Figure(UNNAMED, at_most=1), Figure(RATE)], runs=1, beside_perf=False),
]
