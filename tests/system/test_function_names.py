"""Every function has a name or bounds, and the same in perf as in perfrec. binutils judges them."""

import lzma
import re
import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from judge import TIMER, build_id, perf_of
from support.bundle import Bundle
from support.cli import folded, page_data, perfrec, perfrec_json
from support.machine import Cgroup, run
from support.recorders import Daemon
from support.workloads import SPIN
from test_symbol_store import StoredFile, entry

LONG = "_Z4scanIJ6ColumnILi0EE" + "".join(f"S0_ILi{number}EE" for number in range(1, 600)) + "EEvv"
RUST = "_RINvCs1234_5crate4workAhj4_EB2_.llvm.123"
SOURCE = r"""
#include <signal.h>
#include <string.h>
#define SPIN for (volatile int i = 0; i < 12000000; i++)
static void first(void) { SPIN; }
static void second(void) { SPIN; }
void sizeless(void);
__asm__(".text; .globl sizeless; .type sizeless, @function; sizeless: .cfi_startproc; mov $30000000, %ecx;"
        "1: dec %ecx; jnz 1b; ret; .cfi_endproc");
static void after_sizeless(void) { SPIN; }
void versioned_code(void) { SPIN; }
__asm__(".symver versioned_code, versioned@@V1, remove");
static void long_name(void) __asm__("LONG"), rust(void) __asm__("RUST");
static void long_name(void) { SPIN; }
static void rust(void) { SPIN; }
static void handler(int number) { SPIN; }
int main(int argc, char **argv)
{
        first(), second(), sizeless(), after_sizeless(), versioned_code(), long_name(), rust();
        signal(SIGUSR1, handler);
        return raise(SIGUSR1) + !strlen(argv[0]);
}
""".replace("LONG", LONG).replace("RUST", RUST)
HIDDEN = ("first", "second", "after_sizeless", LONG, RUST, "handler")
TIERS = {"whole": (), "names": ("--symbol-file-size", "4K")}


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


def readable(name):
    if name == RUST:
        return "crate::work::<[u8; 4]>"
    return run("c++filt", "-p", "--no-recurse-limit", name).stdout.strip()


def build(path, *flags):
    path.parent.mkdir(exist_ok=True)
    (path.parent / "versions").write_text("V1 { global: versioned; sizeless; };")
    (path.parent / "a.c").write_text(SOURCE)
    run("gcc", "-O0", "-fno-toplevel-reorder", "-rdynamic", "-Wl,--build-id=uuid",
        f"-Wl,--version-script={path.parent}/versions", *flags, "-o", path, path.parent / "a.c")
    return path


def addresses(path):
    return {name: int(start, 16) for start, name in re.findall(r"^(\w+) [tT] (.*)", run("nm", path).stdout, re.M)}


def add_debugdata(program, full, damage=lambda packed: packed):
    run("objcopy", "--only-keep-debug", "--strip-symbol=sizeless", full, f"{full}.mini")
    Path(f"{full}.xz").write_bytes(damage(lzma.compress(Path(f"{full}.mini").read_bytes())))
    run("objcopy", "--add-section", f".gnu_debugdata={full}.xz", program)


class Scene:
    """Programs of one source, each with the names that its busy functions must have."""

    def __init__(self, folder):
        self.folder, self.expected, self.files = folder, {}, {}
        for kind in ("full", "stripped", "mini", "damaged", "static", "debug-frame"):
            flags = {"static": ["-static"], "debug-frame": ["-g", "-fno-asynchronous-unwind-tables"]}.get(kind, [])
            full = build(folder / "built" / kind, *flags)
            program = shutil.copy(full, folder / kind)
            if kind != "full":
                run("strip", "--keep-section=.debug_frame", program)
            if kind in ("mini", "damaged"):
                add_debugdata(program, full, *[lambda packed: packed[:-40] + bytes(40)] * (kind == "damaged"))

            starts = {name.partition("@")[0]: start for name, start in addresses(full).items()}
            self.expected[kind] = {
                readable(name) if kind in ("full", "mini") or (name not in HIDDEN and kind != "static")
                else f"{kind}+{starts[name]:#x}" for name in (*HIDDEN, "sizeless", "versioned")}

        for tier, flags in TIERS.items():
            with closing(Cgroup()) as cgroup, closing(
                    Daemon(folder / tier, *TIMER, "--call-graph", "fp", "-G", cgroup.path, *flags)) as daemon:
                for kind in self.expected:
                    run(*cgroup.wrap(folder / kind))
                run(*cgroup.wrap(SPIN, 60, "vdso"))
                [self.files[tier]] = daemon.stop()
            assert entry(folder / tier, build_id(folder / "stripped")).exists() == (tier == "whole")

        # This one takes the programs from the disk.
        perfrec("dump", "--bundle", self.files["names"], "-o", folder / "bundle.tar.zst")
        self.bundle = Bundle(folder / "bundle.tar.zst", folder / "bundle")
        for kind in self.expected:
            (folder / kind).unlink()


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return Scene(tmp_path_factory.mktemp("scene"))


