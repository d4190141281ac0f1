"""Names for generated code, read after the processes and their files are gone."""

import math
import os
import re
import shutil
import struct
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

from judge import perf_of
from support.bundle import Bundle
from support.cli import PERFREC, folded, perfrec
from support.machine import Cgroup, run, wait_until, words
from support.perf import PerfFile
from support.recorders import Daemon
from support.wide import folded_copies
from support.workloads import WORKLOADS

pytestmark = pytest.mark.extended

JIT = WORKLOADS / "jit"
SCRIPT = """
function hotSpot(n) { let a = []; for (let i = 0; i < n; i++) a.push({i}); return a.length; }
process.stdin.on("data", () => { for (let i = 0; i < 20; i++) hotSpot(1e5); console.log("ok"); });
console.log("ok");
"""


class Scene:
    """Records every page fault of its programs. Each is pid 1 of a namespace, whose /tmp is a folder of ours."""

    def __init__(self, folder, symbols="tables"):
        self.folder, self.cgroup, self.programs = folder, Cgroup(), []
        self.daemon = Daemon(folder / "store", "-e", "page-faults:u", "-c", "1", "--cgroup", self.cgroup.path,
                             "--symbols", symbols)

    def tmp(self, name):
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name

    def start(self, name, *command):
        """The name is that of its /tmp and of the process."""
        tmp = self.tmp(name)
        if not command:
            command = (f"/tmp/{name}",)
            shutil.copy(JIT, tmp / name)
        script = 'mount --bind "$0" /tmp && cd /tmp && exec "$@"'
        program = subprocess.Popen(
            words(self.cgroup.wrap("unshare", "--mount", "--pid", "--fork", "sh", "-c", script, tmp, *command)),
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.programs.append(program)
        assert program.stdout.readline() == "ok\n"
        return program

    def stored(self):
        return b"".join(path.read_bytes() for path in self.daemon.store.glob("symbols/.build-id/*/*/jit"))

    def wait_for(self, *names):
        wait_until(lambda: all(name.encode() in self.stored() for name in names), f"{names} to be stored")

    def wait_for_epoch(self, name):
        """Until the process that has this name in its map is in its second epoch."""
        def starts_ns():
            (entry,) = (path.read_bytes() for path in self.daemon.store.glob("symbols/.build-id/*/*/jit")
                        if name.encode() in path.read_bytes())
            _, found, rest = entry.partition(struct.pack("<4sIQQ", b"JIT1", 3, 1, 0))
            return int.from_bytes(rest[:8], "little") if found else math.inf

        wait_until(lambda: starts_ns() < time.monotonic_ns(), "a new epoch")

    def close(self):
        self.daemon.close()
        for program in self.programs:
            with suppress(BrokenPipeError):
                program.stdin.close()
            program.stdout.close()
            program.wait()
        self.cgroup.close()


def do(program, *steps):
    for step in steps:
        print(step, file=program.stdin, flush=True)
        assert program.stdout.readline() == "ok\n"


def finish(program):
    program.stdin.close()
    assert program.wait() == 0


def play(scene):
    (scene.tmp("stale") / "perf-1.map").write_text("20000000 400 fn_stale\n")
    (scene.folder / "secret").write_text("20000000 400 fn_secret\n")
    for name in ("foreign", "linked", "fifo"):
        scene.tmp(name)
    nodes = [scene.start(name, "node", flag, "-e", SCRIPT)
             for name, flag in (("node-map", "--perf-basic-prof"), ("node-dump", "--perf-prof"))]
    for node in nodes:
        do(node, "go")

    programs = {name: scene.start(name) for name in ("grows", "dumps", "execs", "reused", "stale", "foreign",
                                                     "linked", "fifo", "attached", "hasty", "dotnet",
                                                     "beam.smp")}
    os.chown(shutil.copy(scene.folder / "secret", scene.tmp("foreign") / "perf-1.map"), 65534, 65534)
    (scene.tmp("linked") / "target").write_text("20000000 400 fn_secret\n")
    (scene.tmp("linked") / "perf-1.map").symlink_to("target")
    os.mkfifo(scene.tmp("fifo") / "perf-1.map")
    for name in ("foreign", "linked", "fifo"):
        do(programs[name], "run 0")
    do(programs["stale"], "run 0")
    do(programs["dotnet"], "share doublemapper", "map 0 fn_shared", "run 0")
    do(programs["beam.smp"], "share vmem", "run 0")
    do(programs["grows"], "map 0 fn_first", "run 0", "run 1")
    do(programs["dumps"], "dump /tmp", "run 0", "load 0 fn_old", "run 0", "load 0 fn_new", "run 0", "move 0 1",
       "run 1", "run 0")
    do(programs["execs"], "map 0 fn_before", "run 0")
    do(programs["reused"], "map 0 fn_elder", "run 0", "run 1")
    do(programs["attached"], "map 0 fn_unattached", "run 0")
    do(programs["hasty"], "map 0 fn_brief", "run 0", "map 0 fn_lasting")
    scene.wait_for("fn_lasting", "fn_first", "fn_new", "fn_before", "fn_elder", "hotSpot", "fn_unattached",
                   "fn_shared")

    do(programs["execs"], "exec", "run 0")
    do(programs["stale"], "map 1 fn_fresh", "run 1")
    finish(programs["reused"])
    time.sleep(0.05)  # files are stamped by the kernel's tick
    (scene.tmp("reused") / "perf-1.map").write_text("")
    programs["reused"] = scene.start("reused")
    do(programs["reused"], "map 1 fn_younger", "run 1", "run 0")
    do(programs["grows"], "map 0 fn_second")
    do(programs["attached"], "dump /tmp", "load 1 fn_attached", "run 1")
    scene.wait_for("fn_younger", "fn_second", "fn_fresh", "fn_attached")

    for name, function in (("grows", "fn_second"), ("hasty", "fn_lasting")):
        scene.wait_for_epoch(function)
        do(programs[name], "run 0")
    do(programs["grows"], "map 1 fn_at_exit")
    for program in (*programs.values(), *nodes):
        finish(program)
    scene.wait_for("fn_at_exit")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with closing(Scene(tmp_path_factory.mktemp("jit"))) as scene:
        play(scene)
        scene.daemon.stop()
        for path in (*scene.folder.glob("*/perf-1.map"), *scene.folder.glob("*/jit-1.dump")):
            path.unlink()
        yield scene


def leaves(*arguments):
    """How often each function of generated code was sampled, by the name of the process."""
    found = {}
    for line in perfrec("export", "--format", "folded", *arguments).stdout.splitlines():
        stack, count = line.rsplit(" ", 1)
        process, *_, leaf = stack.split(";")
        if leaf.startswith(("fn_", "[anon]")) or "hotSpot" in leaf:
            found.setdefault(process, Counter())[leaf] += int(count)
    return found


@pytest.fixture(scope="module")
def names(scene):
    return leaves(*scene.daemon.files(), "--symbols", scene.daemon.store / "symbols")


@pytest.mark.parametrize("process, expected", [
    ("grows", {"fn_first": 1, "fn_second": 1, "fn_at_exit": 1}),
    ("hasty", {"fn_lasting": 1, "[anon]": 1}),
    ("dumps", {"fn_old": 1, "fn_new": 2, "[anon]": 2}),
    ("attached", {"fn_unattached": 1, "fn_attached": 1}),
    ("execs", {"fn_before": 1, "[anon]": 1}),
    ("reused", {"fn_elder": 1, "fn_younger": 1, "[anon]": 2}),
    ("stale", {"fn_fresh": 1, "[anon]": 1}),
    ("foreign", {"[anon]": 1}),
    ("linked", {"[anon]": 1}),
    ("fifo", {"[anon]": 1}),
    ("dotnet", {"fn_shared": 1}),
    ("beam.smp", {"[anon]": 1}),
])
def test_names(names, process, expected):
    assert names[process] == expected


def test_stores_each_line_once_and_only_what_is_the_processes_own(scene):
    stored = scene.stored()
    assert [stored.count(name) for name in (b"fn_first", b"fn_before", b"fn_secret", b"fn_stale")] == [1, 1, 0, 0]


def test_the_note_has_the_flag_of_the_runtime(scene):
    notes = dict(re.findall(r"generated code of (\S+) in .*names it(.*)",
                            perfrec("report", "--limit", "none", scene.daemon.store).stdout))
    assert (notes["beam.smp"], notes["fifo"]) == ("; start Erlang with +JPperf true", "")
    assert "dotnet" not in notes


def test_node(scene, names):
    entries = [path.read_bytes() for path in scene.daemon.store.glob("symbols/.build-id/*/*/jit")]
    assert sum(b"hotSpot" in entry for entry in entries) == 2
    assert any("hotSpot" in name for name in names["node"])


def test_threads_and_filters_go_by_the_name_at_each_time(scene, tmp_path):
    symbols = ("--symbols", scene.daemon.store / "symbols")
    assert folded_copies(scene.daemon.files(), tmp_path, *symbols) == folded(*scene.daemon.files(), *symbols)

    chosen = (scene.daemon.store, "--focus", "fn_new", "--focus", "fn_elder")
    perfrec("dump", *chosen, "-o", tmp_path / "cut.data")
    assert leaves(tmp_path / "cut.data", *symbols) == leaves(*chosen) == {"dumps": {"fn_new": 2},
                                                                          "reused": {"fn_elder": 1}}


def test_a_dump_keeps_the_names(scene, names, tmp_path):
    perfrec("dump", *scene.daemon.files(), "-o", tmp_path / "cut.data")
    assert leaves(tmp_path / "cut.data", "--symbols", scene.daemon.store / "symbols") == names


def test_a_bundle_keeps_the_names(scene, names, tmp_path):
    made = perfrec("dump", "--bundle", scene.daemon.store, "-o", tmp_path / "all.tar.zst")
    assert "[jit]" not in made.stderr
    assert leaves(tmp_path / "all.tar.zst") == names


def test_nothing_is_stored_with_symbols_off(tmp_path):
    with closing(Scene(tmp_path, "none")) as scene:
        do(scene.start("grows"), "map 0 fn_first", "run 0")
        perfrec("rotate", "--store", scene.daemon.store)
        assert leaves(*scene.daemon.stop())["grows"] == {"[anon]": 1}
        assert scene.stored() == b""
        dsos = {sample.stack[0].dso for path in scene.daemon.files() for sample in PerfFile(path).samples("stack")}
        assert any(dso.startswith("/tmp/perf-") for dso in dsos)


def perf_leaves(*files):
    """The same from perf."""
    found = {}
    for file in files:
        script = file.ask("script", "--hide-call-graph", "-F", "comm,ip,sym,dso")
        for process, symbol in re.findall(r"^ *(\S+) +[0-9a-f]+ (.*) \(\[jit]\)$", script, re.M):
            found.setdefault(process, Counter())[symbol] += 1
    return found


class WithStore(PerfFile):
    def __init__(self, path, store, version):
        super().__init__(path, program=perf_of(version))
        self.symbols = store / "symbols"

    def execute(self, *command):
        return run(command[0], "--buildid-dir", self.symbols, *command[1:])


def assert_perf_agrees(found, names, **differences):
    """An address that had two names in one epoch has none for perf."""
    expected = {process: {name.replace("[anon]", "[unknown]"): count for name, count in counts.items()}
                for process, counts in names.items()}
    expected |= {"dumps": {"[unknown]": 4, "fn_new": 1}} | differences
    assert any("hotSpot" in name for name in found.pop("node"))
    del expected["node"]
    assert found == expected


@pytest.mark.parametrize("version", ["stock", "new"])
def test_perf_has_the_names_from_the_store(scene, names, tmp_path, version):
    perfrec("dump", *scene.daemon.files(), "-o", tmp_path / "cut.data")
    for paths in (scene.daemon.files(), [tmp_path / "cut.data"]):
        assert_perf_agrees(perf_leaves(*(WithStore(path, scene.daemon.store, version) for path in paths)), names,
                           grows={"[unknown]": 1, "fn_second": 1, "fn_at_exit": 1})


def test_perf_has_the_names_from_a_bundle(scene, names, tmp_path):
    """It has fn_first too, since no sample of that epoch needs fn_second."""
    perfrec("dump", "--bundle", scene.daemon.store, "-o", tmp_path / "all.tar.zst")
    assert_perf_agrees(perf_leaves(Bundle(tmp_path / "all.tar.zst", tmp_path / "all")), names)


def test_a_flush_waits_for_the_names_of_a_large_map(tmp_path):
    with closing(Scene(tmp_path)) as scene:
        program = scene.start("large")
        with open(scene.tmp("large") / "perf-1.map", "w") as lines:
            lines.writelines(f"{0x30000000 + 64 * i:x} 40 fn_filler_{i}\n" for i in range(100000))
        do(program, "run 0")
        wait_until(lambda: any(b"fn_filler_99999" in path.read_bytes()
                               for path in scene.daemon.store.glob("symbols/.build-id/*/*/debug")), "the ELF file")
        do(program, "map 1 fn_late", "run 1")
        perfrec("rotate", "--store", scene.daemon.store)
        found = perf_leaves(WithStore(scene.daemon.files()[0], scene.daemon.store, "stock"))
        assert found == {"large": {"fn_late": 1, "[unknown]": 1}}


def test_a_map_that_is_written_anew_names_only_what_it_must(tmp_path):
    """As a JVM's is. Slot 0 keeps its name, 1 gets another at some time between the two, and 2 is freed."""
    with closing(Scene(tmp_path)) as scene:
        program = scene.start("anew")
        path = scene.tmp("anew") / "perf-1.map"
        do(program, "run 0", "run 1", "run 2")
        for text, name in (("20000040 40 fn_early\n20000080 40 fn_freed\n", "fn_early"),
                           ("20000040 40 fn_later\n", "fn_later")):
            path.write_text(text + "20000000 40 fn_kept\n")
            written_s = time.monotonic()
            scene.wait_for(name)
            wait_until(lambda: time.monotonic() > written_s + 0.05, "the kernel's tick, by which files are stamped")
            do(program, "run 0", "run 1", "run 2")
        perfrec("rotate", "--store", scene.daemon.store)
        assert leaves(scene.daemon.store)["anew"] == {"fn_kept": 3, "fn_early": 1, "fn_later": 1, "fn_freed": 2,
                                                      "[anon]": 2}


def test_a_tangled_map_costs_little_memory_and_no_other_name(tmp_path):
    with closing(Scene(tmp_path)) as scene:
        program = scene.start("tangled")
        with open(scene.tmp("tangled") / "perf-1.map", "w") as lines:
            lines.writelines(f"{0x100000 + 2 * i:x} ffff a\n" for i in range(500000))
        do(program, "map 0 fn_apart", "run 0")
        scene.wait_for("fn_apart")
        perfrec("rotate", "--store", scene.daemon.store)
        found = perf_leaves(WithStore(scene.daemon.files()[0], scene.daemon.store, "stock"))
        assert found == {"tangled": {"fn_apart": 1}}

        helpers = run("pgrep", "--parent", scene.daemon.process.pid).stdout.split()
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in helpers]
        peak_kib = max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)
        assert peak_kib < 64 << 10 or "san.so" in Path(f"/proc/{helpers[0]}/maps").read_text()


def test_a_bundle_has_the_stores_names_of_a_jit_that_does_not_fit_into_memory(tmp_path):
    with closing(Scene(tmp_path)) as scene:
        for name in "first", "second":
            do(scene.start(name), f"map 0 fn_{name}", "run 0")
        scene.wait_for("fn_first", "fn_second")
        scene.daemon.stop()
    [copy] = (path for path in tmp_path.glob("store/symbols/.build-id/*/*/jit") if b"fn_first" in path.read_bytes())
    lines = b"1 1 a\n" * 2000000
    with copy.open("ab") as file:
        file.write(struct.pack("<4sIQQQ", b"JIT1", 0, 0, len(lines), 0) + lines)

    # A sanitizer's own memory is beyond any limit.
    limit = () if "san.so" in run("ldd", PERFREC).stdout else ("prlimit", f"--data={96 << 20}")
    run(*limit, PERFREC, "dump", "--bundle", tmp_path / "store", "-o", tmp_path / "all.tar.zst")
    found = perf_leaves(Bundle(tmp_path / "all.tar.zst", tmp_path / "all"))
    assert found["second"] == {"fn_second": 1} and (found["first"] == {"fn_first": 1} or not limit)
