"""One life of a daemon, from its start to a kill at a random moment."""

import random
import re
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from support.machine import Argument, Cgroup
from support.recorders import Recorder
from support.workloads import WORKLOADS

from .subject import PATIENCE_S, Subject

# How many of each call a daemon makes in its first seconds, its recovery of the last kill included.
CALLS = {"pwrite64": 70, "ftruncate64": 3, "fsync": 8, "renameat": 10, "linkat": 4, "unlinkat": 4}
ERRANDS = ("reload", "rotation", "capture", "trigger")
MOMENTS = ("start", "start", "recovery", "recovery", "any time", "any time", *ERRANDS,
           "pwrite64", "pwrite64", *CALLS)
CALL_DEADLINE_S = 3
STALL_INTERVAL_S = 0.1


def stalled_ns(cgroup: Cgroup) -> int:
    """For how long some task of the cgroup has waited for a CPU or for the disk. 0 if the kernel does not say."""
    with suppress(OSError):
        return sum(1000 * int((cgroup.folder / name).read_text().split("total=")[1].split()[0])
                   for name in ("cpu.pressure", "io.pressure"))
    return 0


class Life:
    def __init__(self, store: Path, cgroup: Cgroup, captured: Cgroup, chance: random.Random,
                 configure: Callable[[], Path]) -> None:
        self.store, self.cgroup, self.captured = store, cgroup, captured
        self.chance, self.configure = chance, configure
        self.moment = chance.choice(MOMENTS)
        self.ready_ns: int | None = None
        self.started_ns = self.killed_ns = 0
        self.log = ""
        self.captures: list[Path] = []
        self._stalls: list[tuple[int, int]] = []
        self._clients: list[Recorder] = []

    def run(self, usual_start_s: float) -> None:
        order = []
        if self.moment in CALLS:
            order = [f"LD_PRELOAD={WORKLOADS / 'last-call.so'}", "ASAN_OPTIONS=verify_asan_link_order=0",
                     f"LAST_CALL={self.moment} {self.chance.randint(1, CALLS[self.moment])}"]
        self.started_ns = time.monotonic_ns()
        self._note_stalls()
        with ExitStack() as self._stack:
            self.daemon = Subject(self.store, self.configure(), self.cgroup, *order)
            self._stack.callback(self.daemon.close)
            if self.moment == "start":
                self._pass(self.chance.uniform(0, usual_start_s))
            elif self.daemon.survives_start():
                self.ready_ns = time.monotonic_ns()
                self._work()
            self._kill()

    def stalled_since_ns(self, time_ns: int) -> int:
        earlier_ns = max(stalled for noted_ns, stalled in self._stalls if noted_ns <= time_ns)
        return self._stalls[-1][1] - earlier_ns

    def _note_stalls(self) -> None:
        self._stalls.append((time.monotonic_ns(), stalled_ns(self.cgroup)))

    def _pass(self, duration_s: float) -> None:
        end = time.monotonic() + duration_s
        while self.daemon.is_alive() and (left_s := end - time.monotonic()) > 0:
            self._note_stalls()
            time.sleep(min(left_s, STALL_INTERVAL_S))

    def _work(self) -> None:
        if self.moment == "recovery":
            self._pass(self.chance.uniform(0, 0.02))
            return
        self._pass(self.chance.uniform(0, 1.5))
        errand = self.moment if self.moment in ERRANDS else self.chance.choice(ERRANDS)
        takes_s = self._begin(errand)
        if self.moment in CALLS:
            self._pass(CALL_DEADLINE_S)
        else:
            self._pass(self.chance.uniform(0, takes_s if self.moment == errand else 2))

    def _begin(self, errand: str) -> float:
        """Returns about how long the daemon is busy with it."""
        if errand == "reload":
            self.configure()
            self.daemon.process.send_signal(signal.SIGHUP)
            return 0.05
        if errand == "rotation":
            self.daemon.process.send_signal(signal.SIGUSR2)
            return 0.05
        if errand == "trigger":
            self._ask("fired", "trigger", "incident", "--wait")
            return 0.6
        self.captures.append(self.store.with_name("capture.data"))
        self.captures[-1].unlink(missing_ok=True)
        self._ask("Started capture", "capture", "--duration", "300ms", "--before", "1s", "-G", self.captured.path,
                  "--output", self.captures[-1])
        return 0.6

    def _ask(self, logged: str, *arguments: Argument) -> None:
        client = self._stack.enter_context(closing(Recorder(self.daemon.client(*arguments), {})))
        self._clients.append(client)
        self.daemon.survives_until(lambda: client.process.poll() is not None or logged in self.daemon.log(), logged)
        assert any(text in self.daemon.log() for text in (logged, "last call")), client.log() + self.daemon.log()

    def _kill(self) -> None:
        self._note_stalls()
        self.killed_ns = time.monotonic_ns()
        self.daemon.process.kill()
        self.daemon.check_end(-signal.SIGKILL)
        self.log = self.daemon.log()
        if last_call := re.search(r"last call at (\d+)", self.log):
            self.killed_ns = min(self.killed_ns, int(last_call[1]))
        elif self.moment in CALLS:
            self.moment = "any time"

        for client in self._clients:
            status = client.process.wait(PATIENCE_S)
            assert status in (0, 1), f"a client exited {status}: {client.log()}"
