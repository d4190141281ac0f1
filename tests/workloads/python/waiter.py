"""Sleeps in a thread, and works in a subinterpreter if there are any, until its input ends."""

import importlib
import select
import sys
import threading
import time

SCRIPT = """
def inside():
    for _ in range(300_000):
        pass
inside()
"""


def nap() -> None:
    while True:
        time.sleep(0.05)


def outside() -> None:
    module = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreter = module.create()
    module.run_string(interpreter, SCRIPT)
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        module.run_string(interpreter, "inside()")


threading.Thread(target=nap, daemon=True).start()
outside()
