"""Every output weighs by period, and a comparison is one of CPUs."""

import json
import shutil
import time
from collections import Counter
from contextlib import closing

import pytest

from judge import TIMER, recorded_by_perf, samples_in
from support.cli import folded, now, page_data, perfrec, perfrec_json
from support.forgery import rename_event
from support.machine import Cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import NEW_SHOP, OLD_SHOP, SPIN

WINDOW_S = 1.5


def by_process(stacks):
    counts = Counter()
    for stack, count in stacks.items():
        counts[stack.split(";")[0]] += count
    return counts


def test_folded_stacks_weigh_by_period(secluded, tmp_path):
    for rate, program in ((999, OLD_SHOP), (124, NEW_SHOP)):
        recorder = secluded("-F", rate, store=tmp_path / "store")
        run(program, 200, 200)
        files = recorder.stop()
    samples = samples_in(files, "period")

    assert by_process(folded(files[0]))[OLD_SHOP.name] == sum(sample.comm == OLD_SHOP.name for sample in samples)
    perfrec("dump", *files, "-o", tmp_path / "joined")
    for inputs in (files, [tmp_path / "joined"]):
        counts = by_process(folded(*inputs))
        for name in (OLD_SHOP.name, NEW_SHOP.name):
            period_ns = sum(sample.period for sample in samples if sample.comm == name)
            assert counts[name] == pytest.approx(period_ns * 999 / 1e9, abs=3) and counts[name] > 300

    # Each side has one rate, but not the same.
    data = page_data(files[1], "--diff", files[0])
    assert data["unit"] == "µs"
    assert sum(data["before"]) == pytest.approx(sum(one.period for one in samples_in(files[:1], "period")) / 1000,
                                                rel=0.01)


def test_folded_stacks_count_an_event_whose_period_varies(tmp_path):
    path = recorded_by_perf(tmp_path / "perf.data", "-e", "page-faults", "-F", 2000, "python3", "-c",
                            "bytearray(50 << 20)")
    periods = [sample.period for sample in PerfFile(path).samples("period")]
    assert len(set(periods)) > 1 and sum(folded(path).values()) == sum(periods)


def test_the_kinds_of_core_are_one_event(tmp_path):
    path = recorded_by_perf(tmp_path / "perf.data", "-k", "mono", "-e", "cpu-clock/name=cpu_core.cycles./",
                            "-e", "cpu-clock/name=cpu_atom.cycles./", "-e", "page-faults", SPIN, 100)
    for kind in ("cpu_core", "cpu_atom"):
        rename_event(path, f"{kind}.cycles.", f"{kind}/cycles/")
    counts = Counter(sample.event for sample in PerfFile(path).samples())
    both = counts["cpu_core/cycles/"] + counts["cpu_atom/cycles/"]

    assert sum(folded(path).values()) == sum(folded(path, "-e", "cycles").values()) == both
    assert sum(folded(path, "-e", "cpu_atom/cycles/").values()) == counts["cpu_atom/cycles/"] < both
    assert sum(sum(cells[1::2]) for cells in page_data(path)["cells"]) == both
    events = perfrec_json("report", path)["events"]
    assert {event["name"]: event["samples"] for event in events} == {"cycles": both,
                                                                     "page-faults": counts["page-faults"]}
    rows = map(json.loads, perfrec("export", "--format", "rows", path).stdout.splitlines())
    assert sum(row["samples"] for row in rows if row["event"] == "cycles") == both


class Deploy:
    """render needs the same in two windows, and the new release's parse four times as much."""

    def __init__(self, store):
        self.store = store
        with closing(Cgroup()) as cgroup, closing(Daemon(store, *TIMER, "-G", cgroup.path)) as daemon:
            self.before, self.before_s = self.window(cgroup.wrap(OLD_SHOP, 100, 200))
            self.after, self.after_s = self.window(cgroup.wrap(NEW_SHOP, 400, 200))
            self.files = daemon.stop()
        self.flags = (store, "--since", self.after[0], "--until", self.after[1], "--diff", "..".join(self.before))

    @staticmethod
    def window(command):
        since = now()
        run(*command)
        # A window of one length, unless the machine is too busy for it. The tests go by the true lengths.
        time.sleep(max(0, float(since[1:]) + WINDOW_S - time.time()))
        until = now()
        return (since, until), float(until[1:]) - float(since[1:])

    def cpu_s(self, program, function):
        return sum(sample.period for sample in samples_in(self.files, "period", "stack")
                   if sample.comm == program.name and sample.symbols[0] == function) / 1e9


@pytest.fixture(scope="module")
def deploy(tmp_path_factory):
    return Deploy(tmp_path_factory.mktemp("deploy") / "store")


