"""CPython's frames, beside the stacks that CPython itself and py-spy see."""

import json
import re
from itertools import product
from pathlib import Path

import pytest

from support.machine import run
from support.runtimes import PY_SPY, PYTHON, PYTHONS, matching, stacks_of, wait_for_samples
from support.workloads import WORKLOADS

pytestmark = pytest.mark.extended

SOURCES = Path(__file__).parents[1] / "workloads/python"
CHAINS = ("-B", SOURCES / "chains.py", WORKLOADS / "python-callers.so")
SPIN, EVAL_LOOP = "shop:spin", "_PyEval_EvalFrameDefault"
SPIN_LINES, NAP_LINE = range(22, 28), 21
MODULES = {SOURCES / "chains.py": "chains", SOURCES / "shop/ways.py": "shop.ways"}
NATIVE = ("foreign_thread", "call_back", "burn")
WAYS = [
    "method Cart.__init__",
    "method Cart.größe Cart.größe.<locals>.合计",
    "generator delegate items",
    "thrown passer catcher",
    "coroutine handle fetch",
    "through_c [call_back] called_back",
    "[foreign_thread] [call_back] called_back",
    "deep" + 301 * " descend",
]


def minor_version(python):
    return int(run(python, "-c", "import sys; print(sys.version_info[1])").stdout)


def leaf(stack):
    return stack.language_frames[-1].name if stack.language_frames else None


def as_cpython_sees(frames):
    return tuple((frame.name.partition(":")[2], frame.file, frame.line) for frame in frames)


def way_of(stack):
    """The frames of ways.py and of callers.c."""
    return " ".join(f"[{name}]" if name in NATIVE else name.removeprefix("shop.ways:")
                    for name in stack.names if name in NATIVE or name.startswith("shop.ways:"))


def told_stacks(workload):
    return {tuple(map(tuple, stack)) for stack in json.loads(workload.read_line())}


def wait_for_each(recorder, wanted, kind_of, n_samples=1, condition=bool):
    """Until each wanted kind of stack has a sample, and so many satisfy the condition."""
    missing = set(wanted)

    def counts(stack):
        missing.discard(kind_of(stack))
        return not missing and condition(stack)

    try:
        wait_for_samples(recorder, n_samples, counts)
    except TimeoutError as error:
        raise AssertionError(f"no sample has {missing}") from error


def record_chains(recorder, workload, expected):
    """Returns the files, once the workload has gone."""
    def kind_of(stack):
        if leaf(stack) == SPIN:
            return as_cpython_sees(stack.language_frames[:-1])
        return leaf(stack), stack.names[-1]

    wait_for_each(recorder, {*expected, ("shop.ways:without_gil", "burn")}, kind_of)
    files = recorder.stop()
    workload.finish()
    return files


def check_chains(python, expected, files):
    stacks = stacks_of(*files)
    spinning = matching(stacks, lambda stack: leaf(stack) == SPIN)
    for stack in spinning:
        assert as_cpython_sees(stack.language_frames[:-1]) in expected
        assert stack.language_frames[-1].line in SPIN_LINES
        for frame in stack.language_frames[:-1]:
            module = frame.name.partition(":")[0]
            assert module == MODULES.get(Path(frame.file), module)
            assert module in MODULES.values() or frame.file.endswith(f"/{module.replace('.', '/')}.py")

    # Before 3.11, a code object has only the last part of its name.
    minor = minor_version(python)
    ways = WAYS if minor >= 11 else [re.sub(r"\S*\.", "", way) for way in WAYS]
    if minor == 9:  # it does not link a generator that passes throw() on to its caller
        ways = [way.removeprefix("thrown ") for way in ways]
    beyond = matching(spinning, lambda stack: "beyond_the_copy" in way_of(stack))
    assert {way_of(stack) for stack in spinning - beyond} == set(ways)
    assert "asyncio.base_events" in {name.partition(":")[0] for stack in spinning for name in stack.names}
    assert not matching(spinning - beyond, lambda stack: stack.is_truncated and "deep" not in way_of(stack))

    # The native frames that were copied are in their places, and the Python frames go on without the rest.
    for stack in beyond:
        way = re.sub(r"\S*<lambda>", "lambda", way_of(stack)).replace("descend_through_c", "descend")
        assert re.fullmatch(r"beyond_the_copy( descend lambda)*( descend \[call_back\] lambda){5,} called_back",
                            way)

    burning = matching(stacks, lambda stack: stack.names[-1] == "burn" and stack.language_frames)
    assert {way_of(stack) for stack in burning} == {"without_gil [burn]"}


