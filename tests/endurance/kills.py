"""Kills daemons again and again, and looks at what each kill leaves.

A mark is owed if it was made after the daemon was ready, and more than a second before the kill. An overloaded
machine can keep the daemon from running, so that second is extended by as long as the kernel says that the daemon's
cgroup waited for a CPU or the disk in the meantime. The summary also has the losses without this allowance.
"""

import random
import shutil
import sys
import traceback
from bisect import bisect_right
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from statistics import median

from support.churn import allocated_bytes, write_binaries
from support.machine import Cgroup, wait_until
from support.recorders import Recorder

from . import pacer
from .inspection import (SymbolCheck, check_file, check_with_perf, closed_files, digest, leftovers, read_numbers,
                         verify)
from .life import Life
from .subject import PATIENCE_S, Subject

NS_PER_S, KIB = 10**9, 1024
# Then a daemon that is left in peace must clear up, and the next begins on an empty store.
KILLS_PER_STORE = 42
# Each kill in a row that comes before the recovery is done adds an open file for each recording.
LEFTOVERS_MAX = 24
MARKS_KEEP_KIB, DEFAULT_KEEP_KIB, TRIGGER_KEEP_KIB = 512, 32 * KIB, 512
N_BINARIES = 200

CONFIG = f"""
[daemon]

[recording marks]
event = syscalls:sys_enter_getsid
call-graph = none
cgroup = {{paced}}
keep = {MARKS_KEEP_KIB}K
rotate = {{marks_rotation}}
compress = {{marks_compression}}

[recording default]
event = cpu-clock/freq={{freq}}/
event = syscalls:sys_enter_getsid
call-graph = {{call_graph}}
cgroup = {{churning}}
keep = {DEFAULT_KEEP_KIB}K
keep = 8s
rotate = {{rotation}}
compress = {{compression}}

[trigger incident]
before = 2s
after = 200ms
freq = 499
keep = {TRIGGER_KEEP_KIB}K
"""


@dataclass
class Stage:
    """What all daemons record."""

    paced: Cgroup
    churning: Cgroup
    times: Path
    symbols: SymbolCheck
    interrupted: bool = False


@dataclass
class Tally:
    moments: Counter[str] = field(default_factory=Counter)
    missing_s: list[float] = field(default_factory=list)
    n_files: int = 0
    n_recovered: int = 0
    most_leftovers: int = 0
    faults: list[str] = field(default_factory=list)


class Site:
    """One store, and what is known of its files."""

    def __init__(self, folder: Path, stage: Stage, cgroup: Cgroup, seed: str) -> None:
        folder.mkdir()
        self.folder, self.store, self.stage, self.cgroup, self.seed = folder, folder / "store", stage, cgroup, seed
        self.tally = Tally()
        self._usual_start_s = 0.2
        self._digests: dict[Path, bytes] = {}
        self._n_samples: dict[Path, int] = {}  # by the name that a file has once closed

    def configure(self, chance: random.Random) -> Path:
        rotations, compressions = ("400ms", "1s", "60s", "60s"), ("none", "1")
        draft = self.folder / "draft"
        draft.write_text(CONFIG.format(
            paced=self.stage.paced.path, churning=self.stage.churning.path, freq=chance.choice((499, 997)),
            call_graph=chance.choice(["unwind", *["fp"] * 7]), rotation=chance.choice(rotations),
            marks_rotation=chance.choice(rotations), compression=chance.choice(compressions),
            marks_compression=chance.choice(compressions)))
        return draft.rename(self.folder / "perfrecd.conf")

    def kill_once(self, number: int) -> None:
        chance = random.Random(f"{self.seed}.{number}")
        life = Life(self.store, self.cgroup, self.stage.churning, chance, lambda: self.configure(chance))
        try:
            life.run(self._usual_start_s)
        finally:
            with (self.folder / "log").open("a") as log:
                print(f"kill {number}, at {life.moment}, at {life.killed_ns} ns\n{life.log}", file=log)
        self.tally.moments[life.moment] += 1
        self.tally.n_recovered += life.log.count("which was left open")

        older_marks = [path for path in self._n_samples if path.parent.name == "marks"]
        numbers = self._check_files()
        if life.ready_ns:
            self._usual_start_s = (life.ready_ns - life.started_ns) / NS_PER_S
            self._check_marks(life, life.ready_ns, numbers, any(path.exists() for path in older_marks))
        for path in filter(Path.exists, life.captures):
            check_file(path)
        self.tally.most_leftovers = max(self.tally.most_leftovers, len(leftovers(self.store)))
        assert self.tally.most_leftovers <= LEFTOVERS_MAX, f"leftovers pile up: {leftovers(self.store)}"

    def leave_in_peace(self) -> None:
        with closing(Subject(self.store, self.configure(random.Random(self.seed)), self.cgroup)) as daemon:
            daemon.survives_start()
            daemon.process.terminate()
            daemon.check_end(0)
        self._check_files()
        assert not leftovers(self.store), f"a start and a clean stop leave {leftovers(self.store)}"
        assert allocated_bytes(self.store) <= KIB * (MARKS_KEEP_KIB + DEFAULT_KEEP_KIB + TRIGGER_KEEP_KIB)

    def _changed_files(self) -> list[Path]:
        changed = []
        for path in sorted([*closed_files(self.store), *self.store.glob("*/*.open"),
                            *self.store.glob("captures/.*/*.perf.data*")]):
            if self._digests.get(path) != (content := digest(path)):
                assert path not in self._digests or path.suffix == ".open", f"{path} has changed once closed"
                self._digests[path] = content
                changed.append(path)
        return changed

    def _check_files(self) -> list[int]:
        """Returns the numbers of the marks in the files that are new."""
        numbers: list[int] = []
        changed = self._changed_files()
        self.tally.n_files += len(changed)
        for path, counts in zip(changed, verify(*changed)):
            closed_name = path.with_name(path.name.removesuffix(".open"))
            if path.parent.name == "marks" and closed_name not in self._n_samples:
                assert counts.lost == 0, f"{path} has lost {counts.lost} marks"
                numbers += read_numbers(path, counts)
            else:
                check_with_perf(path, counts)
            assert self._n_samples.setdefault(closed_name, counts.samples) == counts.samples, \
                f"recovery has left {counts.samples} of {self._n_samples[closed_name]} samples in {path}"
        self.stage.symbols.check(self.store)
        return numbers

    def _check_marks(self, life: Life, ready_ns: int, numbers: list[int], none_deleted: bool) -> None:
        times_ns = pacer.read_times_ns(self.stage.times)
        # The first whose time is after READY may itself have been made before.
        first_owed = bisect_right(times_ns, ready_ns) + 1
        if numbers:
            assert numbers == list(range(numbers[0], numbers[-1] + 1)), f"marks are missing or doubled: {numbers}"
            assert numbers[0] <= first_owed or not none_deleted, f"marks begin at {numbers[0]}, not {first_owed}"

        first_missing = max([first_owed, *(number + 1 for number in numbers[-1:])])
        if first_missing < len(times_ns) and (missing_ns := life.killed_ns - times_ns[first_missing]) > 0:
            allowed_ns = NS_PER_S + life.stalled_since_ns(times_ns[first_missing])
            assert missing_ns <= allowed_ns, f"the last {missing_ns:,} ns are missing; allowed are {allowed_ns:,}"
            self.tally.missing_s.append(missing_ns / NS_PER_S)


