"""The runtimes to test, and the stacks that were recorded of them.

runtimes.txt lists conda-forge's packages. Each has a folder of its own, named with "-" for "=", in the one that
PERFREC_RUNTIMES names. If that variable is empty, only the system's runtimes are tested."""

import gzip
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from .cli import perfrec
from .debuginfo import fields_of
from .machine import PATIENCE_S, Argument
from .recorders import Daemon

CHOSEN_FOLDER = os.environ.get("PERFREC_RUNTIMES")
# This is read before a test changes HOME.
FOLDER = Path(CHOSEN_FOLDER or Path.home() / ".cache/perfrecd/runtimes")
PACKAGES = [] if CHOSEN_FOLDER == "" else Path(__file__).with_suffix(".txt").read_text().split()
PYTHON, JAVA, NODE = (Path("/usr/bin", name) for name in ("python3", "java", "node"))
PY_SPY = FOLDER / "py-spy/bin/py-spy"
LANGUAGES = ("[python]", "[java]", "[javascript]")
TRUNCATED = "[stack truncated]"


def builds(package: str, system: Path) -> list[Any]:
    """One that is missing is skipped, unless the variable has promised it."""
    paths = {name: FOLDER / name / "bin" / system.name
             for name in (entry.replace("=", "-") for entry in PACKAGES if entry.startswith(f"{package}="))}
    return [pytest.param(system, id=f"{package}-system"),
            *(pytest.param(path, id=name, marks=pytest.mark.skipif(not CHOSEN_FOLDER and not path.exists(),
                                                                   reason=f"{name} is not installed"))
              for name, path in paths.items())]


PYTHONS, JAVAS, NODES = builds("python", PYTHON), builds("openjdk", JAVA), builds("nodejs", NODE)


class Frame(NamedTuple):
    name: str
    file: str
    line: int


class Stack(NamedTuple):
    """Its frames are outermost first."""
    pid: int
    thread: str
    frames: tuple[Frame, ...]
    binaries: tuple[str, ...]  # the path of each frame's mapping

    @property
    def names(self) -> list[str]:
        return [frame.name for frame in self.frames]

    @property
    def language_frames(self) -> list[Frame]:
        return [frame for frame, binary in zip(self.frames, self.binaries) if binary in LANGUAGES]

    @property
    def is_truncated(self) -> bool:
        return TRUNCATED in self.names


def packed_numbers(packed: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in packed:
        value, shift = value | (byte & 0x7f) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def parse_pprof(compressed: bytes) -> Counter[Stack]:
    def first(message: dict[int, list[Any]], field: int) -> Any:
        return message[field][0] if message[field] else 0

    profile = fields_of(gzip.decompress(compressed))
    texts = [text.decode(errors="replace") for text in profile[6]]
    paths = {mapping[1][0]: texts[first(mapping, 5)] for mapping in map(fields_of, profile[3])}
    functions = {function[1][0]: (texts[first(function, 2)], texts[first(function, 4)])
                 for function in map(fields_of, profile[5])}
    locations = {location[1][0]: [(Frame(*functions[line[1][0]], first(line, 2)), paths[location[2][0]])
                                  for line in map(fields_of, location[4])]
                 for location in map(fields_of, profile[4])}
    stacks: Counter[Stack] = Counter()
    for sample in map(fields_of, profile[2]):
        labels = {texts[label[1][0]]: texts[label[2][0]] for label in map(fields_of, sample[3])}
        pairs = [pair for number in packed_numbers(b"".join(sample[1])) for pair in locations[number]][::-1]
        stack = Stack(int(labels["pid"]), labels.get("thread", ""), tuple(frame for frame, _ in pairs),
                      tuple(path for _, path in pairs))
        # Each event has two values, of which the first counts its samples.
        stacks[stack] += sum(list(packed_numbers(sample[2][0]))[::2])
    return stacks


def stacks_of(*arguments: Argument, pid: int | None = None) -> Counter[Stack]:
    """With their numbers of samples. The arguments are those of perfrec export, such as a store or files."""
    with tempfile.NamedTemporaryFile() as output:
        perfrec("export", "--format", "pprof", "-o", output.name, *arguments, *([f"--pid={pid}"] if pid else []))
        return parse_pprof(Path(output.name).read_bytes())


def matching(stacks: Counter[Stack], condition: Callable[[Stack], object]) -> Counter[Stack]:
    return Counter({stack: n_samples for stack, n_samples in stacks.items() if condition(stack)})


def wait_for_samples(daemon: Daemon, n_samples: int, condition: Callable[[Stack], object] = bool, *flags: Argument,
                     pid: int | None = None, patience_s: int = 4 * PATIENCE_S) -> Counter[Stack]:
    """Until so many satisfy the condition. Returns all that have been recorded, also those that do not."""
    deadline = time.monotonic() + patience_s
    stacks: Counter[Stack] = Counter()
    for attempt in count(1):
        # Each look takes the CPU from the workload.
        time.sleep(min(0.5 * attempt, 2))
        if daemon.process.poll() is not None:
            raise RuntimeError(f"perfrecd exited {daemon.process.returncode}:\n{daemon.log()}")
        try:
            stacks, complaint = stacks_of("--store", daemon.store, *flags, pid=pid), ""
        except AssertionError as error:  # as when there are no samples yet
            complaint = str(error)
        if (n_found := matching(stacks, condition).total()) >= n_samples:
            break
        if time.monotonic() > deadline:
            commonest = "".join(f"{n} {';'.join(stack.names)}\n" for stack, n in stacks.most_common(5))
            raise TimeoutError(f"waited {patience_s} s for {n_samples} samples, and found {n_found} among "
                               f"{stacks.total()}:\n{commonest}{complaint}")
    return stacks
