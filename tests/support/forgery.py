"""Changes the head of a file, to stand for what this machine cannot be made to do."""

import struct
from pathlib import Path

CLOCK_DATA = 29


def step_wall_clock(path: Path, by_s: float) -> None:
    """As if the wall clock had been set just before the file began."""
    content = bytearray(path.read_bytes())
    data_offset, data_bytes = struct.unpack_from("QQ", content, 40)
    [features] = struct.unpack_from("Q", content, 72)
    slot = bin(features & ((1 << CLOCK_DATA) - 1)).count("1")
    [section] = struct.unpack_from("Q", content, data_offset + data_bytes + 16 * slot)
    [wall_ns] = struct.unpack_from("Q", content, section + 8)
    struct.pack_into("Q", content, section + 8, wall_ns + int(by_s * 1e9))
    path.write_bytes(content)


def rename_event(path: Path, old: str, new: str) -> None:
    assert len(old) == len(new) and old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
