"""The programs of tests/workloads/plain: one in each language, which spins in inner() below outer()."""

import re
import shutil
from pathlib import Path

from .machine import run
from .runtimes import Stack

SOURCES = Path(__file__).parents[1] / "workloads/plain"
# What follows each runtime's program, in the folder of prepare(). HotSpot need not say where an inlined loop ends.
ARGUMENTS = {
    "CPython": ("plain.py",),
    "HotSpot": ("-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Plain::inner", "-XX:-UsePerfData",
                "Plain"),
    "V8": ("plain.js",),
}


def prepare(folder: Path) -> list[Path]:
    """Fills it with files that everyone may read."""
    shutil.copy(SOURCES / "plain.py", folder)
    shutil.copy(SOURCES / "plain.js", folder)
    run("javac", "--release", "11", "-d", folder, SOURCES / "Plain.java")
    for path in folder.iterdir():
        path.chmod(0o644)
    return sorted(folder.iterdir())


def is_named(stack: Stack) -> bool:
    """It is whole, and ends in the two functions, which have their file."""
    frames = stack.language_frames[-2:]
    return (not stack.is_truncated and [re.split("[.:]", frame.name)[-1] for frame in frames] == ["outer", "inner"]
            and all(Path(frame.file).stem.lower() == "plain" for frame in frames) and frames[0].line > 0)
