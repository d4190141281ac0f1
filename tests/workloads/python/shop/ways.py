import asyncio
import ctypes
import sys
import threading
from collections.abc import Callable, Generator, Iterator

from . import spin

# Calls into this library release the GIL.
library = ctypes.CDLL(sys.argv[1])
Callback = ctypes.CFUNCTYPE(None)


class Cart:
    def __init__(self) -> None:
        spin()

    def größe(self) -> None:
        def 合计() -> None:
            spin()

        合计()


def method() -> None:
    Cart().größe()


def items() -> Iterator[int]:
    yield spin()


def delegate() -> Iterator[int]:
    yield from items()


def generator() -> None:
    list(delegate())


def catcher() -> Generator[None, None, None]:
    try:
        yield
    except KeyError:
        spin()
        yield


def passer() -> Generator[None, None, None]:
    yield from catcher()


def thrown() -> None:
    started = passer()
    next(started)
    started.throw(KeyError())


async def fetch() -> None:
    await asyncio.sleep(0)
    spin()


async def handle() -> None:
    await fetch()


def coroutine() -> None:
    asyncio.run(handle())


def called_back() -> None:
    spin()


def through_c() -> None:
    library.call_back(Callback(called_back))


def without_gil() -> None:
    library.burn(ctypes.c_ulong(3_000_000))


def foreign_thread() -> None:
    library.call_from_thread(Callback(called_back))


def thread() -> None:
    started = threading.Thread(target=through_c)
    started.start()
    started.join()


def descend(depth: int) -> int:
    return descend(depth - 1) if depth else spin()


def deep() -> None:
    descend(300)


def descend_through_c(depth: int) -> None:
    library.call_back(Callback(lambda: descend_through_c(depth - 1) if depth else called_back()))


def beyond_the_copy() -> None:
    descend_through_c(60)


ALL: list[Callable[[], None]] = [method, generator, thrown, coroutine, through_c, without_gil, foreign_thread,
                                 thread, deep, beyond_the_copy]
