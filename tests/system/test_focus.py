"""--focus and --ignore keep the same samples in every verb."""

import gzip
import json
import os
import re
import shutil
from collections import Counter

import pytest

from support.bundle import Bundle
from support.cli import folded, page_data, perfrec, perfrec_json
from support.machine import run
from support.made_store import Load, MadeStore
from support.perf import PerfFile
from test_language_frames import LOOP, Library, PerfWithStore, Recording, Table

STACKS = {"main;serve;parse;alloc": 8, "main;serve;parse;vfs_read_[k]": 4, "main;serve;render;alloc": 2,
          "main;collect_garbage": 5, "main;_ZN3Vec4sizeEv": 1}
NAMES = ["operator()", "operator*", "operator*=", "operator[]", "operator+", "Vec::operator*", "Vec::operator->*",
         "Vec::operator->", "Vec::operator<", "my_operator", "my_operator2", "[kernel.kallsyms]", "k", "s",
         "main.(*Conn).Read", "main.(*TCPConn).Read", "vector<char*>::at", "vector<char16_t>::at"]


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Each weight stands for 100 samples."""
    made = MadeStore(tmp_path_factory.mktemp("focus") / "store", 1_700_000_000)
    made.write(20, [Load("shop", 100, stacks=STACKS)], rate_hz=100, file_s=5)
    return made


def samples(*arguments):
    return perfrec_json("report", *arguments)["events"][0]["samples"]


def refusal(*arguments):
    return perfrec(*arguments, status=1).stderr.removeprefix("perfrec: ").rstrip()


@pytest.mark.parametrize("flags, leaves", [
    ("--focus parse", {"alloc": 800, "vfs_read": 400}),
    ("--ignore serve --ignore Vec::*", {"collect_garbage": 500}),
    ("--focus ren* --focus _ZN3Vec4sizeEv --focus parse --ignore vfs_*", {"alloc": 1000, "Vec::size": 100}),
])
def test_every_verb_keeps_the_same_samples(store, tmp_path, flags, leaves):
    chosen, count = (store.folder, *flags.split()), sum(leaves.values())
    stacks = folded(*chosen)
    found = Counter()
    for stack, n_samples in stacks.items():
        found[stack.rpartition(";")[2]] += n_samples
    assert found == leaves

    [event] = perfrec_json("report", *chosen)["events"]
    assert (event["samples"], event["selected_samples"]) == (count, 2000)
    assert event["cpus"] == pytest.approx(count / 2000)
    note = f"kept {count / 20:.2f}% of the selection's cpu-clock: {count} of 2000 samples"
    assert note in perfrec("report", *chosen).stdout

    rows = perfrec("export", "--format", "rows", *chosen)
    assert sum(json.loads(line)["samples"] for line in rows.stdout.splitlines()) == count
    assert f"{count} of 2000" in rows.stderr

    perfrec("export", "--format", "pprof", *chosen, "-o", tmp_path / "pprof")
    page = perfrec("flamegraph", *chosen, "-o", "-").stdout
    for name in ("vfs_read", "collect_garbage"):
        assert (name.encode() in gzip.decompress((tmp_path / "pprof").read_bytes())) == (name in leaves)
        assert (name in page) == (name in leaves)

    dump = tmp_path / "dump.data"
    assert f"{count} of 2000" in perfrec("dump", *chosen, "-o", dump).stderr
    assert f"OK, closed, {count} samples, 0 lost" in perfrec("verify", dump).stdout
    assert len(PerfWithStore(dump, symbols=store.symbols).samples()) == count
    assert folded(dump, "--symbols", store.symbols) == stacks
    perfrec("dump", "--bundle", *chosen, "-o", tmp_path / "bundle.tar.zst")
    assert folded(tmp_path / "bundle.tar.zst") == stacks
    assert len(Bundle(tmp_path / "bundle.tar.zst", tmp_path / "unpacked").samples()) == count


def test_both_sides_of_a_comparison_are_filtered(store, tmp_path):
    (tmp_path / "pairs").write_text("main;parse 10 30\nmain;parse;alloc 5 5\nmain;idle 85 65\n")
    windows = (store.folder, "--since", store.at(5), "--diff", f"..{store.at(5)}")

    for arguments, counts in ((windows, (900, 300)), ((tmp_path / "pairs",), (35, 15))):
        [event] = perfrec_json("report", *arguments, "--focus", "parse")["events"]
        assert (event["samples"], event["baseline"]["samples"]) == counts
        assert "Baseline: --focus kept" in perfrec("report", *arguments, "--focus", "parse").stdout
    assert ": 35 of 100\n" in perfrec("report", tmp_path / "pairs", "--focus", "parse").stdout


def test_what_a_recorded_baseline_lacks_is_new(tmp_path):
    made = MadeStore(tmp_path / "store", 1_700_000_000)
    made.write(30, [Load("shop", 100), Load("cron", 200, start_s=20, stacks={"main;backup": 1})], rate_hz=100,
               gaps=[(10, 15)])
    after = (made.folder, "--since", made.at(20))
    windows = (*after, "--diff", f"..{made.at(10)}")
    (tmp_path / "pairs").write_text("main;backup 0 1000\nmain;work 1000 1000\n")

    for arguments, value in (((*windows, "--comm", "cron"), 1), ((*windows, "--focus", "backup"), 1),
                             ((*windows, "--pid", "200", "--normalize"), 100),
                             ((tmp_path / "pairs", "--focus", "backup"), 100)):
        [event] = perfrec_json("report", *arguments)["events"]
        assert (event["samples"], event["baseline"]["samples"]) == (1000, 0)
        assert event["change"] == {"before": 0, "after": value, "difference": value, "ratio": None,
                                   "within_noise": False}
        for view in ((), ("--json",), ("--tree",), ("--callers", "backup")):
            text = perfrec("report", *arguments, *view).stdout
            assert not re.search(r"\b(nan|inf)\b", text) and re.search(r' new .* backup|"ratio": *null', text)
        page = page_data(*arguments)
        assert sum(page["before"]) == 0 and page["comparison"]["before"]["divisor"] > 0

    gap = f"{made.at(11)}..{made.at(14)}"
    assert refusal("report", *after, "--diff", gap, "--comm", "cron").startswith("--diff: ")
    shutil.rmtree(made.symbols)
    assert "Baseline: --focus cannot match where names are missing: in shop" in perfrec(
        "report", *windows, "--focus", "[cron]").stdout


def test_a_name_that_is_also_a_pattern_is_only_that_name(tmp_path):
    (tmp_path / "stacks").write_text("".join(f"{name} 1\n" for name in NAMES))

    def kept(word):
        [event] = perfrec_json("report", tmp_path / "stacks", "--focus", word)["events"]
        return {function["name"] for function in event["functions"]}

    assert {name: kept(name) for name in NAMES} == {name: {name} for name in NAMES} | {
        "operator*": {"operator*", "Vec::operator*"}}
    assert kept("operator?*") == set(NAMES[:5])
    assert kept("*operator*") == set(NAMES[:11])
    assert kept("my_operator*") == {"my_operator", "my_operator2"}
    assert kept("main.(*).Read") == kept("*Conn).Read") == {"main.(*Conn).Read", "main.(*TCPConn).Read"}
    assert kept("vector<*>::at") == set(NAMES[-2:])
    assert kept("[ks]*") == {"k", "s"}
    # It does not become a pattern where the name is absent.
    (tmp_path / "stacks").write_text("operator() 1\nk 1\n")
    assert samples(tmp_path / "stacks", "--ignore", "operator*", "--ignore", "[kernel.kallsyms]") == 2


def test_what_is_shown_of_a_stack_does_not_change_what_is_kept(tmp_path):
    recording = Recording(Library(tmp_path))
    python = recording.use(Table(tmp_path, 1))
    recording.sample("main", "PyObject_Vectorcall")
    recording.sample("main", "list_sort_impl")
    recording.sample("main", LOOP, python("outer"), "method_vectorcall", LOOP, python("inner"))
    recording.sample("main", LOOP, python("outer"))
    recording.sample("main", "_ZN9JavaCalls11call_helperEv")
    path = recording.write(tmp_path / "perf.data")

    for name, is_hidden in (("PyObject_Vectorcall", True), ("method_vectorcall", True), ("inner", False),
                            ("JavaCalls::call_helper", False), ("_ZN9JavaCalls11call_helperEv", False)):
        for flags in ((), ("--inline", "--runtime-frames"), ("--no-inline", "--no-demangle")):
            assert (samples(path, "--focus", name, *flags), samples(path, "--ignore", name, *flags)) == (1, 4)
        assert ("--inline and --runtime-frames" in perfrec("report", path, "--focus", name).stdout) == is_hidden
        assert "--inline and" not in perfrec("report", path, "--focus", name, "--inline", "--runtime-frames").stdout
        perfrec("dump", path, "--focus", name, "-o", tmp_path / "dump.data")
        assert folded(tmp_path / "dump.data") == folded(path, "--focus", name)


@pytest.mark.parametrize("verb", ["report", "dump", "export --format rows", "timeline"])
def test_an_empty_answer_names_the_filter(store, tmp_path, monkeypatch, verb):
    monkeypatch.chdir(tmp_path)

    def why(flags):
        return refusal(*verb.split(), store.folder, *flags.split())

    assert why("--focus prase") == "No sample matches --focus prase; did you mean parse?"
    assert why("--focus garbage") == "No sample matches --focus garbage; did you mean collect_garbage?"
    assert why("--focus parse --ignore main") == "Every sample matches --ignore main"
    assert why("--focus parse --ignore serve") == ("Every sample that matches --focus parse also matches "
                                                   "--ignore serve")
    assert why("--focus parse --comm shpo") == "No sample matches --comm shpo; did you mean shop?"
    assert not list(tmp_path.iterdir())


def test_an_empty_answer_names_the_binaries_without_names(store, tmp_path):
    perfrec("dump", store.folder, "-o", tmp_path / "dump.data")
    assert refusal("report", tmp_path / "dump.data", "--focus", "parse") == (
        "No sample matches --focus parse; names are missing for shop, [kernel.kallsyms]")


def test_an_ignore_that_matches_nothing_gets_a_note(store):
    text = perfrec("report", store.folder, "--ignore", "aloc").stdout
    assert "--ignore kept 100.00%" in text and "No sample matches --ignore aloc; did you mean alloc?" in text


def test_a_dump_has_the_counter_values_of_its_own_samples(daemon, cgroup, tmp_path):
    (tmp_path / "app.c").write_text("""
        #include <unistd.h>
        void call(void) { for (int i = 0; i < 1000; i++) getsid(0); }
        void first(void) { call(); }
        void second(void) { call(); }
        int main(void) { first(); second(); first(); }""")
    run("gcc", "-O0", "-Wl,--build-id", "-o", tmp_path / "app", tmp_path / "app.c")
    recorder = daemon("-e", "{syscalls:sys_exit_getsid,syscalls:sys_enter_getsid}:S", "-c", "10", "-G", cgroup.path)
    run(*cgroup.wrap("taskset", "-c", min(os.sched_getaffinity(0)), tmp_path / "app"))
    recorder.stop()

    assert re.search(r": 200 of 300$", perfrec("dump", recorder.store, "--focus", "first", "-o",
                                               tmp_path / "dump.data").stderr, re.M)
    totals = Counter()
    for sample in PerfFile(tmp_path / "dump.data").samples("period"):
        totals[sample.event] += sample.period
    assert totals == {"syscalls:sys_exit_getsid": 2000, "syscalls:sys_enter_getsid": 2000}
