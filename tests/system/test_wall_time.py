"""--time in report, flamegraph and export, beside the sums of perf."""

import json
import re
import struct
from collections import Counter
from contextlib import closing
from itertools import accumulate

import pytest

from judge import TIMER, recorded_by_perf
from support.browser import Browser
from support.cli import perfrec, perfrec_json
from support.machine import run
from support.perf import PerfFile
from support.workloads import SPIN

pytestmark = pytest.mark.extended

STATES = {"cpu-clock": "running", "offcpu-time": "blocked", "preempted-time": "preempted"}
KINDS = {"on-cpu": ["running"], "off-cpu": ["blocked", "preempted"], "wall": ["running", "blocked", "preempted"]}


def record(path, *flags):
    return recorded_by_perf(path, *flags, SPIN, 100)


def perfs_sums(path):
    sums = Counter()
    for line in PerfFile(path).ask("script", "-F", "event,period", "-G").splitlines():
        period, event = line.split()
        sums[event.rstrip(":")] += int(period)
    return sums


def as_cycles(path):
    """What a machine with a PMU would have recorded: the same samples, of hardware event 0."""
    content = bytearray(path.read_bytes())
    struct.pack_into("=I", content, struct.unpack_from("=Q", content, 24)[0], 0)
    path.write_bytes(content.replace(b"cpu-clock\0", b"cycles\0\0\0\0"))
    return path


