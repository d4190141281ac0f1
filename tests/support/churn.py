"""Many distinct binaries, as on a build machine, beside a daemon with a small budget."""

import re
from pathlib import Path

from .machine import Cgroup, run
from .recorders import Daemon
from .workloads import EMIT


def allocated_bytes(folder: Path) -> int:
    # du complains of files that leave under it.
    return int(run("du", "--summarize", "--block-size=1", folder, check=False).stdout.split()[0])


def churn(recorder: Daemon, cgroup: Cgroup, scratch: Path, count: int, per_file: int) -> tuple[int, str]:
    """Returns the most that the store took, and the last binary's id. The recorder samples the cgroup's marks."""
    image = EMIT.read_bytes()
    [old_id] = re.findall(r"Build ID: (\w+)", run("readelf", "--notes", EMIT).stdout)
    peak_bytes, new_id = 0, old_id
    for first in range(0, count, per_file):
        paths = [scratch / f"binary-{number}" for number in range(first, min(first + per_file, count))]
        for number, path in enumerate(paths, first):
            new_id = f"{number % 256:02x}{number:08x}{old_id[10:]}"
            path.write_bytes(image.replace(bytes.fromhex(old_id), bytes.fromhex(new_id)))
            path.chmod(0o755)
        run(*cgroup.wrap("sh", "-c", 'for path; do "$path" getsid 1 0; done', "sh", *paths))
        recorder.rotate()
        peak_bytes = max(peak_bytes, allocated_bytes(recorder.store))
    return peak_bytes, new_id
