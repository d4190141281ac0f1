"""A hand-filled store, a folder that stands for the bucket, and perfrec ship between them."""

import json
import os
import re
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from .cli import PERFREC, perfrec
from .machine import Argument
from .recorders import Recorder


def name(second: int, day: int = 25) -> str:
    return f"202612{day}T1704{second:02}.000000Z.perf.data"


class Site:
    def __init__(self, folder: Path) -> None:
        self.store, self.state, self.bucket = folder / "store", folder / "state", folder / "a bucket; $x"
        self.command: list[Argument] = ["ship", "--config", "/dev/null", "--store", self.store,
                                        "--state", self.state, "--remote", self.bucket]

    def put(self, path: str, content: bytes) -> None:
        (self.store / path).parent.mkdir(parents=True, exist_ok=True)
        (self.store / "draft").write_bytes(content)
        (self.store / "draft").rename(self.store / path)

    def once(self, *flags: Argument, status: int = 0) -> CompletedProcess[str]:
        return perfrec(*self.command, "--once", *flags, status=status)

    def start(self, *flags: Argument) -> Recorder:
        return Recorder([PERFREC, *self.command, "--interval", "100ms", *flags], {})

    def status(self, target: str = "rclone") -> dict[str, Any]:
        path = self.state / "status.json"
        targets = json.loads(path.read_text())["targets"] if path.exists() else []
        return next((entry for entry in targets if entry["name"] == target), {})

    def arrived(self) -> dict[str, bytes]:
        return {re.sub(r"/host=[^/]+", "", str(path.relative_to(self.bucket))): path.read_bytes()
                for path in self.bucket.glob("[!.]*/**/*") if path.is_file()}

    def staged(self) -> list[str]:
        return [file for _, _, files in os.walk(self.bucket / ".incoming") for file in files]
