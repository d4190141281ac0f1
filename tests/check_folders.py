"""Fails unless each folder of the daemon includes only itself and the folders before it.

Usage: check_folders.py [DAEMON-FOLDER]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# elf is a program of its own. The daemon may know only its protocol, and the other helpers its sandbox.
ORDER = ("elf work proc vitals store binaries runtimes events config rings memory stream "
         "recording trigger control manager").split()


def find_faults(daemon: Path) -> Iterator[str]:
    for path in sorted(daemon.rglob("*.[ch]")):
        folder = path.relative_to(daemon).parts[0]
        if folder not in ORDER:
            yield f"{path}: {folder} has no place in the order of the folders"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            match = re.match(r'\s*#\s*include\s*["<](([^/">]+)/[^">]*)', line)
            if not match or match[2] == folder or match[1] == "elf/protocol.h":
                continue
            if path.parent.name in ("reader", "spikes") and match[1] == "elf/sandbox.h":
                continue
            if (daemon / match[2]).is_dir() and (match[2] not in ORDER[1:ORDER.index(folder)] or ".." in match[1]):
                yield f"{path}:{number}: {folder} must not include {match[1]}"


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "daemon"))
             or None)
