"""Enters and leaves the eval loop as often as it can, at the depth that it is given, until its input ends.

A function's name is that of its caller and one more letter."""

import sys
from collections.abc import Iterator

from pace import goes_on


def xaa(value: int) -> int:
    return value


def xa(value: int) -> int:
    return xaa(value)


def xba(value: int) -> int:
    return value


def xb() -> Iterator[int]:
    for value in range(4):
        yield max(value, 1, key=xba)


def xc(value: int) -> int:
    return value


def xd(self: "Matrix", value: int) -> "Matrix":
    return self


class Matrix:
    """Its operator is so rare that an optimised build has it in the cold part of the eval loop."""
    __imatmul__ = xd


def x() -> None:
    matrix = Matrix()
    for _ in range(1000):
        sorted((1, 2, 3), key=xa)
        sum(xb())
        xc(1)
        matrix @= 1


def descend(depth: int) -> None:
    if depth:
        list(map(descend, [depth - 1]))
        return
    while goes_on(1):
        x()


descend(int(sys.argv[1]))
