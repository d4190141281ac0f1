"""perfrec report and export --format folded, and the names that they give."""

import functools
import http.server
import random
import re
import shutil
import threading
from collections import Counter
from contextlib import closing

import pytest

from judge import TIMER, recorded_by_perf
from support.cli import folded, perfrec, perfrec_json
from support.machine import Cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import SPIN

SOURCE = r"""
#include <sys/prctl.h>
#include <unistd.h>
static inline __attribute__((always_inline)) void inlined(void) { for (volatile int i = 0; i < 8000000; i++); }
#define FUNCTION(name, symbol) void name(void) __asm__(symbol); void name(void) { inlined(); }
FUNCTION(cxx, "_ZN5space4workEi")
FUNCTION(legacy, "_ZN5crate3old17h0123456789abcdefE")
FUNCTION(v0, "_RNvCs1234_5crate3new")
void last(void) { inlined(); _exit(0); }
__attribute__((noreturn)) void ends_in_call(void) { last(); __builtin_unreachable(); }
int main(void) { prctl(PR_SET_NAME, "a;b\nc"); cxx(); legacy(); v0(); ends_in_call(); }
"""
NAMES = {"space::work", "crate::old", "crate::new", "last"}


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


def record(path, *command, flags=("-e", "cpu-clock")):
    return recorded_by_perf(path, "--buildid-mmap", "-F", 4000, *flags, *command)


class Gone:
    """A recording of a program whose path now holds another build, with other names at the same addresses."""

    def __init__(self, folder):
        self.program, path = folder / "kept", folder / "program"
        (folder / "a.c").write_text(SOURCE)
        run("gcc", "-g", "-O0", "-Wl,--build-id", "-o", path, folder / "a.c")
        self.file = record(folder / "perf.data", path)
        self.id = re.findall(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[0]
        path.rename(self.program)
        run("gcc", "-g", "-O0", "-Wl,--build-id", "-Dlast=fake", "-o", path, folder / "a.c")

    def store(self, folder, name="elf"):
        path = folder / ".build-id" / self.id[:2] / self.id[2:] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(self.program, path)


@pytest.fixture(scope="module")
def gone(tmp_path_factory):
    return Gone(tmp_path_factory.mktemp("gone"))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    store = tmp_path_factory.mktemp("ours") / "store"
    with closing(Cgroup()) as cgroup, closing(Daemon(store, *TIMER, "-G", cgroup.path)) as daemon:
        run(*cgroup.wrap(SPIN, 300))
        run(*cgroup.wrap(SPIN, 30, "kernel"))
        return daemon.stop()[0]


def functions(*arguments):
    return perfrec_json("report", *arguments)["events"][0]["functions"]


def names(*arguments):
    return {row["name"] for row in functions(*arguments) if row["binary"] == "program" and row["known"]}


@pytest.mark.parametrize("whose", ["ours", "perf's"])
def test_counts_agree_with_perf(whose, ours, tmp_path):
    path = ours if whose == "ours" else record(tmp_path / "perf.data", SPIN, 300)
    binaries = {"spin", "[kernel.kallsyms]"}
    theirs = Counter()
    for (binary, symbol), count in PerfFile(path).report("dso", "sym").items():
        name = re.sub(r"^\[.\] ", "", symbol)
        if binary in binaries and not name.startswith("0x") and "@plt" not in name:
            theirs[binary, name] += count
    mine = Counter({(row["binary"], row["name"]): row["self"]["samples"] for row in functions(path)
                    if row["binary"] in binaries and row["known"] and "@plt" not in row["name"]})
    assert any(binary == "spin" for binary, _ in theirs)
    assert +mine == theirs


def test_a_successor_at_the_path_gives_no_names(gone):
    assert names(gone.file) == set()
    assert perfrec_json("report", gone.file)["events"][0]["unknown_samples"] > 0


def test_symbols_are_found_by_flag_beside_the_file_and_in_perfs_cache(gone, tmp_path, monkeypatch):
    gone.store(tmp_path / "symbols")
    assert names(gone.file, "--symbols", tmp_path / "symbols") >= NAMES
    assert names(shutil.copy(gone.file, tmp_path)) >= NAMES
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "symbols"))
    assert names(gone.file) >= NAMES
    assert "_ZN5space4workEi" in names(gone.file, "--no-demangle")


