"""perfrecd and perf record as child processes, each returned once it is recording."""

import os
import select
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .machine import BUILD, PATIENCE_S, Argument, wait_until, words

# The variable selects another build of the daemon, such as a sanitized one.
PERFRECD = Path(os.environ.get("PERFRECD") or BUILD / "perfrecd")
# With the default reserve, files would be deleted on a machine whose disk is nearly full. A test that wants
# binaries stored passes --symbols, which overrides this one.
FRUGAL = ("--keep-free", "none", "--symbols", "none")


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

    def _holds(self, condition: object) -> bool:
        """For waiting: fails at once if the recorder has ended with the condition still false."""
        if not condition and self.process.poll() is not None:
            raise RuntimeError(f"the recorder exited {self.process.returncode}:\n{self.log()}")
        return bool(condition)

    def _wait_for_message(self, fd: int, message: bytes) -> None:
        def arrived() -> bool:
            received = b""
            with suppress(ConnectionResetError):  # it has ended, and its log says why
                if select.select([fd], [], [], 0)[0]:
                    received = os.read(fd, 4096)
            return self._holds(message in received.splitlines())

        try:
            wait_until(arrived, f"the recorder to say {message.decode()}")
        except BaseException:
            self.kill()
            raise


class Daemon(Recorder):
    def __init__(self, store: Path, *flags: Argument, wrapper: Sequence[Argument] = (),
                 supervised: bool = False, presets: Sequence[Argument] = FRUGAL) -> None:
        """The owner of a supervised one has to read its notifications."""
        self.store = store
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind("")  # the kernel picks an abstract name
        address = "@" + self._notify.getsockname()[1:].decode()
        super().__init__([*wrapper, PERFRECD, "--output", store, *presets, *flags], {"NOTIFY_SOCKET": address})
        self._wait_for_message(self._notify.fileno(), b"READY=1")
        # Later messages must not find a full socket.
        if not supervised:
            self._notify.close()

    def next_notification(self) -> str:
        self._notify.settimeout(PATIENCE_S)
        return self._notify.recv(4096).decode()

    def wait_for_log(self, text: str, count: int = 1) -> None:
        wait_until(lambda: self._holds(self.log().count(text) >= count), f"the log to say {text!r}")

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
        wait_until(lambda: self._holds(len(self.files()) >= count), f"{count} closed files")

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
