"""Produced = written + lost."""

import os
import signal

import pytest

from judge import FORMATS, numbers_in, numbers_of, samples_in
from support.machine import run
from support.perf import PerfFile
from support.workloads import EMIT, MARKS

each_format = pytest.mark.parametrize("compression", FORMATS.values(), ids=FORMATS)


@each_format
@pytest.mark.extended
def test_rotation_loses_and_repeats_nothing(secluded, background, compression):
    count = 15000
    recorder = secluded(*MARKS, *compression, "--rotate", "100ms", "-m", "4M")
    emitters = [background("taskset", "-c", cpu, EMIT, "getsid", count, 5000)
                for cpu in sorted(os.sched_getaffinity(0))[:2]]
    for emitter in emitters:
        emitter.finish()
    by_file = {path: samples_in([path], "trace") for path in recorder.stop()}

    assert sum(1 for samples in by_file.values() if samples) > 20
    everything = [sample for samples in by_file.values() for sample in samples]
    for emitter in emitters:
        assert numbers_of(everything, emitter.pid) == list(range(count))
    stored = [time for path in by_file for time in PerfFile(path).times_as_stored()]
    assert stored == sorted(sample.time_ns for sample in everything)


def assert_accounted(files, produced):
    files = [PerfFile(path, lossy=True) for path in files]
    written = sum(file.record_counts()["SAMPLE"] for file in files)
    assert 0 < written < produced
    assert written + sum(file.lost() for file in files) == produced
    assert written + sum(file.lost_samples() for file in files) == produced


@each_format
@pytest.mark.alone
@pytest.mark.extended
def test_a_flood_into_a_tiny_ring_is_written_or_counted(daemon, cgroup, compression):
    recorder = daemon(*MARKS, *compression, "-G", cgroup.path, "-m", "1", "--rotate", "200ms")
    with recorder.frozen():
        run(*cgroup.wrap(EMIT, "getsid", 1000, 0))
    run(*cgroup.wrap(EMIT, "getsid", 300000, 500000))

    assert_accounted(recorder.stop(), 301000)
    assert "lost" in recorder.log().lower()


def test_loss_that_no_later_record_reports_is_counted(daemon, cgroup):
    recorder = daemon(*MARKS, "-G", cgroup.path, "-m", "1")
    with recorder.frozen():
        run(*cgroup.wrap(EMIT, "getsid", 5000, 0))
        recorder.process.send_signal(signal.SIGTERM)

    assert_accounted(recorder.wait(), 5000)


@pytest.mark.parametrize("size, n_bytes", [("8", 8 * os.sysconf("SC_PAGESIZE")), ("64K", 64 << 10)])
def test_ring_size_in_pages_or_bytes(daemon, cgroup, size, n_bytes):
    recorder = daemon(*MARKS, "--call-graph", "none", "-G", cgroup.path, "-m", size)
    with recorder.frozen():
        run(*cgroup.wrap("taskset", "-c", min(os.sched_getaffinity(0)), EMIT, "getsid", n_bytes // 16, 0))
    written = len(samples_in(recorder.stop(), lossy=True))

    # One full ring of records that take between 64 and 128 bytes.
    assert n_bytes // 128 < written <= n_bytes // 64


def test_recorders_side_by_side_each_get_everything(daemon, emit):
    recorders = [daemon(*MARKS, *compression) for compression in FORMATS.values()]
    pid = emit(1000)

    for recorder in recorders:
        assert numbers_in(recorder.stop(), pid) == list(range(1000))
