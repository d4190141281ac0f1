"""Questions about a whole recording. perf reads each of its files alone."""

import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from support.machine import run
from support.perf import PerfFile
from support.workloads import Mark

FORMATS = {"zstd": (), "plain": ("--compress", "none")}
PLAIN = FORMATS["plain"]
# Dense enough that a tenth of a second of work is sure to be seen.
TIMER = ("-e", "cpu-clock", "-F", "999")


def fetched(tree, program, source):
    """A reader from tests/fetch-readers."""
    cache = os.environ.get("PERFREC_READERS")
    path = Path(cache or "", tree, "bin", program)
    if not cache or not path.exists():
        pytest.skip(f"{program} could not be fetched from {source}")
    return path


def perf_of(version):
    """The version is "stock" or "new"."""
    return "perf" if version == "stock" else fetched("new-perf", "perf", "Debian unstable")


def recorded_by_perf(path, *arguments):
    """With call graphs, and a ring that holds all of a short command's samples."""
    run("perf", "record", "--no-buildid-cache", "--no-bpf-event", "--sample-cpu", "-g", "-m", "4M", "-o", path,
        *arguments)
    return path


def wait_until_written(recorder, holds):
    """Waits until that is true of a list with the open file. A reader that races with a commit may fail, so it gets
    a copy made while nothing moves."""
    def arrived():
        with recorder.frozen():
            copies = [shutil.copy(path, recorder.store.parent / "copy") for path in recorder.open_files()]
        return copies and holds(copies)

    recorder.wait_until(arrived, "the samples to reach the open file")


def samples_in(files, *fields, **reader):
    return [sample for path in files for sample in PerfFile(path, **reader).samples(*fields)]


def numbers_in(files, pid):
    """The payloads of one "emit getsid", in order of time."""
    return numbers_of(samples_in(files, "trace"), pid)


def numbers_of(samples, pid):
    return [int(sample.payload.split()[-1], 0) for sample in samples if sample.pid == pid]


def marks_in(files, pids, **reader):
    """What perf makes of these processes' marks, in the form of Actor.marks."""
    return Counter(Mark(sample.pid, sample.tid, sample.comm, work_function(sample))
                   for sample in samples_in(files, "stack", **reader) if sample.pid in pids)


def assert_never_wrong(seen, truth):
    """Every mark is there, and has its own function or none."""
    assert Counter(mark.tid for mark in seen.elements()) == Counter(mark.tid for mark in truth.elements())
    named = Counter((mark.tid, mark.function) for mark in seen.elements() if mark.function != "[unknown]")
    assert not named - Counter((mark.tid, mark.function) for mark in truth.elements())


def work_function(sample):
    return next((symbol for symbol in sample.symbols if symbol.startswith("work_")), "[unknown]")


def full_build_id(binary):
    return re.search(r"Build ID: (\w+)", run("readelf", "--notes", binary).stdout)[1]


def build_id(binary):
    """As much of it as perf.data holds."""
    return full_build_id(binary)[:40]


def assert_build_ids(file, path, *binaries):
    """What was mapped from this path is known by these binaries' ids, both in MMAP2 and in BUILD_ID."""
    expected = {build_id(binary) for binary in binaries}
    assert {mapping.build_id for mapping in file.mappings() if mapping.path.startswith(str(path))} == expected
    # Of a path's entries perf shows only the last.
    [listed] = [listed for listed, name in file.build_ids() if name.startswith(str(path))]
    assert listed == build_id(binaries[-1])
