"""Java frames, from JVMs that have no flag for profilers. The flags here decide what is compiled and collected."""

import re
from collections import Counter
from pathlib import Path

import pytest

from support.cli import now
from support.machine import run
from support.runtimes import JAVA, JAVAS, TRUNCATED, matching, stacks_of, wait_for_samples
from test_runtimes import await_unread

pytestmark = pytest.mark.extended

SOURCES = Path(__file__).resolve().parents[1] / "workloads/java"
ALL_FRAMES = ("--runtime-frames", "--no-inline")
# Rare states need many samples.
OFTEN = ("-F", 1999, "--cpu-budget", "none")
UNKNOWN = "[java]"
# A method is in the interpreter, or has a compiled frame of its own, or is inlined, as its name says.
FLAGS = ("-XX:+UseSerialGC", "-Xmx64m", "-Xbatch", "-XX:CompileCommand=quiet",
         "-XX:CompileCommand=exclude,org/example/*.interpreted*",
         "-XX:CompileCommand=inline,org/example/*.inlined*",
         "-XX:CompileCommand=dontinline,org/example/*.tiny*", "-XX:CompileCommand=dontinline,org/example/*.spin")


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    run("javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "--release", 8, "-d", folder,
        *SOURCES.glob("*.java"))
    run("cc", "-shared", "-fPIC", "-fomit-frame-pointer", "-o", folder / "libchains.so", SOURCES / "chains.c")
    return folder


@pytest.fixture
def jvm(background, classes):
    """Returns once the program is warm."""
    def start(java, name, *arguments, flags=()):
        program = background(java, *FLAGS, *flags, "-cp", classes, f"org.example.{name}", *arguments)
        assert program.read_line() == "warm"
        return program

    return start


def line_of(file, text):
    [number] = [number for number, line in enumerate((SOURCES / file).read_text().splitlines(), 1) if text in line]
    return number


def is_in(name):
    return lambda stack: f"org.example.{name}" in stack.names


def is_known(stack):
    return UNKNOWN not in stack.names


def is_whole(stack):
    """A thread that woke before its sleep could be read has one unknown frame."""
    return not stack.is_truncated and any(Path(binary).name.startswith("libc.so") for binary in stack.binaries[1:2])


def in_java(stacks):
    return matching(stacks, lambda stack: stack.language_frames)


def goes(way):
    """Through functions that end like these, with any others between them."""
    pattern = re.compile(";(.*;)?".join(f"[^;]*{name}" for name in way) + "(;|$)")
    return lambda stack: is_known(stack) and is_whole(stack) and pattern.search(";".join(stack.names))


def own_traces(path):
    """What the VM says its stacks were, outermost first, without what makes a generated class's name unique."""
    def frame(text):
        holder, method, line = text.split(" ")
        holder = re.sub(r"(?<=\$\$Lambda)\$\d+$", "", holder.split("/")[0])
        return f"{holder}.{method}", int(line) if 0 < int(line) < 65536 else 0

    return {tuple(map(frame, trace.split(";")[:0:-1][1:])) for trace in path.read_text().splitlines()}


def start_chains(jvm, java, classes, traces, *flags):
    return jvm(java, "Chains", classes / "libchains.so", traces,
               flags=["-XX:+UnlockDiagnosticVMOptions", "-XX:+ShowHiddenFrames", "-Xnoclassgc",
                      "-Dsun.reflect.inflationThreshold=2000000000", *flags])


def ends_in_spin(stack):
    return is_known(stack) and is_whole(stack) and stack.names[-1] == "org.example.Chains.spin"


def check_against_the_vm(stacks, traces):
    expected, spin_line = own_traces(traces), line_of("Chains.java", "void spin()")
    for stack in matching(stacks, ends_in_spin):
        *callers, spin = stack.language_frames
        assert (*((frame.name, frame.line) for frame in callers), (spin.name, spin_line)) in expected
        assert spin.line in (spin_line, 0)
        assert {frame.file for frame in callers if frame.name.startswith("org.example.Chains.")} == \
            {"org/example/Chains.java"}


def ends_in_loop(number):
    line = line_of("Chains.java", "void interpretedLoop()") + number
    return lambda stack: stack.frames[-1] == ("org.example.Chains.interpretedLoop", "org/example/Chains.java", line)


