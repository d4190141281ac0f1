"""Many distinct binaries, as on a build machine, beside a daemon with a small budget."""

import re
from pathlib import Path

from .cli import perfrec, perfrec_json
from .machine import Cgroup, run, wait_until
from .recorders import Daemon
from .workloads import EMIT


def allocated_bytes(folder: Path) -> int:
    # du complains of files that leave under it.
    return int(run("du", "--summarize", "--block-size=1", folder, check=False).stdout.split()[0])


def run_each(cgroup: Cgroup, *paths: Path) -> None:
    run(*cgroup.wrap("sh", "-c", 'for path; do "$path" getsid 1 0; done', "sh", *paths))


def rotate_and_await_copies(recorder: Daemon) -> None:
    """Whole copies are synced, so on a busy machine they fall behind the files."""
    control = "--socket", recorder.store / "control"
    perfrec(*control, "rotate")
    wait_until(lambda: perfrec_json(*control, "status")["symbols"]["pending"] == 0, "the binaries to be copied")


def write_binaries(folder: Path, count: int, source: Path = EMIT) -> dict[Path, str]:
    """Returns their ids."""
    image = source.read_bytes()
    [old_id] = re.findall(r"Build ID: (\w+)", run("readelf", "--notes", source).stdout)
    ids = {folder / f"binary-{number}": f"{number % 256:02x}{number:08x}{old_id[10:]}" for number in range(count)}
    for path, new_id in ids.items():
        path.write_bytes(image.replace(bytes.fromhex(old_id), bytes.fromhex(new_id)))
        path.chmod(0o755)
    return ids


def churn(recorder: Daemon, cgroup: Cgroup, paths: list[Path], per_file: int) -> int:
    """Returns the most that the store took. The recorder samples the cgroup's marks. The binaries are written
    ahead: one that changed within a tick of its start gets no build-id once its process has gone."""
    peak_bytes = 0
    for first in range(0, len(paths), per_file):
        run_each(cgroup, *paths[first:first + per_file])
        rotate_and_await_copies(recorder)
        peak_bytes = max(peak_bytes, allocated_bytes(recorder.store))
    return peak_bytes