def test_a_semicolon_and_its_spelling_are_two_names(tmp_path):
    programs = [shutil.copy(SPIN, tmp_path / name) for name in ("a;b", r"a\x3bb")]
    file = record(tmp_path / "perf.data", "sh", "-c", '"$0" 30 && "$1" 30', *programs)
    assert {stack.split(";")[0] for stack in folded(file)} >= {r"a\x3bb", r"a\x5cx3bb"}


def test_stacks_have_inlined_frames_true_callers_and_safe_names(gone, tmp_path):
    run("strip", gone.store(tmp_path))
    gone.store(tmp_path, "debug")
    stacks = folded(gone.file, "--symbols", tmp_path)
    assert any(re.fullmatch(r"a\\x3bb\\x0ac;.*main;ends_in_call;last;inlined", stack) for stack in stacks)
    assert sum(stacks.values()) == perfrec_json("info", gone.file)["samples"]
    assert not any("inlined" in stack for stack in folded(gone.file, "--symbols", tmp_path, "--no-inline"))


def test_debuginfod(gone, tmp_path, monkeypatch):
    served = tmp_path / "buildid" / gone.id
    served.mkdir(parents=True)
    run("strip", "-o", served / "executable", gone.program)
    run("objcopy", "--only-keep-debug", gone.program, served / "debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            assert names(gone.file) >= NAMES
        finally:
            server.shutdown()


def test_a_damaged_binary_costs_no_sample(gone, tmp_path):
    path, sound, chance = gone.store(tmp_path), gone.program.read_bytes(), random.Random(1)
    n_samples = perfrec_json("info", gone.file)["samples"]
    for attempt in range(8):
        content = bytearray(sound[:len(sound) // 2] if attempt == 0 else sound)
        for _ in range(40):
            content[-chance.randrange(1, 5000)] = chance.randrange(256)
        path.write_bytes(content)
        assert sum(folded(gone.file, "--symbols", tmp_path).values()) == n_samples


def test_groups_add_up_and_events_do_not(tmp_path):
    path = record(tmp_path / "perf.data", SPIN, 50, flags=("-e", "cpu-clock,page-faults"))
    events = perfrec_json("report", path, "--group-by", "binary")["events"]
    assert [event["unit"] for event in events] == ["nanoseconds", "count"]
    for event in events:
        assert sum(group["self"]["samples"] for group in event["groups"]) == event["samples"]
    assert sum(folded(path).values()) == events[0]["samples"]


def test_diff_against_a_file_and_a_window(gone, ours, tmp_path):
    gone.store(tmp_path)
    rows = {row["name"]: row for row in functions(ours, "--diff", gone.file, "--symbols", tmp_path)}
    assert rows["space::work"]["self"]["samples"] == 0 < rows["space::work"]["baseline"]["self"]["samples"]
    assert all(row["self"] == row["baseline"]["self"] for row in functions(ours, "--diff", "-1h..now"))
    assert "--diff" in perfrec("report", ours, "--diff", "-3h..-2h", status=1).stderr


def test_an_input_is_not_overwritten(gone):
    assert "is an input" in perfrec("export", "--format", "folded", gone.file, "-o", gone.file, status=2).stderr


def test_one_chain_gets_the_names_of_what_was_mapped_each_time(tmp_path):
    (tmp_path / "plugin.c").write_text("void WORK(void) { for (volatile int i = 0; i < 30000000; i++); }")
    (tmp_path / "host.c").write_text(r"""
        #include <dlfcn.h>
        #include <stdio.h>
        int main(int argc, char **argv) {
            for (int i = 1; i < argc; i += 2) {
                void *plugin = dlopen(argv[i], RTLD_NOW), (*work)(void) = dlsym(plugin, argv[i + 1]);
                printf("%p\n", work);
                work();
                dlclose(plugin);
            }
        }""")
    run("gcc", "-o", tmp_path / "host", tmp_path / "host.c")
    for name in ("one", "two"):
        run("gcc", "-shared", "-fPIC", f"-DWORK={name}", "-o", tmp_path / name, tmp_path / "plugin.c")
    path = record(tmp_path / "data", "sh", "-c", '"$@" >"$0"', tmp_path / "addresses", tmp_path / "host",
                  tmp_path / "one", "one", tmp_path / "two", "two")
    assert len(set((tmp_path / "addresses").read_text().split())) == 1

    expected = Counter(PerfFile(path).ask("script", "-G", "-F", "ip,sym").split())
    [event] = perfrec_json("report", path)["events"]
    found = {row["name"]: row["self"]["samples"] for row in event["functions"]}
    assert found["one"] == expected["one"] > 0 and found["two"] == expected["two"] > 0
