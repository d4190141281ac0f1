"""The tables and the unwinder, beside libdw's unwinder on the same registers and stack bytes."""

import pytest

from support.snapshots import NATIVE, compile_with_snapshots, judge_frames, judge_run

pytestmark = pytest.mark.extended

BUILDS = {
    "dynamic": (NATIVE, "-Wl,-z,lazy"),
    "static": (NATIVE, "-static"),
    "debug-frame": (NATIVE, "-g", "-gz", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"),
    "frame-pointers": (NATIVE, "-fno-omit-frame-pointer"),
    "aarch64": ("aarch64",),
    "aarch64-signed": ("aarch64", "-static", "-fno-omit-frame-pointer", "-mbranch-protection=standard"),
}


def check(counts):
    print(counts)
    assert counts["complete"] >= 0.99 * counts["samples"] > 0
    # libdw stops short in some epilogues and guesses in code without rules. All else must be the same.
    assert counts["different"] <= 0.001 * counts["samples"]
    assert counts["equal"] >= 0.8 * counts["samples"]
    assert counts["cut_wrong"] == 0


@pytest.mark.parametrize("build", BUILDS)
def test_frames_of_every_shape_equal_libdws(tmp_path, build):
    arch, *flags = BUILDS[build]
    counts = judge_frames(tmp_path, 1000, *flags, arch=arch)
    check(counts)
    assert counts["frames"] > 15 * counts["samples"]
    assert counts["cut_continued"] > 0 or "-fno-omit-frame-pointer" not in flags
    assert counts["signed"] > 0 or build != "aarch64-signed"


def test_the_distributions_python_equals_libdws(tmp_path):
    library = compile_with_snapshots(NATIVE, tmp_path / "snapshot.so", "-shared", "-fPIC")
    script = ("import ctypes, json, re\n"
              "taken = ctypes.c_int.in_dll(ctypes.CDLL(None), 'n_snapshots')\n"
              "while taken.value < 1500: re.findall('[0-9]+', json.dumps(sorted(map(str, range(500)))))")
    check(judge_run(tmp_path, f"LD_PRELOAD={library}", "/usr/bin/python3", "-c", script))
