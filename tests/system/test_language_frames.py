"""Language frames on their way from a file and its function table to each reader."""

import json
import re
import shutil
import struct
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from judge import fetched, perf_of
from support.bundle import Bundle
from support.capture import Capture
from support.cli import folded, page_data, perfrec, perfrec_json
from support.machine import Cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon
from support.runtimes import JAVA, NODE, PYTHON, Frame, matching, parse_pprof, stacks_of, wait_for_samples
from support.shipper import Site
from support.workloads import Workload

pytestmark = pytest.mark.extended

START, FUNCTION_BYTES, LIBRARY_START, CONTEXT_USER = 1 << 56, 1 << 24, 0x7f0000000000, 2**64 - 512
HEADER_NRCPUS = 7
HOSTILE = "</script>;\x1b[2J\n'\"\\"
# Each has a label. The first has no symbol, and the second is inlined into the third.
NATIVE = ("nameless", "PyObject_Vectorcall", "list_sort_impl", "main", "_PyEval_EvalFrameDefault",
          "gc_collect_main", "method_vectorcall", "_ZN9JavaCalls11call_helperEv", "JVM_Clone", "Builtins_JSEntry",
          "Builtins_ArrayMap", "_ZN2v88internal9Execution4CallEv", "uv_run", "Builtins_RunMicrotasks",
          "Builtins_PromiseFulfillReactionJob", "Builtins_AsyncFunctionAwaitResolveClosure",
          "Builtins_GeneratorPrototypeNext", "Builtins_KeyedLoadIC_Megamorphic", "Builtins_LoadIC",
          "Builtins_GlobalEncodeURIComponent")
LOOP = "_PyEval_EvalFrameDefault"


@dataclass
class PerfWithStore(PerfFile):
    symbols: Path = Path()

    def execute(self, *command):
        return run(command[0], "--buildid-dir", self.symbols, *command[1:])


class Table:
    def __init__(self, folder, key, path="[python]"):
        self.id, self.path, self.numbers, self.content = struct.pack(">Q8s", key, b"perfrfun"), path, {}, b""
        self.file = folder / "symbols/.build-id" / self.id[:1].hex() / self.id[1:].hex() / "jit"
        self.file.parent.mkdir(parents=True, exist_ok=True)

    def __call__(self, name, line=1, file="/srv/app.py"):
        """The address of such a frame."""
        if name not in self.numbers:
            text = f"{name}\0{file}\0".encode()
            self.numbers[name] = len(self.numbers)
            self.content += struct.pack("<3I", self.numbers[name], 1, len(text)) + text
        self.content += struct.pack("<3I", self.numbers[name], line, 0)
        self.file.write_bytes(self.content)
        return START + self.numbers[name] * FUNCTION_BYTES + 2 * line + 1


class Library:
    def __init__(self, folder):
        def body(name):
            return f'__asm__ volatile("at_{name}: nop; nop");'

        source = f"static inline __attribute__((always_inline)) void {NATIVE[1]}(void) {{ {body(NATIVE[1])} }}\n"
        source += f"void {NATIVE[2]}(void) {{ {NATIVE[1]}(); {body(NATIVE[2])} }}\n"
        source += "".join(f"void {name}(void) {{ {body(name)} }}\n" for name in NATIVE[3:])
        (folder / "runtime.c").write_text(source)
        (folder / "nameless.c").write_text(f"static void nameless(void) {{ {body('nameless')} }}\n")
        self.path, self.id = folder / "runtime.so", bytes(range(20))
        run("gcc", "-c", "-o", folder / "nameless.o", folder / "nameless.c")
        run("gcc", "-g", "-shared", "-nostdlib", f"-Wl,--build-id=0x{self.id.hex()}", "-o", self.path,
            folder / "runtime.c", folder / "nameless.o")
        self.addresses = {name: LIBRARY_START + int(address, 16) + 1
                          for address, name in re.findall(r"(\w+) t at_(\w+)", run("nm", self.path).stdout)}
        run("objcopy", "--wildcard", "--strip-symbol=at_*", "--strip-symbol=nameless", self.path)


