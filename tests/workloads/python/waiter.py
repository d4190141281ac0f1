"""Sleeps in a thread, and works now and then in a subinterpreter."""

import importlib
import sys
import threading
import time

SCRIPT = """
import time
def inside():
    for _ in range(100_000):
        pass
while True:
    inside()
    time.sleep(0.1)
"""


def nap() -> None:
    while True:
        time.sleep(0.05)


def outside() -> None:
    module = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    module.run_string(module.create(), SCRIPT)


threading.Thread(target=nap, daemon=True).start()
outside()