def by_perfrec(binary, *arguments):
    rows = perfrec_json("report", "--no-inline", "--limit", "none", *arguments)["events"][0]["functions"]
    return +Counter({row["name"]: row["self"]["samples"] for row in rows if row["binary"] == binary})


def by_perf(binary, samples):
    return Counter(sample.symbols[0] for sample in samples if Path(sample.stack[0].dso).name == binary)


def assert_busy(counts, expected):
    assert set(counts) >= expected
    assert sum(counts[name] for name in expected) >= 0.9 * counts.total()


@pytest.mark.parametrize("version", ["stock", pytest.param("new", marks=pytest.mark.extended)])
@pytest.mark.parametrize("tier", TIERS)
def test_perf_and_perfrec_name_each_function_alike(scene, tier, version):
    samples = StoredFile(scene.files[tier], program=perf_of(version)).samples("stack")
    for kind, expected in scene.expected.items():
        ours, theirs = by_perfrec(kind, scene.files[tier]), by_perf(kind, samples)
        assert_busy(ours, expected)
        # The start-up code of the compiler has no bounds.
        assert ours.pop(f"[{kind}]", 0) == theirs.pop("[unknown]", 0)
        assert ours == theirs

    in_vdso = by_perf("[vdso]", samples)
    assert in_vdso and "[unknown]" not in in_vdso and in_vdso == by_perfrec("[vdso]", scene.files[tier])


def test_a_bundle_has_the_same_names(scene):
    samples = scene.bundle.samples("stack")
    for kind, expected in scene.expected.items():
        assert_busy(by_perf(kind, samples), expected)
        assert_busy(by_perfrec(kind, scene.folder / "bundle.tar.zst"), expected)


@pytest.mark.parametrize("tier", TIERS)
def test_the_linkers_names_are_kept_and_long_ones_are_whole(scene, tier, tmp_path):
    path = scene.files[tier]
    assert set(by_perfrec("full", path, "--no-demangle")) >= {LONG, RUST}
    assert len(readable(LONG)) > 7000 and readable(LONG) in perfrec("report", "--limit", "none", path).stdout
    assert readable(LONG) in {name for name, *_ in page_data(path)["frames"]}


@pytest.mark.parametrize("tier", TIERS)
def test_the_signal_trampoline_is_named_without_a_symbol(scene, tier):
    handler = f"static+{addresses(scene.folder / 'built/static')['handler']:#x}"
    callers = {stack.split(";")[-2] for stack in folded(scene.files[tier]) if stack.endswith(handler)}
    assert callers == {"__restore_rt"}
    assert {sample.symbols[1] for sample in StoredFile(scene.files[tier]).samples("stack")
            if sample.symbols[0] == handler} == {"__restore_rt"}


