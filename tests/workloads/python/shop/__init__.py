"""Ways to reach spin(), which notes the stack as CPython itself sees it."""

import sys
from types import FrameType
from typing import Optional

ROUNDS = 100_000
# Each frame's qualified name, file and line, outermost first, and without spin().
stacks: set[tuple[tuple[str, str, int], ...]] = set()


def note(frame: Optional[FrameType]) -> None:
    stack = []
    while frame:
        code = frame.f_code
        stack.append((getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno))
        frame = frame.f_back
    stacks.add(tuple(reversed(stack)))


def spin() -> int:
    note(sys._getframe(1))
    total = 0
    for i in range(ROUNDS):
        total += i
    return total
