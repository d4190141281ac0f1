"""Vital signs, read as docs/format.md says, and cgroups that have controllers on any host."""

import ctypes
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .machine import Argument, in_cgroup, run, wait_until
from .made_store import VITALS

RECORD_OWN, RECORD_COMPRESSED, FRAME_BYTES = 65, 81, 256 << 10
COUNTS = ("oom_kills", "periods", "throttled_periods")
SIZES = ("swapped_in", "swapped_out", *VITALS[VITALS.index("memory_available"):])


class Entry(NamedTuple):
    name: str
    cgroup: str
    process: str
    pid: int
    since_ms: int
    until_ms: int
    value: int  # in microseconds or bytes


def payloads(data: bytes) -> Iterator[bytes]:
    offset = 0
    while offset < len(data):
        kind, _, size = struct.unpack_from("IHH", data, offset)
        body, offset = data[offset + 8:offset + size], offset + size
        if kind == RECORD_COMPRESSED:
            room, zstd = ctypes.create_string_buffer(FRAME_BYTES), ctypes.CDLL("libzstd.so.1")
            n_bytes = zstd.ZSTD_decompress(room, ctypes.c_size_t(FRAME_BYTES), body, ctypes.c_size_t(len(body)))
            yield from payloads(room.raw[:n_bytes])
        elif kind == RECORD_OWN and body.startswith(b"PERFRECD" + struct.pack("HH", 1, 6)):
            yield body[16:16 + struct.unpack_from("I", body, 12)[0]]


def entries(*paths: Path) -> list[Entry]:
    return [entry for path in paths for entry in entries_of(path.read_bytes())]


def entries_of(file: bytes) -> Iterator[Entry]:
    start, size = struct.unpack_from("QQ", file, 40)
    rest = iter(b"".join(payloads(file[start:start + size])))

    def number() -> int:
        byte = next(rest)
        return byte if byte < 0x80 else byte & 0x7f | number() << 7

    def text() -> str:
        return bytes(iter(rest.__next__, 0)).decode(errors="replace")

    subjects = [("", "", 0)]
    subject, since_ms, until_ms = subjects[0], 0, 0
    for tag in rest:
        value = number()
        if tag == 0:
            subjects.append(subject := (text(), text(), value))
        elif tag == 1:
            subject = subjects[value]
        elif tag == 2:
            since_ms = until_ms + (value // 2 if value % 2 == 0 else -(value + 1) // 2)
            until_ms = since_ms + number()
        else:
            name = VITALS[tag - 3]
            yield Entry(name, *subject, since_ms, until_ms,
                        value * (1 if name in COUNTS else 1024 if name in SIZES else 1000))


def values(found: Iterable[Entry], name: str, cgroup: str = "", pid: int = 0) -> list[int]:
    return [entry.value for entry in found if (entry.name, entry.cgroup, entry.pid) == (name, cgroup, pid)]


def find_mount(*filters: str) -> Path | None:
    found = run("findmnt", "--noheadings", "--first-only", "--output", "TARGET", *filters, check=False).stdout
    return Path(found.strip()) if found else None


class Hierarchies:
    """That of cgroup2, and those with the cpu and the memory controller, which on a hybrid host are others."""

    def __init__(self) -> None:
        v2 = find_mount("--types", "cgroup2")
        assert v2
        self.v2 = v2
        self.cpu, self.memory = (find_mount("--types", "cgroup", "--options", name) or v2
                                 for name in ("cpu", "memory"))
        self.made: list[Path] = []

    def have_controllers(self) -> bool:
        enabled = (self.v2 / "cgroup.subtree_control").read_text().split()
        return (self.cpu != self.v2 or "cpu" in enabled) and (self.memory != self.v2 or "memory" in enabled)

    def folders(self, path: str) -> list[Path]:
        return [mount / path[1:] for mount in dict.fromkeys((self.v2, self.cpu, self.memory))]

    def make(self, path: str, quota_percent: int = 0, limit_bytes: int = 0) -> str:
        """Also makes its parents. None of those may have processes."""
        parent = path.rpartition("/")[0]
        if parent:
            self.make(parent)
            for name, mount in ("+cpu", self.cpu), ("+memory", self.memory):
                if mount == self.v2:
                    (mount / parent[1:] / "cgroup.subtree_control").write_text(name)
        for folder in self.folders(path):
            if not folder.exists():
                folder.mkdir()
                self.made.append(folder)
        if quota_percent:
            name = "cpu.max" if self.cpu == self.v2 else "cpu.cfs_quota_us"
            (self.cpu / path[1:] / name).write_text(str(1000 * quota_percent))
        if limit_bytes:
            files = {"memory.max": limit_bytes, "memory.swap.max": 0} if self.memory == self.v2 else \
                {"memory.limit_in_bytes": limit_bytes, "memory.swappiness": 0}
            for name, value in files.items():
                if (self.memory / path[1:] / name).exists():
                    (self.memory / path[1:] / name).write_text(str(value))
        return path

    def wrap(self, path: str, *command: Argument) -> list[Argument]:
        """The command, made to start inside."""
        wrapped = list(command)
        for folder in self.folders(path):
            wrapped = in_cgroup(folder, *wrapped)
        return wrapped

    def throttling(self, path: str) -> tuple[int, int]:
        """The throttled periods and microseconds."""
        counters = dict(map(str.split, (self.cpu / path[1:] / "cpu.stat").read_text().splitlines()))
        return int(counters["nr_throttled"]), \
            int(counters.get("throttled_usec") or int(counters["throttled_time"]) // 1000)

    def close(self) -> None:
        """Their processes must have been ended."""
        def is_removed(folder: Path) -> bool:
            try:
                folder.rmdir()
            except OSError:
                pass
            return not folder.exists()

        for folder in reversed(self.made):
            wait_until(lambda: is_removed(folder), "the cgroup to empty")