@pytest.mark.parametrize("tier", TIERS)
def test_a_debug_file_names_the_bounds_later(scene, tier, tmp_path):
    path, full = scene.files[tier], scene.folder / "built/stripped"
    note = f"Names are missing for {scene.folder}/stripped .* it is stripped.*DEBUGINFOD_URLS.*{build_id(full)}"
    assert re.search(note, perfrec("report", path).stdout)
    assert f"{scene.folder}/full" not in perfrec("report", path).stdout

    debug = scene.folder / "stripped.debug"
    run("objcopy", "--only-keep-debug", full, debug)
    installed = tmp_path / ".build-id" / build_id(full)[:2] / f"{build_id(full)[2:]}.debug"
    installed.parent.mkdir(parents=True)
    shutil.copy(debug, installed)
    try:
        assert_busy(by_perfrec("stripped", path), scene.expected["full"])
        assert not re.search(note, perfrec("report", path).stdout)
    finally:
        debug.unlink()

    class WithDebugFile(StoredFile):
        def execute(self, *command):
            return super().execute(*command, "--symfs", tmp_path / "root")

    def seen():
        return set(by_perf("stripped", WithDebugFile(path).samples("stack")))

    (tmp_path / "root").mkdir()
    (tmp_path / "root/.debug").symlink_to(scene.folder / tier / "symbols")
    assert seen() >= scene.expected["stripped"]
    shutil.copytree(tmp_path / ".build-id", tmp_path / "root/usr/lib/debug/.build-id")
    assert seen() >= {"first", "second", "handler"} and not any("+0x" in name for name in seen())


def test_stubs_are_named_as_objdump_names_them(scene):
    for kind in ("stripped", "static"):
        full = scene.folder / "built" / kind
        table = run("readelf", "--syms", "--wide", entry(scene.folder / "names", build_id(full), "debug")).stdout
        ours = {int(start, 16): name for start, name in re.findall(r": (\w+) .* (\S+@plt)$", table, re.M)}
        if kind == "static":
            choosers = re.findall(r"IRELATIVE? +(\w+)", run("readelf", "--relocs", "--wide", full).stdout)
            assert choosers and sorted(ours.values()) == sorted(f"*ABS*+0x{start}@plt" for start in choosers)
        else:
            labels = re.findall(r"^(\w+) <(\w+@plt)>:", run("objdump", "-d", full).stdout, re.M)
            assert labels and ours == {int(start, 16): name for start, name in labels}


def test_stubs_that_perf_cannot_place_are_named_in_a_whole_copy(secluded, tmp_path):
    (tmp_path / "a.c").write_text("int abs(int); int main(void) { for (int i = 0; i < 90000000; i++) abs(i); }")
    run("gcc", "-fno-builtin", "-fcf-protection", "-Wl,-z,ibtplt", "-o", tmp_path / "app", tmp_path / "a.c")
    recorder = secluded(*TIMER)
    run(tmp_path / "app")
    [path] = recorder.stop()

    table = run("readelf", "--syms", entry(recorder.store, build_id(tmp_path / "app"))).stdout
    assert "abs@plt" in table
    assert by_perf("app", StoredFile(path).samples("stack")) == by_perfrec("app", path)


def test_a_copy_with_our_table_is_still_the_program(scene, tmp_path):
    full = scene.folder / "built/stripped"
    copy = shutil.copy(entry(scene.folder / "whole", build_id(full)), tmp_path / "copy")
    copy.chmod(0o700)
    run(copy)
    assert run("readelf", "--all", copy).stderr == ""
    code = run("objdump", "-d", copy)
    assert code.stderr == "" and f"<stripped+{addresses(full)['first']:#x}>:" in code.stdout


def test_bounds_are_compared_only_within_one_build(secluded, tmp_path):
    recorder = secluded(*TIMER)
    for flags in ([], ["-falign-functions=256", "-O1"]):
        run(build(tmp_path / str(len(flags)) / "app", "-s", *flags))
        recorder.rotate()
    old, new = recorder.stop()[:2]

    def compared(*files):
        report = perfrec_json("report", files[0], "--diff", files[1], "--limit", "none")
        names = {row["name"] for row in report["events"][0]["functions"] if row["binary"] == "app"}
        return names, any("functions of app that have no symbol" in note for note in report["notes"])

    names, is_noted = compared(new, old)
    assert is_noted and names >= {"[app]", "versioned"} and not any("+0x" in name for name in names)
    names, is_noted = compared(old, old)
    assert not is_noted and sum("+0x" in name for name in names) >= len(HIDDEN)