WAYS = [
    ("JavaCalls::call_helper", "main", "interpreted", "compiled", "inlinedOuter", "inlinedInner", "spin"),
    ("Chains.lambda", r"org.example.Chains\$\$Lambda.run", r"Chains.lambda\$lambda\$0", "größe𝒳", "spin"),
    ("reflection", "java.lang.reflect.Method.invoke", "spin"),
    ("methodHandle", r"java.lang.invoke.LambdaForm\$MH.invokeExact_MT", "spin"),
    ("Chains.down", "Java_org_example_Chains_down", "JavaCalls::call_helper", "upcall", "Chains.down",
     "Java_org_example_Chains_down", "JavaCalls::call_helper", "upcall", "spin"),
    ("main", "upcall", "upcall", "Chains.down", "Java_org_example_Chains_down", "burn"),
    ("loading", "java.lang.Class.forName0", "JavaCalls::call_helper", r"Chains\$Loaded.<clinit>", "spin"),
    ("main", "Chains.kernel", "java.io.FileInputStream.readBytes", "vfs_read"),
    ("main", "inTheVm", "ObjArrayKlass::multi_allocate"),
]


@pytest.mark.parametrize("java", JAVAS)
def test_stacks_are_those_that_the_vm_gives_itself(java, jvm, secluded, classes, tmp_path):
    """The JVM starts before the daemon, and has gone when the stacks are read."""
    program = start_chains(jvm, java, classes, tmp_path / "traces")
    recorder = secluded()
    stacks = Counter()
    for condition in [*map(goes, WAYS), *(ends_in_loop(line) for line in (1, 2))]:
        if not matching(stacks, condition):
            stacks = wait_for_samples(recorder, 1, condition, *ALL_FRAMES, pid=program.pid)
    program.close()
    recorder.stop()

    check_against_the_vm(stacks_of("--store", recorder.store, *ALL_FRAMES, pid=program.pid), tmp_path / "traces")


@pytest.mark.parametrize("flags", [["-Xint"], ["-XX:TieredStopAtLevel=1"], ["-XX:-UsePerfData", "-Xshare:off"],
                                   ["-XX:+PreserveFramePointer"]], ids=" ".join)
def test_so_they_are_with_other_flags(flags, jvm, secluded, classes, tmp_path):
    recorder = secluded(*OFTEN)
    program = start_chains(jvm, JAVA, classes, tmp_path / "traces", *flags)
    stacks = wait_for_samples(recorder, 300, ends_in_spin, *ALL_FRAMES, "--since", now(), pid=program.pid)
    program.close()
    check_against_the_vm(stacks, tmp_path / "traces")


def test_a_sleeping_thread_has_its_java_frames(jvm, secluded, classes, tmp_path):
    program = start_chains(jvm, JAVA, classes, tmp_path / "traces")
    recorder = secluded("--off-cpu")
    is_asleep = goes(["nap", "java.lang.Thread.sleep", "JVM_Sleep"])
    stacks = wait_for_samples(recorder, 20, is_asleep, *ALL_FRAMES, "--time", "off-cpu", pid=program.pid)
    assert {tuple((frame.name, frame.line) for frame in stack.language_frames[:-1])
            for stack in matching(stacks, is_asleep)} == {(
                ("org.example.Chains.main", line_of("Chains.java", "    nap();")),
                ("org.example.Chains.nap", line_of("Chains.java", "Thread.sleep")))}


def wrong_calls(stack, lines):
    """In Calls.java, a method is on one line, which names all that it calls."""
    frames = stack.language_frames
    for caller, callee in zip(frames, frames[1:]):
        if caller.file == callee.file == "org/example/Calls.java" and "<" not in callee.name and \
                not caller.name.endswith(".main"):
            caller_name, callee_name = caller.name.split(".")[-1], callee.name.split(".")[-1]
            text = lines[caller.line]
            if f" {caller_name}(" not in text or f"{callee_name}(" not in text:
                yield caller, callee


