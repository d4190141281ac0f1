"""A service that keeps 1 MiB a round, and needs 10 MiB for a moment. Usage: leak.py WAY [ROUNDS A SECOND]

It prints its resident size when it is ready, and again after each number of rounds that it reads.
"""

import mmap
import os
import sys
import time
from collections.abc import Callable

MIB = 1 << 20


def mapped(size: int, flags: int = mmap.MAP_PRIVATE, advice: int = mmap.MADV_NORMAL) -> mmap.mmap:
    area = mmap.mmap(-1, size, flags)
    area.madvise(advice)
    for offset in range(0, size, mmap.PAGESIZE):
        area[offset] = 1
    return area


def replacing(size: int) -> object:
    """The keeper gives back as much of what it had before."""
    if size == MIB and len(kept) >= 30:
        kept.pop(0)
    return mapped(size)


def shared_with_a_child(size: int) -> object:
    """After a fork, each write takes a fault and adds nothing."""
    if size == MIB:
        return mapped(size)
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    for offset in range(0, size, mmap.PAGESIZE):
        old[offset] = 1
    return old


def strings(size: int) -> list[str]:
    return [str(number) for number in range(10 ** 6, 10 ** 6 + size // 72)]


def a_tenth(size: int) -> object:
    """Here the keeper is the one that gives back most."""
    if size == MIB:
        return strings(10 * size)[:size // 72]
    return sum(len(strings(MIB // 4)) for _ in range(8))


def read(size: int) -> object:
    area = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    zeroes.readinto(area)
    return area


def looked_at(size: int) -> object:
    """Memory that is only read takes no room."""
    area = mmap.mmap(-1, 2 * size, mmap.MAP_PRIVATE)
    for offset in range(0, 2 * size, mmap.PAGESIZE):
        if area[offset] == 0 and offset < size:
            area[offset] = 1
    return area


arena = mmap.mmap(-1, 4096 * MIB, mmap.MAP_PRIVATE)
arena.madvise(mmap.MADV_HUGEPAGE)
block, log = b"x" * MIB, bytearray()
kept: list[object] = []
old = mapped(10 * MIB)
zeroes = open("/dev/zero", "rb", buffering=0)
WAYS: dict[str, Callable[[int], object]] = {
    "mmap": mapped,
    "shared": lambda size: mapped(size, mmap.MAP_SHARED),
    "huge": lambda size: mapped(size, advice=mmap.MADV_HUGEPAGE) if size > MIB else arena.write(block),
    "huge-among-small": lambda size: mapped(size) if size > MIB else arena.write(block),
    "bytearray": bytearray,
    "bytes": lambda size: b"x" * size,
    "objects": strings,
    "tenth": a_tenth,
    "realloc": lambda size: mapped(size) if size > MIB else log.extend(block),
    "read": read,
    "zero-page": looked_at,
    "fork": shared_with_a_child,
    "child": mapped,
    "replace": replacing,
    "populate": lambda size: mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE),
}
allocate = WAYS[sys.argv[1]]
pause = 1 / float(sys.argv[2]) if sys.argv[2:] else 0


def keep() -> None:
    kept.append(allocate(MIB))


def churn() -> None:
    allocate(10 * MIB)


def resident_bytes() -> int:
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE


def serve(rounds: int) -> None:
    for _ in range(rounds):
        keep()
        churn()
        time.sleep(pause)


serve(3)
print(resident_bytes(), flush=True)
for line in sys.stdin:
    if sys.argv[1] == "child" and os.fork() > 0:
        os.wait()
        break
    serve(int(line))
    print(resident_bytes(), flush=True)
