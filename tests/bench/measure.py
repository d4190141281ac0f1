"""One recorder under measurement. A cgroup of its own counts its helpers and its ended threads."""

import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from support.cli import perfrec, perfrec_json
from support.machine import Argument, Cgroup, wait_until
from support.recorders import Daemon, PerfRecord, Recorder

OURS, PERF, NEW_PERF = "perfrecd", "perf", "new perf"
BURST_S = 0.3
SHIPPED_CONFIG = Path(__file__).resolve().parents[2] / "conf/perfrecd.conf"
# A recording of the whole machine says this, so that it copies no stack of someone else's. perf takes it too.
FRAME_POINTERS = ("--call-graph", "fp")
MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) (.*)\n(?:.*\n)*?Rss: +(\d+).*\n(?:.*\n)*?Anonymous: +(\d+)", re.M)


def perf_program(side: str) -> Path:
    return Path(os.environ.get("PERFREC_READERS", ""), "new-perf/bin/perf") if side == NEW_PERF else Path("perf")


class Usage(NamedTuple):
    cores: float
    peak_mib: float


class Memory(NamedTuple):
    resident_mib: float  # without the rings
    own_mib: float  # the part of it that is no file's, and that the kernel so cannot drop
    rings_mib: float


def memfd_kib(links: Iterable[Path]) -> int:
    """Of those among these links in /proc that lead to one."""
    blocks = {}
    for link in links:
        with suppress(FileNotFoundError, ProcessLookupError):
            if os.readlink(link).startswith("/memfd:"):
                status = link.stat()
                blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) // 2


def bpf_kib(links: Iterable[Path]) -> int:
    """What the kernel holds for those among these descriptors in /proc that are BPF's maps and programs."""
    n_bytes = 0
    for link in links:
        with suppress(FileNotFoundError, ProcessLookupError):
            if os.readlink(link) in ("anon_inode:bpf-map", "anon_inode:bpf-prog"):
                details = (link.parent.with_name("fdinfo") / link.name).read_text()
                n_bytes += sum(map(int, re.findall(r"^memlock:\s+(\d+)", details, re.M)))
    return n_bytes // 1024


@dataclass
class Subject:
    recorder: Recorder
    cgroup: Cgroup

    def memory(self) -> Memory:
        """Of all its processes, and its BPF maps. A memfd counts in full, whether it is mapped or only open. What
        several processes map of one file counts once."""
        anonymous_kib = rings_kib = 0
        files_kib: Counter[str] = Counter()
        links: list[Path] = []
        for task in (Path("/proc", str(pid)) for pid in self.cgroup.pids()):
            with suppress(FileNotFoundError, ProcessLookupError):  # a helper that had nothing more to do
                links += (task / "fd").iterdir()
                smaps = (task / "smaps").read_text(errors="replace")
                for start, end, title, rss, anonymous in MAPPING.findall(smaps):
                    anonymous_kib += int(anonymous)
                    if title.endswith("[perf_event]"):
                        rings_kib += (int(end, 16) - int(start, 16)) // 1024
                    elif "/memfd:" in title:
                        links.append(task / f"map_files/{int(start, 16):x}-{int(end, 16):x}")
                    else:
                        files_kib[title] = max(files_kib[title], int(rss) - int(anonymous))
        own_kib = anonymous_kib + memfd_kib(links) + bpf_kib(links)
        return Memory((own_kib + files_kib.total()) / 1024, own_kib / 1024, rings_kib / 1024)

    def resident_mib(self) -> float:
        return self.memory().resident_mib

    def warm_up(self, duration_s: float) -> None:
        """Begins with a burst of what watch() does. Otherwise a chance sample of this interpreter would put the
        copying of its binary, which happens once in the life of a store, into a window of a few seconds."""
        start_s = time.monotonic()
        while time.monotonic() < start_s + BURST_S:
            self.resident_mib()
        time.sleep(max(0, start_s + duration_s - time.monotonic()))

    def await_copies(self) -> None:
        """The CPU budget may have put off copies of binaries, which are made once."""
        assert isinstance(self.recorder, Daemon)
        store = self.recorder.store
        perfrec("--store", store, "rotate")
        wait_until(lambda: perfrec_json("--store", store, "status")["symbols"]["pending"] == 0, "the copies")

    def watch(self, duration_s: float) -> Usage:
        start_cpu_s, start_s = self.cgroup.cpu_s(), time.monotonic()
        peak_mib = 0.0
        while (left_s := start_s + duration_s - time.monotonic()) > 0:
            peak_mib = max(peak_mib, self.resident_mib())
            time.sleep(min(left_s, 0.5))
        return Usage((self.cgroup.cpu_s() - start_cpu_s) / (time.monotonic() - start_s), peak_mib)


def launch(side: str, store: Path, *flags: Argument, wrapper: Sequence[Argument] = ()) -> Recorder:
    """perfrecd has everything on that it is shipped with: the symbol store, retention and the control socket."""
    if side == OURS:
        return Daemon(store, "--socket", store / "control", *flags, wrapper=wrapper)
    return PerfRecord(store, *flags, wrapper=wrapper, program=perf_program(side))


@contextmanager
def recording(side: str, flags: Sequence[Argument], store: Path | None = None) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch, closing(Cgroup()) as cgroup:
        with closing(launch(side, store or Path(scratch, "store"), *flags, wrapper=cgroup.wrap())) as recorder:
            yield Subject(recorder, cgroup)