def wear_out(folder: Path, stage: Stage, n_kills: int, seed: str) -> Tally:
    """A fault ends the use of this store, and leaves it as it is."""
    with closing(Cgroup()) as cgroup:
        site = Site(folder, stage, cgroup, seed)
        try:
            for number in range(n_kills):
                if not stage.interrupted:
                    site.kill_once(number)
            site.leave_in_peace()
            shutil.rmtree(folder)
        except Exception:
            site.tally.faults.append(f"{folder}: {traceback.format_exc(limit=-2)}")
    print(f"  {folder.name}: {site.tally.moments.total()} kills", *site.tally.faults, sep="\n", flush=True)
    return site.tally


def set_stage(folder: Path, stack: ExitStack) -> Stage:
    binaries = write_binaries(folder, N_BINARIES)
    stage = Stage(stack.enter_context(closing(Cgroup())), stack.enter_context(closing(Cgroup())), folder / "times",
                  SymbolCheck(binaries))
    in_turns = 'while :; do for path; do "$path" getsid 1 0; sleep 0.3; done; done'
    for command in (stage.paced.wrap(sys.executable, pacer.__file__, stage.times),
                    stage.churning.wrap("sh", "-c", in_turns, "sh", *binaries)):
        stack.enter_context(closing(Recorder(command, {})))
    wait_until(stage.times.exists, "the pacer to start", PATIENCE_S)
    return stage


def used_cpu_s() -> float:
    return sum(usage.ru_utime + usage.ru_stime for usage in map(getrusage, (RUSAGE_SELF, RUSAGE_CHILDREN)))


def summarize(tallies: list[Tally], n_symbols: int, cpu_s: float) -> str:
    moments = sum((tally.moments for tally in tallies), Counter[str]())
    missing_s = [seconds for tally in tallies for seconds in tally.missing_s] or [0]
    return (f"  {moments.total():,} kills: {', '.join(f'{n} at {name}' for name, n in moments.most_common())}\n"
            f"  {sum(tally.n_files for tally in tallies):,} files and {n_symbols:,} stored symbol files checked, "
            f"{sum(tally.n_recovered for tally in tallies):,} recoveries, "
            f"at most {max(tally.most_leftovers for tally in tallies)} leftovers in a store\n"
            f"  missing before a kill: median {median(missing_s):.2f} s, most {max(missing_s):.2f} s; "
            f"{sum(seconds > 1 for seconds in missing_s)} times over 1 s, while the daemon was kept waiting\n"
            f"  {cpu_s:.0f} s of CPU time")


def run_trial(folder: Path, n_kills: int, n_daemons: int, seed: int) -> str:
    per_store = min(KILLS_PER_STORE, -(-n_kills // n_daemons))
    cpu_before_s = used_cpu_s()
    with ExitStack() as stack:
        stage = set_stage(folder, stack)
        pool = stack.enter_context(ThreadPoolExecutor(n_daemons))
        stack.callback(setattr, stage, "interrupted", True)
        tallies = list(pool.map(lambda first: wear_out(folder / f"from-{first}", stage,
                                                       min(per_store, n_kills - first), f"{seed}.{first}"),
                                range(0, n_kills, per_store)))
    summary = summarize(tallies, len(stage.symbols), used_cpu_s() - cpu_before_s)
    n_faults = sum(len(tally.faults) for tally in tallies)
    assert n_faults == 0, f"{n_faults} of {len(tallies)} stores had a fault, as shown above\n{summary}"
    return summary
