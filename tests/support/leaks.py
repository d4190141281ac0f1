"""A Python service that leaks, and what a capture of memory says of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .machine import Argument
from .workloads import Workload

LEAK = Path(__file__).parents[1] / "workloads/leaks/leak.py"
MIB = 1 << 20


class Leak(Workload):
    """See leak.py for the ways."""

    def __init__(self, way: str, *flags: Argument, wrapper: Sequence[Argument] = ()) -> None:
        super().__init__(*wrapper, "/usr/bin/python3", LEAK, way, *flags)
        self.resident_bytes = int(self.read_line())

    def grow(self, rounds: int) -> int:
        """Returns by how much its resident size has grown."""
        before = self.resident_bytes
        self.write_line(str(rounds))
        self.resident_bytes = int(self.read_line())
        return self.resident_bytes - before


def bytes_below(stacks: Mapping[str, int], function: str) -> int:
    return sum(n_bytes for stack, n_bytes in stacks.items() if function in stack.split(";"))
