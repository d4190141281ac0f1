"""Node.js's frames, beside the stacks that V8 itself sees. test_services.py compares them with --cpu-prof."""

import json
import re
from pathlib import Path

import pytest

from support.cli import perfrec
from support.machine import run
from support.runtimes import NODE, NODES, matching, stacks_of, wait_for_samples
from support.workloads import WORKLOADS

pytestmark = pytest.mark.extended

SOURCES = Path(__file__).parents[1] / "workloads/node"
ADDON = WORKLOADS / "node-addon.so"
SPIN, UNKNOWN = "chains:spin", "[javascript]"
WAYS = {
    "inlining inner innermost",
    "method Cart.größe Cart",
    "builtin eachOne",
    "generator items",
    "awaiting",
    "throughC [call_back] calledBack",
    "far huge",
    "deep" + 201 * " descend",
}


def major_version(node):
    return int(run(node, "-p", "parseInt(process.versions.node)").stdout)


def line_of(file, text):
    [number] = [number for number, line in enumerate((SOURCES / file).read_text().splitlines(), 1) if text in line]
    return number


def leaf(stack):
    return stack.language_frames[-1].name if stack.language_frames else None


def as_v8_sees(frames):
    return tuple((frame.file, frame.line) for frame in frames)


def way_of(stack):
    """The tier, and the frames of ways.js and of addon.c."""
    found = [match for name in stack.names if (match := re.fullmatch(r"shop/(\w+)/ways:(.*)|call_back|burn", name))]
    return found[0][1], " ".join(match[2] or f"[{match[0]}]" for match in found)


@pytest.mark.parametrize("node", NODES)
def test_stacks_equal_v8s_own_in_each_tier(secluded, background, node):
    tiers = ["interpreted", "baseline", "turbofan"] + (["maglev"] if major_version(node) >= 24 else [])
    workload = background(node, "--allow-natives-syntax", SOURCES / "chains.js", ADDON, *tiers)
    expected = {tuple(map(tuple, stack)) for stack in json.loads(workload.read_line())}
    missing = expected | {(tier, "throughC [call_back] [burn]") for tier in tiers}

    def has_seen_all(stack):
        if leaf(stack) == SPIN:
            missing.discard(as_v8_sees(stack.language_frames[:-1]))
        elif stack.names[-1] == "burn" and stack.language_frames:
            missing.discard(way_of(stack))
        return not missing

    recorder = secluded("-F", 997)
    try:
        wait_for_samples(recorder, 1, has_seen_all, pid=workload.pid)
    except TimeoutError as error:
        raise AssertionError(f"no sample has {[stack[-4:] for stack in missing]}") from error
    files = recorder.stop()
    workload.finish()

    stacks = stacks_of(*files, pid=workload.pid)
    spinning = matching(stacks, lambda stack: leaf(stack) == SPIN)
    spin_lines = range(line_of("chains.js", "function spin"), line_of("chains.js", "return sum") + 2)
    assert not matching(spinning, lambda stack: as_v8_sees(stack.language_frames[:-1]) not in expected)
    assert not matching(spinning, lambda stack: stack.language_frames[-1].line not in (0, *spin_lines))
    assert not matching(spinning, lambda stack: stack.is_truncated)
    assert {way_of(stack) for stack in spinning} == {(tier, way) for tier in tiers for way in WAYS}

    anonymous = f"chains:(anonymous):{line_of('chains.js', 'setImmediate(async')}"
    assert ("internal/timers:processImmediate", anonymous) in {
        tuple(frame.name for frame in stack.language_frames[:2]) for stack in spinning}


