"""Judges of the daemon's stacks on real programs: libdw, Go's own runtime, and stock perf for the names.

libdw gets the very samples that the daemon took. cpu-clock samples from within a timer, and perf record copies
64 KiB of stack at the tracepoint just before that timer runs. Go cannot be given a sample, so the daemon samples at
each delivery of the signal with which Go's profiler takes its own traceback."""

import bisect
import json
import operator
import re
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from .cli import folded, perfrec_json
from .machine import Argument, Cgroup, run
from .perf import PerfFile
from .programs import PROGRAMS, Program, running
from .recorders import Daemon, PerfRecord
from .servers import http
from .workloads import WORKLOADS

PATIENCE_S = 300
KERNEL_START = 2**63
# These are no machine code, and have judges of their own.
LANGUAGE_FRAMES = range(2**56, 2**57)
# From the tracepoint to the sample, in one interrupt.
SAME_INTERRUPT_NS = 500_000
# SIGPROF from a thread's own timer.
GO_PROFILING_SIGNAL = "sig=27 errno=0 code=-2 "
# Where Go's own tracebacks end. mcall leaves its goroutine for good, and begins the thread's stack anew.
GO_ENTRIES = {"runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall"}


class Frame(NamedTuple):
    path: str
    address: int  # within the ELF file

    def __str__(self) -> str:
        function = go_function(self)
        return function.name.rpartition("/")[2] if function else f"{Path(self.path).name}+{self.address:#x}"


Frames = tuple[Frame, ...]  # innermost first


class Stack(NamedTuple):
    tid: int
    time_ns: int
    copied_bytes: int
    read_bytes: int
    has_entry: bool
    frames: Frames

    def is_whole(self) -> bool:
        function = go_function(self.frames[-1])
        return function.name in GO_ENTRIES if function else bool(self.has_entry)


class GoFunction(NamedTuple):
    start: int
    name: str
    is_wrapper: bool


@cache
def go_functions(path: str) -> Sequence[GoFunction]:
    """Of Go 1.18 and later, sorted, and closed by one without a name. Go's tools misplace the functions of a
    stripped program that has C code too."""
    section = re.search(r"\.gopclntab +\w+ +\w+ (\w+) (\w+)", run("readelf", "-SW", path, check=False).stdout)
    if not section:
        return []
    table = Path(path).read_bytes()[int(section[1], 16):][:int(section[2], 16)]
    magic, count, text, names, functions = struct.unpack_from("<I4xQ8xQQ24xQ", table)
    *entries, (end, _) = struct.iter_unpack("<II", table[functions:functions + 8 * (count + 1)])
    layout = struct.Struct("<4xi28xB" if magic == 0xfffffff0 else "<4xi32xB")
    rows = [(text + start, *layout.unpack_from(table, functions + offset)) for start, offset in entries]
    wrapper = max(kind for _, _, kind in rows)  # the last of the kinds, in every release
    return [*(GoFunction(start, table[names + name:table.index(0, names + name)].decode(), kind == wrapper)
              for start, name, kind in rows), GoFunction(text + end, "", False)]


def go_function(frame: Frame) -> GoFunction | None:
    functions = go_functions(frame.path)
    index = bisect.bisect(functions, frame.address, key=lambda function: function.start)
    return functions[index - 1] if 0 < index < len(functions) else None


def read_stacks(paths: Iterable[Path]) -> list[Stack]:
    lines = "".join(run(WORKLOADS / "unwind-judge", path).stdout for path in paths).splitlines()
    rows = map(json.loads, lines)
    return [Stack(**row | {"frames": tuple(Frame(path, address) for path, address in row["frames"]
                                           if address not in LANGUAGE_FRAMES)}) for row in rows]


def describe(frames: Sequence[Frame]) -> str:
    return " < ".join(map(str, frames[:2])) or "nothing"


def count_equal(ours: Frames, theirs: Frames) -> int:
    """In order, as diff would. A frame that is missing, added or wrong is not equal."""
    return sum(block.size for block in SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks())


