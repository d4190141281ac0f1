"""A disk that is full, read-only, stalled or emptied costs samples, which are counted, and nothing else."""

import errno
import os
import shutil
import time

import pytest

from judge import PLAIN, build_id, numbers_in, samples_in, wait_until_written
from support.bundle import stored_ids
from support.cli import PERFREC
from support.machine import PATIENCE_S, run, wait_until
from support.mishap import prepare_mishap
from support.perf import PerfFile
from support.workloads import ALPHA, EMIT, MARKS


class Scene:
    """A recording of one cgroup's marks, which knows how many there were."""

    def __init__(self, daemon, cgroup, background, *flags, **options):
        self.recorder = daemon(*MARKS, *PLAIN, "-m", "8M", "-G", cgroup.path, *flags, **options)
        self.start = lambda *command: background(*cgroup.wrap(*command))
        self.produced = 0

    def emit(self, count):
        emitter = self.start(EMIT, "getsid", count, 50000)
        emitter.finish()
        self.produced += count
        return emitter.pid

    def emit_until_logged(self, text, count):
        wait_until(lambda: self.emit(count) and text in self.recorder.log(), f"the log to say {text!r}")

    def commit(self, count):
        """Returns the open file, once it holds these marks."""
        wait_until(self.recorder.open_files, "an open file")
        [path] = self.recorder.open_files()
        pid = self.emit(count)
        wait_until_written(self.recorder, lambda files: len(numbers_in(files, pid)) == count)
        return path

    def finish(self):
        """Checks that it records again, and returns every file."""
        pid = self.emit(100)
        self.recorder.process.terminate()
        assert self.recorder.process.wait(PATIENCE_S) == 0
        files = sorted(self.recorder.files() + self.recorder.open_files())
        assert sum(sample.pid == pid for sample in samples_in(files, lossy=True)) == 100
        return files

    def assert_accounted(self, files):
        written = len(samples_in(files, lossy=True))
        assert written < self.produced
        assert written + sum(PerfFile(path, lossy=True).lost() for path in files) == self.produced
        assert "the disk did not take them" in self.recorder.log()


@pytest.fixture
def scene(daemon, cgroup, background):
    return lambda *flags, **options: Scene(daemon, cgroup, background, *flags, **options)


def fill(disk):
    with pytest.raises(OSError, match="No space left"):
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).total))


def test_a_full_disk(scene, small_disk):
    one = scene(store=small_disk / "store")
    first = one.commit(100)
    fill(small_disk)
    one.emit_until_logged("open: No space left on device", 100)
    [left] = first.parent.glob(f"{first.stem}*")
    assert len(samples_in([left])) >= 100

    (small_disk / "ballast").unlink()
    one.emit_until_logged("writing again", 10)
    one.assert_accounted(one.finish())


def test_a_read_only_mount(scene, small_disk):
    one = scene(store=small_disk / "store")
    one.commit(100)
    run("mount", "--bind", "-o", "ro", one.recorder.store, one.recorder.store)
    one.recorder.rotate()
    one.emit_until_logged("default: Read-only file system", 10)
    one.emit_until_logged("the disk did not take them", 10)

    run("umount", "--lazy", one.recorder.store)
    one.emit_until_logged("writing again", 10)
    one.assert_accounted(one.finish())


@pytest.mark.parametrize("code", [errno.EROFS, errno.EIO], ids=errno.errorcode.get)
@pytest.mark.extended
def test_a_disk_that_fails_under_the_open_file(scene, tmp_path, code):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    one = scene(wrapper=wrapper)
    first = one.commit(100)
    orders.error = code
    one.emit_until_logged(f"open: {os.strerror(code)}", 10)
    assert len(samples_in([first])) == 100

    orders.error = 0
    one.emit_until_logged("writing again", 10)
    one.assert_accounted(one.finish())


@pytest.mark.extended
def test_a_stalled_disk(scene, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    one = scene("--memory-limit", "4M", wrapper=wrapper)
    first = one.commit(100)
    orders.stalled = True
    one.emit_until_logged("the disk did not take them", 10000)
    assert len(samples_in([first])) == 100

    orders.stalled = False
    one.recorder.rotate()
    one.assert_accounted(one.finish())


def test_a_stalled_disk_trips_no_watchdog(daemon, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    recorder = daemon("--rotate", "100ms", wrapper=[*wrapper, "WATCHDOG_USEC=1000000"], supervised=True)
    orders.stalled = True
    wait_until(lambda: orders.n_waiting, "a write to stall")

    # Three times the watchdog's patience.
    start_s = time.monotonic()
    while time.monotonic() < start_s + 3:
        assert recorder.next_notification() == "WATCHDOG=1"


def test_a_reload_adds_a_recording_during_a_stall(daemon, config, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    config.write_text("[recording default]\ncall-graph = fp\n")
    recorder = daemon("--config", config, wrapper=wrapper)
    orders.stalled = True
    config.write_text("[recording default]\ncall-graph = fp\n[recording added]\ncall-graph = fp\n")
    recorder.reload()
    assert not (recorder.store / "added").exists()

    orders.stalled = False
    recorder.stop()
    assert recorder.files("added")


@pytest.mark.parametrize("removed", [".", "default"], ids=["store", "recording"])
@pytest.mark.extended
def test_the_output_folder_is_removed(scene, removed):
    one = scene()
    one.commit(100)
    with one.recorder.frozen():
        shutil.rmtree(one.recorder.store / removed)
    one.emit_until_logged("was deleted while it was being written", 10)
    one.emit_until_logged("writing again", 10)

    # What was deleted had been written, so it is not among the losses.
    one.produced -= 100
    one.assert_accounted(one.finish())


def test_a_folder_that_cannot_be_listed_is_not_taken_for_a_shorter_one(tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    (tmp_path / "store/unlistable").mkdir(parents=True)
    orders.listing_error = errno.EIO
    result = run(*wrapper, PERFREC, "list", "--store", tmp_path / "store", check=False)

    assert result.returncode == 1 and "Input/output error" in result.stderr


def test_symbols_stay_while_the_files_that_need_them_cannot_be_listed(daemon, actor, cgroup, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    earlier = daemon(*MARKS, "-g", "-G", cgroup.path)
    actor(*cgroup.wrap(ALPHA)).do("mark")
    earlier.stop()
    (earlier.store / "default").rename(earlier.store / "unlistable")
    orders.listing_error = errno.EIO

    # An entry that no file needs goes within two rotations.
    recorder = daemon(*MARKS, "-G", cgroup.path, store=earlier.store, wrapper=wrapper)
    for _ in range(4):
        recorder.rotate()
    recorder.stop()
    assert build_id(ALPHA) in stored_ids(recorder.store / "symbols")
