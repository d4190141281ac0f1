"""How many samples a finished recording holds, and how many it says were lost."""

import struct
import subprocess
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from support.perf import PerfFile

from .measure import OURS

LOST, SAMPLE, COMPRESSED, COMPRESSED_PADDED = 2, 9, 81, 83
HEADER = struct.Struct("=IHH")
DATA_SECTION = struct.Struct("=40xQQ")
LOST_BODY = struct.Struct("=8xQ")


class Count(NamedTuple):
    written: int
    lost: int


def count(side: str, paths: Sequence[Path]) -> Count:
    if side != OURS:
        return count_perfs(paths)
    files = [PerfFile(path, lossy=True) for path in paths]
    return Count(sum(file.record_counts()["SAMPLE"] for file in files), sum(file.lost_samples() for file in files))


def records(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + HEADER.size <= len(data):
        kind, _, size = HEADER.unpack_from(data, offset)
        if size < HEADER.size:
            raise ValueError(f"a record of {size} bytes at offset {offset}")
        body = data[offset + HEADER.size:offset + size]
        if kind == COMPRESSED_PADDED:  # a newer perf's: a length, the bytes, and padding
            kind, body = COMPRESSED, body[8:8 + struct.unpack_from("=Q", body)[0]]
        yield kind, body
        offset += size


def data_section(path: Path) -> bytes:
    content = path.read_bytes()
    offset, size = DATA_SECTION.unpack_from(content)
    return content[offset:offset + size]


def expand(data: bytes) -> bytes:
    """What the compressed ones among these records hold."""
    stream = b"".join(body for kind, body in records(data) if kind == COMPRESSED)
    plain = subprocess.run(["zstd", "--decompress", "--stdout"], input=stream, capture_output=True)
    # perf never ends the frame, so zstd always reports a premature end.
    if stream and b"premature end" not in plain.stderr:
        plain.check_returncode()
    return plain.stdout


def count_perfs(paths: Sequence[Path]) -> Count:
    """perf record runs one zstd stream through all its files and then cannot read any but the first. Joining them
    gives it credit for all that it wrote. With --threads it makes a folder, with a stream for each thread."""
    streams = ([path.read_bytes() for path in paths[0].glob("data.*")] if paths[0].is_dir() else
               [b"".join(map(data_section, paths))])
    written = lost = 0
    for kind, body in chain.from_iterable(records(expand(stream)) for stream in streams):
        written += kind == SAMPLE
        if kind == LOST:
            lost += LOST_BODY.unpack_from(body)[0]
    return Count(written, lost)