@dataclass
class Verdict:
    stacks: int = 0
    whole: int = 0
    status: Counter[str] = field(default_factory=Counter)  # the daemon's own counts
    frames: int = 0
    unnamed: Counter[str] = field(default_factory=Counter)  # by reader
    compared_stacks: int = 0
    compared_frames: int = 0
    equal_frames: int = 0
    unconfirmed_frames: int = 0  # ours that the judge does not have; the other unequal ones are missing
    depths_bytes: list[int] = field(default_factory=list)  # what libdw read of each whole stack, sorted
    faults: Counter[str] = field(default_factory=Counter)

    def compare(self, ours: Frames, theirs: Frames, remark: str = "") -> None:
        self.compared_stacks += 1
        self.compared_frames += max(len(ours), len(theirs))
        self.equal_frames += (equal := count_equal(ours, theirs))
        self.unconfirmed_frames += len(ours) - equal
        if ours != theirs:
            common = sum(1 for _ in takewhile(bool, map(operator.eq, ours, theirs)))
            self.faults[f"after {describe(ours[:common][-1:])}, we have {describe(ours[common:])} "
                        f"and the judge {describe(theirs[common:])}{remark}"] += 1

    def list_faults(self) -> str:
        return "".join(f"  {count:5}  {fault}\n" for fault, count in self.faults.most_common(15))


def compare_with_libdw(verdict: Verdict, stacks: Sequence[Stack], witnessed: Sequence[Stack]) -> None:
    by_thread = defaultdict(list)
    for stack in witnessed:
        by_thread[stack.tid].append(stack)
    for ours in stacks:
        earlier = bisect.bisect(by_thread[ours.tid], ours.time_ns, key=lambda stack: stack.time_ns)
        if earlier and ours.time_ns - (theirs := by_thread[ours.tid][earlier - 1]).time_ns < SAME_INTERRUPT_NS:
            verdict.compare(ours.frames, theirs.frames,
                            "" if theirs.has_entry else f", with {theirs.copied_bytes // 1024} KiB")
            verdict.depths_bytes += [theirs.read_bytes] * theirs.has_entry
    verdict.depths_bytes.sort()


def as_go_shows(frames: Iterable[Frame]) -> Frames:
    """Go's profiles never show goexit, morestack or the compiler's wrappers. A system call that is to be restarted
    moves the sampled address after the tracepoint, so that one is rounded to its function."""
    shown: list[Frame] = []
    for frame in frames:
        function = go_function(frame)
        if not function or not (function.is_wrapper or function.name in ("runtime.goexit", "runtime.morestack")):
            shown.append(frame._replace(address=function.start) if function and not shown else frame)
    return tuple(shown)


def read_go_profile(path: Path) -> Counter[Frames]:
    samples, _, rest = run("go", "tool", "pprof", "-raw", "-symbolize=none", path).stdout.partition("\nLocations\n")
    paths = dict(re.findall(r"^(\d+): 0x\S+ (\S+)", rest.partition("\nMappings\n")[2], re.M))
    locations = {number: Frame(paths[mapping], int(address, 16))
                 for number, address, mapping in re.findall(r"^ *(\d+): (0x\w+) M=(\d+)", rest, re.M)}
    stacks: Counter[Frames] = Counter()
    for count, numbers in re.findall(r"^ *(\d+) +\d+: ([\d ]+)$", samples, re.M):
        leaf, *callers = (locations[number] for number in numbers.split())
        # It gives the last byte of each call, and not the return address.
        stacks[as_go_shows([leaf, *(Frame(path, address + 1) for path, address in callers)])] += int(count)
    return stacks


