"""Transcripts of real processes, as tests/fuzz/transcript.h has them, for the fuzzers of the runtimes' readers."""

import shutil
import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from support.machine import BUILD, Cgroup, run
from support.recorders import Daemon
from support.runtimes import JAVAS, NODES, PYTHONS
from support.services import JETTY, NODE_SERVER, Service, serving

HEAD = struct.Struct("=IIQ")
ATTACH, SAMPLE = 0, 2
N_PER_RUNTIME = 12
# Flask does not run on every version. The names have characters of each width.
PYTHON_PROGRAM = """
import asyncio, json, threading, time
class Größe:
    def 数(self):
        yield from (json.dumps({"a": [n]}, indent=1) for n in range(500))
async def 𠀀():
    while time.process_time() < 2:
        sorted(Größe().数(), key=lambda text: json.loads(text)["a"])
threading.Thread(target=asyncio.run, args=[𠀀()]).start()
asyncio.run(𠀀())
"""


def split(transcripts: bytes) -> Iterator[bytes]:
    """Those that have a sample."""
    start = offset = 0
    has_sample = False
    while offset + HEAD.size <= len(transcripts):
        kind, n_bytes, _ = HEAD.unpack_from(transcripts, offset)
        if kind == ATTACH:
            if has_sample:
                yield transcripts[start:offset]
            start, has_sample = offset, False
        has_sample |= kind == SAMPLE
        offset += HEAD.size + n_bytes


def transcribe(folder: Path, builds: list[Any], work: Callable[[Path, Cgroup], object]) -> Iterator[bytes]:
    """Of each build that is installed. The daemon finds its helpers beside itself."""
    for name in ("perfrecd", "perfrecd-elf"):
        shutil.copy(BUILD / name, folder)
    shutil.copy(BUILD / "tests/transcriber", folder / "perfrecd-frames")
    output = folder / "perfrecd-frames.transcripts"
    for build in filter(lambda build: build.values[0].exists(), builds):
        output.write_bytes(b"")
        with closing(Cgroup()) as cgroup, closing(Daemon(folder / build.id, "-G", cgroup.path, "--cpu-budget",
                                                         "none", program=folder / "perfrecd")) as daemon:
            work(build.values[0], cgroup)
            daemon.stop()
            found = list(split(output.read_bytes()))
            assert found, f"no sample of {build.id} was read:\n{daemon.log()}"
        yield from found[::-max(1, len(found) // N_PER_RUNTIME)][:N_PER_RUNTIME]


def visit(service: Service) -> Callable[[Path, Cgroup], None]:
    def work(runtime: Path, cgroup: Cgroup) -> None:
        with serving(service._replace(runtime=runtime), cgroup) as shop:
            shop.load()
            shop.work(2)

    return work


def of_python(folder: Path) -> Iterator[bytes]:
    return transcribe(folder, PYTHONS, lambda python, cgroup: run(*cgroup.wrap(python, "-c", PYTHON_PROGRAM)))


def of_hotspot(folder: Path) -> Iterator[bytes]:
    return transcribe(folder, JAVAS, visit(JETTY))


def of_v8(folder: Path) -> Iterator[bytes]:
    return transcribe(folder, NODES, visit(NODE_SERVER))