class Recording:
    """A perf.data file of one process, with the stacks that it is told to have."""

    def __init__(self, library):
        self.library, self.data, self.times = library, b"", count(10**9, 10**6)
        self.add(1, 1, struct.pack("<2i3Q24s", -1, 0, 2**64 - 2**31, 1 << 24, 2**64 - 2**31,
                                   b"[kernel.kallsyms]_text"))
        self.add(3, 0, struct.pack("<2I8s", 7, 7, b"app"))
        self.add_mapping(LIBRARY_START, 1 << 20, library.id, str(library.path))

    def add(self, kind, misc, body):
        body += b"" if kind == 9 else struct.pack("<2I2Q", 7, 7, next(self.times), 0)
        self.data += struct.pack("<I2H", kind, misc, 8 + len(body)) + body

    def add_mapping(self, start, n_bytes, build_id, path):
        self.add(10, 2 | 1 << 14, struct.pack(f"<2I3QB3x20s2I{len(path) // 8 * 8 + 8}s", 7, 7, start, n_bytes, 0,
                                              len(build_id), build_id, 5, 2, path.encode()))

    def use(self, table):
        self.add_mapping(START, FUNCTION_BYTES << 17, table.id, table.path)
        return table

    def sample(self, *frames):
        """Outermost first. A text is a function of the library."""
        chain = [self.library.addresses.get(frame, frame) for frame in reversed(frames)]
        self.add(9, 2, struct.pack(f"<Q2I{5 + len(chain)}Q", chain[0], 7, 7, next(self.times), 0, 10**6,
                                   1 + len(chain), CONTEXT_USER, *chain))

    def write(self, path):
        # cpu-clock with the address, task, time, callchain, CPU and period, and with sample_id_all.
        attr = struct.pack("<2I5Q64x2Q", 1, 112, 0, 10**6, 0x1a7, 0, 1 << 18, 0, 0)
        data_offset = 104 + len(attr)
        head = struct.pack("<8s9Q24x", b"PERFILE2", 104, len(attr), 104, len(attr), data_offset, len(self.data),
                           0, 0, 1 << HEADER_NRCPUS)
        path.write_bytes(head + attr + self.data + struct.pack("<2Q2I", data_offset + len(self.data) + 16, 8, 1, 1))
        return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("library"))


@pytest.fixture
def recording(library):
    return Recording(library)


def shown(*arguments):
    return {re.sub(r"runtime.so\+0x\w+", "nameless", stack).removeprefix("app;"): n_samples
            for stack, n_samples in folded(*arguments).items()}


def test_a_runtimes_own_frames_are_hidden_and_its_work_stays(recording, tmp_path):
    python = recording.use(Table(tmp_path, 1))
    outer = ("main", "nameless", LOOP, python("outer"))
    recording.sample(*outer, "method_vectorcall", "nameless", LOOP, python("inner"))
    recording.sample(*outer, LOOP, python("inner"), "method_vectorcall", LOOP)
    recording.sample(*outer, "PyObject_Vectorcall", LOOP, python("key"), "gc_collect_main")
    recording.sample(*outer, "method_vectorcall", "nameless")
    recording.sample("main", "nameless", LOOP, "PyObject_Vectorcall")
    java = recording.use(Table(tmp_path, 2, "[java]"))
    recording.sample("main", "_ZN9JavaCalls11call_helperEv", java("Main.run"), "JVM_Clone")
    script = recording.use(Table(tmp_path, 3, "[javascript]"))
    recording.sample("uv_run", "_ZN2v88internal9Execution4CallEv", "Builtins_JSEntry", script("serve"),
                     "Builtins_ArrayMap", script("each"))
    resumed = ("uv_run", "Builtins_RunMicrotasks", "Builtins_PromiseFulfillReactionJob",
               "Builtins_AsyncFunctionAwaitResolveClosure", script("serve"), "Builtins_GeneratorPrototypeNext",
               script("items"))
    recording.sample(*resumed, "Builtins_LoadIC")
    recording.sample(*resumed, "Builtins_KeyedLoadIC_Megamorphic", script("get"),
                     "Builtins_GlobalEncodeURIComponent")
    path = recording.write(tmp_path / "perf.data")

    assert shown(path) == shown("--no-demangle", path) == {
        "main;outer;inner": 2,
        "main;outer;list_sort_impl;key;gc_collect_main": 1,
        "main;outer": 1,
        f"main;nameless;{LOOP};list_sort_impl;PyObject_Vectorcall": 1,
        "main;Main.run;JVM_Clone": 1,
        "uv_run;serve;Builtins_ArrayMap;each": 1,
        "uv_run;serve;items": 1,
        "uv_run;serve;items;get;Builtins_GlobalEncodeURIComponent": 1}
    whole = shown("--runtime-frames", path)
    assert len(whole) == 9 and f"main;nameless;{LOOP};outer;{LOOP};inner;method_vectorcall;{LOOP}" in whole
    [event] = perfrec_json("report", path)["events"]
    assert (event["functions"][0]["name"], event["functions"][0]["self"]["samples"]) == ("inner", 2)


