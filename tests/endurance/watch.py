"""Looks at a running daemon from outside: its files, its disk, memory, threads and descriptors."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from threading import Event
from typing import NamedTuple

from .inspection import closed_files
from .subject import Subject

INTERVAL_S = 0.5
# A burst may exceed the budget until the deletion that follows it.
EXCESS_MAX_S = 10


class Use(NamedTuple):
    mib: float
    threads: float
    descriptors: float


# From the second quarter of a run to the last; the first fills the caches. A leak of one thread or descriptor in
# any kind of errand is many times this, in a run of full length.
GROWTH_MAX = Use(mib=4, threads=2, descriptors=6)
MEMORY_GROWTH_MAX = 0.1


def use_of(pid: int) -> Use:
    """A helper may end meanwhile."""
    with suppress(FileNotFoundError, ProcessLookupError, KeyError):
        status = dict(re.findall(r"^(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M))
        return Use(int(status["RssAnon"]) / 1024, int(status["Threads"]), len(os.listdir(f"/proc/{pid}/fd")))
    return Use(0, 0, 0)


def level(uses: list[Use]) -> Use:
    """Threads and descriptors come and go, but a leak lifts their floor."""
    return Use(median(use.mib for use in uses), min(use.threads for use in uses),
               min(use.descriptors for use in uses))


def file_bytes(folder: Path) -> int:
    n_bytes = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                n_bytes += 512 * os.stat(os.path.join(parent, name)).st_blocks
    return n_bytes


class Watch:
    def __init__(self, daemon: Subject, folder: Path, keep_bytes: dict[str, int], trigger_keep_bytes: int) -> None:
        folder.mkdir()
        self._daemon, self._folder = daemon, folder
        self._budgets: dict[tuple[str, ...], int] = {(name,): n_bytes for name, n_bytes in keep_bytes.items()}
        self._budgets[(*keep_bytes, "symbols")] = sum(keep_bytes.values())
        self._budgets[("captures/incident",)] = trigger_keep_bytes
        self._within_at = dict.fromkeys(self._budgets, time.monotonic())
        self._fullest, self._longest_excess = (0.0, ""), (0.0, "")
        self._seen: set[Path] = set()
        self._held = SimpleQueue[tuple[str, Path]]()
        self._uses: list[Use] = []

    def run(self, ended: Event) -> None:
        while not ended.wait(INTERVAL_S):
            self.hold_closed_files()
            self._measure_disk()
            self._uses.append(Use(*map(sum, zip(Use(0, 0, 0), *map(use_of, self._daemon.cgroup.pids())))))

    def hold_closed_files(self) -> None:
        """A link keeps each until it has been checked."""
        for path in sorted(set(closed_files(self._daemon.store)) - self._seen):
            self._seen.add(path)
            link = self._folder / f"{path.parent.name}-{path.name}"
            with suppress(FileNotFoundError):
                link.hardlink_to(path)
                self._held.put((path.parent.name, link))

    def take_held(self) -> Iterator[tuple[str, Path]]:
        return (self._held.get() for _ in range(self._held.qsize()))

    def _measure_disk(self) -> None:
        sizes = {name: file_bytes(self._daemon.store / name) for name in set().union(*self._budgets)}
        for names, budget_bytes in self._budgets.items():
            share = sum(sizes[name] for name in names) / budget_bytes
            self._fullest = max(self._fullest, (share, " + ".join(names)))
            if share <= 1:
                self._within_at[names] = time.monotonic()
            else:
                excess_s = time.monotonic() - self._within_at[names]
                self._longest_excess = max(self._longest_excess, (excess_s, " + ".join(names)))

    def judge(self) -> list[str]:
        quarter = len(self._uses) // 4
        early, late = level(self._uses[quarter:2 * quarter]), level(self._uses[-quarter:])
        lines = [f"disk: at most {self._fullest[0]:.0%} of a budget ({self._fullest[1]}), "
                 f"and above one for at most {self._longest_excess[0]:.1f} s",
                 "from the second quarter to the last: " +
                 ", ".join(f"{name} {a:.4g} to {b:.4g}" for name, a, b in zip(Use._fields, early, late))]
        assert self._longest_excess[0] <= EXCESS_MAX_S, f"{self._longest_excess[1]} stays above its budget: {lines}"
        limits = GROWTH_MAX._replace(mib=max(GROWTH_MAX.mib, MEMORY_GROWTH_MAX * early.mib))
        assert all(b - a <= limit for a, b, limit in zip(early, late, limits)), f"it grows: {lines}"
        return lines