def compare_with_go(verdict: Verdict, program: Program, folder: Path, n_stacks: int) -> None:
    """Go's profile has no times, so its stacks are paired with ours one to one, the most similar first."""
    theirs: Counter[Frames] = Counter()
    # For a tracepoint, the default would follow frame pointers.
    with closing(Daemon(folder / "signals", "-G", program.cgroup.path, "-e", "signal:signal_deliver", "-c", 1,
                        "--call-graph", "unwind", "-m", "4M")) as daemon:
        while theirs.total() < n_stacks:
            program.check()
            (folder / "go.pprof").write_bytes(http(f"{program.pprof_url}?seconds=3"))
            theirs += read_go_profile(folder / "go.pprof")
        paths = daemon.stop()

    times_ns = {sample.time_ns for path in paths for sample in PerfFile(path, lossy=True).samples("trace")
                if GO_PROFILING_SIGNAL in sample.payload}
    ours = Counter(as_go_shows(stack.frames) for stack in read_stacks(paths) if stack.time_ns in times_ns)

    for frames in (ours & theirs).elements():
        verdict.compare(frames, frames)
    ours, theirs = ours - theirs, theirs - ours
    # In the vdso, Go begins at a caller.
    pairs = [(our, their) for our in ours for their in theirs
             if our[:1] == their[:1] or our and not go_function(our[0])]
    for our, their in sorted(pairs, key=lambda pair: -count_equal(*pair) / max(*map(len, pair), 1)):
        while ours[our] > 0 and theirs[their] > 0:
            verdict.compare(our, their)
            ours[our] -= 1
            theirs[their] -= 1
    for frames in theirs.elements():
        verdict.compare((), frames)


def count_unnamed(store: Path, paths: Sequence[Path], n_frames: int) -> Counter[str]:
    """Frames that show only their binary, or nothing."""
    ours = sum(count for stack, count in folded(store, "--no-inline").items() for name in stack.split(";")[1:]
               if re.fullmatch(r"\[.*\]", name) and name != "[stack truncated]")
    n_named = 0
    for path in paths:
        script = run("perf", "--buildid-dir", store / "symbols", "script", "--no-inline", "-F", "ip,sym",
                     "--input", path).stdout
        n_named += sum(int(address, 16) < KERNEL_START and name != "[unknown]"
                       for address, name in re.findall(r"^\t *(\w+) (.*)", script, re.M))
    return Counter(perfrec=ours, perf=n_frames - n_named)


def count_outcomes(store: Path) -> Counter[str]:
    [recording] = perfrec_json("--store", store, "status")["recordings"]
    return Counter(recording["stacks"])


def sampling_timer_filter() -> list[str]:
    address = run("grep", " perf_swevent_hrtimer$", "/proc/kallsyms").stdout.split()[0]
    return ["--filter", f"function == 0x{address}"]


def watch_timer(folder: Path, cgroup: Cgroup) -> PerfRecord:
    return PerfRecord(folder, "-e", "timer:hrtimer_expire_entry", *sampling_timer_filter(), "-c", 1,
                      "-G", cgroup.folder.name, "--call-graph", "dwarf,65528", "-m", "32M", "--synth=no",
                      "--no-buildid", "--no-bpf-event")


def wait_for(condition: Callable[[], bool], program: Program) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        program.check()
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_S} s for samples")
        time.sleep(0.5)


def judge_program(name: str, folder: Path, n_stacks: int, n_go_stacks: int, *flags: Argument) -> Verdict:
    """Records it from its launch, with an empty store, until there are so many user stacks."""
    verdict, store = Verdict(), folder / "store"
    with closing(Cgroup()) as cgroup, closing(watch_timer(folder / "witness", cgroup)) as witness:
        with closing(Daemon(store, "-G", cgroup.path, *flags)) as daemon:
            with running(cgroup, PROGRAMS[name]) as [program]:
                wait_for(lambda: count_outcomes(store).total() >= n_stacks, program)
                verdict.status = count_outcomes(store)
                paths = daemon.stop()
                [copies] = witness.stop()
                if program.pprof_url:
                    compare_with_go(verdict, program, folder, n_go_stacks)

    stacks = read_stacks(paths)
    if not program.pprof_url:
        compare_with_libdw(verdict, stacks, read_stacks([copies]))
    copies.unlink()
    verdict.stacks, verdict.whole = len(stacks), sum(map(Stack.is_whole, stacks))
    verdict.faults.update(f"ends at {stack.frames[-1]}" for stack in stacks if not stack.is_whole())
    verdict.frames = sum(len(stack.frames) for stack in stacks)
    verdict.unnamed = count_unnamed(store, paths, verdict.frames)
    return verdict
