"""What the store keeps, and what it deletes."""

import os
import signal
import time

import pytest

from judge import PLAIN, numbers_in, samples_in
from support.machine import run, wait_until
from support.mishap import prepare_mishap
from support.recorders import PERFRECD
from support.workloads import EMIT, MARKS

KIB = 1024
DAY_S = 24 * 3600


def plant(folder, age_s, n_bytes=4 * KIB, suffix=".perf.data"):
    """A file that an earlier run might have left."""
    when = time.time() - age_s
    path = folder / (time.strftime("%Y%m%dT%H%M%S.000000Z", time.gmtime(when)) + suffix)
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(n_bytes))
    os.utime(path, (when, when))
    return path


def used_bytes(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.iterdir())


def surviving(paths):
    return [path for path in paths if path.exists()]


@pytest.mark.extended
def test_20_restarts_leave_the_store_within_its_budget(daemon, cgroup, tmp_path):
    store, seen = tmp_path / "store", set()
    for turn in range(20):
        recorder = daemon(*MARKS, *PLAIN, "-G", cgroup.path, "--keep", "512K", store=store)
        wait_until(lambda: set(recorder.open_files()) - seen, "a new file")
        run(*cgroup.wrap(EMIT, "getsid", 1000, 0))
        if turn % 2 == 0:
            recorder.kill()
        else:
            recorder.stop()
            assert used_bytes(store / "default") <= 512 * KIB
        seen |= {*recorder.files(), *recorder.open_files()}

    closed = sorted(path for path in seen if path.suffix == ".data")
    kept = recorder.files()
    assert len(kept) < len(closed) and kept == closed[-len(kept):]
    assert used_bytes(store / "default") > 256 * KIB


@pytest.mark.alone
@pytest.mark.extended
def test_a_budget_below_the_rotation_size_keeps_the_latest_samples(daemon, background):
    recorder = daemon(*MARKS, *PLAIN, "--keep", "1M", "-m", "8M")
    emitter = background(EMIT, "getsid", 40000, 40000)
    emitter.finish()
    numbers = numbers_in(recorder.stop(), emitter.pid)

    assert used_bytes(recorder.store / "default") <= 1024 * KIB
    assert 1000 < len(numbers) < 40000 and numbers == list(range(40000 - len(numbers), 40000))


def test_only_its_own_names_are_deleted_oldest_first(daemon, cgroup, tmp_path):
    folder = tmp_path / "store/default"
    damaged = plant(folder, 100, 200 * KIB, ".perf.data.open")
    ours = [plant(folder, age_s, 200 * KIB) for age_s in (90, 80, 70, 60)]
    foreign = [plant(folder, 200, 200 * KIB, suffix) for suffix in (".perf.data.saved", ".txt", "")]
    link, subfolder = (folder / f"2001010{day}T000000.000000Z.perf.data" for day in (1, 2))
    link.symlink_to(foreign[0])
    subfolder.mkdir()
    recorder = daemon("-G", cgroup.path, "--keep", "512K", store=folder.parent)
    recorder.stop()

    assert surviving([damaged, *ours, *foreign, link, subfolder]) == [*ours[2:], *foreign, link, subfolder]


def test_files_of_earlier_runs_expire(daemon, cgroup, tmp_path):
    planted = [plant(tmp_path / "store/default", (days + 0.5) * DAY_S) for days in range(9, -1, -1)]
    daemon("-G", cgroup.path, store=tmp_path / "store").stop()

    assert surviving(planted) == planted[3:]


def test_files_expire_without_a_rotation(daemon, cgroup):
    recorder = daemon("-G", cgroup.path, "--keep", "2s")
    recorder.rotate()
    [first] = recorder.files()
    recorder.process.send_signal(signal.SIGUSR2)

    wait_until(lambda: not first.exists(), "the older file to expire")
    assert len(recorder.files()) == 1


@pytest.mark.parametrize("step_s", [-400 * DAY_S, 400 * DAY_S], ids=["back", "forward"])
def test_a_clock_step_neither_reorders_nor_overwrites_nor_wipes(daemon, emit, tmp_path, step_s):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    pids = []

    def leave_a_file(recorder):
        pids.append(emit(1))
        recorder.rotate()

    for _ in range(2):
        recorder = daemon(*MARKS, store=tmp_path / "store", wrapper=wrapper)
        leave_a_file(recorder)
        orders.wall_step_s += step_s
        leave_a_file(recorder)
        leave_a_file(recorder)
        files = recorder.stop()

    assert 8 <= len(files) <= 10  # a step begins a file too, unless a rotation comes first
    assert [sample.pid for sample in samples_in(files) if sample.pid in pids] == pids


def test_a_budget_too_small_for_any_file_is_refused(tmp_path):
    result = run(PERFRECD, "--check", "--output", tmp_path, "--keep", "1K", check=False)

    assert result.returncode == 2 and "below the least" in result.stderr