@pytest.mark.parametrize("python", PYTHONS)
def test_stacks_equal_cpythons_own(secluded, background, python):
    recorder = secluded()
    workload = background(python, *CHAINS)
    expected = told_stacks(workload)
    check_chains(python, expected, record_chains(recorder, workload, expected))


@pytest.mark.parametrize("python", PYTHONS[:1] + PYTHONS[1:][-2:-1])
def test_a_shared_libpython_in_a_pid_namespace_that_is_older_than_the_daemon(secluded, background, python):
    library = run(python, "-c", "import sys, sysconfig; print(sysconfig.get_config_var('LIBDIR') + "
                  "'/libpython3.%d%s.so.1.0' % (sys.version_info[1], sys.abiflags))").stdout.strip()
    if not Path(library).exists():
        pytest.skip(f"{library} is not installed")
    workload = background("unshare", "--pid", "--fork", WORKLOADS / "python-embedder", library, python, *CHAINS)
    expected = told_stacks(workload)
    check_chains(python, expected, record_chains(secluded(), workload, expected))


def is_calling(stack):
    return any(name.startswith("calls:x") for name in stack.names)


def check_calls(stacks):
    """Many of these samples are on the way into the eval loop or out of it."""
    for stack in matching(stacks, is_calling):
        names = [frame.name.removeprefix("calls:") for frame in stack.language_frames]
        assert names[:6] == ["<module>", *4 * ["descend"], "x"]
        assert all(callee[:-1] == caller for caller, callee in zip(names[5:], names[6:]))

        # C calls these, so each has a call of the eval loop. Its cold part has no name in a stripped binary.
        places = [i for i, name in enumerate(stack.names) if name.startswith("calls:")]
        for caller, callee in zip(places, places[1:]):
            between = stack.names[caller + 1:callee]
            if stack.names[callee] in ("calls:xa", "calls:xba", "calls:xd"):
                assert any(name.startswith((EVAL_LOOP, "python3")) for name in between)
            assert "builtin_sorted" not in between or stack.names[callee] == "calls:xa"
            assert "PyNumber_InPlaceMatrixMultiply" not in between or stack.names[callee] == "calls:xd"


def churned(stack):
    """The number of the function that churn.py runs, and its frame."""
    frames = stack.language_frames
    return next(((int(caller.name[-1]), frame) for caller, frame in zip(frames, frames[1:])
                 if caller.name.startswith("churn:via_")), None)


def check_churn(stacks, pids):
    stacks = matching(stacks, churned)
    named = matching(stacks, lambda stack: ":made_" in churned(stack)[1].name)
    for stack in named:
        number, frame = churned(stack)
        kind = frame.name.split("_")[2]
        file_number = number if kind == "file" else "x"
        name_number = "x" if kind in ("file", "line") else number
        assert re.fullmatch(rf"number_{file_number}:made_{kind}_{name_number}_\d+", frame.name)
        assert frame.file == f"/made/by/churn/number_{file_number}.py"
        assert frame.line in (1, 2 + (number if kind == "line" else 0))
    assert {churned(stack)[1].name for stack in stacks - named} == {"[python]"}
    assert {stack.pid for stack in named if "kept" in churned(stack)[1].name} == pids