def test_code_without_bounds_is_hidden_in_a_stripped_runtime(tmp_path):
    library = Library(tmp_path)
    run("strip", library.path)
    recording, unbounded = Recording(library), LIBRARY_START + 1
    for key, path in enumerate(("[javascript]", "[python]")):
        recording.sample("main", unbounded, recording.use(Table(tmp_path, key, path))("run"), unbounded)

    assert shown(recording.write(tmp_path / "perf.data")) == {"main;run": 2}


@pytest.mark.parametrize("version", ["stock", "new"])
def test_a_bundle_follows_a_change_of_table_and_has_only_its_own_functions(recording, tmp_path, version):
    first, second = Table(tmp_path, 1), Table(tmp_path, 2)
    first("of_another_process", file="/home/other/secret.py")
    for table, name, line in ((first, "app:early", 3), (first, "app:early", 70000), (second, "app:late", 5),
                              (first, "app:early", 3)):
        recording.use(table)
        recording.sample("main", table(name, line))
        recording.sample("main")
    recording.sample(first("two\nlines", 8, "node:a\nb"), first("app:last", 9))
    recording.sample("main", first("[unknown]", 0, ""))
    perfrec("dump", "--bundle", recording.write(tmp_path / "perf.data"), "-o", tmp_path / "all.tar.zst")
    bundle = Bundle(tmp_path / "all.tar.zst", tmp_path / "bundle")
    perf = PerfWithStore(bundle.path, program=perf_of(version), symbols=bundle.folder / "symbols")

    expected = {("app:early", "app.py:3"): 2, ("app:early", "app.py:70000"): 1, ("app:late", "app.py:5"): 1,
                ("app:last", "app.py:9"): 1}
    assert Counter({(frame.name, f"{frame.file.removeprefix('/srv/')}:{frame.line}"): n_samples
                    for stack, n_samples in stacks_of(tmp_path / "all.tar.zst").items()
                    for frame in stack.language_frames if "app:" in frame.name}) == expected
    script = perf.ask("script", "-F", "ip,sym,dso,srcline")
    assert Counter(re.findall(r" (app:\w+) \(\[python\]\)\n +(\S+)", script)) == expected
    assert {(name.removeprefix("[.] "), place): n_samples
            for (name, place), n_samples in perf.report("sym", "srcline").items() if "app:" in name} == expected
    assert bundle.report("sym")["[.] app:early",] == 3
    assert "two?lines ([python])\n  a?b:8\n" in script
    assert script.count("[unknown] ([python])") == 1
    assert not any(b"secret" in path.read_bytes() or b"another" in path.read_bytes()
                   for path in bundle.folder.rglob("*") if path.is_file())
    perfrec("verify", bundle.path)