@pytest.mark.parametrize("java", JAVAS)
def test_no_frame_is_lost_or_made_up_between_methods(java, jvm, secluded):
    """The JVM starts after the daemon. All is called from a frame that has been deoptimized."""
    recorder = secluded(*OFTEN)
    program = jvm(java, "Calls")
    since = now()
    stacks = in_java(wait_for_samples(recorder, 2000, lambda stack: is_known(stack) and is_in("Calls.round")(stack),
                                      *ALL_FRAMES, "--since", since, pid=program.pid))
    program.close()

    lines = ["", *(SOURCES / "Calls.java").read_text().splitlines()]
    assert [call for stack in stacks for call in wrong_calls(stack, lines)] == []
    whole = matching(stacks, is_whole)
    assert whole.total() >= 0.99 * stacks.total()
    roots = {tuple(frame.name.split(".")[-1] for frame in stack.language_frames[:5])
             for stack in whole if is_known(stack) and is_in("Calls.round")(stack)}
    assert roots == {("main", "interpretedStart", "deoptimized", "inlinedStep", "tinyWork")}
    for way in [("dispatch", "vtable chunks"), ("tinyBetween", "I2C/C2I adapters"), ("round", "StubRoutines[^;]*"),
                ("tinyBetween", "interpretedMiddle", "interpretedLeaf"), ("catcher", "rethrow[^;]*")]:
        assert matching(whole, goes(way)), way


def spelled_and_named(stacks):
    """The numbers that the calls in Churn.java spell, and those in the names of the classes that they lead to."""
    pairs = Counter()
    for stack, count in stacks.items():
        bits = [name.endswith("one") for name in stack.names if re.fullmatch(r".*Churn\.(zero|one)", name)]
        for number in re.findall(r"Made(\d+)\.(?:mix|apply)", ";".join(stack.names)) if len(bits) == 12 else ():
            pairs[sum(bit << i for i, bit in enumerate(bits)), int(number)] += count
    return pairs


TINY_CODE_CACHE = ["-XX:ReservedCodeCacheSize=4m", "-XX:SweeperThreshold=0.01"]
CHURNS = [
    *(pytest.param(*java.values, "unload", 20000, [], id=java.id, marks=java.marks) for java in JAVAS),
    pytest.param(JAVA, "unload", 2000, ["-Xint"], id="interpreted"),
    pytest.param(JAVA, "unload", 20000, ["-XX:-UsePerfData"], id="without-counters"),
    pytest.param(JAVA, "keep", 20000, TINY_CODE_CACHE, id="tiny-code-cache"),
]


@pytest.mark.parametrize("java, fate, n_calls, flags", CHURNS)
def test_a_class_or_code_in_anothers_place_lends_it_no_name(java, fate, n_calls, flags, jvm, secluded, classes):
    recorder = secluded(*OFTEN)
    program = jvm(java, "Churn", classes / "org/example/Made0000.class", fate, n_calls,
                  flags=[*flags, "-XX:CompileCommand=dontinline,org/example/Made*.applyAsInt"])
    stacks = wait_for_samples(recorder, 200, lambda stack: is_known(stack) and is_in("Made0000.applyAsInt")(stack),
                              pid=program.pid)
    program.close()

    pairs = spelled_and_named(stacks)
    assert pairs[0, 0] >= 200
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


@pytest.mark.parametrize("java", [java for java in JAVAS if java.id in ("openjdk-21", "openjdk-25")])
def test_a_virtual_thread_leads_to_its_carrier_or_is_marked_as_truncated(java, jvm, secluded):
    recorder = secluded()
    is_carried = goes(["ForkJoinWorkerThread.run", "enterSpecial", "VirtualThread.run", "work", "spin"])
    # After a yield, the outer frames may be in the heap.
    for arguments, condition in ([], is_carried), (["yield"], is_in("Virtual.spin")):
        program = jvm(java, "Virtual", *arguments)
        stacks = wait_for_samples(recorder, 30, condition, pid=program.pid)
        program.close()
        for stack in matching(stacks, lambda stack: is_in("Virtual.spin")(stack) and is_known(stack)):
            assert stack.is_truncated or is_carried(stack)
            assert stack.names[stack.names.index("org.example.Virtual.spin") - 1] in (
                "org.example.Virtual.work", TRUNCATED)


def test_a_release_that_is_too_new_is_refused(jvm, secluded, classes, tmp_path, monkeypatch):
    monkeypatch.setenv("CHAINS_MAJOR_VERSION", "99")
    program = start_chains(jvm, JAVA, classes, tmp_path / "traces", "-Xint")
    recorder = secluded()
    process = await_unread(recorder, program.pid)["process"]
    assert (process["version"].split(".")[0], process["cause"]) == ("99", "unknown_version")
    assert not in_java(wait_for_samples(recorder, 50, pid=program.pid))
