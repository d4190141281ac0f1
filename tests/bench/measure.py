"""One recorder under measurement. A cgroup of its own counts its helpers and its ended threads."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.machine import Argument, Cgroup
from support.recorders import Daemon, PerfRecord, Recorder

OURS, PERF = "perfrecd", "perf"


@dataclass
class Subject:
    recorder: Recorder
    cgroup: Cgroup

    def resident_mib(self) -> float:
        """Summed over its processes, without the rings."""
        kib = 0
        for pid in self.cgroup.pids():
            smaps = Path(f"/proc/{pid}/smaps").read_text(errors="replace")
            for title, rss in re.findall(r"^([0-9a-f]+-.*)\n(?:.*\n)*?Rss: +(\d+)", smaps, re.M):
                if not title.endswith("[perf_event]"):
                    kib += int(rss)
        return kib / 1024


@contextmanager
def recording(side: str, flags: Sequence[Argument]) -> Iterator[Subject]:
    start = Daemon if side == OURS else PerfRecord
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch, closing(Cgroup()) as cgroup:
        with closing(start(Path(scratch, "store"), *flags, wrapper=cgroup.wrap())) as recorder:
            yield Subject(recorder, cgroup)