def test_bundles_with_different_parts_of_a_table_add_up(library, tmp_path):
    table = Table(tmp_path, 1)
    (tmp_path / "far/away/from").mkdir(parents=True)
    bundles = [tmp_path / f"far/away/from/{name}.tar.zst" for name in ("one", "two")]
    for name, bundle in zip(("one", "two"), bundles):
        recording = Recording(library)
        recording.sample(recording.use(table)(name))
        perfrec("dump", "--bundle", recording.write(tmp_path / f"{name}.data"), "-o", bundle)
    table.file.unlink()

    [event] = perfrec_json("report", bundles[0], "--diff", bundles[1])["events"]
    assert {function["name"] for function in event["functions"]} == {"one", "two"}


def test_tables_with_different_ids_compare_by_name(library, tmp_path):
    for key, names in ((1, ["parse", "render"]), (2, ["render", "render", "render", "parse"])):
        recording = Recording(library)
        table = recording.use(Table(tmp_path, key))
        for name in names:
            recording.sample(table(name, line=key))
        recording.write(tmp_path / f"{key}.data")

    report = perfrec_json("report", tmp_path / "2.data", "--diff", tmp_path / "1.data")
    assert {function["name"]: (function["baseline"]["self"]["samples"], function["self"]["samples"])
            for function in report["events"][0]["functions"]} == {"parse": (1, 1), "render": (1, 3)}
    assert report["notes"] == []


@pytest.mark.parametrize("lost_bytes", [13, 20, 30, 40])
@pytest.mark.parametrize("filler", [b"", bytes(100)], ids=["torn", "zeroes"])
def test_a_damaged_end_gives_unknown_frames_and_a_note(recording, tmp_path, lost_bytes, filler):
    table = recording.use(Table(tmp_path, 1))
    for name in ("whole", "damaged"):
        recording.sample(table(name, 4))
    table.file.write_bytes(table.content[:-lost_bytes - bool(filler)] + filler)
    path = recording.write(tmp_path / "perf.data")

    assert {stack.frames for stack in stacks_of(path)} == {(Frame("whole", "/srv/app.py", 4),),
                                                           (Frame("[python]", "", 0),)}
    [note] = perfrec_json("report", path)["notes"]
    assert "function table" in note and table.id.hex() in note


def test_names_stay_text_and_the_unknown_frame_counts_as_unknown(recording, tmp_path):
    table = recording.use(Table(tmp_path, 1))
    for name in (HOSTILE, "_ZN3app4mainEv", "app:<module>", "[unknown]"):
        recording.sample(table(name, file=HOSTILE))
    path = recording.write(tmp_path / "perf.data")

    assert set(shown(path)) == {r"</script>\x3b\x1b[2J\x0a" + "'\"\\", "_ZN3app4mainEv", "app:<module>", "[python]"}
    assert "\x1b" not in perfrec("report", path).stdout
    assert Counter(kind for _, kind, _ in page_data(path)["frames"]) == {"group": 2, "language": 3, "unknown": 1}
    report = perfrec_json("report", path)
    assert (report["events"][0]["unknown_samples"], report["notes"]) == (1, [])
    perfrec("export", "--format", "pprof", "-o", tmp_path / "cpu.pb.gz", path)
    assert "app:<module>" in run("go", "tool", "pprof", "-top", tmp_path / "cpu.pb.gz").stdout


def test_an_interpreter_without_its_frames_gets_a_note(recording, tmp_path):
    for _ in range(10):
        recording.sample("main", LOOP)
    [note] = perfrec_json("report", recording.write(tmp_path / "perf.data"))["notes"]
    assert note.startswith("Python's frames are missing for app in 10 samples; perfrec status")


@pytest.mark.parametrize("is_read", [False, True])
def test_generated_code_of_a_jvm_points_to_the_status_unless_it_is_read(recording, tmp_path, is_read):
    recording.add_mapping(1 << 20, 4096, b"", "//anon")
    recording.add_mapping(2 << 20, 4096, b"none", "/opt/libjvm.so")
    if is_read:
        recording.sample(recording.use(Table(tmp_path, 1, "[java]"))("Main.run"))
    recording.sample((2 << 20) + 1, 1 << 20)
    notes = perfrec_json("report", recording.write(tmp_path / "perf.data"))["notes"]
    assert ["; perfrec status" in note for note in notes if "generated code of app" in note] == [not is_read]
    assert any("perf map" in note for note in notes) != is_read


