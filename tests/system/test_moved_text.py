"""Code that a program has moved to anonymous pages keeps its names and its unwind table."""

from pathlib import Path

import pytest

from support.cli import perfrec
from support.machine import run
from support.perf import PerfFile

SOURCES = Path(__file__).parents[1] / "workloads"
FAULTS = ("-e", "page-faults:u", "-c", "1", "--call-graph", "unwind")
LAYOUTS = {
    "pie": ("-fPIE", "-pie", "-Wl,-z,separate-code"),
    "fixed": ("-no-pie", "-Wl,-z,separate-code"),
    "joined": ("-fPIE", "-pie", "-Wl,-z,noseparate-code"),
    # Its segments are further apart in memory than in the file, as lld's are.
    "spread": ("-no-pie", "-Wl,--section-start=.init=0x800000"),
    "library": ("-fPIC", "-shared", "-Wl,-Bsymbolic"),
}
WHOLE = ["main", "obey", "moved_outer", "moved_inner"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    compiler = ("cc", "-O1", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-Wl,--build-id=uuid")
    run(*compiler, "-fPIC", "-shared", SOURCES / "moved.c", "-o", folder / "libmoved.so")
    for name, flags in LAYOUTS.items():
        run(*compiler, *flags, SOURCES / "moved-subject.c", folder / "libmoved.so", "-o", folder / name)
    return folder


class WithStore(PerfFile):
    def execute(self, *command):
        return run(command[0], "--buildid-dir", self.path.parents[1] / "symbols", *command[1:])


def do(program, *steps):
    for step in steps:
        print(step, file=program.process.stdin, flush=True)
        assert program.read_line() == "ok"


@pytest.fixture
def start(background, built, cgroup, tmp_path):
    """Starts a program that has a name of its own."""
    def start(name, layout, *steps):
        (tmp_path / name).symlink_to(built / layout.replace("library", "pie"))
        program = background(*cgroup.wrap(tmp_path / name))
        assert program.read_line() == "ok"
        do(program, *[f"load {built / layout}"] * (layout == "library"), *steps)
        return program

    return start


def stacks_in_subject(recorder):
    """For perfrec and for perf: each program's samples in moved or generated code, outermost frame first."""
    perfrec("rotate", "--store", recorder.store)
    ours, perfs = {}, {}
    for line in perfrec("export", "--format", "folded", *recorder.files()).stdout.splitlines():
        stack, count = line.rsplit(" ", 1)
        name, *frames = stack.split(";")
        if frames[-1] in ("moved_inner", "[anon]"):
            ours.setdefault(name, []).extend([frames[-len(WHOLE):]] * int(count))
    for path in recorder.files():
        for sample in WithStore(path).samples("stack"):
            if sample.stack[0].symbol == "moved_inner" or sample.stack[0].dso == "[jit]":
                perfs.setdefault(sample.comm, []).append(sample.symbols[:len(WHOLE)][::-1])
    return ours, perfs


@pytest.mark.parametrize("began", ["before", "after"])
def test_moved_text_is_named_and_unwound(daemon, cgroup, start, began):
    def record():
        return daemon(*FAULTS, "-G", cgroup.path)

    cases = {f"{layout}-{how}": (layout, how) for layout in LAYOUTS for how in ("mmap", "part", "mremap")}
    cases |= {"forked": ("library", "mmap", "fork"), "twice": ("library", "part", "mmap")}
    recorder = record() if began == "after" else None
    programs = [start(name, *case) for name, case in cases.items()]
    recorder = recorder or record()

    def is_whole():
        """The first samples in a binary may come before its unwind table."""
        for program in programs:
            do(program, "run")
        ours, perfs = stacks_in_subject(recorder)
        assert [name for name in cases if {stack[-1] for stack in ours[name]} != {"moved_inner"}] == []
        return all(WHOLE in ours[name] and WHOLE in perfs[name] for name in cases)

    assert any(is_whole() for _ in range(10))


def test_other_code_in_its_place_gets_no_name(daemon, cgroup, start, built):
    earlier = start("predates", "library", "jit")
    recorder = daemon(*FAULTS, "-G", cgroup.path)
    do(earlier, "run")
    start("unloaded", "library", "unload", "jit", "run")
    start("once-moved", "library", "mmap", "unload", "jit", "run")
    start("overwritten", "library", "jit", "run")
    with recorder.frozen():
        start("reloaded", "library", "unload", "jit", "run", "free", f"load {built / 'library'}")
        start("gone", "library", "unload", "jit", "run").finish()

    names = ("predates", "unloaded", "once-moved", "overwritten", "reloaded", "gone")
    for found, unknown in zip(stacks_in_subject(recorder), ("[anon]", "[unknown]")):
        assert {name: [stack[-1] for stack in found[name]] for name in names} == dict.fromkeys(names, [unknown])


def test_a_program_that_is_gone_keeps_its_names(daemon, cgroup, start):
    recorder = daemon(*FAULTS, "-G", cgroup.path)
    with recorder.frozen():
        start("brief", "pie", "mmap", "run").finish()
    for found in stacks_in_subject(recorder):
        assert [stack[-1] for stack in found["brief"]] == ["moved_inner"]


def test_a_stalled_file_over_the_place_is_not_read(daemon, cgroup, start, stall_fs):
    (stall_fs.source / "data").write_bytes(bytes(4096))
    recorder = daemon(*FAULTS, "-G", cgroup.path)
    covered = start("covered", "library", "jit", f"cover {stall_fs.path / 'data'}")
    with stall_fs.stalled():
        do(covered, "run")
        do(start("other", "library", "mmap"), "run")
        ours, _ = stacks_in_subject(recorder)
        recorder.stop()
        assert not stall_fs.held()
    assert {name: stacks[0][-1] for name, stacks in ours.items()} == {"covered": "[anon]", "other": "moved_inner"}
