"""Triggers: what fires them, what they save, and their bounds."""

import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cli import PERFREC, perfrec, perfrec_json
from support.machine import Cgroup, run, wait_until
from support.perf import PerfFile
from support.recorders import PERFRECD
from support.workloads import ALPHA, EMIT, SPIN

CLOCK = "[recording default]\nevent = cpu-clock\ncall-graph = fp\n"
MARKS = "[recording marks]\nevent = syscalls:sys_enter_getsid\ncount = 1\n"


@pytest.fixture
def start(daemon, config):
    def with_text(text):
        config.write_text(text)
        return daemon("--config", config, "--socket", config.with_name("control"))
    return with_text


@pytest.fixture
def socket(config):
    return "--socket", config.with_name("control")


def saved(recorder, name):
    return recorder.files(f"captures/{name}")


def first_saved(recorder, name):
    recorder.wait_for_log(f"Trigger {name} saved /")
    return PerfFile(saved(recorder, name)[0])


def facts(path):
    return dict(re.findall(r"(trigger\w*|note)=([ -~]*)\0", path.read_bytes().decode("latin-1")))


def counts(socket):
    return {one["name"]: one for one in perfrec_json(*socket, "status")["triggers"]}


def test_a_burst_that_ended_before_the_request_is_saved_with_symbols(start, socket, background):
    recorder = start(CLOCK + "[trigger alert]\nbefore = 5min\nafter = 0\nlabel = team=a")
    burst = background(SPIN, 1000)
    burst.finish()
    path = perfrec(*socket, "trigger", "alert", "--wait", "--reason", "p99\nis high").stdout.strip()

    [file] = saved(recorder, "alert")
    stacks = [sample.symbols for sample in PerfFile(file).samples("stack") if sample.pid == burst.pid]
    assert str(file) == path and os.listdir(file.parent) == [file.name]
    assert sum("descend" in stack and "main" in stack for stack in stacks) >= 50
    assert len(stacks) == sum(one.pid == burst.pid for each in recorder.stop() for one in PerfFile(each).samples())
    assert facts(file)["trigger"] == "alert"
    assert re.fullmatch(r"requested by uid 0: p99\\+x0ais high", facts(file)["trigger_reason"])
    assert perfrec_json("info", file)["labels"] == {"team": "a"}
    assert file.name in perfrec("--store", recorder.store, "list").stdout


@pytest.mark.extended
def test_the_log_names_what_grew(start, socket, own, background):
    def uptime_ns():
        return perfrec_json(*socket, "status")["uptime_ns"]

    cgroup = own(Cgroup(".service"))
    recorder = start(f"[recording default]\ncgroup = {cgroup.path}\n[trigger alert]\nafter = 0\ncooldown = 0")
    wait_until(lambda: uptime_ns() > 5 * 10**9, "some quiet seconds")
    perfrec(*socket, "trigger", "alert", "--wait")
    recorder.wait_for_log(". CPU use has no spike.")

    start_ns = uptime_ns()
    burst = background(*cgroup.wrap(SPIN, 2000))
    burst.finish()
    # On a loaded machine it takes so long that it would be the usual level.
    burst_ns = uptime_ns() - start_ns
    wait_until(lambda: uptime_ns() > 3 * burst_ns, "more quiet seconds than busy ones")
    perfrec(*socket, "trigger", "alert", "--wait")
    recorder.wait_for_log("Trigger alert saved /", 2)

    assert re.search(rf"From [\w ]+ before the firing, spin \(pid {burst.pid}, {cgroup.folder.name}\) grew by "
                     r"[\d.]+ CPUs in shuffle[.;]", recorder.log())


def test_a_stop_saves_what_was_awaited_even_after_a_reload(start, socket, config, actor):
    recorder = start(MARKS + "[trigger slow]\nbefore = 5min\nafter = 10min")
    app = actor(ALPHA)
    app.do("mark", "mark")
    assert perfrec(*socket, "trigger", "slow").stdout == "slow: fired\n"
    config.write_text(MARKS + "[trigger other]")
    recorder.reload()
    assert "perfrec status lists them" in perfrec(*socket, "trigger", "slow", status=1).stderr
    assert "did you mean other" in perfrec(*socket, "trigger", "othre", status=1).stderr
    app.do("mark")
    recorder.process.terminate()

    assert recorder.process.wait() == 0
    assert sum(sample.pid == app.pid for sample in first_saved(recorder, "slow").samples()) == 3