def check_subinterpreter(stacks):
    assert {tuple(frame.name.partition(":")[2] for frame in stack.language_frames) for stack in stacks
            if (leaf(stack) or "").endswith(":inside")} == {("<module>", "outside", "<module>", "inside")}


def check_sleeps(stacks):
    naps = [stack.language_frames for stack in stacks if leaf(stack) == "waiter:nap"]
    assert {tuple(frame.name.partition(":")[0] for frame in frames) for frames in naps} == {
        ("threading", "threading", "threading", "waiter")}
    assert NAP_LINE in {frames[-1].line for frames in naps}


@pytest.mark.parametrize("python", PYTHONS)
def test_calls_freed_code_forks_subinterpreters_and_sleeps_have_no_wrong_frame(secluded, background, python):
    secret = "correct-horse-42"
    # The moments that matter here last a few instructions.
    recorder = secluded("-F", 1999, "--cpu-budget", "none", "--off-cpu=20ms")
    churn = background(python, "-B", SOURCES / "churn.py", secret[::-1])
    workloads = [churn, background(python, "-B", SOURCES / "calls.py", 3),
                 background(python, SOURCES / "waiter.py")]
    pids = {churn.pid, int(churn.read_line())}

    def kind_of(stack):
        if churned(stack):
            return stack.pid, "kept" if "kept" in churned(stack)[1].name else churned(stack)[1].name
        return stack.pid, (leaf(stack) or "").partition(":")[2]

    wanted = {*product(pids, ["kept", "[python]"]), (workloads[2].pid, "inside")}
    wait_for_each(recorder, wanted, kind_of, 600, is_calling)
    sleeps = wait_for_samples(recorder, 2, lambda stack: leaf(stack) == "waiter:nap", "--time", "off-cpu",
                              pid=workloads[2].pid)
    files = recorder.stop()
    for workload in workloads:
        workload.close()

    stacks = stacks_of(*files, "--runtime-frames")
    check_calls(stacks)
    check_churn(stacks, pids)
    check_subinterpreter(stacks)
    check_sleeps(sleeps)
    assert not any(secret in frame.name + frame.file for stack in stacks for frame in stack.frames)
    assert not any(secret.encode() in path.read_bytes() for path in recorder.store.rglob("*") if path.is_file())


@pytest.mark.skipif(not PY_SPY.exists(), reason="py-spy is not installed")
def test_a_stack_through_the_standard_library_equals_py_spys(secluded, background):
    script = ("import asyncio, itertools, json, re\n"
              "def spin(_):\n"
              "    print(flush=True)\n"
              "    any(itertools.repeat(False))\n"
              "async def main():\n"
              "    re.sub('a', lambda _: json.dumps(main, default=spin), 'a')\n"
              "asyncio.run(main())")
    recorder = secluded()
    workload = background(PYTHON, "-c", script)
    workload.read_line()
    stacks = wait_for_samples(recorder, 20, lambda stack: leaf(stack) == "<string>:spin")
    threads = json.loads(run(PY_SPY, "dump", "--nonblocking", "--json", "--pid", workload.pid).stdout)

    [(stack, _)] = matching(stacks, lambda stack: leaf(stack) == "<string>:spin").most_common(1)
    assert [(re.split("[.:]", frame.name)[-1], frame.file, frame.line) for frame in stack.language_frames] == [
        (frame["name"], frame["filename"], frame["line"]) for frame in reversed(threads[0]["frames"])]


def test_a_fork_that_is_gone_before_it_is_read_has_the_names_that_its_parent_knows(secluded, background):
    recorder = secluded()
    parent = background(PYTHON, SOURCES / "forks.py")

    def is_of_child(stack):
        return stack.pid != parent.pid and leaf(stack)

    children = matching(wait_for_samples(recorder, 100, is_of_child), is_of_child)
    assert matching(children, lambda stack: "forks:in_child" in stack.names).total() >= 0.8 * children.total()