@pytest.mark.parametrize("n_known, n_notes", [(190, 1), (191, 0)])
def test_many_unknown_frames_get_a_note(recording, tmp_path, n_known, n_notes):
    table = recording.use(Table(tmp_path, 1))
    for caller in ["[unknown]"] * 10 + ["app:main"] * n_known:
        recording.sample(table(caller), table("app:parse"))
    notes = perfrec_json("report", recording.write(tmp_path / "perf.data"))["notes"]
    assert [note.split(":")[0] for note in notes] == ["The unknown frame [python] is in 10 samples"] * n_notes


# Each spends its time in a function on line 2, which the runtime's native code calls.
PROGRAMS = {
    "python": (PYTHON, "app.py", "app:weigh", """def weigh(n):
    return sum(range(n))
while True:
    sorted([9000] * 100, key=weigh)
"""),
    "java": (JAVA, "App.java", "App.weigh", """public class App {
    static long weigh(long n) { for (int i = 0; i < 9000; i++) n = n * n % 1000003 + i; return n; }
    public static void main(String[] arguments) { for (long n = 2; n >= 0;) n = weigh(n); }
}
"""),
    "javascript": (NODE, "app.js", "app:weigh", """const numbers = new Array(100).fill(2);
function weigh(n) { for (let i = 0; i < 9000; i++) n = n * n % 1009 + i; return n; }
for (;;) numbers.map(weigh);
"""),
}
HIDDEN = re.compile(r"_PyEval_EvalFrame|[Vv]ectorcall|JavaCalls|Trampoline|JSEntry|Execution::Call")


def weighs(language):
    return lambda stack: (PROGRAMS[language][2], f"[{language}]") in zip(stack.names, stack.binaries)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """The programs run in turn, each into a file that is shipped before the table grows again. They are gone by the
    time that anything is read."""
    folder = tmp_path_factory.mktemp("scene")
    site = Site(folder)
    with ExitStack() as stack:
        cgroup = stack.enter_context(closing(Cgroup()))
        # Not all readers know compression.
        (folder / "conf").write_text(f"[recording default]\ncgroup = {cgroup.path}\ncompress = none\n"
                                     "[trigger alert]\nbefore = 1h\nafter = 0\n")
        daemon = stack.enter_context(closing(Daemon(site.store, "--config", folder / "conf")))
        capture = stack.enter_context(closing(Capture(daemon, folder / "capture.data", "-G", cgroup.path)))
        for language, (runtime, name, _, source) in PROGRAMS.items():
            (folder / name).write_text(source)
            with closing(Workload(*cgroup.wrap(runtime, folder / name))):
                wait_for_samples(daemon, 50, weighs(language), "--no-inline")
            (folder / name).unlink()
            perfrec("rotate", "--store", site.store)
            site.once("--pprof")
        incident = perfrec("--store", site.store, "trigger", "alert", "--wait").stdout.strip()
        capture.stop()
        daemon.stop()
    site.once("--pprof")
    perfrec("dump", "--store", site.store, "-o", folder / "dump.data")
    perfrec("dump", "--store", site.store, "--bundle", "-o", folder / "all.tar.zst")
    return SimpleNamespace(site=site, files=daemon.files(), incident=incident, capture=capture.output,
                           dump=folder / "dump.data", bundle=folder / "all.tar.zst", symbols=site.store / "symbols")


def quick_stacks(*arguments):
    return stacks_of("--no-inline", *arguments)


def frames_in(stacks):
    """How often each language frame occurs."""
    return Counter((frame.name, re.split("[/:]", frame.file)[-1], frame.line)
                   for stack in stacks.elements() for frame in stack.language_frames if frame.file and frame.line)


