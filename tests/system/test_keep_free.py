"""keep-free limits the store's growth. What other programs do to the disk costs no history."""

import errno
import os
import shutil
import time
from pathlib import Path

import pytest

from judge import PLAIN, build_id, marks_in, numbers_in
from support.bundle import stored_ids
from support.capture import Capture
from support.churn import allocated_bytes
from support.cli import perfrec, perfrec_json
from support.machine import run, wait_until
from support.mishap import prepare_mishap
from support.perf import PerfFile
from support.workloads import ALPHA, EMIT, MARKS

KIB, MIB = 1 << 10, 1 << 20
FILE_BYTES = 512 * KIB
TRIGGER = "[trigger alert]\nbefore = 1min\nafter = 0\ncooldown = 0\ncompress = none\n"


class Disk:
    """A file system that the store shares with another program."""

    def __init__(self, folder, size):
        folder.mkdir()
        run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder)
        self.folder, self.store = folder, folder / "store"
        self._ballast = os.open(folder / "ballast", os.O_WRONLY | os.O_CREAT)

    def free_bytes(self):
        return shutil.disk_usage(self.folder).free

    def leave(self, n_bytes):
        """The other program takes all but so much."""
        if (excess := self.free_bytes() - n_bytes) > 0:
            os.posix_fallocate(self._ballast, os.fstat(self._ballast).st_size, excess)

    def release(self):
        os.ftruncate(self._ballast, 0)

    def close(self):
        os.close(self._ballast)
        run("umount", "--lazy", self.folder)


