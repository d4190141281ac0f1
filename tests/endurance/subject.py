"""The daemon under trial, and its clients."""

import os
import re
import select
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from support.cli import PERFREC
from support.machine import Argument, Cgroup, wait_until, words
from support.recorders import PERFRECD, Recorder

# Trials overload the machine, and may share it at the lowest priority.
PATIENCE_S = 300
# The quarantine would look like a leak for as long as it fills.
SANITIZER_OPTIONS = {"ASAN_OPTIONS": "quarantine_size_mb=4", "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"}

ORDINARY_LINE = re.compile(r"last call at \d+ ns|perfrecd: (\S+: )?(" + "|".join((
    r"Keeping CAP_", r"Request \S+ from uid", r"Reloaded the configuration", r"Started capture",
    r"Trigger \S+ (fired|saved /)", r"finalized \S+, which was left open",
    # What the machine may lack. A sandbox can hide processes even from root.
    r"this machine cannot sample cycles", r"Cannot read /proc/\d+/maps: Permission denied",
    # What pressure and a small budget may cause.
    r"perfrecd-(elf|frames) does not answer", r"The budget has no room for", r"Only the names of \S+ are kept",
    r"The names of (?!/usr/).* were not stored: deleted",
    r"\d+ (samples lost|side-band records lost|times throttled)", r"\S+ is sampled at \d+ Hz instead",
    r"Sampling at the full rate again", r"The thread that drains CPU \d+ was kept from running",
    r"Names alone have filled", r"Shortening a capture",
)) + ").*")


def run_to_end(*command: Argument) -> subprocess.CompletedProcess[str]:
    """However long it takes."""
    return subprocess.run(words(command), stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          errors="replace")


class Subject(Recorder):
    """A daemon that may die at any moment, even before it is ready. Its cgroup holds its helpers too."""

    def __init__(self, store: Path, config: Path, cgroup: Cgroup, *variables: str) -> None:
        self.store, self.cgroup = store, cgroup
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind("")
        own_options = {name: f"{value}:{os.environ.get(name, '')}" for name, value in SANITIZER_OPTIONS.items()}
        # GCC 12's sanitizers cannot place their shadow memory under the wider address randomization of new kernels.
        command = cgroup.wrap("setarch", "-R", "env", *variables, PERFRECD, "--config", config, "--output", store)
        super().__init__(command,
                         own_options | {"NOTIFY_SOCKET": "@" + self._notify.getsockname()[1:].decode()})

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def survives_until(self, condition: Callable[[], object], what: str) -> bool:
        wait_until(lambda: not self.is_alive() or condition(), what, PATIENCE_S)
        return self.is_alive()

    def survives_start(self) -> bool:
        def is_ready() -> bool:
            return bool(select.select([self._notify], [], [], 0.1)[0]) and b"READY=1" in self._notify.recv(4096)

        with self._notify:
            return self.survives_until(is_ready, "the daemon to be ready")

    def client(self, *arguments: Argument) -> list[Argument]:
        return [PERFREC, "--store", self.store, *arguments]

    def check_end(self, status: int) -> None:
        self.process.wait(PATIENCE_S)
        assert self.process.returncode == status, f"it exited {self.process.returncode}:\n{self.log()[-8000:]}"
        wait_until(lambda: not self.cgroup.pids(), "the helpers to end with the daemon", PATIENCE_S)
        odd = [line for line in self.log().splitlines() if not ORDINARY_LINE.fullmatch(line)]
        assert not odd, "it logged:\n" + "\n".join(odd[:50])

    def close(self) -> None:
        super().close()
        self._notify.close()
