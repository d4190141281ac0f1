"""Makes numbered marks at a steady pace, and notes when it really made each. Run as a program, it takes a file."""

import itertools
import os
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

PAUSE_S = 0.01
TIME = struct.Struct("Q")


def read_times_ns(path: Path) -> memoryview:
    """By number. Each was taken just after its mark."""
    content = path.read_bytes()
    return memoryview(content[:len(content) - len(content) % TIME.size]).cast("Q")


def main() -> None:
    with open(sys.argv[1], "ab", buffering=0) as times:
        for number in itertools.count():
            with suppress(OSError):
                os.getsid(number)
            times.write(TIME.pack(time.monotonic_ns()))
            time.sleep(PAUSE_S)


if __name__ == "__main__":
    main()