@pytest.mark.extended
def test_the_time_after_has_the_raised_rate(start, socket, background):
    recorder = start(CLOCK + "[trigger close]\nafter = 1s\nfreq = 1000")
    run(SPIN, 300)
    background(SPIN, 60000)
    perfrec(*socket, "trigger", "close", "--wait")

    file = first_saved(recorder, "close")
    samples = file.samples("period")
    before, after = ([sample.time_ns for sample in samples if sample.period == 10**9 // hz] for hz in (99, 1000))
    assert len(before) + len(after) == len(samples) and len(after) >= 100
    assert max(before) < min(after) and int(facts(file.path)["trigger_ns"]) < min(after)
    wait_until(lambda: os.listdir(recorder.store / "captures") == ["close"], "the temporary folder to go")


@pytest.mark.parametrize("threshold", ["cpu-pressure = 10%", "cpu-use = 0.02 CPUs"])
@pytest.mark.extended
def test_a_cgroup_that_comes_later_fires_its_threshold(start, socket, cgroup, background, threshold):
    cgroup.folder.rmdir()
    try:
        recorder = start(CLOCK + f"[trigger busy]\ncgroup = {cgroup.path}\n{threshold}\nafter = 1s")
        wait_until(lambda: "waiting for cgroup" in (counts(socket)["busy"]["problem"] or ""), "a look at it")
    finally:
        cgroup.folder.mkdir()
    wait_until(lambda: not counts(socket)["busy"]["problem"], "it to be found")
    assert counts(socket)["busy"]["fired"] == 0
    cpu = min(os.sched_getaffinity(0))
    rivals = [background(*cgroup.wrap("taskset", "-c", cpu, SPIN, 60000)) for _ in range(2)]

    file = first_saved(recorder, "busy")
    assert facts(file.path)["trigger_reason"].startswith(f"{threshold.split()[0]} of {cgroup.path} was ")
    assert {rival.pid for rival in rivals} & {sample.pid for sample in file.samples()}


def test_the_use_of_the_machine_fires(start, background):
    recorder = start(CLOCK + "[trigger busy]\ncpu-use = 0.1 CPUs\nafter = 0")
    background(SPIN, 60000)

    assert facts(first_saved(recorder, "busy").path)["trigger_reason"].startswith("cpu-use of the machine was ")


def test_a_schedule_fires_in_spite_of_the_cooldown(start):
    recorder = start(CLOCK + "[trigger often]\nevery = 1s\njitter = 200ms\nafter = 0")
    recorder.wait_for_log("Trigger often saved /", 2)

    assert facts(saved(recorder, "often")[1])["trigger_reason"] == "scheduled every 1 s"


def fire_all(socket, names):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda name: run(PERFREC, *socket, "trigger", name, check=False), names)
        return Counter(re.search(r"fired|merged|refused|$", one.stdout + one.stderr)[0] for one in results)


@pytest.mark.extended
def test_a_hundred_requests_make_one_file(start, socket):
    recorder = start(CLOCK + "[trigger storm]\nafter = 10min")

    assert fire_all(socket, ["storm"] * 100) == {"fired": 1, "merged": 99}
    assert counts(socket)["storm"].items() >= {("fired", 1), ("merged", 99), ("refused", 0)}
    recorder.stop()
    [file] = saved(recorder, "storm")
    assert facts(file)["trigger_merged"] == "99"


def test_of_a_hundred_triggers_most_are_refused(start, socket):
    names = [f"t{number}" for number in range(100)]
    recorder = start(CLOCK + "".join(f"[trigger {name}]\nafter = 10min\nfreq = 101\n" for name in names))

    assert fire_all(socket, names) == {"fired": 16, "refused": 84}
    recorder.stop()
    files = saved(recorder, "t*")
    assert len(files) == 16 and sum("not raised" in facts(file).get("note", "") for file in files) == 12


def test_the_cooldown_refuses_across_a_reload(start, socket):
    recorder = start(CLOCK + "[trigger once]\nafter = 0")
    perfrec(*socket, "trigger", "once", "--wait")
    recorder.reload()

    assert "cooling down" in perfrec(*socket, "trigger", "once", status=1).stderr
    assert counts(socket)["once"].items() >= {("fired", 1), ("refused", 1), ("saved", 1)}
    assert re.search(r"trigger once: cooling\n.* 1 fired, 0 merged, 1 refused", perfrec(*socket, "status").stdout)


@pytest.mark.extended
def test_a_trigger_stays_within_its_own_budget(start, socket, cgroup):
    recorder = start(MARKS + f"cgroup = {cgroup.path}\n"
                     "[trigger small]\nbefore = 5min\nafter = 0\ncooldown = 0\nkeep = 64K")
    paths = []
    while all(map(os.path.exists, paths)):
        assert len(paths) < 40
        paths.append(perfrec(*socket, "trigger", "small", "--wait").stdout.strip())
    wait_until(lambda: sum(file.stat().st_size for file in saved(recorder, "small")) <= 64 << 10, "retention")

    assert os.path.exists(paths[-1]) and not os.path.exists(paths[0])


def test_a_window_above_the_budget_is_shortened(start, socket, cgroup):
    recorder = start(MARKS + f"cgroup = {cgroup.path}\n[trigger small]\nbefore = 5min\nafter = 0\nkeep = 128K")
    run(*cgroup.wrap(EMIT, "getsid", 5000, 10000))
    perfrec(*socket, "trigger", "small", "--wait")

    [file] = saved(recorder, "small")
    assert file.stat().st_size <= 128 << 10 and "shortened" in facts(file)["note"]


def test_a_file_that_cannot_be_made_is_counted_and_reported(start, socket):
    recorder = start(CLOCK + "[trigger blocked]\nafter = 0\ncooldown = 0")
    (recorder.store / "captures").mkdir(exist_ok=True)
    (recorder.store / "captures/blocked").touch()

    assert "Not a directory" in perfrec(*socket, "trigger", "blocked", "--wait", status=1).stderr
    (recorder.store / "captures/blocked").unlink()
    perfrec(*socket, "trigger", "blocked", "--wait")
    assert counts(socket)["blocked"].items() >= {("fired", 2), ("failed", 1), ("saved", 1)}


@pytest.mark.parametrize("text, complaint", [
    ("cpu-presure = 5%", ":2: unknown key 'cpu-presure' in [trigger a]; did you mean 'cpu-pressure'?"),
    ("io-pressure = 5", ":2: io-pressure: '5' is not a share"),
    ("cpu-use = 200%", "or 1.5 CPUs"),
    ("window = 100ms", ":2: window: '100ms' is not from 1 s to 1 h"),
    ("after = 10", ":2: after: '10' is not a duration"),
    ("event = cycles", "belongs in the trigger's [recording NAME]"),
    ("recording = web", ":1: [trigger a]: recording: no recording named 'web'"),
    ("before = 0s\nafter = none", "nothing to save"),
    ("freq = 999\nafter = 0", "but after is zero"),
    ("jitter = 1min", "jitter needs an every"),
    ("cgroup = a.slice", "neither has a threshold"),
    ("cpu-pressure = full 5%", "only for a cgroup"),
    ("[trigger ../b]", "cannot name a trigger"),
])
def test_a_wrong_section_is_refused(config, text, complaint):
    config.write_text(f"[trigger a]\n{text}")
    result = run(PERFRECD, "--check", "--config", config, check=False)

    assert result.returncode == 2 and complaint in result.stderr


def test_check_shows_what_sections_amount_to(config):
    config.write_text("[recording web]\n[trigger a]\nmemory-pressure = Full 2.5 %\nbefore = 1min\ncpu-use = 5%\n"
                      "[trigger b]\nenabled = no\n[Trigger A]\nbefore =\ncpu_use = 2cpus\nkeep = 2d")

    assert run(PERFRECD, "--check", "--config", config).stdout.endswith(
        "trigger a\n  recording: web\n  memory-pressure: full 2.5%\n  cpu-use: 2 CPUs\n  window: 2 s\n"
        "  before: 30 s\n  after: 10 s\n  cooldown: 5 min\n  keep: 2 d, 1 GiB\n")