def refusal(*arguments):
    return perfrec("report", *arguments, status=1).stderr


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Clocks under the names of the off-CPU events give a file that has every state, whatever the load."""
    path = record(tmp_path_factory.mktemp("both") / "perf.data", "-e", "cpu-clock/name=offcpu-time,period=700000/",
                  "-e", "cpu-clock/name=preempted-time,period=3000000/",
                  "-e", "cpu-clock/name=cpu-clock,period=1000000/")
    sums = perfs_sums(path)
    assert sums.keys() == STATES.keys()
    return path, {STATES[event]: ns for event, ns in sums.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_every_output_has_perfs_sums(both, kind, tmp_path):
    path, sums = both
    expected = {state: sums[state] for state in KINDS[kind]}

    [event] = perfrec_json("report", "--time", kind, path)["events"]
    assert (event["name"], event["unit"], event["period"]) == (kind, "nanoseconds", sum(expected.values()))
    for state, ns in expected.items():
        assert event[f"{state}_ns"] == sum(row["self"][f"{state}_ns"] for row in event["functions"]) == ns
    text = perfrec("report", "--time", kind, path).stdout
    parts = ", ".join(f"{ns / 1e9:.3f}s {state}" for state, ns in expected.items())
    assert text.startswith(f"{kind} time: {parts}, ")
    shares = ["SELF", "CPUS", "TOTAL", "CPUS"] if kind == "on-cpu" else ["SELF", "TOTAL", "THREADS"]
    assert text.splitlines()[2].split() == [*shares, *map(str.upper, expected), "FUNCTION"]
    assert event["cpus" if kind == "on-cpu" else "threads"] == pytest.approx(
        event["period"] / perfrec_json("report", "--time", kind, path)["recorded_ns"], rel=1e-5)

    folded = Counter()
    for line in perfrec("export", "--format", "folded", "--time", kind, path).stdout.splitlines():
        state, us = re.search(r"(?:;\[(blocked|preempted)\])? (\d+)$", line).groups()
        folded[state or "running"] += int(us) * 1000
    assert folded == expected

    perfrec("export", "--format", "pprof", "--time", kind, "-o", tmp_path / "out", path)
    raw = run("go", "tool", "pprof", "-symbolize=none", "-raw", tmp_path / "out").stdout
    assert {"on-cpu": "cpu", "off-cpu": "off_cpu", "wall": "wall"}[kind] + "/nanoseconds" in raw
    labelled = Counter()
    for ns, labels in re.findall(r"^ +\d+ +(\d+):.*\n(.*)", raw, re.M):
        labelled[(re.findall(r"state:\[(\w+)\]", labels) or ["running"])[0]] += int(ns)
    assert labelled == expected


def test_trees_add_up_in_each_state(both):
    path, sums = both

    def rows_of(*flags):
        [event] = perfrec_json("report", "--time", "wall", path, "--limit", "none", *flags)["events"]
        return event.get("tree") or event.get("callers") or event["functions"]

    tree, callers = rows_of("--tree"), rows_of("--callers", "main")
    [main] = [row for row in rows_of() if row["name"] == "main"]
    for state, ns in sums.items():
        key = f"{state}_ns"
        assert sum(row["total"][key] for row in tree if row["depth"] == 0) == ns
        assert sum(row["self"][key] for row in tree) == ns
        assert callers[0]["total"][key] == main["total"][key] > 0


def test_a_state_is_filtered_by_its_exact_name(both):
    path, sums = both
    for flags, states in (("--focus [blocked]", ["blocked"]), ("--ignore [preempted]", ["running", "blocked"]),
                          ("--ignore *blocked]", KINDS["wall"])):
        [event] = perfrec_json("report", "--time", "wall", path, *flags.split())["events"]
        assert event["period"] == sum(sums[state] for state in states)


def test_time_off_the_cpu_is_shown_only_on_request(both):
    path, sums = both
    assert [event["name"] for event in perfrec_json("report", path)["events"]] == ["cpu-clock"]
    folded = perfrec("export", "--format", "folded", path)
    assert "--time off-cpu" in folded.stderr and "[blocked]" not in folded.stdout
    for flags in [], ["--time", "off-cpu"]:
        [event] = perfrec_json("report", "-e", "offcpu-time", *flags, path)["events"]
        assert event["period"] == event["blocked_ns"] == sums["blocked"]


def test_page_has_the_units_and_colours_of_its_time(both, tmp_path):
    path, sums = both
    with closing(Browser(tmp_path)) as page:
        for kind, unit in ("on-cpu", "CPUs"), ("off-cpu", "threads waiting"), ("wall", "threads"):
            perfrec("flamegraph", "--time", kind, "-o", tmp_path / f"{kind}.html", path)
            page.open(tmp_path / f"{kind}.html")
            assert re.fullmatch(rf"Peak: [\d.]+ {unit}", page.text("peak"))
            amount, scale = re.fullmatch(rf"([\d.]+) (m?s) · {kind} time", page.text("summary")).groups()
            assert float(amount) * {"ms": 1e6, "s": 1e9}[scale] == pytest.approx(
                sum(sums[state] for state in KINDS[kind]), rel=0.01)
            assert all((word in page.text("legend")) == (kind != "on-cpu") for word in ("Blocked", "Preempted"))

            # A sleep is the own time of the function that slept.
            page.press("3")
            if kind != "on-cpu":
                page.click(page.place("sort-self"))
            share, *_ = page.evaluate("functions.querySelector('[aria-rowindex]').innerText").split("\t")
            rows = perfrec_json("report", "--time", kind, "--sort", "self", path)["events"][0]["functions"]
            assert float(share.rstrip("%")) == pytest.approx(rows[0]["self"]["percent"], abs=0.1)
            assert "[blocked]" not in page.text("functions")
        assert page.problems == []


def test_a_recorded_sleep_has_perfs_sum_and_its_place_in_time(daemon, cgroup):
    recorder = daemon(*TIMER, "-g", "-G", cgroup.path, "--off-cpu")
    run(*cgroup.wrap(SPIN, 150))
    run(*cgroup.wrap("sleep", 0.6))
    [path] = recorder.stop()
    sums = perfs_sums(path)
    assert sums["offcpu-time"] > 500_000_000 and sums["cpu-clock"] > 0
    [event] = perfrec_json("report", "--time", "wall", path)["events"]
    assert {name: event[f"{state}_ns"] for name, state in STATES.items()} == {name: sums[name] for name in STATES}
    assert [event["name"] for event in perfrec_json("report", path)["events"]] == ["cpu-clock"]

    page = perfrec("flamegraph", "--time", "off-cpu", "--comm", "sleep", "-o", "-", path).stdout
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])
    bars = Counter()
    for cells in data["cells"]:
        for place, us in zip(accumulate(cells[::2]), cells[1::2]):
            bars[place] += us
    # One thread fills several slices, and none more than once. A sample of short sleeps stands for a millisecond.
    full_us = data["timeline"]["slice_ms"] * 1000
    assert sum(us == pytest.approx(full_us, rel=0.001) for us in bars.values()) >= 3
    assert max(bars.values()) <= full_us * 1.001 + 1000


def test_two_clocks_count_once(tmp_path):
    path = record(tmp_path / "perf.data", "-e", "page-faults,cpu-clock,task-clock")
    [event] = perfrec_json("report", "--time", "on-cpu", path)["events"]
    assert event["period"] == perfs_sums(path)["cpu-clock"]
    assert "page-faults cannot be turned into time" in refusal("--time", "on-cpu", "-e", "page-faults", path)
    assert "record with --off-cpu" in refusal("--time", "wall", path)


def test_cycles_tell_time_by_their_frequency_alone(tmp_path):
    slow, fast = (as_cycles(record(tmp_path / f"{hz}.data", "-e", "cpu-clock", "-F", hz)) for hz in (500, 2000))
    n_slow, n_fast = (perfrec_json("info", path)["samples"] for path in (slow, fast))
    [event] = perfrec_json("report", "--time", "on-cpu", slow, fast)["events"]
    assert event["period"] == n_slow * 2_000_000 + n_fast * 500_000

    fixed = as_cycles(record(tmp_path / "fixed.data", "-e", "cpu-clock", "-c", 1_000_000))
    assert "cycles cannot be turned into time" in refusal("--time", "on-cpu", fixed)
    perfrec("dump", slow, fast, "-o", tmp_path / "joined")
    assert "several sampling rates" in refusal("--time", "on-cpu", tmp_path / "joined")
