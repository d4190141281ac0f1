"""perfrec capture as a child process, returned once it is sampling."""

import signal
from pathlib import Path

from .machine import BUILD, PATIENCE_S, Argument
from .recorders import Daemon, Recorder, sparing_others


def capture_command(daemon: Daemon, output: Path, *flags: Argument) -> list[Argument]:
    return [BUILD / "perfrec", "--socket", daemon.store / "control", "capture", "--output", output,
            *sparing_others(flags)]


class Capture(Recorder):
    def __init__(self, daemon: Daemon, output: Path, *flags: Argument) -> None:
        self.output = output
        super().__init__(capture_command(daemon, output, *flags), {})
        self.wait_for_log("Capturing")

    def files(self) -> list[Path]:
        return [self.output]

    def wait(self) -> list[Path]:
        if self.process.wait(PATIENCE_S) != 0:
            raise RuntimeError(f"perfrec exited {self.process.returncode}:\n{self.log()}")
        return self.files()

    def stop(self) -> list[Path]:
        self.process.send_signal(signal.SIGINT)
        return self.wait()
