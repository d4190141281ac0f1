"""Names, rotation and feature sections."""

import re
import time
from datetime import datetime, timezone

import pytest

from judge import FORMATS, PLAIN, TIMER, numbers_in
from support.machine import run
from support.perf import PerfFile
from support.workloads import EMIT, MARKS, SPIN

# These can hide the later sections from an older perf; KSYMBOL records name the programs instead.
LEFT_OUT = {"BPF_PROG_INFO", "BPF_BTF"}
ABOUT_THE_MACHINE = re.compile(r"hostname|os release|arch|nrcpus|cpudesc|cpuid|total memory|sibling|CPU |L\d |"
                               r"node\d+ cpu list|memory nodes|\d+ \[|clockid|.*pmu capabilities|hybrid")


def test_files_are_named_by_their_start_in_utc(daemon, monkeypatch):
    monkeypatch.setenv("TZ", "AAA-9")
    before = time.time()
    recorder = daemon()
    recorder.rotate()
    starts = [datetime.strptime(path.name, "%Y%m%dT%H%M%S.%fZ.perf.data").replace(tzinfo=timezone.utc).timestamp()
              for path in recorder.stop()]

    assert len(starts) == 2
    assert before < starts[0] < starts[1] < time.time()


def test_a_closed_file_never_changes(daemon):
    recorder = daemon(*TIMER)
    recorder.rotate()
    [path] = recorder.files()
    content = path.read_bytes()
    recorder.stop()

    assert path.read_bytes() == content


def test_rotation_by_time_keeps_files_without_samples(daemon, cgroup):
    files = daemon(*MARKS, "-G", cgroup.path, "--rotate", "250ms", "--duration", "1s").wait()

    assert len(files) in (4, 5)
    assert [PerfFile(path).samples() for path in files] == [[]] * len(files)


@pytest.mark.parametrize("compression", FORMATS.values(), ids=FORMATS)
@pytest.mark.alone
@pytest.mark.extended
def test_rotation_by_uncompressed_size(daemon, background, compression):
    limit = 256 << 10
    recorder = daemon(*MARKS, *compression, "--call-graph", "none", "--rotate", "256K", "-m", "4M")
    emitter = background(EMIT, "getsid", 20000, 0)
    emitter.finish()
    files = recorder.stop()

    assert numbers_in(files, emitter.pid) == list(range(20000))
    assert len(files) >= 5
    for path in files[:-1]:
        # A record takes between 64 and 128 bytes.
        assert limit // 128 < PerfFile(path).record_counts()["SAMPLE"] <= limit // 64


@pytest.mark.alone
def test_compression_shrinks_the_file(daemon):
    zstd, plain = daemon(*MARKS, "-m", "4M", "--compress", "1"), daemon(*MARKS, "-m", "4M", *PLAIN)
    run(EMIT, "getsid", 10000, 0)
    [small], [large] = zstd.stop(), plain.stop()

    assert "level = 1" in PerfFile(small).header_value("compressed")
    assert "COMPRESSED" in PerfFile(large).missing_features()
    assert small.stat().st_size < large.stat().st_size / 4


@pytest.mark.parametrize("ours, perfs", [
    ((*TIMER, *PLAIN), TIMER),
    ((*MARKS, "-e", "{cs,faults}"), (*MARKS, "-e", "{cs,faults}", "-z")),
], ids=["timer-plain", "tracepoint-group-zstd"])
def test_features_equal_perfs(daemon, perf_record, ours, perfs):
    recorders = daemon(*ours), perf_record(*perfs)
    run(SPIN, 50)
    file, reference = (PerfFile(*recorder.stop()) for recorder in recorders)

    assert file.missing_features() - reference.missing_features() <= LEFT_OUT
    assert list(filter(ABOUT_THE_MACHINE.match, file.header())) == \
        list(filter(ABOUT_THE_MACHINE.match, reference.header()))
    our_pmus, perf_pmus = (set(one.header_value("pmu mappings").split(", ")) for one in (file, reference))
    assert our_pmus == perf_pmus


def test_sample_times_and_the_wall_clock(daemon):
    recorder = daemon(*MARKS)
    run(EMIT, "getsid", 100, 1000)
    file = PerfFile(*recorder.stop())
    times = [sample.time_ns / 1e9 for sample in file.samples()]

    assert float(file.header_value("time of first sample")) == pytest.approx(times[0], abs=2e-6)
    assert float(file.header_value("time of last sample")) == pytest.approx(times[-1], abs=2e-6)
    wall, monotonic = re.search(r"= (\S+) \(TOD\) = (\S+)", file.header_value("reference time")).groups()
    before, now, after = time.monotonic(), time.time(), time.monotonic()
    assert now - after - 0.1 < float(wall) - float(monotonic) < now - before + 0.1


def test_labels_are_in_every_files_command_line(daemon):
    recorder = daemon("--label", "role=db", "--label", "note=two words")
    recorder.rotate()

    for path in recorder.stop():
        cmdline = PerfFile(path).header_value("cmdline")
        assert "role=db" in cmdline and "note=two words" in cmdline


def test_a_clamped_rate_is_logged_and_stored(daemon, cgroup):
    recorder = daemon("-e", "cpu-clock", "-F", "100000000", "-G", cgroup.path)
    rate = PerfFile(*recorder.stop()).events()["cpu-clock"]["rate"]

    assert int(rate) < 100000000
    assert rate in recorder.log().replace("100000000", "")


def test_a_file_without_samples_maps_the_kernel(daemon, cgroup):
    recorder = daemon("-e", "cpu-clock", "-G", cgroup.path)
    recorder.rotate()
    first, last = recorder.stop()

    for path in first, last:
        complaint = run("perf", "report", "--stdio", "--input", path, check=False).stderr
        assert "has no samples" in complaint and "kptr_restrict" not in complaint
