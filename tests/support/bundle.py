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
        result = run(self.folder / "open.sh", *command[1:])
        # The script first prints what the bundle lacks, which is no complaint of perf's.
        notes = self.folder / "NOTES"
        result.stderr = result.stderr.removeprefix(notes.read_text() if notes.exists() else "")
        return result

    def stored_ids(self) -> set[str]:
        return stored_ids(self.folder / "symbols")


def stored_ids(symbols: Path) -> set[str]:
    return ({path.parent.name + path.name for path in symbols.glob(".build-id/*/*")} |
            {path.name for path in symbols.glob("[[]kernel.kallsyms]/*")})
