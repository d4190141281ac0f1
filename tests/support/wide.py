"""perfrec as if the machine had another number of CPUs."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .cli import PERFREC
from .machine import PATIENCE_S, Argument, words
from .workloads import WORKLOADS

# More than this is worth several threads.
ENOUGH_BYTES = 1 << 19


@dataclass
class Outcome:
    status: int
    output: bytes
    messages: bytes
    n_threads: int


def wide(n_cpus: int, *settings: str) -> list[str]:
    """A wrapper for a command. wide.c has the settings."""
    return ["env", f"LD_PRELOAD={WORKLOADS / 'wide.so'}", "ASAN_OPTIONS=verify_asan_link_order=0",
            f"WIDE_CPUS={n_cpus}", "WIDE_THREADS=1000", *settings]


def on_cpus(n_cpus: int, *arguments: Argument, max_threads: int = 1000) -> Outcome:
    with tempfile.NamedTemporaryFile() as log:
        command: list[Argument] = [*wide(n_cpus, f"WIDE_THREADS={max_threads}", f"WIDE_LOG={log.name}"),
                                   PERFREC, *arguments]
        result = subprocess.run(words(command), capture_output=True, timeout=4 * PATIENCE_S)
        return Outcome(result.returncode, result.stdout, result.stderr, len(log.read()))


def folded_copies(files: list[Path], folder: Path, *flags: Argument) -> dict[str, float]:
    """Reads many copies of the files at once, and gives the folded stacks of one."""
    count = max(8, ENOUGH_BYTES // sum(file.stat().st_size for file in files))
    copies = [folder / f"{number}-{file.name}" for number in range(count) for file in files]
    for copy, file in zip(copies, files * count):
        copy.write_bytes(file.read_bytes())
    outcome = on_cpus(8, "export", "--format", "folded", *copies, *flags)
    assert outcome.status == 0 and outcome.n_threads > 1, outcome
    return {stack: int(total) / count
            for stack, total in (line.rsplit(" ", 1) for line in outcome.output.decode().splitlines())}
