"""Lines and inlined functions from DWARF in each of its forms, judged by llvm-symbolizer."""

import os
import random
import re
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from judge import perf_of
from support.churn import allocated_bytes
from support.cli import folded, perfrec
from support.debuginfo import build_id_of, by_llvm, by_perfrec, code_addresses, write_samples
from support.machine import Cgroup, run
from support.recorders import Daemon
from support.stall_fs import StallFs

pytestmark = pytest.mark.extended

HEADER = """
#include <algorithm>
namespace shop {
template <typename T> struct Till {
        __attribute__((always_inline)) void count_the_coins(T n) { for (volatile T i = 0; i < n;) i = i + 1; }
};
}
void tidy(int *items, int n);
"""
SOURCES = {
    "main.cc": "int main(int n, char **) { int a[99] = { n }; shop::Till<int>().count_the_coins(n * 50000000); "
               "std::sort(a, a + n, [](int x, int y) { return x > y; }); tidy(a, n); }\n"
               "void unused(long *a, int n) { std::sort(a, a + n); }",
    "tidy.cc": "void tidy(int *a, int n) { shop::Till<int>().count_the_coins(n); std::sort(a, a + n); }",
}
INLINED = "shop::Till<int>::count_the_coins"


def build(folder, *command):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in SOURCES.items():
        (folder / name).write_text(HEADER + text)
    run("env", "-C", folder, *command, "-O2", "-g", "-ffunction-sections", "-c", *SOURCES)
    run("env", "-C", folder, *command, "-O2", "-g", "-Wl,--build-id,--gc-sections", "-o", "app", "main.o", "tidy.o")
    return folder / "app"


def sample(program):
    """With what llvm-symbolizer says while all is in place."""
    addresses = code_addresses(program, 1500)
    expected = by_llvm(program, addresses)
    assert sum(len(frames) > 2 for frames in expected.values()) > 20
    return write_samples(program.with_suffix(".data"), program, addresses), expected


def pack(program):
    run("env", "-C", program.parent, "llvm-dwp", "-e", program, "-o", f"{program}.dwp")
    for path in program.parent.glob("*.dwo"):
        path.unlink()


def share(program, *flags):
    """dwz needs two files with something in common."""
    twin = shutil.copy(program, f"{program}-twin")
    run("dwz", "-m", program.parent / "common", *flags, program, twin)
    assert b"count_the_coins" in (program.parent / "common").read_bytes()


def variant(program, path):
    """A copy with an id of its own."""
    path.parent.mkdir(parents=True)
    old, new = bytes.fromhex(build_id_of(program)), f"{path.name:.<20}".encode()
    path.write_bytes(program.read_bytes().replace(old, new))
    path.chmod(0o755)
    return path


def separate(program):
    run("objcopy", "--only-keep-debug", program, f"{program}.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", program)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), "g++")


@pytest.fixture
def plain(built, tmp_path):
    return shutil.copy2(built, tmp_path / "app")


@pytest.mark.parametrize("command", ["g++ -flto", "g++ -fuse-ld=gold -gdwarf-4", "clang++"])
def test_compilers(command, tmp_path):
    program = build(tmp_path, *command.split())
    recording, expected = sample(program)
    assert by_perfrec(recording, program) == expected


def test_go(tmp_path):
    (tmp_path / "main.go").write_text("package main\nfunc main() { println() }")
    run("go", "build", "-o", tmp_path / "app", tmp_path / "main.go")
    recording, expected = sample(tmp_path / "app")
    assert by_perfrec(recording, tmp_path / "app") == expected


@pytest.mark.parametrize("command", ["g++ -gdwarf-4", "g++ -gdwarf-5", "clang++ -gdwarf-4 -fsplit-dwarf-inlining",
                                     "clang++ -gdwarf-5"])
