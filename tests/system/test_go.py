"""A stripped Go program has the names, files, lines and inlined calls that its own runtime gives."""

import re
import shutil
import struct

import pytest

from judge import build_id, fetched, perf_of, recorded_by_perf
from support.cli import folded, perfrec
from support.go import Go
from support.machine import run, wait_until
from support.perf import PerfFile
from support.workloads import MARKS

pytestmark = pytest.mark.extended

STRIP = "-ldflags=-s -w"
# lld leaves the table's pointers to the loader.
LLD = f"{STRIP} -extldflags=-fuse-ld=lld"
CHAIN = ["main.(*counter).inner", "main.middle", "main.outer", "main.main", "runtime.main", "runtime.goexit"]


@pytest.fixture(scope="module")
def go_of(tmp_path_factory):
    cache = tmp_path_factory.mktemp("go-cache")
    return lambda version: Go("go" if version == "stock" else fetched("new-go", "go", "conda-forge"), cache)


@pytest.fixture
def program(tmp_path):
    return tmp_path / "calls"


def told_by(*command):
    """The stack of the mark, and the table of addresses."""
    rows = [line.split("\t") for line in run(*command).stderr.splitlines()]
    stack = [(name, place) for key, name, place in rows if key == "frame"]
    assert [name for name, _ in stack] == CHAIN
    return stack, {int(key): (name, place) for key, name, place in rows if key != "frame"}


def above_mark(frames):
    return frames[[name for name, _ in frames].index("main.mark") + 1:]


def exported_stack(source, target):
    perfrec("export", "--format", "pprof", "-o", target, "--comm", "calls", source)
    traces = run("go", "tool", "pprof", "-symbolize=none", "-traces", "-lines", target).stdout
    return above_mark(re.findall(r"(\S+) (/\S+:\d+)(?: \(inline\))?$", traces, re.M))


def check_table(names, table):
    """Go prints the types of a generic function as dots."""
    origin = int(re.search(r"(\w+) T main\.main$", run("nm", names).stdout, re.M)[1], 16)
    lines = run("addr2line", "-f", "-e", names, *(hex(origin + offset) for offset in table)).stdout.splitlines()
    found = [(re.sub(r"\[.*\]", "[...]", name), place) for name, place in zip(lines[::2], lines[1::2])]
    assert len(table) > 3000 and found == list(table.values())


def record(secluded, program):
    """Returns once the whole program is stored too, since readers prefer it to the names."""
    recorder = secluded(*MARKS)
    stack, table = told_by(program)
    [data] = recorder.stop()
    stored = recorder.store.glob("symbols/.build-id/*/*/debug")
    [names] = (path for path in stored if b"main.mark" in path.read_bytes())
    assert names.with_name("elf").exists()
    return recorder.store, data, names, stack, table


@pytest.mark.parametrize("version, flags, with_c", [
    pytest.param("stock", [STRIP], False, id="plain"),
    pytest.param("stock", ["-ldflags=-w"], False, id="with-symbols"),
    pytest.param("stock", [STRIP, "-buildmode=pie"], False, id="pie"),
    pytest.param("stock", [LLD, "-buildmode=pie"], True, id="pie-by-lld"),
    pytest.param("stock", [f"{STRIP} -debugtextsize=100000"], True, id="split-code"),
    pytest.param("new", [STRIP], False, id="new"),
    pytest.param("new", [STRIP], True, id="new-with-c"),
])
def test_the_store_has_what_the_runtime_knows(go_of, secluded, program, tmp_path, version, flags, with_c):
    go_of(version).build("calls.go", program, *flags, with_c=with_c)
    store, data, names, stack, table = record(secluded, program)
    program.unlink()

    check_table(names, table)
    assert exported_stack(store, tmp_path / "whole.pprof") == stack
    script = run("perf", "--buildid-dir", store / "symbols", "script", "-i", data, "--comms", "calls",
                 "--no-inline", "-F", "comm,ip,sym,srcline").stdout
    assert re.search(r" main\.mark\n +calls\.go:\d+\n\s+\w+ main\.outer\n +calls\.go:\d+\n", script)

    names.with_name("elf").unlink()
    assert exported_stack(store, tmp_path / "names.pprof") == stack


def test_new_perf_shows_inlined_calls(go_of, secluded, program):
    go_of("stock").build("calls.go", program, STRIP)
    store, data, *_ = record(secluded, program)
    program.unlink()

    script = run(perf_of("new"), "--buildid-dir", store / "symbols", "script", "-i", data, "--comms", "calls",
                 "--inline", "-F", "comm,ip,sym").stdout
    assert re.findall(r"^\s+\w+ (\S+)", script.partition(" main.mark\n")[2], re.M) == CHAIN


@pytest.mark.parametrize("version", ["stock", "new"])
def test_stripping_changes_no_stack(go_of, secluded, program, version):
    recorder = secluded(*MARKS)
    stripped = program.with_name("stripped")
    go_of(version).build("calls.go", program)
    go_of(version).build("calls.go", stripped, STRIP)
    run(program)
    run(stripped)
    recorder.stop()

    [one], [other] = (folded(recorder.store, "--comm", path.name) for path in (program, stripped))
    assert "main.mark" in one and one.partition(";")[2] == other.partition(";")[2]


def test_a_program_that_is_in_no_store(go_of, program, tmp_path):
    go_of("stock").build("calls.go", program, STRIP)
    data = recorded_by_perf(tmp_path / "perf.data", *MARKS, program)

    assert not any("main." in name for name in PerfFile(data).samples("stack")[0].symbols)
    assert exported_stack(data, tmp_path / "out.pprof") == told_by(program)[0]


def test_a_damaged_table_costs_only_its_names(go_of, program, tmp_path):
    go_of("stock").build("calls.go", program, STRIP)
    data = recorded_by_perf(tmp_path / "perf.data", *MARKS, program)
    image = bytearray(program.read_bytes())
    struct.pack_into("<Q", image, image.index(b"\xf0\xff\xff\xff\0\0") + 8, 1 << 31)  # the number of functions
    program.write_bytes(image)

    [stack] = folded(data)
    assert "[calls]" in stack and "main." not in stack


def test_aarch64(go_of, secluded, program, tmp_path):
    """It cannot be sampled here, so it is put into a store that lacks its names."""
    go_of("stock").build("calls.go", program, f"{STRIP} -B 0x{'12' * 20}", arch="arm64")
    store, text = tmp_path / "store", build_id(program)
    entry = store / "symbols/.build-id" / text[:2] / text[2:]
    entry.mkdir(parents=True)
    shutil.copy(program, entry / "elf")
    secluded(store=store)

    wait_until((entry / "debug").exists, "the names")
    check_table(entry / "debug", told_by("qemu-aarch64", program)[1])
