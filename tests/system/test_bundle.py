"""Bundles, and what the symbol store keeps of the kernel."""

import io
import os
import re
import shutil
import tarfile
from contextlib import closing

import pytest

from judge import TIMER
from support.bundle import Bundle, stored_ids
from support.cli import perfrec
from support.machine import Cgroup, run, wait_until
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import SPIN

FOREIGN_ID = "ab" * 20


def plant_entry(store, build_id, name="elf"):
    path = store / "symbols" / ".build-id" / build_id[:2] / build_id[2:] / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * 5000)
    return path


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with closing(Cgroup()) as cgroup, closing(Daemon(
            tmp_path_factory.mktemp("bundle") / "store", *TIMER, "-g", "-G", cgroup.path,
    )) as recorder:
        run(*cgroup.wrap(SPIN, 100, "kernel"))
        run(*cgroup.wrap(SPIN, 100, "vdso"))
        recorder.stop()
    return recorder.store


@pytest.fixture
def store(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "store")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    yield
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_bundle_has_what_it_needs_from_a_store_of_another_boot(store, tmp_path, scratch):
    [kallsyms] = store.glob("symbols/*/" + run("perf", "buildid-list", "--kernel").stdout.strip() + "/kallsyms")
    moved = re.sub(r"(?m)^\w+", lambda match: f"{int(match[0], 16) - 0x600000:016x}", kallsyms.read_text())
    kallsyms.write_text(moved.replace(" vfs_read\n", " stored_vfs_read\n"))
    plant_entry(store, FOREIGN_ID)
    path = tmp_path / "out.tar.zst"
    perfrec("dump", "--bundle", "--comm", "spin", "-o", path, store)

    bundle = Bundle(path, tmp_path / "unpacked")
    listed = {name: build_id for build_id, name in PerfFile(bundle.path).build_ids()}
    assert {listed["[vdso]"], listed["[kernel.kallsyms]"]} <= bundle.stored_ids()
    assert bundle.stored_ids() == set(listed.values()) & stored_ids(store / "symbols")
    samples = bundle.samples("stack")
    assert sum("stored_vfs_read" in sample.symbols for sample in samples) >= 10
    [vdso] = bundle.folder.glob("symbols/.build-id/*/*/vdso")
    assert "clock_gettime" in run("nm", "--dynamic", vdso).stdout

    perfrec("dump", "-o", tmp_path / "again.data", path)
    assert len(PerfFile(tmp_path / "again.data").samples()) == len(samples)


def pack(path, *members):
    with tarfile.open(path.with_suffix(""), "w") as archive:
        for name, kind, content in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if kind == tarfile.REGTYPE:
                member.size = len(content)
            else:
                member.linkname, content = content, b""
            archive.addfile(member, io.BytesIO(content))
    run("zstd", "--quiet", path.with_suffix(""))
    return path


def test_a_bundle_writes_nothing_outside_its_folder(recorded, tmp_path, scratch):
    outside = tmp_path / "outside"
    outside.mkdir()
    data = min((recorded / "default").iterdir()).read_bytes()
    path = pack(tmp_path / "odd.tar.zst", ("b/symbols", tarfile.SYMTYPE, str(outside)),
                ("b/symbols/.build-id/ab/cd/elf", tarfile.REGTYPE, b"x"), (f"{outside}/a", tarfile.REGTYPE, b"x"),
                ("../../outside/perf.data", tarfile.REGTYPE, data))
    perfrec("dump", "-o", tmp_path / "out", path)
    assert list(outside.iterdir()) == []


def test_bad_bundles_are_refused_with_the_cause(tmp_path, scratch):
    def refusal(path):
        return perfrec("dump", "-o", tmp_path / "out", path, status=1).stderr

    huge = tarfile.TarInfo("b/perf.data")
    huge.size = 1 << 30
    (tmp_path / "huge").write_bytes(huge.tobuf() + bytes(1 << 20))
    run("zstd", "--quiet", tmp_path / "huge")
    assert "unpacks to more than" in refusal(tmp_path / "huge.zst")
    assert "has no perf.data" in refusal(pack(tmp_path / "other.tar.zst", ("a", tarfile.REGTYPE, b"x")))
    newer = pack(tmp_path / "new.tar.zst", ("b/VERSION", tarfile.REGTYPE, b"perfrec bundle 2\n"))
    assert "version" in refusal(newer)
    short = pack(tmp_path / "short.tar.zst", ("b/perf.data", tarfile.REGTYPE, os.urandom(1 << 20)))
    os.truncate(short, 1 << 19)
    assert "damaged" in refusal(short)


def test_an_entry_leaves_with_the_last_file_that_needs_it(daemon, store, cgroup):
    [spin_id] = {build_id for path in (store / "default").iterdir() for build_id, name in PerfFile(path).build_ids()
                 if name == str(SPIN)}
    needed = plant_entry(store, spin_id)
    (store / "captures").mkdir(exist_ok=True)
    (store / "default").rename(store / "captures" / "old")
    notes = plant_entry(store, FOREIGN_ID, "notes")

    def restart_and_collect():
        unneeded = plant_entry(store, FOREIGN_ID)
        recorder = daemon("-e", "cpu-clock", "-G", cgroup.path, store=store)
        wait_until(lambda: recorder.rotate() or not unneeded.exists(), "a collection")
        recorder.stop()

    restart_and_collect()
    assert needed.exists()
    shutil.rmtree(store / "captures" / "old")
    restart_and_collect()
    assert not needed.parent.exists() and notes.exists()