def test_split_units_where_they_were_built_beside_the_binary_and_packed(command, tmp_path):
    program = build(tmp_path / "build", *command.split(), "-gsplit-dwarf")
    recording, expected = sample(program)
    assert by_perfrec(recording, program) == expected

    moved = shutil.copytree(program.parent, tmp_path / "moved") / "app"
    # llvm-dwp 14 never finishes with gcc's DWARF 5.
    if command != "g++ -gdwarf-5":
        pack(program)
        assert by_perfrec(recording, program) == expected
    shutil.rmtree(program.parent)
    assert by_perfrec(write_samples(tmp_path / "moved.data", moved, list(expected)), moved) == expected


@pytest.mark.parametrize("packing", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections(packing, plain):
    recording, expected = sample(plain)
    run("objcopy", f"--compress-debug-sections={packing}", plain)
    assert b"count_the_coins" not in plain.read_bytes()
    assert by_perfrec(recording, plain) == expected


@pytest.mark.parametrize("flags", [[], ["--relative"], ["--dwarf-5"]], ids=["absolute", "relative", "sup"])
def test_dwz_and_never_another_common_file(flags, plain):
    recording, expected = sample(plain)
    share(plain, *flags)
    separate(plain)
    assert by_perfrec(recording, plain) == expected

    common = plain.parent / "common"
    identity = re.search(rb"common\0\x14?(.{19})", plain.with_suffix(".debug").read_bytes(), re.S)[1]
    common.write_bytes(common.read_bytes().replace(identity, identity[::-1]))
    found = by_perfrec(recording, plain)
    assert found != expected
    assert all(found[address][-1][1:3] == frames[-1][1:3] for address, frames in expected.items())


def test_a_split_unit_that_is_stale_a_fifo_or_on_a_stalled_mount_costs_only_its_inlining(tmp_path):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("this machine has no FUSE")
    with closing(StallFs(tmp_path / "fuse")) as fuse:
        program = build(tmp_path / "build", "g++", "-gsplit-dwarf",
                        f"-fdebug-prefix-map={tmp_path}/build={fuse.path}")
        recording = write_samples(tmp_path / "perf.data", program, code_addresses(program, 500))
        for name in ("main.dwo", "tidy.dwo"):
            (program.parent / name).rename(fuse.source / name)
        outer = folded(recording, "--no-inline")
        assert folded(recording) != outer

        os.mkfifo(program.parent / "main.dwo")
        os.mkfifo(f"{program}.dwp")
        shutil.copy(fuse.source / "main.dwo", program.parent / "tidy.dwo")
        with fuse.stalled():
            assert folded(recording) == outer


def test_damaged_dwarf_costs_no_name(plain):
    recording, _ = sample(plain)
    sound, names, chance = plain.read_bytes(), folded(recording, "--no-inline"), random.Random(1)
    sections = re.findall(r"\.debug_\w+ +\w+ +\w+ (\w+) (\w+)", run("readelf", "-SW", plain).stdout)
    assert len(sections) >= 5
    for offset, size in sections:
        content = bytearray(sound)
        for _ in range(30):
            content[int(offset, 16) + chance.randrange(int(size, 16))] = chance.randrange(256)
        plain.write_bytes(content)
        stacks = folded(recording)
        assert sum(stacks.values()) == sum(names.values())
        assert {stack.split(";")[1] for stack in stacks} == {stack.split(";")[1] for stack in names}


@pytest.fixture(scope="module", params=["dwarf", "tables", "none"])
def kept(request, tmp_path_factory, built):
    """Programs whose DWARF is in several files, which are gone. The bundle was made while they were there."""
    top = tmp_path_factory.mktemp("kept")
    apps = {name: top / "apps" / name / name for name in ("whole", "stripped", "sup", "packed")}
    for name, app in apps.items():
        if name == "packed":
            pack(build(app.parent, "g++", "-gsplit-dwarf", "-gdwarf-4").rename(app))
            continue
        share(variant(built, app), "--relative", *["--dwarf-5"] * (name == "sup"))
        if name != "whole":
            separate(app)
    ids = {name: build_id_of(app) for name, app in apps.items()}

    with closing(Cgroup()) as cgroup, closing(Daemon(top / "store", "-G", cgroup.path, "-F", 999, "--symbols",
                                                     request.param)) as daemon:
        for app in apps.values():
            run(*cgroup.wrap(app))
        perfrec("rotate", "--store", daemon.store)
        daemon.stop()
    perfrec("dump", "--store", daemon.store, "--bundle", "-o", top / "all.tar.zst")
    shutil.rmtree(top / "apps")
    return SimpleNamespace(store=daemon.store, bundle=top / "all.tar.zst", ids=ids, level=request.param)


def with_inlining(*arguments):
    return {stack.split(";")[0] for stack in folded(*arguments) if stack.endswith(f"main;{INLINED}")}


def in_bundle(kept):
    """A bundle takes a debug file from the disk only with its binary."""
    return {"whole", "packed"} if kept.level == "tables" else set(kept.ids)


def test_the_store_and_bundles_keep_all_parts(kept, tmp_path):
    assert with_inlining("--store", kept.store) == (set(kept.ids) if kept.level == "dwarf" else set())
    assert with_inlining(kept.bundle, "--store", tmp_path) == in_bundle(kept)


def test_perf_finds_the_common_file_in_a_bundle(kept, tmp_path):
    """perf 6.1 shows no inlined functions in such files, but the addr2line that it runs can be asked."""
    run("tar", "-C", tmp_path, "--strip-components=1", "-xf", kept.bundle)
    expected = in_bundle(kept) & {"whole", "stripped"}
    for name in expected:
        path = tmp_path / "symbols/.build-id" / kept.ids[name][:2] / kept.ids[name][2:] / "elf"
        path = path if name == "whole" else path.with_name("debug")
        assert "count_the_coins" in run("addr2line", "-fie", path, *map(hex, code_addresses(path, 500))).stdout

    text = run(perf_of("new"), "--buildid-dir", tmp_path / "symbols", "script", "--inline", "-F", "comm,ip,sym",
               "-i", tmp_path / "perf.data").stdout
    assert {sample.split()[0] for sample in text.split("\n\n") if "count_the_coins" in sample} >= expected


def test_all_parts_count_against_the_budget_and_go_before_any_name(built, daemon, cgroup, tmp_path):
    recorder = daemon("-G", cgroup.path, "-F", 999, "--symbols", "dwarf", "--keep", "48M")
    entries = []
    for i in range(6):
        app = variant(built, tmp_path / str(i) / f"app{i}")
        share(app)
        (tmp_path / "filling").write_bytes(bytes(4 << 20))
        run("objcopy", f"--add-section=.filling={tmp_path / 'filling'}", app.with_name("common"))
        entries.append(recorder.store / "symbols/.build-id" / build_id_of(app)[:2] / build_id_of(app)[2:])
        run(*cgroup.wrap(app))
        perfrec("rotate", "--store", recorder.store)
        shutil.rmtree(app.parent)
    recorder.stop()

    assert (entries[-1] / "dwz").exists() and [path.name for path in entries[0].iterdir()] == ["debug"]
    assert allocated_bytes(recorder.store / "symbols") <= 24 << 20
    assert {stack.split(";")[0] for stack in folded("--store", recorder.store) if ";main" in stack} >= {
        f"app{i}" for i in range(6)}


def test_a_bundle_takes_no_other_programs_package(plain, tmp_path):
    other = build(tmp_path / "other", "g++", "-gsplit-dwarf", "-gdwarf-4")
    pack(other)
    plain.with_suffix(".dwp").symlink_to(f"{other}.dwp")

    def packed(program):
        recording = write_samples(program.with_suffix(".data"), program, code_addresses(program, 10))
        perfrec("dump", "--bundle", recording, "-o", program.with_suffix(".tar.zst"))
        names = run("tar", "-tf", program.with_suffix(".tar.zst")).stdout.split()
        return {os.path.basename(name) for name in names if ".build-id" in name}

    assert (packed(plain), packed(other)) == ({"elf"}, {"elf", "elf.dwp"})
