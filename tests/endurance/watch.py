"""Looks at a running daemon from outside: its files, its disk, memory, threads and descriptors."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from threading import Event
from typing import NamedTuple

from support.recorders import PERFRECD

from .inspection import closed_files
from .subject import Subject

INTERVAL_S = 0.5
# A burst may exceed the budget until the deletion that follows it.
EXCESS_MAX_S = 10


class Holdings(NamedTuple):
    threads: set[str]
    descriptors: Counter[str]


# Memory, from the second quarter of a run to the last; the first fills the caches. The larger limit holds.
GROWTH_MAX_MIB, GROWTH_MAX_SHARE = 4, 0.1
# In a shorter run the caches are still filling, and memory is only reported.
LEVELLED_S = 400
# Threads and descriptors, from one rest to the next. Some start only when first needed. A leak of one in any kind
# of errand is many times this, in a run of full length.
GROWTH_MAX_COUNT = 4
# Several times as long as a new binary is held open.
REST_S = 15


def anonymous_mib(pids: list[int]) -> float:
    kib = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            kib += sum(map(int, re.findall(r"^RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)))
    return kib / 1024


def holdings_of(daemon: Subject) -> Holdings:
    """Some binary is always open on a busy machine, so those are told apart by their numbers. The daemon's own
    events and folders are not, since it opens them anew."""
    pid, descriptors = daemon.process.pid, Counter[str]()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            target = link.readlink()
            is_own = not target.is_absolute() or target.is_relative_to(daemon.store)
            descriptors[str(target) if is_own else f"{target} as {link.name}"] += 1
    return Holdings(set(os.listdir(f"/proc/{pid}/task")), descriptors)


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
        self._mib: list[float] = []
        self._rests: list[Holdings] = []

    def run(self, ended: Event) -> None:
        while not ended.wait(INTERVAL_S):
            self.hold_closed_files()
            self._measure_disk()
            self._mib.append(anonymous_mib(self._daemon.cgroup.pids()))

    def note_rest(self) -> None:
        """Notes what the daemon holds throughout. Any program that starts on the machine costs descriptors for a
        moment, and files are rotated."""
        lasting, end = holdings_of(self._daemon), time.monotonic() + REST_S
        while time.monotonic() < end:
            time.sleep(INTERVAL_S / 5)
            now = holdings_of(self._daemon)
            lasting = Holdings(lasting.threads & now.threads, lasting.descriptors & now.descriptors)
        self._rests.append(lasting)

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

    def _mib_by_quarter(self) -> list[float]:
        count = len(self._mib)
        return [median(self._mib[count * i // 4:count * (i + 1) // 4]) for i in range(4)]

    def describe(self) -> list[str]:
        return [f"disk: at most {self._fullest[0]:.0%} of a budget ({self._fullest[1]}), "
                f"and above one for at most {self._longest_excess[0]:.1f} s",
                f"MiB in each quarter: {', '.join(f'{mib:.1f}' for mib in self._mib_by_quarter())}",
                *(f"at rest: {len(threads)} threads, {descriptors.total()} descriptors"
                  for threads, descriptors in self._rests)]

    def judge(self) -> None:
        assert self._longest_excess[0] <= EXCESS_MAX_S, f"{self._longest_excess[1]} stays above its budget"
        early, late = self._rests
        assert len(late.threads) - len(early.threads) <= GROWTH_MAX_COUNT, "threads pile up"
        assert late.descriptors.total() - early.descriptors.total() <= GROWTH_MAX_COUNT, \
            f"descriptors pile up, among these: {late.descriptors - early.descriptors}"
        # ASan's own memory grows with each thread and each size of block. It looks for leaks itself, at the exit.
        if b"__asan_init" not in PERFRECD.read_bytes() and len(self._mib) * INTERVAL_S >= LEVELLED_S:
            _, early_mib, _, late_mib = self._mib_by_quarter()
            assert late_mib - early_mib <= max(GROWTH_MAX_MIB, GROWTH_MAX_SHARE * early_mib), "memory grows"