@pytest.mark.parametrize("language", PROGRAMS)
def test_each_runtime_is_shown_without_its_own_frames(scene, language):
    _, file, function, _ = PROGRAMS[language]
    plain, whole, captured = (matching(quick_stacks("--symbols", scene.symbols, *arguments), weighs(language))
                              for arguments in (scene.files, ["--runtime-frames", *scene.files], [scene.capture]))

    assert frames_in(plain) == frames_in(whole)
    assert frames_in(plain)[function, file, 2] >= 25 and frames_in(captured)[function, file, 2] >= 10
    assert [name for stack in plain for name in stack.names if HIDDEN.search(name) or name == "[anon]"] == []
    assert matching(whole, lambda stack: any(map(HIDDEN.search, stack.names))).total() >= 25
    [event] = perfrec_json("report", "--lines", *scene.files)["events"]
    assert sum(row["total"]["samples"] for row in event["functions"]
               if (row["name"], row["line"]) == (function, 2) and row["file"].endswith(file)) >= 25


def test_every_copy_has_the_same_frames(scene):
    stacks = quick_stacks(*scene.files)
    shipped = [parse_pprof(content) for path, content in scene.site.arrived().items()
               if path.endswith(".pb.gz") and "/default/" in path]

    assert frames_in(sum(shipped, Counter())) == frames_in(stacks)
    for arguments in ([scene.incident], [scene.bundle], [scene.site.bucket, "--recording", "default"],
                      [scene.dump, "--symbols", scene.symbols]):
        assert frames_in(quick_stacks(*arguments)) == frames_in(stacks), arguments
    perfrec("verify", *scene.files, scene.incident, scene.dump, scene.capture)
    for flags in ([], ["--runtime-frames"]):
        rows = Counter()
        for row in map(json.loads, perfrec("export", "--format", "rows", *flags, *scene.files).stdout.splitlines()):
            rows[tuple(row["stack"])] += row["samples"]
        assert rows == Counter(tuple(stack.names) for stack in quick_stacks(*flags, *scene.files).elements())


@pytest.mark.parametrize("version", ["stock", "new"])
def test_perf_has_the_same_names_files_and_lines(scene, tmp_path, version):
    bundle = Bundle(scene.bundle, tmp_path / "bundle")
    expected = frames_in(quick_stacks(*scene.files))

    for paths, symbols in ((scene.files, scene.symbols), ([bundle.path], bundle.folder / "symbols")):
        # addr2line takes minutes to find that libjvm has no lines, so native binaries are made to look like perf
        # maps, in which perf seeks none.
        [entry] = symbols.glob(f".build-id/*/*{b'perfrfun'.hex()}")
        folder = tmp_path / f"{symbols.parent.name}-symbols"
        shutil.copytree(entry, folder / entry.relative_to(symbols))
        script = ""
        for path in paths:
            (tmp_path / "perf.data").write_bytes(re.sub(rb"/usr/[a-z/]{5}", b"/tmp/perf-", path.read_bytes()))
            script += run(perf_of(version), "--buildid-dir", folder, "script", "-F", "ip,sym,dso,srcline",
                          "--no-inline", "-i", tmp_path / "perf.data").stdout
        found = re.findall(r"^\t *\w+ (.*) \(\[(?:python|java|javascript)\]\)\n +(.*):([1-9]\d*)$", script, re.M)
        assert Counter((name, file, int(line)) for name, file, line in found) == expected


def test_other_readers_count_every_sample(scene, tmp_path):
    [hotspot] = Path("/usr/lib").glob("*/libexec/hotspot-perfparser")
    samply = fetched("samply", "samply", "conda-forge")

    for path in scene.files[:len(PROGRAMS)]:
        n_samples = PerfFile(path).record_counts()["SAMPLE"]
        assert f"\nsamples: {n_samples}\n" in "\n" + run(hotspot, "--input", path, "--print-stats").stdout
        assert f" {n_samples} SAMPLE events" in run("sample_merger", f"--profile={path}", f"--binary={PYTHON}",
                                                    f"--output_file={tmp_path / 'merged'}", "--logtostderr").stderr
        run(samply, "import", "--save-only", "--output", tmp_path / "out.json", path)
        threads = json.loads((tmp_path / "out.json").read_text())["threads"]
        assert sum(thread["samples"]["length"] for thread in threads) == n_samples
