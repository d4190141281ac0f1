"""Lets a recorder pass for another machine's."""

import os
import sys
import uuid
from pathlib import Path

from .machine import Argument

SET_HOST_NAME = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"
SET_IDS = ('mount --bind "$0/machine-id" /etc/machine-id && '
           'mount --bind "$0/boot-id" /proc/sys/kernel/random/boot_id && exec "$@"')


class Host:
    def __init__(self, folder: Path, name: bytes) -> None:
        self.name = os.fsdecode(name)
        self.machine_id, boot = uuid.uuid4().hex, uuid.uuid4()
        self.boot_id = boot.hex
        folder.mkdir(parents=True)
        (folder / "machine-id").write_text(f"{self.machine_id}\n")
        (folder / "boot-id").write_text(f"{boot}\n")
        self.wrapper: list[Argument] = ["unshare", "--uts", "--mount", "sh", "-c", SET_IDS, folder,
                                        sys.executable, "-c", SET_HOST_NAME, self.name]