def rows_of(*arguments):
    return perfrec_json("report", *arguments)["events"][0]["functions"]


def test_a_comparison_is_of_cpus(deploy):
    rows = {row["name"]: row["change"]["self"] for row in rows_of(*deploy.flags)}
    for function in ("parse", "render"):
        before = deploy.cpu_s(OLD_SHOP, function) / deploy.before_s
        after = deploy.cpu_s(NEW_SHOP, function) / deploy.after_s
        assert [rows[function][key] for key in ("before", "after", "ratio")] == pytest.approx(
            [before, after, after / before], rel=0.001)
    assert list(rows.values()) == sorted(rows.values(), key=lambda change: -abs(change["difference"]))
    assert not rows["parse"]["within_noise"]

    text = perfrec("report", *deploy.flags).stdout
    [line] = [line for line in text.splitlines() if " parse " in line]
    assert "In CPUs: " in text
    after, difference, ratio = (float(word.rstrip("x")) for word in line.split()[:3])
    assert [after, difference] == pytest.approx([rows["parse"]["after"], rows["parse"]["difference"]], abs=0.001)
    assert ratio == pytest.approx(rows["parse"]["ratio"], abs=0.01)


def test_normalize_compares_shares(deploy):
    [event] = perfrec_json("report", *deploy.flags, "--normalize")["events"]
    render = next(row for row in event["functions"] if row["name"] == "render")
    assert event["compared_by"] == "percent"
    assert render["change"]["self"]["difference"] == pytest.approx(
        render["self"]["percent"] - render["baseline"]["self"]["percent"], abs=0.01)
    assert render["change"]["self"]["difference"] < -20
    assert page_data(*deploy.flags, "--normalize")["comparison"]["unit"] == "%"


def test_builds_are_matched_across_file_names(deploy):
    report = perfrec_json("report", *deploy.flags, "--group-by", "process")
    [shop] = [group for group in report["events"][0]["groups"] if group["name"].startswith("shop")]
    [render] = [row for row in shop["functions"] if row["name"] == "render"]
    assert render["binary"] == NEW_SHOP.name and render["baseline"]["self"]["samples"] > 100
    [note] = [note for note in report["notes"] if note.startswith("The build")]
    assert "changed from shop-1.2 (build-id" in note and "to shop-1.3 (build-id" in note
    assert [name for name, _, _ in page_data(*deploy.flags)["frames"]].count("render") == 1


@pytest.mark.parametrize("before, after, changed", [
    ((OLD_SHOP, "blue"), (NEW_SHOP, "green"), True),
    ((OLD_SHOP, "shop"), (NEW_SHOP, "shop"), True),
    ((OLD_SHOP, "shop"), (OLD_SHOP, "shop"), False),
    ((OLD_SHOP, "tool-1"), (SPIN, "tool-2"), False),
], ids=["renamed", "same-name", "same-build", "unrelated"])
def test_only_builds_of_one_program_are_matched(tmp_path, before, after, changed):
    files = []
    for side, (program, name) in enumerate((after, before)):
        (tmp_path / str(side)).mkdir()
        copy = shutil.copy(program, tmp_path / str(side) / name)
        files.append(recorded_by_perf(tmp_path / str(side) / "perf.data", "-e", "cpu-clock", copy, 30,
                                      *[30] * (program != SPIN)))
    report = perfrec_json("report", files[0], "--diff", files[1])
    assert any(note.startswith("The build changed") for note in report["notes"]) == changed
    [render] = [row for row in report["events"][0]["functions"] if row["name"] == "render"]
    assert (render["self"]["samples"] > 0) == (after[0] != SPIN) and render["baseline"]["self"]["samples"] > 0


def test_stripped_programs_with_like_names_are_not_builds_of_one(tmp_path):
    (tmp_path / "input").write_bytes(bytes(20 << 20))
    files = [recorded_by_perf(tmp_path / f"{name}.data", "-e", "cpu-clock", name, tmp_path / "input")
             for name in ("sha256sum", "sha1sum")]
    groups = perfrec_json("report", files[0], "--diff", files[1], "--group-by", "process")["events"][0]["groups"]
    assert {group["name"] for group in groups} >= {"sha256sum", "sha1sum"}


def test_a_change_within_sampling_noise_is_marked(tmp_path):
    (tmp_path / "stacks").write_text("steady 22 25\ngrew 100 200\nshrank 878 775\n")
    rows = rows_of(tmp_path / "stacks")
    assert {row["name"]: row["change"]["self"]["within_noise"] for row in rows} == {
        "steady": True, "grew": False, "shrank": False}
    lines = perfrec("report", tmp_path / "stacks").stdout.splitlines()
    assert [line.split()[-1] for line in lines if "~ " in line and "%" in line] == ["steady"]