@pytest.mark.parametrize("node", NODES)
def test_the_sampled_line_in_each_tier_and_what_is_no_javascript(secluded, background, node):
    first, second, mix = (line_of("leaves.js", text) for text in ("sum * 31", "mix(sum", "function mix"))
    major = major_version(node)
    no_maglev = ["--no-maglev"] if major >= 22 else []
    tiers = {"interpreted": ["--no-opt", *no_maglev, "--no-sparkplug"],
             "baseline": ["--no-opt", *no_maglev, "--always-sparkplug"], "turbofan": no_maglev}
    if major >= 25:  # before that, Maglev has positions only for calls
        tiers["maglev"] = ["--no-turbofan"]
    recorder = secluded("-F", 499)
    workloads = [background(node, *flags, SOURCES / "leaves.js") for flags in tiers.values()]
    tiers = {workload.pid: tier for workload, tier in zip(workloads, tiers)}
    only_these = ("--pid", ",".join(map(str, tiers)))
    places = [[("leaves:loops", first)], [("leaves:loops", second), ("leaves:mix", mix + 1)],
              [("leaves:loops", second), ("leaves:mix", mix + 2)],
              [("leaves:search", line_of("leaves.js", ".test(")), ("(RegExp)", 0)],
              [("leaves:search", line_of("leaves.js", ".replace(")), ("(RegExp)", 0)],
              [("leaves:assembly", line_of("leaves.js", "count(3")), ("(WebAssembly)", 0)]]
    missing = {(pid, tuple(place)) for pid in tiers for place in places}

    def place_of(stack):
        frames = [(frame.name, frame.line) for frame in stack.language_frames if frame.name != UNKNOWN]
        return tuple(frames[2:]) if [name for name, _ in frames[1:2]] == ["leaves:round"] else ()

    def has_seen_all(stack):
        missing.discard((stack.pid, place_of(stack)))
        return not missing

    try:
        wait_for_samples(recorder, 1, has_seen_all, *only_these)
    except TimeoutError as error:
        raise AssertionError(f"no sample has {[(tiers[pid], place) for pid, place in missing]}") from error

    lines = {"leaves:loops": range(first - 2, second + 3), "leaves:mix": range(mix, mix + 4)}
    for place in map(place_of, stacks_of(*recorder.stop(), *only_these)):
        if "leaves:mix" in dict(place):
            assert place[:-1] in ((("leaves:loops", second),), (("leaves:loops", 0),))
        assert all(line in (0, *lines.get(name, [line])) for name, line in place)

    # By default, a daemon that loses samples stops copying the stacks of sleeps.
    for workload in workloads[1:]:
        workload.finish()
    recorder = secluded("--off-cpu=20ms", "--call-graph=unwind")
    stacks = wait_for_samples(recorder, 3, lambda stack: leaf(stack) == "leaves:nap", "--time=off-cpu", *only_these)
    assert {place_of(stack) for stack in stacks if leaf(stack) == "leaves:nap" and not stack.is_truncated} == {
        (("leaves:nap", line_of("leaves.js", "Atomics.wait")),)}


@pytest.mark.parametrize("node", NODES)
def test_code_that_is_moved_or_freed_is_right_or_unknown_and_no_secret_is_stored(secluded, background, node):
    def called(stack):
        """The number of the functions that run, and their frames."""
        frames = stack.language_frames
        return next(((int(frame.name[-1]), frames[i + 1:]) for i, frame in enumerate(frames[:-1])
                     if frame.name.startswith("churn:via_")), None)

    def is_named(stack):
        return called(stack) and ":inner_" in leaf(stack)

    secret = "correct-horse-42"
    recorder = secluded("-F", 997)
    workload = background(node, "--allow-natives-syntax", "--expose-gc", "--compact-on-every-full-gc",
                          SOURCES / "churn.js", secret[::-1])
    wait_for_samples(recorder, 300, is_named, pid=workload.pid)
    files = recorder.stop()
    workload.finish()

    stacks = stacks_of(*files, pid=workload.pid)
    # The collector's and the compilers' threads hold functions on their stacks too, and run none.
    assert not matching(stacks, lambda stack: stack.language_frames and
                        any("PlatformWorkerThread" in name for name in stack.names))
    for stack in matching(stacks, called):
        number, frames = called(stack)
        named = [frame for frame in frames if frame.name != UNKNOWN]
        found = [re.fullmatch(rf"number_{number}:(outer|inner)_{number}_(\d+)", frame.name) for frame in named]
        assert all(found) and len({match[2] for match in found}) <= 1, frames
        assert [match[1] for match in found] in ([], ["outer"], ["inner"], ["outer", "inner"])
        assert {(frame.file, frame.line or number + 1) for frame in named} <= {
            (f"/made/by/churn/number_{number}.js", number + 1)}
    assert not [path for path in recorder.store.rglob("*")
                if path.is_file() and secret.encode() in path.read_bytes()]


def test_a_build_with_compressed_pointers_is_refused(secluded, background):
    script = "process.dlopen({exports: {}}, process.argv[1]); fs.writeSync(1, '\\n'); for (;;);"
    workload = background("env", "CLAIM_COMPRESSED_POINTERS=1", NODE, "-e", script, ADDON)
    workload.read_line()
    recorder = secluded()
    recorder.wait_until(lambda: "compressed) has only" in perfrec("status", "--store", recorder.store).stdout,
                        "the refusal")
    assert not matching(wait_for_samples(recorder, 20, pid=workload.pid), leaf)
