"""Other readers count the samples that perf does. Several exit 0 having read nothing, so only counts will do."""

import json
import re
from pathlib import Path

import pytest

from judge import FORMATS, PLAIN, TIMER, fetched, marks_in, perf_of, wait_until_written
from support.machine import run
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, MARKS, SPIN, UNWOUND

pytestmark = pytest.mark.extended


@pytest.fixture
def new_perf():
    return perf_of("new")


@pytest.fixture
def hotspot():
    [parser] = Path("/usr/lib").glob("*/libexec/hotspot-perfparser")
    return parser


@pytest.fixture
def samply():
    return fetched("samply", "samply", "conda-forge")


@pytest.fixture
def record(secluded):
    """Returns perf's sample count for each of two files: a recording's first, and one after a cut."""
    def record(*flags):
        recorder = secluded(*TIMER, *flags)
        run(SPIN, 150)
        recorder.rotate()
        run(SPIN, 150)
        counts = {path: len(PerfFile(path).samples()) for path in recorder.stop()}
        assert min(counts.values()) > 50
        return counts
    return record


def test_quipper(record, tmp_path):
    for path, count in record(*PLAIN).items():
        log = run("sample_merger", f"--profile={path}", f"--binary={SPIN}", f"--output_file={tmp_path / 'merged'}",
                  "--logtostderr").stderr
        read, mapped = map(int, re.search(r"(\d+) SAMPLE events, (\d+) of these were mapped", log).groups())
        assert read == count
        assert mapped >= PerfFile(path).report("comm", "dso")["spin", "spin"] > 0


@pytest.mark.parametrize("side_band", ["needed", "all"])
def test_hotspot(hotspot, record, side_band):
    for path, count in record(*PLAIN, "--side-band", side_band).items():
        stats = dict(re.findall(r"^(.+): (\d+)$", run(hotspot, "--input", path, "--print-stats").stdout, re.M))
        assert int(stats["samples"]) == count
        assert (stats["samples time violations"], stats["mmaps time violations"]) == ("0", "0")


def test_samply(samply, record, tmp_path):
    for path, count in record(*PLAIN).items():
        run(samply, "import", "--save-only", "--output", tmp_path / "profile.json", path)
        threads = json.loads((tmp_path / "profile.json").read_text())["threads"]
        assert sum(thread["samples"]["length"] for thread in threads) == count


@pytest.mark.parametrize("compression", FORMATS.values(), ids=FORMATS)
def test_new_perf(new_perf, record, compression):
    for path, count in record(*compression).items():
        samples = PerfFile(path, program=new_perf).samples("stack")
        assert len(samples) == count
        assert any(sample.symbols[:2] == ["shuffle", "descend"] for sample in samples)


def test_new_perf_on_tracepoints_and_an_open_file(new_perf, daemon, actor):
    recorder = daemon(*MARKS)
    one = actor(ALPHA)
    one.do("mark", "nap 50", f"exec {BETA}", "mark")
    wait_until_written(recorder, lambda files: marks_in(files, one.pids) == one.marks)
    recorder.kill()

    assert marks_in(recorder.open_files(), one.pids, program=new_perf) == one.marks


@pytest.mark.parametrize("reader", ["stock", "new"])
@pytest.mark.parametrize("side_band", ["needed", "all"])
def test_unwinding_each_layout(daemon, cgroup, reader, side_band):
    program = perf_of(reader)
    recorder = daemon(*MARKS, "--call-graph", "dwarf", "--side-band", side_band, "-G", cgroup.path)
    for path in UNWOUND.values():
        run(*cgroup.wrap(path))
    samples = PerfFile(*recorder.stop(), program=program).samples("stack")

    ours = ["compare", "sort_pair", "main"]
    stacks = {sample.comm: [name for name in sample.symbols if name in ours] for sample in samples}
    assert stacks == {path.name: ours for path in UNWOUND.values()}


@pytest.mark.parametrize("layout", UNWOUND)
def test_hotspot_unwinds(hotspot, daemon, cgroup, tmp_path, layout):
    recorder = daemon(*MARKS, *PLAIN, "--call-graph", "dwarf", "-G", cgroup.path)
    run(*cgroup.wrap(UNWOUND[layout]))
    run(hotspot, "--input", *recorder.stop(), "--output", tmp_path / "parsed")

    # Its output names only the functions that are on some stack.
    assert b"sort_pair" in (tmp_path / "parsed").read_bytes()
