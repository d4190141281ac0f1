"""Forks, and both processes make, run and free functions at the same addresses until their input ends.

Function number N is called by via_N(). It shows N in its name, its file or its line, and is the same otherwise. The
memory of its texts is then reused for a secret, which is the argument reversed."""

import gc
import os
import random
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from pace import goes_on

Function = Callable[[], None]


def via_0(function: Function) -> None:
    function()


def via_1(function: Function) -> None:
    function()


def via_2(function: Function) -> None:
    function()


def make(kind: str, number: int, serial: int) -> Function:
    name = f"made_{kind}_{number if kind in ('name', 'new', 'kept') else 'x'}_{serial if kind == 'new' else 0:09}"
    file = f"/made/by/churn/number_{number if kind == 'file' else 'x'}.py"
    gap = "\n" * (number if kind == "line" else 0)
    names: dict[str, Any] = {}
    exec(compile(f"def {name}():\n{gap} for _ in range(100_000): pass", file, "exec"), names)
    function: Function = names.pop(name)
    return function


def churn() -> None:
    kept = [make("kept", number, 0) for number in range(3)]
    secrets: deque[str] = deque(maxlen=20_000)
    for serial in range(sys.maxsize):
        kind, number = random.choice(["name", "file", "line", "new", "kept"]), random.randrange(3)
        [via_0, via_1, via_2][number](kept[number] if kind == "kept" else make(kind, number, serial))
        if serial % 64 >= 48:
            secrets.extend(sys.argv[1][::-1].ljust(length, "!") for length in range(18, 30))
        gc.collect(0)
        if not goes_on(0.5):
            break


child = os.fork()
if child:
    print(child, flush=True)
churn()
if child:
    os.waitpid(child, 0)
