"""Stock perf as the judge of a file. Anything on its standard error fails the call, unless loss is expected."""

import re
import subprocess
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .machine import Argument, run

NAME_BYTES = 16
SAMPLE = re.compile(r" *(?P<comm>(?s:.*?)) +"
                    r"(?P<pid>-?\d+)/(?P<tid>-?\d+) +\[(?P<cpu>\d+)\] +(?P<time>\d+\.\d{9}): +"
                    r"(?:(?P<period>\d+) +)?(?P<event>\S+): *(?P<rest>.*)")
FRAME = re.compile(r"(?:^|\s)[0-9a-f]+ (?P<symbol>\S+|\S.*\S) \((?P<dso>.*)\)$")
# Any process of the machine may have newlines in its name or in a path, which perf prints as they are.
BROKEN_PATH = re.compile(r" \(/[^()\n]*\n[^()]*\)$", re.M)
ROW_END = re.compile(r"\n(?= *\d+ *\t|#|\n|\Z)")
MMAP2 = re.compile(r"PERF_RECORD_MMAP2 (-?\d+)/-?\d+: \[.*?(?: <([0-9a-f]*)>)?\]: \S+ (.*)")
LOSS_WARNING = re.compile(r"Warning:\s+Processed \d+ (events and lost \d+ chunks!\s+Check IO/CPU overload!"
                          r"|samples and lost [\d.]+%!)")


class Frame(NamedTuple):
    symbol: str
    dso: str


@dataclass
class Sample:
    comm: str
    pid: int
    tid: int
    cpu: int
    time_ns: int
    period: int | None
    event: str
    payload: str
    stack: list[Frame] = field(default_factory=list)  # innermost first

    @property
    def symbols(self) -> list[str]:
        return [frame.symbol for frame in self.stack]


class Mapping(NamedTuple):
    pid: int
    build_id: str
    path: str


@dataclass
class PerfFile:
    path: Path
    lossy: bool = False
    program: Argument = "perf"

    def execute(self, *command: Argument) -> subprocess.CompletedProcess[str]:
        return run(*command)

    def ask(self, *arguments: Argument) -> str:
        result = self.execute(self.program, *arguments, "--input", self.path)
        complaint = LOSS_WARNING.sub("", result.stderr) if self.lossy else result.stderr
        if complaint.strip():
            raise AssertionError(f"perf {arguments[0]} complains of {self.path}:\n{result.stderr}")
        return result.stdout

    def samples(self, *fields: str) -> list[Sample]:
        """The fields may be "period", "trace" for the payload, and "stack"."""
        names = ",".join(("comm,pid,tid,cpu,time,event", *fields)).replace("stack", "ip,sym,dso")
        if "trace" in fields:
            names = f"trace:{names}"  # for tracepoints only, or perf warns about the other kinds
        samples: list[Sample] = []
        name_start = ""
        script = self.ask("script", "--ns", "--no-inline", "-F", names)
        for line in filter(None, BROKEN_PATH.sub(lambda path: path[0].replace("\n", r"\n"), script).split("\n")):
            if name_start or not line.startswith("\t"):
                match = SAMPLE.fullmatch(name_start + line)
                if not match and len((name_start + line).lstrip(" ")) < NAME_BYTES:
                    name_start += line + "\n"
                    continue
                if not match:
                    raise AssertionError(f"not a sample: {name_start + line!r}")
                name_start = ""
                line = match["rest"]
                samples.append(Sample(match["comm"], int(match["pid"]), int(match["tid"]), int(match["cpu"]),
                                      int(match["time"].replace(".", "")),
                                      int(match["period"]) if match["period"] else None, match["event"], line))
            if "stack" in fields and (frame := FRAME.search(line)):
                samples[-1].stack.append(Frame(frame["symbol"], frame["dso"]))
        return samples

    def times_as_stored(self) -> list[int]:
        """The samples' times in the order of the file, which perf otherwise sorts."""
        dump = self.ask("report", "--dump-raw-trace", "--disable-order")
        return [int(time) for time in re.findall(r"^\d+ (\d+) \S+ \[\w+\]: PERF_RECORD_SAMPLE", dump, re.M)]

    def record_counts(self) -> Counter[str]:
        """How many records there are of each type, such as SAMPLE."""
        totals = self.ask("report", "--stats").split(" stats:\n")[1]
        return Counter({name: int(count) for name, count in re.findall(r"(\w+) events: +(\d+)", totals)})

    def lost(self) -> int:
        """The sum of the LOST records."""
        script = self.ask("script", "--show-lost-events", "-F", "tid")
        return sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", script)))

    def lost_samples(self) -> int:
        """The sum of the LOST_SAMPLES records."""
        by_event = "".join(self.ask("report", "--stats").split(" stats:\n")[2:])
        return sum(map(int, re.findall(r"LOST_SAMPLES events: +(\d+)", by_event)))

    def mappings(self) -> list[Mapping]:
        script = self.ask("script", "--show-mmap-events", "-F", "tid")
        return [Mapping(int(pid), build_id, path) for pid, build_id, path in MMAP2.findall(script)]

    def named_threads(self) -> set[int]:
        script = self.ask("script", "--show-task-events", "-F", "tid")
        return set(map(int, re.findall(r"PERF_RECORD_COMM.*/(\d+)$", script, re.M)))

    def build_ids(self) -> set[tuple[str, str]]:
        """The BUILD_ID section, as pairs of id and path."""
        if "BUILD_ID" in self.missing_features():
            raise AssertionError(f"{self.path} has no BUILD_ID section")
        return set(re.findall(r"^([0-9a-f]+) +(.*)", self.ask("buildid-list"), re.M))

    def header(self) -> list[str]:
        lines = self.ask("report", "--header-only", "--show-info").splitlines()
        return [line.removeprefix("#").strip() for line in lines]

    def header_value(self, key: str) -> str:
        values = [line.split(":", 1)[1].strip() for line in self.header() if re.match(rf"{key} *:", line)]
        return values[0] if values else ""

    def missing_features(self) -> set[str]:
        return set(self.header_value("missing features").split())

    def events(self) -> dict[str, dict[str, str]]:
        """Each event's attr, by perf's names for the fields. Those that are zero are absent."""
        events = {}
        for line in self.ask("evlist", "--verbose").splitlines():
            if not line.startswith("#"):
                name, attr = line.split(": ", 1)
                attr = attr.replace("{ sample_period, sample_freq }", "rate")
                events[name] = dict(re.findall(r"(\w+): ([^,]+)", attr))
        return events

    def report(self, *keys: str) -> Counter[tuple[str, ...]]:
        """perf report's sample counts, by these sort keys."""
        table = self.ask("report", "--stdio", "--no-children", "--call-graph", "none", "--field-separator", "\t",
                         "--fields", ",".join(("sample", *keys)), "--sort", ",".join(keys))
        counts: Counter[tuple[str, ...]] = Counter()
        for line in ROW_END.split(table):
            if line and not line.startswith("#"):
                count, *values = (cell.strip() for cell in line.split("\t"))
                counts[tuple(values[:len(keys)])] += int(count)
        return counts


def cpu_s_below(samples: Iterable[Sample], *functions: str) -> float:
    """The time in stacks with all of these. Unlike a count, it holds when the CPU budget lowers the rate."""
    return sum(sample.period or 0 for sample in samples if set(functions) <= set(sample.symbols)) / 1e9
