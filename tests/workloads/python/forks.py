"""Forks children that work for a few samples, and are gone before anyone could read them."""

import os
import time


def work(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(1000))


def in_child() -> None:
    work(0.025)
    os._exit(0)


while True:
    work(0.01)
    if os.fork() == 0:
        in_child()
    os.wait()
