"""A bundle, unpacked by tar and opened by its own script."""

import subprocess
from pathlib import Path

from .machine import Argument, run
from .perf import PerfFile


class Bundle(PerfFile):
    def __init__(self, path: Path, folder: Path) -> None:
        folder.mkdir()
        run("tar", "--extract", "--file", path, "--directory", folder, "--strip-components=1")
        super().__init__(folder / "perf.data")
        self.folder = folder

    def execute(self, *command: Argument) -> subprocess.CompletedProcess[str]:
        return run(self.folder / "open.sh", *command[1:])

    def stored_ids(self) -> set[str]:
        return stored_ids(self.folder / "symbols")


def stored_ids(symbols: Path) -> set[str]:
    return ({path.parent.name + path.name for path in symbols.glob(".build-id/*/*")} |
            {path.name for path in symbols.glob("[[]kernel.kallsyms]/*")})
