"""CPython's frames, beside the stacks that CPython itself and py-spy see."""

import json
import re
from pathlib import Path

import pytest

from support.machine import run
from support.runtimes import PY_SPY, PYTHON, PYTHONS, matching, stacks_of, wait_for_samples
from support.workloads import WORKLOADS

pytestmark = pytest.mark.extended

SOURCES = Path(__file__).parents[1] / "workloads/python"
CHAINS = ("-B", SOURCES / "chains.py", WORKLOADS / "python-callers.so")
SPIN, EVAL_LOOP = "shop:spin", "_PyEval_EvalFrameDefault"
SPIN_LINES = range(22, 28)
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


def record_chains(recorder, workload, *flags):
    """Until each stack that the workload has told of has a sample. Returns all, once the workload has gone."""
    missing = {tuple(map(tuple, stack)) for stack in json.loads(workload.read_line())}
    expected, has_burnt = set(missing), False

    def has_seen_all(stack):
        nonlocal has_burnt
        has_burnt |= stack.names[-1] == "burn" and bool(stack.language_frames)
        if leaf(stack) == SPIN:
            missing.discard(as_cpython_sees(stack.language_frames[:-1]))
        return has_burnt and not missing

    try:
        wait_for_samples(recorder, 1, has_seen_all)
    except TimeoutError as error:
        raise AssertionError(f"no sample has {[stack[-4:] for stack in missing]}") from error
    files = recorder.stop()
    workload.finish()
    return expected, files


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
        assert re.fullmatch(r"beyond_the_copy( descend lambda)*( descend \[call_back\] lambda){5,} called_back", way)

    burning = matching(stacks, lambda stack: stack.names[-1] == "burn" and stack.language_frames)
    assert {way_of(stack) for stack in burning} == {"without_gil [burn]"}


@pytest.mark.parametrize("python", PYTHONS)
def test_stacks_equal_cpythons_own(secluded, background, python):
    recorder = secluded()
    expected, files = record_chains(recorder, background(python, *CHAINS))
    check_chains(python, expected, files)


@pytest.mark.parametrize("python", [PYTHONS[0], PYTHONS[-2]])
def test_a_shared_libpython_in_a_pid_namespace_that_is_older_than_the_daemon(secluded, background, python):
    library = run(python, "-c", "import sys, sysconfig; print(sysconfig.get_config_var('LIBDIR') + "
                  "'/libpython3.%d%s.so.1.0' % (sys.version_info[1], sys.abiflags))").stdout.strip()
    if not Path(library).exists():
        pytest.skip(f"{library} is not installed")
    workload = background("unshare", "--pid", "--fork", WORKLOADS / "python-embedder", library, python, *CHAINS)
    first_line = workload.read_line()
    workload.read_line = lambda: first_line
    expected, files = record_chains(secluded(), workload)
    check_chains(python, expected, files)


@pytest.mark.parametrize("python", PYTHONS)
def test_samples_on_the_way_into_the_eval_loop_and_out_of_it_are_right(secluded, background, python):
    recorder = secluded("-F", 2999)
    background(python, SOURCES / "calls.py", 3)
    wait_for_samples(recorder, 2000, lambda stack: "calls:x" in stack.names)

    stacks = stacks_of(*recorder.stop(), "--runtime-frames")
    for stack in matching(stacks, lambda stack: any(name.startswith("calls:x") for name in stack.names)):
        names = [frame.name.removeprefix("calls:") for frame in stack.language_frames]
        assert names[:6] == ["<module>", *4 * ["descend"], "x"]
        assert all(callee[:-1] == caller for caller, callee in zip(names[5:], names[6:]))
        # C calls these, so each has a call of the eval loop. Only its cold part has no name in a stripped binary.
        for caller, name in zip(stack.names, stack.names[1:]):
            if name in ("calls:<module>", "calls:xa", "calls:xba"):
                assert caller.startswith((EVAL_LOOP, "python3"))


@pytest.mark.parametrize("python", PYTHONS)
def test_code_that_is_freed_is_right_or_unknown_and_no_secret_is_stored(secluded, background, python):
    def called(stack):
        """The number of the function that runs, and its frame."""
        frames = stack.language_frames
        return next(((int(caller.name[-1]), frame) for caller, frame in zip(frames, frames[1:])
                     if caller.name.startswith("churn:via_")), None)

    secret = "correct-horse-42"
    recorder = secluded("-F", 997)
    workload = background(python, SOURCES / "churn.py", secret[::-1])
    pids = {workload.pid, int(workload.read_line())}
    wait_for_samples(recorder, 800, called)
    files = recorder.stop()
    workload.finish()

    stacks = matching(stacks_of(*files), called)
    named = matching(stacks, lambda stack: ":made_" in called(stack)[1].name)
    for stack in named:
        number, frame = called(stack)
        kind = frame.name.split("_")[2]
        file_number = number if kind == "file" else "x"
        name_number = "x" if kind in ("file", "line") else number
        assert re.fullmatch(rf"number_{file_number}:made_{kind}_{name_number}_\d+", frame.name)
        assert frame.file == f"/made/by/churn/number_{file_number}.py"
        assert frame.line in (1, 2 + (number if kind == "line" else 0))
    unknown = {called(stack)[1] for stack in stacks - named}
    assert {frame.name for frame in unknown} == {"[python]"}
    assert {stack.pid for stack in named if "kept" in called(stack)[1].name} == pids
    assert not [path for path in recorder.store.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_sleep_and_a_subinterpreter_have_their_frames(secluded, background, python):
    recorder = secluded("--off-cpu=20ms")
    background(python, SOURCES / "waiter.py").read_line()

    stacks = wait_for_samples(recorder, 3, lambda stack: leaf(stack) == "<string>:inside")
    for stack in matching(stacks, lambda stack: leaf(stack) == "<string>:inside"):
        assert [frame.name for frame in stack.language_frames[:2]] == ["waiter:<module>", "waiter:outside"]
        assert len(stack.language_frames) == 4

    stacks = wait_for_samples(recorder, 3, lambda stack: leaf(stack) == "waiter:nap", "--time", "off-cpu")
    for stack in matching(stacks, lambda stack: leaf(stack) == "waiter:nap"):
        assert stack.language_frames[-1].line == 19
        assert [frame.name.partition(":")[0] for frame in stack.language_frames] == [*3 * ["threading"], "waiter"]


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