def plant(folder, count, age_s=3600):
    """Files that an earlier run might have left, a minute apart."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / time.strftime("%Y%m%dT%H%M%S.000000Z.perf.data", time.gmtime(time.time() - age_s + 60 * i))
             for i in range(count)]
    for path in paths:
        path.write_bytes(os.urandom(FILE_BYTES))
    return paths


def surviving(paths):
    return [path for path in paths if path.exists()]


def ask(recorder, *arguments):
    return perfrec("--socket", recorder.store / "control", *arguments).stdout


def warnings(recorder, status=0):
    return {one["kind"] for one in perfrec_json("status", "--store", recorder.store, status=status)["warnings"]}


@pytest.fixture
def gigabyte(own, tmp_path):
    return own(Disk(tmp_path / "disk", "1G"))


@pytest.fixture
def crowded(own, tmp_path):
    """3 MiB are free, of a reserve of 6.4. The store is too large to count as small, with 24 files."""
    disk = own(Disk(tmp_path / "disk", "128M"))
    disk.files = plant(disk.store / "default", 24)
    disk.leave(3 * MIB)
    return disk


@pytest.fixture
def start(secluded, config):
    def start(disk, *flags, **options):
        config.write_text(TRIGGER)
        # Marks, uncompressed, give files of a size that the test chooses.
        return secluded("--config", config, *MARKS, *PLAIN, *flags, store=disk.store, **options)

    return start


def test_another_programs_mess_erases_nothing(start, gigabyte, emit):
    recorder = start(gigabyte)
    for number in range(12):
        emit(100)
        ask(recorder, "rotate")
        if number % 4 == 0:
            ask(recorder, "trigger", "alert", "--wait")
    kept = recorder.files() + recorder.files("captures/alert")
    ids = stored_ids(recorder.store / "symbols")

    gigabyte.leave(1024 * MIB * 4 // 100)
    for _ in range(2):
        emit(100)
        ask(recorder, "rotate")
    ask(recorder, "trigger", "alert", "--wait")
    assert len(kept) == 15 and surviving(kept) == kept
    assert build_id(EMIT) in ids and ids <= stored_ids(recorder.store / "symbols")
    assert "keep_free" in warnings(recorder)

    gigabyte.release()
    ask(recorder, "rotate")
    wait_until(lambda: "keep_free" not in warnings(recorder), "the warning to go")


def test_a_start_under_the_reserve_keeps_files_and_names_and_says_so(start, gigabyte, actor):
    gigabyte.leave(1024 * MIB * 4 // 100)
    recorder = start(gigabyte, "-g")
    one = actor(ALPHA)
    for _ in range(5):
        one.do("mark")
        ask(recorder, "rotate")

    assert len(recorder.files()) == 5 and marks_in(recorder.files(), one.pids) == one.marks
    assert build_id(ALPHA) in stored_ids(recorder.store / "symbols")
    # While a binary is being copied, its blocks are neither free nor counted.
    limit = "keep-free is 51.2 MiB, so the store is held to 20.5 MiB"
    recorder.wait_until(lambda: limit in ask(recorder, "status"), "the status to give the limit")
    recorder.stop()
    assert list(recorder.store.glob("symbols/[[]kernel.kallsyms]/*/kallsyms"))


def test_the_store_recycles_its_oldest_files_and_keeps_its_size(start, crowded, emit):
    retired = plant(crowded.store / "retired", 3, age_s=7200)
    captures = plant(crowded.store / "captures/alert", 1, 9000) + plant(crowded.store / "captures/gone", 2, 9000)
    crowded.release()
    crowded.leave(3 * MIB)
    size = allocated_bytes(crowded.store)
    recorder = start(crowded)
    for _ in range(12):
        pid = emit(4000, per_second=100000)
        ask(recorder, "rotate")
    files = recorder.stop()

    assert numbers_in(files[-2:], pid) == list(range(4000))
    assert size - 3 * FILE_BYTES < allocated_bytes(crowded.store) <= size + 64 * KIB
    assert surviving(captures) == captures and surviving(retired) == retired[-1:]
    left = surviving(crowded.files)
    assert 0 < len(left) < 24 and left == crowded.files[-len(left):]


def test_restarts_neither_shrink_the_store_nor_grow_it(start, crowded):
    size = allocated_bytes(crowded.store)
    for turn in range(8):
        recorder = start(crowded)
        ask(recorder, "rotate")
        recorder.kill() if turn % 2 else recorder.stop()

    assert size - 2 * FILE_BYTES < allocated_bytes(crowded.store) <= size


def test_recording_goes_on_in_the_stores_own_space_on_a_full_disk(start, crowded, emit):
    crowded.leave(0)
    recorder = start(crowded)
    wait_until(recorder.open_files, "room for a file")
    for _ in range(4):
        pid = emit(100)
        ask(recorder, "rotate")

    assert numbers_in(recorder.stop()[-2:], pid) == list(range(100))
    assert surviving(crowded.files) == crowded.files[1:]


@pytest.mark.parametrize("cause", ["rival", "quota"])
def test_space_that_others_take_as_it_is_freed_costs_one_file(start, crowded, tmp_path, cause):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    crowded.leave(0) if cause == "rival" else crowded.release()
    # The rival is always quicker, so no write succeeds.
    recorder = start(crowded, wrapper=wrapper)
    orders.error = errno.ENOSPC if cause == "rival" else errno.EDQUOT
    for _ in range(10):
        with recorder.frozen():
            if cause == "rival":
                crowded.leave(0)
        run(EMIT, "getsid", 1, 0)
        perfrec("rotate", "--store", recorder.store, status=1)

    assert surviving(crowded.files) == crowded.files[1:]
    assert "write_failing" in warnings(recorder, status=1)


@pytest.mark.extended
def test_a_trigger_saves_at_the_cost_of_the_oldest_recorded_files(start, crowded, emit):
    size = allocated_bytes(crowded.store)
    recorder = start(crowded)
    pid = emit(4000, per_second=100000)
    saved = [ask(recorder, "trigger", "alert", "--wait").strip() for _ in range(4)]
    recorder.stop()

    assert [len(numbers_in([path], pid)) for path in saved] == [4000] * 4
    assert size - 3 * FILE_BYTES < allocated_bytes(crowded.store) <= size + 64 * KIB


def test_a_trigger_saves_what_fits_on_a_disk_that_is_all_but_full(start, crowded, emit):
    recorder = start(crowded)
    emit(8000, per_second=100000)
    ask(recorder, "rotate")
    crowded.leave(64 * KIB)
    path = ask(recorder, "trigger", "alert", "--wait").strip()

    perfrec("verify", path)
    assert PerfFile(path).events() and b"shortened to fit the disk" in Path(path).read_bytes()


@pytest.mark.extended
def test_a_capture_takes_no_history_and_ends_before_the_disk_is_full(secluded, crowded, cgroup, background, own,
                                                                     tmp_path):
    crowded.leave(256 * KIB)
    size = allocated_bytes(crowded.store)
    recorder = secluded(store=crowded.store)
    background(EMIT, "getsid", 10**7, 20000)
    capture = own(Capture(recorder, tmp_path / "capture.data", *MARKS, "-G", cgroup.path))
    [file] = capture.wait()

    assert "ended after" in capture.log() and PerfFile(file).record_counts()["SAMPLE"] > 1000
    assert PerfFile(file).lost() == 0
    # Only the recording's own files and symbols have replaced any, however many programs it happened to sample.
    assert sum(allocated_bytes(crowded.store / name) for name in ("default", "symbols")) > size - 3 * FILE_BYTES
