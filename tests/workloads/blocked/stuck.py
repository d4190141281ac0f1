"""Blocks in inner() below outer()."""

import threading


def inner(lock: threading.Lock) -> None:
    lock.acquire()


def outer() -> None:
    lock = threading.Lock()
    with lock:
        inner(lock)


outer()
