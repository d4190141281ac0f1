"""The build, and the parts of the machine that a run borrows."""

import ctypes
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Argument = str | int | Path

BUILD = Path(__file__).resolve().parents[2] / "build"
# How long to wait for something that should happen at once. Only a failing run waits it out.
PATIENCE_S = 30
TRACEFS = Path("/sys/kernel/tracing")
CLONE_NEWNS = 0x20000
# A wrapper whose command comes before the machine's other work. Where the kernel schedules each session as a group,
# niceness counts only inside the group, so the command gets a session of its own. Ctrl-C does not reach it there.
FAVOURED = ("setsid", "setpriv", "--pdeathsig", "KILL", "sh", "-c",
            'test ! -e "$0" || echo -20 >"$0"; exec nice -n -39 "$@"', "/proc/self/autogroup")


def words(command: Sequence[Argument]) -> list[str]:
    return [str(word) for word in command]


def run(*command: Argument, check: bool = True,
        timeout_s: int = 4 * PATIENCE_S) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(words(command), stdin=subprocess.DEVNULL, capture_output=True, text=True,
                            errors="replace", timeout=timeout_s)
    if check and result.returncode != 0:
        raise RuntimeError(f"{' '.join(words(command))} exited {result.returncode}:\n{result.stderr[-4000:]}")
    return result


def wait_until(condition: Callable[[], object], what: str, patience_s: int = PATIENCE_S) -> None:
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience_s} s for {what}")
        time.sleep(0.005)


def isolate(home: Path) -> None:
    """Give this process its own mounts, with tracefs, and a home in which perf finds no cached symbols."""
    if os.geteuid() != 0:
        raise PermissionError("recording every CPU needs root; ./dev uses sudo for it")
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    run("mount", "--make-rprivate", "/")
    if not TRACEFS.is_mount():
        run("mount", "-t", "tracefs", "tracefs", TRACEFS)
    os.environ.update(HOME=str(home), LC_ALL="C", DEBUGINFOD_URLS="", PERF_CONFIG=os.devnull)


def in_cgroup(folder: Path, *command: Argument) -> list[Argument]:
    return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', folder / "cgroup.procs", *command]


def task_status(task: Path) -> dict[str, str]:
    """Of a folder in /proc."""
    return dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines())


class Cgroup:
    """A new cgroup. Closing it kills what is left inside."""

    def __init__(self, suffix: str = "") -> None:
        root = run("findmnt", "--noheadings", "--first-only", "--types", "cgroup2", "--output", "TARGET").stdout
        self.folder = Path(tempfile.mkdtemp(suffix, prefix="perfrecd-test-", dir=root.strip()))
        self.path = f"/{self.folder.name}"

    def wrap(self, *command: Argument) -> list[Argument]:
        """The command, made to start inside."""
        return in_cgroup(self.folder, *command)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Meanwhile this process is inside, and so is all that it starts."""
        home = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].rstrip("\n")
        (self.folder / "cgroup.procs").write_text("0")
        try:
            yield
        finally:
            (self.folder.parent / home / "cgroup.procs").write_text("0")

    def pids(self) -> list[int]:
        return [int(pid) for pid in (self.folder / "cgroup.procs").read_text().split()]

    def cpu_s(self) -> float:
        """The CPU time of every task that has run inside, living or not."""
        counters = dict(line.split() for line in (self.folder / "cpu.stat").read_text().splitlines())
        return int(counters["usage_usec"]) / 1e6

    def close(self) -> None:
        for pid in self.pids():
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        wait_until(lambda: "populated 0" in (self.folder / "cgroup.events").read_text(), "the cgroup to empty")
        self.folder.rmdir()
