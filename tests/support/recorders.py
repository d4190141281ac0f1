"""perfrecd and perf record as child processes, each returned once it is recording."""

import os
import select
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .machine import BUILD, PATIENCE_S, Argument, run, task_status, wait_until, words

# The variable selects another build of the daemon, such as a sanitized one.
DRAIN_NICE = -15
PERFRECD = Path(os.environ.get("PERFRECD") or BUILD / "perfrecd")
HELPERS = ("perfrecd-elf", "perfrecd-frames", "perfrecd-spikes")
FRAME_POINTERS = ("--call-graph", "fp")


def sparing_others(flags: Sequence[Argument]) -> list[Argument]:
    """The host may be shared, so stacks are copied only in a test's own cgroup. Guests test the default of a whole
    machine. A configuration file has to say call-graph = fp itself."""
    is_decided = any(word.startswith(("-G", "--cgroup", "--call-graph", "--config")) for word in words(flags))
    return [*flags] if is_decided else [*FRAME_POINTERS, *flags]


class Recorder:
    def __init__(self, command: Sequence[Argument], env: dict[str, str], pass_fds: Sequence[int] = ()) -> None:
        self._log = tempfile.NamedTemporaryFile("a")
        self.process = subprocess.Popen(words(command), env=os.environ | env, pass_fds=pass_fds,
                                        stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log)

    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def files(self) -> list[Path]:
        """The closed files, oldest first."""
        raise NotImplementedError

    def stop(self) -> list[Path]:
        """Ends the recording in good order and returns its files."""
        raise NotImplementedError

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self._log.close()

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Fails at once if the recorder has ended with the condition still false."""
        def holds() -> bool:
            had_ended = self.process.poll() is not None
            if condition():
                return True
            if had_ended:
                raise RuntimeError(f"the recorder exited {self.process.returncode}:\n{self.log()}")
            return False

        wait_until(holds, what)

    def wait_for_log(self, text: str, count: int = 1) -> None:
        self.wait_until(lambda: self.log().count(text) >= count, f"the log to say {text!r}")

    def _wait_for_message(self, fd: int, message: bytes) -> None:
        def arrived() -> bool:
            received = b""
            with suppress(ConnectionResetError):  # it has ended, and its log says why
                if select.select([fd], [], [], 0)[0]:
                    received = os.read(fd, 4096)
            return message in received.splitlines()

        try:
            self.wait_until(arrived, f"the recorder to say {message.decode()}")
        except BaseException:
            self.kill()
            raise


class Daemon(Recorder):
    def __init__(self, store: Path, *flags: Argument, wrapper: Sequence[Argument] = (),
                 supervised: bool = False, program: Path | None = None) -> None:
        """It has the shipped settings, but for the flags. A supervised one has notifications to be read."""
        self.store = store
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind("")  # the kernel picks an abstract name
        address = "@" + self._notify.getsockname()[1:].decode()
        super().__init__([*wrapper, program or PERFRECD, "--output", store, *sparing_others(flags)],
                         {"NOTIFY_SOCKET": address})
        self._wait_for_message(self._notify.fileno(), b"READY=1")
        # Later messages must not find a full socket.
        if not supervised:
            self._notify.close()
        self._favour_drains()

    def _favour_drains(self) -> None:
        """As the unit's LimitNICE= lets the daemon do. Root in a container may not raise that limit."""
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
                if (thread / "comm").read_text().startswith("drain/"):
                    os.setpriority(os.PRIO_PROCESS, int(thread.name), DRAIN_NICE)

    def next_notification(self) -> str:
        self._notify.settimeout(PATIENCE_S)
        return self._notify.recv(4096).decode()

    def reload(self, outcome: str = "Reloaded the configuration") -> None:
        count = self.log().count(outcome)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_log(outcome, count + 1)

    def close(self) -> None:
        super().close()
        self._notify.close()

    def files(self, recording: str = "default") -> list[Path]:
        return sorted(self.store.glob(f"{recording}/*.perf.data"))

    def open_files(self) -> list[Path]:
        return sorted(self.store.glob("default/*.perf.data.open"))

    def wait_for_files(self, count: int) -> None:
        self.wait_until(lambda: len(self.files()) >= count, f"{count} closed files")

    def rotate(self) -> None:
        count = len(self.files())
        self.process.send_signal(signal.SIGUSR2)
        self.wait_for_files(count + 1)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Nothing drains the rings meanwhile."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def frozen_with_helpers(self) -> Iterator[list[Path]]:
        """Gives the folders in /proc of its helpers, once each waits for a request. They come and go
        while it runs."""
        def is_at_rest(helper: Path) -> bool:
            status = task_status(helper)
            return status["Name"] in HELPERS and status["State"][0] in "SZ"

        with self.frozen():
            children = [Path("/proc", pid) for pid in run("pgrep", "--parent", self.process.pid).stdout.split()]
            wait_until(lambda: all(map(is_at_rest, children)), "the helpers to rest")
            yield [child for child in children if task_status(child)["State"][0] != "Z"]

    def wait(self) -> list[Path]:
        """Expects a clean end, and returns the files."""
        status = self.process.wait(PATIENCE_S)
        if status != 0 or self.open_files() or not self.files():
            raise RuntimeError(f"perfrecd exited {status}, leaving {len(self.files())} closed and "
                               f"{len(self.open_files())} open files:\n{self.log()}")
        return self.files()

    def stop(self) -> list[Path]:
        self.process.terminate()
        return self.wait()


class PerfRecord(Recorder):
    def __init__(self, store: Path, *flags: Argument, wrapper: Sequence[Argument] = (),
                 program: Argument = "perf") -> None:
        self.store = store
        store.mkdir()
        self._control, theirs = socket.socketpair()
        with theirs:
            fd = theirs.fileno()
            super().__init__([*wrapper, program, "record", "--all-cpus", "--clockid", "mono", "--no-buildid-cache",
                              f"--control=fd:{fd},{fd}", "--output", store / "perf.data", *flags], {}, [fd])
        # perf answers from its main loop, which it enters after enabling the events.
        self._control.send(b"ping\n")
        self._wait_for_message(self._control.fileno(), b"ack")

    def files(self) -> list[Path]:
        return sorted(self.store.glob("perf.data*"))

    def stop(self) -> list[Path]:
        self.process.send_signal(signal.SIGINT)
        status = self.process.wait(PATIENCE_S)
        if status not in (0, -signal.SIGINT):
            raise RuntimeError(f"perf record exited {status}:\n{self.log()}")
        return self.files()

    def close(self) -> None:
        super().close()
        self._control.close()
