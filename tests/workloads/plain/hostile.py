"""Ways to be hard to read, and one to be easy to count. Each says "ready", and waits for a line."""

import ctypes
import itertools
import mmap
import os
import signal
import sys
import time
from types import FunctionType
from typing import Any


def await_order() -> None:
    print("ready", flush=True)
    sys.stdin.readline()


def stall(path: str) -> None:
    """Has the name of a running function's file lie in a mapping of this file, which it never touches itself."""
    def spin() -> None:
        while True:
            pass

    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE)
    words = (ctypes.c_size_t * (sys.getsizeof(spin.__code__) // 8)).from_address(id(spin.__code__))
    words[list(words).index(id(spin.__code__.co_filename))] = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    await_order()
    spin()


def endless() -> None:
    """Spins below thousands of frames, of which the innermost hundreds are of new functions at every sample."""
    def descend(depth: int, functions: list[Any]) -> None:
        if depth > 0:
            descend(depth - 1, functions)
        elif functions:
            functions.pop()(0, functions)
        else:
            sum(range(300000))

    sys.setrecursionlimit(10000)
    numbers = itertools.count()
    await_order()
    while True:
        descend(5000, [FunctionType(descend.__code__.replace(co_filename=f"{next(numbers)}.py"), globals(),
                                    closure=descend.__closure__) for _ in range(300)])


def multiply(count: str) -> None:
    """Forks children that wake once a second."""
    await_order()
    for _ in range(int(count)):
        if os.fork() == 0:
            break
    while True:
        time.sleep(1)


def pass_by() -> None:
    """Spins for a moment, and exits."""
    await_order()
    end_s = time.process_time() + 0.2
    while time.process_time() < end_s:
        pass


def inherit(pid: str) -> None:
    """Has a child take this pid, and wait for a line."""
    clone3, pids = 435, ctypes.c_int(int(pid))
    arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(pids), 1)
    if ctypes.PyDLL(None).syscall(clone3, arguments, ctypes.c_size_t(ctypes.sizeof(arguments))) == 0:
        await_order()
    else:
        os.wait()


def fault(count: str) -> None:
    """Touches so many new pages at each order."""
    def touch(pages: mmap.mmap) -> None:
        pages.madvise(mmap.MADV_NOHUGEPAGE)
        for offset in range(0, len(pages), mmap.PAGESIZE):
            pages[offset] = 1

    while True:
        await_order()
        touch(mmap.mmap(-1, int(count) * mmap.PAGESIZE, mmap.MAP_PRIVATE))


globals()[sys.argv[1]](*sys.argv[2:])
