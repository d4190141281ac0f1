"""The check that holds the order of the daemon's folders can fail."""

import sys
from pathlib import Path

import pytest

from support.machine import run

CHECK = Path(__file__).parents[1] / "check_folders.py"


@pytest.mark.parametrize("folder, header, fault", [
    ("stream", '"store/store.h"', ""),
    ("store", '"elf/protocol.h"', ""),
    ("store", "<sys/stat.h>", ""),
    ("store", '"stream/stream.h"', "a.c:1: store must not include stream/stream.h"),
    ("store", "<stream/stream.h>", "a.c:1: store must not include stream/stream.h"),
    ("store", '"../stream/stream.h"', "a.c:1: store must not include ../stream/stream.h"),
    ("store", '"elf/sandbox.h"', "a.c:1: store must not include elf/sandbox.h"),
    ("misc", '"store/store.h"', "a.c: misc has no place in the order of the folders"),
])
def test_an_include(tmp_path, folder, header, fault):
    for name in {"elf", "store", "stream", folder}:
        (tmp_path / name).mkdir()
    (tmp_path / folder / "a.c").write_text(f"#include {header}\n")
    result = run(sys.executable, CHECK, tmp_path, check=False)
    assert (result.returncode, result.stderr) == ((1, f"{tmp_path}/{folder}/{fault}\n") if fault else (0, ""))
