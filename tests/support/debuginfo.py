"""What perfrec and llvm-symbolizer say of the same addresses of a binary."""

import gzip
import json
import random
import re
import struct
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

from .cli import perfrec
from .machine import run

BASE = 0x7000_0000_0000
PAGE = 4096

# The linker's name of an inlined function or "" for the outermost, the file's name, the line, the function's line.
Frames = list[tuple[str, str, int, int]]


def code_addresses(binary: Path, count: int) -> list[int]:
    """Spread over its functions by their size."""
    rows = [line.split() for line in run("nm", "-S", "--defined-only", binary).stdout.splitlines()]
    functions = [(int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4 and row[2] in "tTwW"]
    chance = random.Random(1)
    chosen = chance.choices(functions, [size for _, size in functions], k=count)
    return sorted({start + chance.randrange(size) for start, size in chosen})


def code_segment(binary: Path) -> tuple[int, int, int]:
    """Its offset, address and size."""
    [fields] = re.findall(r"LOAD +(\w+) (\w+) \w+ \w+ (\w+) R E", run("readelf", "-lW", binary).stdout)
    return int(fields[0], 16), int(fields[1], 16), int(fields[2], 16)


def build_id_of(binary: Path) -> str:
    return "".join(re.findall(r"Build ID: (\w+)", run("readelf", "-n", binary).stdout))


def write_samples(path: Path, binary: Path, addresses: list[int], mapped_as: Path | None = None) -> Path:
    """A recording with one sample at each address, as perf writes it to a pipe."""
    def record(kind: int, body: bytes, misc: int = 2) -> bytes:
        body += bytes(-len(body) % 8)
        return struct.pack("IHH", kind, misc, 8 + len(body)) + body

    identity = bytes.fromhex(build_id_of(binary))[:20]
    offset, start, size = code_segment(binary)
    lead, ip_tid_period, has_build_id = start % PAGE, 0x103, 1 << 14
    attr = struct.pack("IIQQQ", 1, 64, 0, 1, ip_tid_period).ljust(64, b"\0")
    mapping = struct.pack("IIQQQB3x20sII", 1, 1, BASE + start - lead, (lead + size + PAGE - 1) & -PAGE,
                          offset - lead, len(identity), identity, 5, 2)
    path.write_bytes(b"".join([
        b"PERFILE2" + struct.pack("Q", 16), record(64, attr + struct.pack("Q", 1)),
        record(10, mapping + bytes(mapped_as or binary) + b"\0", 2 | has_build_id if identity else 2),
        *(record(9, struct.pack("QIIQ", BASE + address, 1, 1, 1)) for address in addresses)]))
    return path


def fields_of(message: bytes) -> dict[int, list[Any]]:
    """Of a protocol buffer that has only numbers and texts."""
    found: dict[int, list[Any]] = defaultdict(list)
    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (message[at] & 0x7f) << shift, shift + 7, at + 1
            if message[at - 1] < 0x80:
                return value

    while at < len(message):
        key, value = number(), number()
        found[key >> 3].append(message[at:at + value] if key & 7 else value)
        at += value if key & 7 else 0
    return found


def by_perfrec(recording: Path, binary: Path, *flags: str | Path) -> dict[int, Frames]:
    """The binary only turns the profile's offsets into addresses, so any copy will do."""
    offset, start, _ = code_segment(binary)
    exported = recording.with_suffix(".pb.gz")
    perfrec("export", "--format", "pprof", "--inline", "--no-demangle", "-o", exported, *flags, recording)
    profile = fields_of(gzip.decompress(exported.read_bytes()))
    texts = [text.decode() for text in profile[6]]
    functions = {function[1][0]: function for function in map(fields_of, profile[5])}
    found = {}
    for location in map(fields_of, profile[4]):
        frames = []
        for line in map(fields_of, location[4]):
            function = functions[line[1][0]]
            frames.append((texts[function[2][0]], Path(texts[function[4][0]]).name if line[2] else "",
                           line[2][0] if line[2] else 0, function[5][0] if function[5] else 0))
        found[location[3][0] - offset + start] = [*frames[:-1], ("", *frames[-1][1:])]
    return found


def by_llvm(binary: Path, addresses: list[int], program: str = "llvm-symbolizer") -> dict[int, Frames]:
    answer = subprocess.run([program, "--no-demangle", "--output-style=JSON", f"--obj={binary}"], check=True,
                            input="\n".join(map(hex, addresses)), capture_output=True, text=True)
    found = {}
    for address, line in zip(addresses, answer.stdout.splitlines(), strict=True):
        frames = [(frame["FunctionName"], Path(frame["FileName"]).name if frame["Line"] else "", frame["Line"],
                   frame["StartLine"])
                  for frame in json.loads(line)["Symbol"]]
        found[address] = [*frames[:-1], ("", *frames[-1][1:])]
    return found
