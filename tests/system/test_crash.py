"""A kill costs at most the last second."""

import random
import time

import pytest

from judge import FORMATS, marks_in, numbers_of, samples_in, wait_until_written
from support.machine import run
from support.perf import PerfFile
from support.workloads import ALPHA, EMIT, MARKS

# The promised second, and half as much again for a busy test machine.
AT_RISK_NS = 1_500_000_000


@pytest.mark.alone
def test_kill_at_random_moments(daemon, background):
    recorders = [daemon(*MARKS, *compression, "--rotate", rotation)
                 for compression in FORMATS.values() for rotation in ("60s", "60s", "700ms", "300ms")]
    random.shuffle(recorders)
    emitter = background(EMIT, "getsid", 10**6, 1000)
    killed_ns = {}
    time.sleep(2)
    for recorder in recorders:
        time.sleep(random.uniform(0, 0.3))
        killed_ns[recorder] = time.monotonic_ns()
        recorder.kill()
    emitter.close()

    for recorder in recorders:
        samples = [s for s in samples_in(sorted(recorder.files() + recorder.open_files()), "trace")
                   if s.pid == emitter.pid]
        assert numbers_of(samples, emitter.pid) == list(range(len(samples)))
        assert killed_ns[recorder] - samples[-1].time_ns < AT_RISK_NS


@pytest.mark.parametrize("compression", FORMATS.values(), ids=FORMATS)
def test_the_next_start_finalizes_the_open_file(daemon, actor, compression):
    crashed = daemon(*MARKS, *compression)
    one = actor(ALPHA)
    one.do("mark", "thread", "name worker", "mark")
    wait_until_written(crashed, lambda files: marks_in(files, one.pids) == one.marks)
    crashed.kill()
    [left] = crashed.open_files()
    with left.open("ab") as torn:
        torn.write(b"\x09\0\0\0half a record")

    files = daemon(*MARKS, store=crashed.store).stop()

    assert files[0] == left.with_suffix("") and len(files) == 2
    assert marks_in(files[:1], one.pids) == one.marks
    recovered = PerfFile(files[0])
    assert str(ALPHA) in {path for _, path in recovered.build_ids()}
    assert "SAMPLE_TIME" not in recovered.missing_features()


def test_the_next_start_removes_what_a_trigger_was_saving(daemon, tmp_path):
    """No limit counts such a file, and its trigger may never fire again."""
    folder = tmp_path / "store/captures/alert"
    folder.mkdir(parents=True)
    kept = {folder / "20261225T170412.123456Z.perf.data", folder / ".notes.new"}
    for path in (*kept, folder / ".20261225T170512.123456Z.new"):
        path.write_text("samples")
    daemon(*MARKS, store=tmp_path / "store")

    assert set(folder.iterdir()) == kept


def test_an_unreadable_open_file_neither_stops_the_start_nor_is_destroyed(daemon, tmp_path):
    folder = tmp_path / "store/default"
    folder.mkdir(parents=True)
    name = time.strftime("%Y%m%dT%H%M%S.000000Z.perf.data.open", time.gmtime(time.time() - 60))
    (folder / name).write_text("not perf.data")
    recorder = daemon(*MARKS, store=folder.parent)
    run(EMIT, "getsid", 1, 0)
    recorder.rotate()
    recorder.process.terminate()

    assert recorder.process.wait() == 0
    assert name in recorder.log()
    assert b"not perf.data" in [path.read_bytes() for path in folder.iterdir()]
