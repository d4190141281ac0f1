"""What perfrec takes from the paths in a recording, where the store lacks it, and what a stalled mount costs."""

import gzip
import os
import shutil
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from judge import build_id
from support.bundle import Bundle
from support.cli import PERFREC, folded, perfrec
from support.machine import PATIENCE_S, Cgroup, run, wait_until, words
from support.recorders import Daemon
from support.shipper import Site, name as file_name
from support.stall_fs import StallFs
from support.workloads import ALPHA, BETA, DELTA, GAMMA, MARKS, Actor

REMOTE = {"alpha": ALPHA, "beta": BETA, "gamma": GAMMA}
ALL_NAMES = {"work_alpha", "work_beta", "work_gamma", "work_delta"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Three programs on a FUSE mount, and one beside it."""
    if not os.path.exists("/dev/fuse"):
        pytest.skip("this machine has no FUSE")
    top = tmp_path_factory.mktemp("paths")
    with closing(StallFs(top / "a mount")) as fuse, closing(Cgroup()) as cgroup:
        for name, program in REMOTE.items():
            shutil.copy(program, fuse.source / name)
        local = shutil.copy(DELTA, top / "delta")
        with closing(Daemon(top / "store", *MARKS, "-G", cgroup.path)) as recorder:
            for path in [*(fuse.path / name for name in REMOTE), local]:
                with closing(Actor(*cgroup.wrap(path))) as actor:
                    actor.do("mark")
                    stored = entry(recorder.store, path)
                    recorder.wait_until(lambda: any(stored.glob("*")), "its symbols")
            recorder.stop()
        yield SimpleNamespace(fuse=fuse, store=recorder.store, local=local)


def entry(store, program):
    text = build_id(program)
    return store / "symbols/.build-id" / text[:2] / text[2:]


@pytest.fixture
def bare(recorded, tmp_path):
    """The store without the four programs."""
    store = shutil.copytree(recorded.store, tmp_path / "store")
    for program in [*REMOTE.values(), DELTA]:
        shutil.rmtree(entry(store, program))
    return store


@pytest.fixture
def local(recorded):
    """The local program's path, to be changed."""
    recorded.local.unlink()
    yield recorded.local
    for path in recorded.local.parent.glob("delta*"):
        path.unlink()
    shutil.copy(DELTA, recorded.local)


def names_in(stacks):
    return {name for stack in stacks for name in stack.split(";") if name.startswith("work_")}


def finish(*arguments):
    """Its output, once the pipe has no writer left and it is reaped."""
    process = subprocess.Popen(words([PERFREC, *arguments]), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                               text=True, errors="replace")
    output = process.communicate(timeout=PATIENCE_S)[0]
    assert process.returncode == 0, output
    return output


def test_a_mount_that_answers_gives_names(bare):
    assert names_in(folded(bare)) == ALL_NAMES


@pytest.mark.parametrize("verb", [
    ("report",),
    ("dump", "--bundle", "-o", "out"),
    pytest.param(("dump", "-o", "out"), marks=pytest.mark.extended),
    pytest.param(("flamegraph", "-o", "out"), marks=pytest.mark.extended),
    pytest.param(("export", "--format", "folded"), marks=pytest.mark.extended),
], ids=" ".join)
def test_a_stalled_mount_is_asked_once_and_costs_only_its_own_names(recorded, bare, tmp_path, monkeypatch, verb):
    monkeypatch.chdir(tmp_path)
    n_held = len(recorded.fuse.held())
    with recorded.fuse.stalled():
        output = finish(*verb, bare)

    assert len(recorded.fuse.held()) == n_held + 1
    assert f"The mount {recorded.fuse.path} does not answer" in output
    notes = [line for line in output.splitlines() if "Names are missing" in line and "does not answer" in line]
    assert [sum(f"/{name} " in note for note in notes) for name in REMOTE] == [1, 1, 1]
    assert f"missing for {recorded.local}" not in output


@pytest.mark.extended
def test_a_stalled_mount_does_not_stop_the_shipper(recorded, bare, tmp_path):
    site = Site(tmp_path)
    with recorded.fuse.stalled():
        assert "does not answer" in finish(*site.command, "--once", "--pprof")
    assert len(list(site.bucket.glob("date=*/*/default/*.pb.gz"))) == 1


@pytest.mark.extended
def test_a_running_shipper_waits_once_and_asks_again_when_the_mount_is_back(recorded, bare, tmp_path, own):
    site = Site(tmp_path)
    [original] = bare.glob("default/*.perf.data")
    n_held = len(recorded.fuse.held())

    def ship(second):
        site.put(f"default/{file_name(second)}", original.read_bytes())
        pattern = "date=*/*/default/" + file_name(second).replace("perf.data", "pb.gz")
        shipper.wait_until(lambda: any(site.bucket.glob(pattern)), "the profile")
        return gzip.decompress(next(site.bucket.glob(pattern)).read_bytes())

    with recorded.fuse.stalled():
        shipper = own(site.start("--pprof"))
        profiles = [ship(0), ship(1)]
    assert [(b"work_delta" in one, b"work_alpha" in one) for one in profiles] == [(True, False)] * 2
    [child] = recorded.fuse.held()[n_held:]
    wait_until(lambda: run("ps", "-o", "state=", child, check=False).stdout.strip() in ("", "Z"), "its end")
    assert b"work_alpha" in ship(2)


@pytest.mark.extended
def test_a_link_or_a_home_leads_to_the_stalled_mount(recorded, bare, local, monkeypatch):
    local.symlink_to(f"../{local.parent.name}/./a mount//mount/delta")
    with recorded.fuse.stalled():
        assert "does not answer" in finish("report", "--comm", "delta", bare)
        local.unlink()
        local.symlink_to(DELTA)
        monkeypatch.setenv("HOME", str(recorded.fuse.path))
        assert "work_delta" in finish("report", "--comm", "delta", bare)


@pytest.mark.extended
def test_an_overlay_has_the_stalled_mount_as_a_layer(recorded, bare, local, tmp_path):
    merged = tmp_path / "merged"
    merged.mkdir()
    run("mount", "-t", "overlay", "-o", f"lowerdir={recorded.fuse.path}:{bare}", "none", merged)
    local.symlink_to(merged / "delta")
    try:
        with recorded.fuse.stalled():
            assert f"The mount {merged} does not answer" in finish("report", "--comm", "delta", bare)
    finally:
        run("umount", "--lazy", merged)


def test_a_path_is_left_alone_if_the_store_has_the_names(recorded):
    n_held = len(recorded.fuse.held())
    with recorded.fuse.stalled():
        output = finish("report", recorded.store)

    assert all(name in output for name in ALL_NAMES)
    assert len(recorded.fuse.held()) == n_held


def bundled(store, tmp_path):
    perfrec("dump", "--bundle", "-o", tmp_path / "out.tar.zst", store)
    return Bundle(tmp_path / "out.tar.zst", tmp_path / "unpacked")


def test_a_bundle_takes_from_the_disk_what_the_store_lacks(bare, local, tmp_path):
    run("objcopy", "--only-keep-debug", DELTA, f"{local}.debug")
    run("strip", "-o", local, DELTA)
    entry(bare, ALPHA).mkdir(parents=True)
    (entry(bare, ALPHA) / "elf").touch()
    bundle = bundled(bare, tmp_path)

    assert (entry(bundle.folder, ALPHA) / "elf").read_bytes() == ALPHA.read_bytes()
    # Behind the header, a stripped binary is whole, and a table of its functions follows.
    assert (entry(bundle.folder, DELTA) / "elf").read_bytes()[64:].startswith(local.read_bytes()[64:])
    assert (entry(bundle.folder, DELTA) / "debug").read_bytes() == local.with_suffix(".debug").read_bytes()
    assert str(local.parent) not in (bundle.folder / "NOTES").read_text()
    local.unlink()
    local.with_suffix(".debug").unlink()
    assert names_in(";".join(sample.symbols) for sample in bundle.samples("stack")) == ALL_NAMES


@pytest.mark.parametrize("make", [lambda path: shutil.copy(ALPHA, path), os.mkfifo], ids=["other-id", "fifo"])
def test_a_bundle_takes_nothing_else_that_is_at_the_path(bare, local, tmp_path, make):
    make(local)
    bundle = bundled(bare, tmp_path)

    assert build_id(DELTA) not in bundle.stored_ids()
    assert f"Names are missing for {local}" in (bundle.folder / "NOTES").read_text()


def test_a_bundle_leaves_out_what_would_get_it_refused(bare, local, tmp_path):
    os.truncate(shutil.copy(DELTA, local), 1 << 40)
    bundle = bundled(bare, tmp_path)

    assert f"The bundle has no room for {local}" in (bundle.folder / "NOTES").read_text()
    assert names_in(folded(tmp_path / "out.tar.zst")) == ALL_NAMES
