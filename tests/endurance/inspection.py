"""What must hold for the files of a store."""

import hashlib
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple

from support.cli import perfrec
from support.perf import PerfFile

NAMES_TRAILER = b"perfrecd-names-1"


class Counts(NamedTuple):
    samples: int
    lost: int


def verify(*paths: Path) -> list[Counts]:
    verdicts = perfrec("verify", *paths).stdout if paths else ""
    matches = re.findall(r": OK, .*, (\d+) samples, (\d+) lost$", verdicts, re.M)
    assert len(matches) == len(paths), verdicts
    return [Counts(int(samples), int(lost)) for samples, lost in matches]


def check_with_perf(path: Path, counts: Counts) -> None:
    by_perf = PerfFile(path, lossy=counts.lost > 0).record_counts()["SAMPLE"]
    assert by_perf == counts.samples, f"{path} has {counts.samples} samples for perfrec, {by_perf} for perf"


def read_numbers(path: Path, counts: Counts) -> list[int]:
    """The same check, for a file of numbered marks. Reading the kernel's symbols would be most of its cost."""
    file = PerfFile(path, lossy=counts.lost > 0)
    lines = file.ask("script", "--kallsyms", os.devnull, "-F", "trace:trace").splitlines()
    assert len(lines) == counts.samples, f"{path} has {counts.samples} samples for perfrec, {len(lines)} for perf"
    return [int(line.split()[-1], 0) for line in lines]


def check_file(path: Path) -> Counts:
    [counts] = verify(path)
    check_with_perf(path, counts)
    return counts


def digest(path: Path) -> bytes:
    return hashlib.sha1(path.read_bytes()).digest()


def closed_files(store: Path) -> list[Path]:
    """Those of recordings and triggers, and not those in the temporary folder of a capture."""
    return sorted([*store.glob("*/*.perf.data"), *store.glob("captures/[!.]*/*.perf.data")])


def leftovers(store: Path) -> list[Path]:
    """What a daemon has only while it works on it."""
    return [*store.glob("*/*.open"), *store.glob("*/.*.new"), *store.glob("captures/*/.*.new"),
            *store.glob("captures/.*"), *store.glob("symbols/.draft-*")]


class SymbolCheck:
    """A whole binary has one content, whichever daemon stored it and whenever. For some that is known ahead."""

    def __init__(self, originals: dict[Path, str]) -> None:
        self._digests = {f"{build_id[2:]}/elf": digest(path) for path, build_id in originals.items()}
        self._seen: set[tuple[Path, int, int]] = set()

    def __len__(self) -> int:
        return len(self._seen)

    def check(self, store: Path) -> None:
        for path in filter(Path.is_file, store.glob("symbols/**/*")):
            status = path.stat()
            if (version := (path, status.st_size, status.st_mtime_ns)) not in self._seen:
                self._seen.add(version)
                # Better names replace poorer ones, so those may change.
                if path.name.startswith(".draft-") or path.read_bytes().endswith(NAMES_TRAILER):
                    continue
                assert is_whole(path), f"{path} is cut short"
                assert self._digests.setdefault(f"{path.parent.name}/{path.name}", digest(path)) == digest(path), \
                    f"{path} differs from its original, or from another copy"


def is_whole(symbols: Path) -> bool:
    content = symbols.read_bytes()
    if symbols.name == "kallsyms":
        return content.endswith(b"\n")
    if len(content) < 64 or not content.startswith(b"\x7fELF"):
        return False
    sections_offset, section_bytes, n_sections = struct.unpack_from("=Q10xHH", content, 40)
    return bool(sections_offset + section_bytes * n_sections <= len(content))
