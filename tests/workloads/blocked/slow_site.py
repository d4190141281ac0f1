"""A site that sleeps for /wait_NAME/SECONDS in a function of that name, and works for any other path."""

import time
from collections.abc import Callable
from types import FunctionType

functions: list[FunctionType] = []  # code that is freed has no name


def wait(duration_s: float) -> None:
    time.sleep(duration_s)


def application(request: dict[str, str], begin: Callable[[str, list[str]], object]) -> list[bytes]:
    name, _, duration_s = request["PATH_INFO"][1:].partition("/")
    total = sum(range(200000 if name.startswith("wait_") else 20000))
    if name.startswith("wait_"):
        function = FunctionType(wait.__code__.replace(co_name=name, co_qualname=name), globals())
        functions.append(function)
        function(float(duration_s))
    begin("200 OK", [])
    return [str(total).encode()]
