"""A FUSE mount that can stop answering."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .machine import wait_until
from .workloads import WORKLOADS

MNT_DETACH = 2


class StallFs:
    """What is put into `source` shows in `path`. The mount is in the private namespace that machine.isolate() made,
    so the test and all that it starts see it, and nobody else does."""

    def __init__(self, folder: Path) -> None:
        if os.readlink("/proc/self/ns/mnt") == os.readlink(f"/proc/{os.getppid()}/ns/mnt"):
            raise RuntimeError("call machine.isolate() first")
        self.source, self.path, self._log = folder / "source", folder / "mount", folder / "log"
        self.source.mkdir(parents=True)
        self.path.mkdir()
        with self._log.open("w") as log:
            self._server = subprocess.Popen([WORKLOADS / "stall-fs", self.source, self.path], stdout=log)
        wait_until(lambda: self._lines("ready") or self._server.poll() is not None, "the mount")
        if self._server.returncode is not None:
            raise RuntimeError(f"stall-fs exited {self._server.returncode}")

    def _lines(self, word: str) -> list[list[str]]:
        lines = (line.split(" ", 2) for line in self._log.read_text().splitlines())
        return [line[1:] for line in lines if line[0] == word]

    def _signal(self, number: int, word: str) -> None:
        count = len(self._lines(word))
        self._server.send_signal(number)
        wait_until(lambda: len(self._lines(word)) > count, f"stall-fs to say {word}")

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """Meanwhile, whoever touches the mount waits, and cannot be killed. After 40 s the server ends."""
        self._signal(signal.SIGUSR1, "stalled")
        try:
            yield
        finally:
            self._signal(signal.SIGUSR2, "resumed")

    def held(self) -> list[int]:
        """The thread of each request that was ever kept waiting."""
        return [int(tid) for [tid] in self._lines("held")]

    def opened(self) -> list[tuple[int, str]]:
        """The thread and the relative path of each open() so far."""
        return [(int(tid), path) for tid, path in self._lines("open")]

    def close(self) -> None:
        self._server.kill()
        self._server.wait()
        ctypes.CDLL(None).umount2(bytes(self.path), MNT_DETACH)
