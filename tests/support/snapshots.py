"""Programs that sample their own stacks, and what unwind-judge makes of those."""

import json
import platform
import sys
from pathlib import Path

from .machine import Argument, run
from .workloads import WORKLOADS

SOURCES = Path(__file__).parent.parent / "workloads"
NATIVE = platform.machine()


def compile_with_snapshots(arch: str, output: Path, *arguments: Argument) -> Path:
    run(f"{arch}-linux-gnu-gcc", "-O2", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-o", output,
        SOURCES / "snapshot.c", *arguments)
    return output


def judge_run(folder: Path, *command: Argument, arch: str = NATIVE) -> dict[str, float]:
    snapshots, code = folder / "snapshots", folder / "code"
    root = "" if arch == NATIVE else f"/usr/{arch}-linux-gnu"
    # The default way to sign pointers is very slow to emulate.
    emulator = [] if arch == NATIVE else [f"qemu-{arch}", "-L", root, "-cpu", "max,pauth-impdef=on"]
    run("env", f"SNAPSHOTS={snapshots}", f"SNAPSHOT_CODE={code}", *emulator, *command)
    verdict = run(WORKLOADS / "unwind-judge", snapshots, code, root)
    snapshots.unlink()
    print(verdict.stderr[:4000], end="", file=sys.stderr)
    counts: dict[str, float] = json.loads(verdict.stdout)
    return counts


def judge_frames(folder: Path, count: int, *flags: str, arch: str = NATIVE) -> dict[str, float]:
    program = compile_with_snapshots(arch, folder / "frames", SOURCES / "frames.c", *flags)
    return judge_run(folder, program, count, arch=arch)
