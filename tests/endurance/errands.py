"""What an operator asks of a running daemon. Each answer and each file is checked."""

import json
import random
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from support.machine import Argument, Cgroup
from support.recorders import Recorder

from .inspection import check_file
from .subject import PATIENCE_S, Subject

ERRANDS = ("reload", "reload", "capture", "capture", "abandon", "trigger", "dump", "dump", "report", "rotate",
           "status")
CAPTURES = ("-F 999", "--call-graph unwind", "--off-cpu", "-e page-faults -c 100", "--before 5s")


class Operator:
    def __init__(self, daemon: Subject, folder: Path, stressed: Cgroup, chance: random.Random,
                 configure: Callable[[], Path]) -> None:
        self.daemon, self.stressed, self.chance, self.configure = daemon, stressed, chance, configure
        self.output = folder / "asked.data"
        self.done = Counter[str]()

    def run(self, errand: str) -> None:
        self.output.unlink(missing_ok=True)
        getattr(self, errand)()
        self.done[errand] += 1

    def ask(self, *arguments: Argument) -> str:
        with closing(Recorder(self.daemon.client(*arguments), {})) as client:
            status = client.process.wait(PATIENCE_S)
            assert status == 0, f"perfrec {arguments} exited {status}:\n{client.log()}"
            return client.log()

    def check_output(self, said: str) -> None:
        counts, told = check_file(self.output), re.search(r"Wrote .*?(\d+) samples?", said)
        assert told and int(told[1]) == counts.samples, f"{self.output} has {counts.samples} samples, after: {said}"

    def window(self) -> list[Argument]:
        recording = self.chance.choice(("default", "unwound", "sleeps", "counted"))
        return ["--recording", recording, "--since", f"-{self.chance.randint(5, 60)}s"]

    def capture_request(self) -> list[Argument]:
        return ["capture", "-G", self.stressed.path, *self.chance.choice(CAPTURES).split(), "--output", self.output]

    def reload(self) -> None:
        self.configure()
        self.ask("reload")

    def capture(self) -> None:
        self.check_output(self.ask(*self.capture_request(), "--duration", f"{self.chance.randint(100, 2000)}ms"))

    def abandon(self) -> None:
        """Kills a client during its capture."""
        with closing(Recorder(self.daemon.client(*self.capture_request()), {})) as client:
            self.daemon.survives_until(lambda: client.log() or client.process.poll() is not None, "a capture")
            assert client.process.poll() is None, client.log()

    def trigger(self) -> None:
        """Its file is checked with the others of the store."""
        self.ask("trigger", "incident", "--wait")

    def dump(self) -> None:
        compression = self.chance.choice(("none", "1"))
        self.check_output(self.ask("dump", *self.window(), "--compress", compression, "--output", self.output))

    def report(self) -> None:
        assert "%" in self.ask("report", *self.window())

    def rotate(self) -> None:
        self.ask("rotate")

    def status(self) -> None:
        assert json.loads(self.ask("status", "--json"))["pid"] == self.daemon.process.pid
        assert "perfrec_" in self.ask("metrics")
