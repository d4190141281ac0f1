"""A kill costs at most the last second, and a power cut what was not synced. tests/vm cuts a guest's power."""

import errno
import os
import random
import time

import pytest

from judge import FORMATS, PLAIN, marks_in, numbers_in, numbers_of, recorded_by_perf, samples_in, wait_until_written
from support.cli import perfrec, perfrec_json
from support.machine import run, wait_until
from support.mishap import prepare_mishap
from support.perf import PerfFile
from support.workloads import ALPHA, EMIT, MARKS

AT_RISK_NS = 1_000_000_000
PAGE_BYTES = 4096


@pytest.mark.alone
@pytest.mark.extended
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


@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.parametrize("damage", ["short", "hole"])
@pytest.mark.extended
def test_the_next_start_mends_what_a_power_cut_has_torn(secluded, emit, ending, damage):
    """The header has reached the disk, and some of the last commit has not. A closed name is no proof either."""
    crashed = secluded(*MARKS, *PLAIN)  # the hole is to lie among the last samples, so they must not shrink
    synced = emit(100)
    wait_until_written(crashed, lambda files: len(numbers_in(files, synced)) == 100)
    synced_bytes = crashed.open_files()[0].stat().st_size
    lost = emit(1000)
    wait_until_written(crashed, lambda files: len(numbers_in(files, lost)) == 1000)
    getattr(crashed, ending)()
    [left] = crashed.files() + crashed.open_files()
    with left.open("r+b") as file:
        file.seek(synced_bytes + PAGE_BYTES)
        file.truncate() if damage == "short" else file.write(bytes(PAGE_BYTES))

    files = secluded(*MARKS, store=crashed.store).stop()

    assert len(files) == 2 and numbers_in(files[:1], synced) == list(range(100))
    survivors = numbers_in(files[:1], lost)
    assert survivors == list(range(len(survivors))) and len(survivors) < 1000
    perfrec("verify", files[0])


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_one_bad_bit_does_not_cost_the_rest_of_a_file(secluded, emit, ending):
    first = secluded(*MARKS, *PLAIN)  # the bit is to be in a name, where it breaks no record
    for _ in range(3):
        pid = emit(100)
        wait_until_written(first, lambda files: len(numbers_in(files, pid)) == 100)
    getattr(first, ending)()
    [path] = first.files() + first.open_files()
    path.write_bytes(path.read_bytes().replace(b"emit\0", b"emiu\0", 1))

    assert numbers_in(secluded(*MARKS, store=first.store).stop()[:1], pid) == list(range(100))


@pytest.mark.parametrize("suffix", ["", ".open"])
def test_the_next_start_removes_a_file_of_which_only_the_name_was_synced(secluded, tmp_path, suffix):
    empty = tmp_path / "store/default" / time.strftime(f"%Y%m%dT%H%M%S.000000Z.perf.data{suffix}", time.gmtime())
    empty.parent.mkdir(parents=True)
    empty.touch()
    [file] = secluded(*MARKS, store=tmp_path / "store").stop()

    assert os.listdir(empty.parent) == [file.name] != [empty.name]


def test_the_next_start_leaves_a_file_of_perf_as_it_is(secluded, tmp_path):
    """It has none of our checksums, which is no sign of a power cut."""
    path = tmp_path / "store/default" / time.strftime("%Y%m%dT%H%M%S.000000Z.perf.data", time.gmtime())
    path.parent.mkdir(parents=True)
    content = recorded_by_perf(path, *MARKS, EMIT, "getsid", 10, 0).read_bytes()
    secluded(*MARKS, store=tmp_path / "store").stop()

    assert path.read_bytes() == content


@pytest.mark.extended
def test_commits_do_not_wait_for_a_sync_and_one_that_fails_is_a_warning(secluded, emit, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    orders.syncs_stalled, orders.sync_error = True, errno.EIO
    recorder = secluded(*MARKS, wrapper=wrapper)
    emit(1)
    wait_until(lambda: orders.n_syncs, "the open file to be synced", patience_s=10)
    pid = emit(10)
    wait_until_written(recorder, lambda files: len(numbers_in(files, pid)) == 10)

    orders.syncs_stalled = False
    recorder.wait_for_log("cannot sync the open file: Input/output error")
    wait_until(lambda: ("sync_failing", "default") in {
        (one["kind"], one["recording"]) for one in perfrec_json("status", "--store", recorder.store)["warnings"]},
        "the warning")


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
