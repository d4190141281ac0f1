"""The programs of tests/workloads."""

import os
import signal
import subprocess
from collections import Counter
from typing import NamedTuple

from .machine import BUILD, Argument, words

WORKLOADS = BUILD / "tests/workloads"
CROWD, EMIT, SPIN, STACKS = (WORKLOADS / name for name in ("crowd", "emit", "spin", "stacks"))
LAUNCHER, STUCK, WAITS = (WORKLOADS / name for name in ("launcher", "stuck", "waits"))
ALPHA, BETA, GAMMA, DELTA = (WORKLOADS / f"actor-{name}" for name in ("alpha", "beta", "gamma", "delta"))
UNWOUND = {name: WORKLOADS / f"unwound-{name}" for name in ("pie", "fixed", "joined", "static")}
SECRETIVE = WORKLOADS / "secretive"
OLD_SHOP, NEW_SHOP = (WORKLOADS / f"shop-{version}" for version in ("1.2", "1.3"))
PLUGIN_ONE, PLUGIN_TWO = (WORKLOADS / f"plugin-{name}.so" for name in ("one", "two"))
# Takes the seconds of CPU time to use.
INTERPRETER = ("/usr/bin/python3", "-c", """
import json, re, sys, time
while time.process_time() < int(sys.argv[1]):
    for i in range(1000):
        re.sub("a", "b", json.dumps({"a": [i, str(i)]}))
""")

# The flags that record every mark of an actor or of "emit getsid".
MARKS = ("-e", "syscalls:sys_enter_getsid", "-c", "1")


class Workload:
    """A program in the background. Closing it kills it and its children."""

    def __init__(self, *command: Argument) -> None:
        self.process = subprocess.Popen(words(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                                        start_new_session=True)
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        self.pid = self.process.pid

    def read_line(self) -> str:
        line = self._output.readline()
        if not line:
            raise RuntimeError(f"{self.process.args!r} exited {self.process.wait()} without answering")
        return line.rstrip("\n")

    def write_line(self, line: str = "") -> None:
        print(line, file=self._input, flush=True)

    def finish(self) -> None:
        """Ends its input and waits for it."""
        self._input.close()
        if self.process.wait() != 0:
            raise RuntimeError(f"{self.process.args!r} exited {self.process.returncode}")

    def close(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()
        self._input.close()
        self._output.close()


class Mark(NamedTuple):
    pid: int
    tid: int
    comm: str
    function: str


class Actor(Workload):
    """See actor.c for the steps. It keeps the truth about its marks, to hold a recording against."""

    def __init__(self, *command: Argument) -> None:
        super().__init__(*command)
        self.marks: Counter[Mark] = Counter()
        self.pids: set[int] = set()
        self._read_answer()

    def do(self, *steps: str) -> Mark:
        """Takes the steps without a pause, and returns the last answer."""
        print(*steps, sep="\n", file=self._input, flush=True)
        return [self._read_answer() for _ in steps][-1]

    def _read_answer(self) -> Mark:
        pid, tid, rest = self.read_line().split(" ", 2)
        answer = Mark(int(pid), int(tid), *rest.rsplit(" ", 1))
        self.pids.add(answer.pid)
        if answer.function != "-":
            self.marks[answer] += 1
        return answer
