"""perfrec capture --memory, and the trigger that starts it."""

import re
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.capture import Capture, capture_command
from support.cli import folded, page_data, perfrec, perfrec_json
from support.leaks import MIB, Leak, bytes_below
from support.machine import Cgroup, in_cgroup, run
from support.perf import PerfFile
from support.recorders import PERFRECD, Daemon

# With bytearray, malloc() hands the keeper pages that the other function has touched, so only the clock sees it.
WAYS = {"mmap": 40, "shared": 40, "huge": 80, "huge-among-small": 80, "bytearray": 200, "realloc": 60, "read": 40,
        "zero-page": 40, "fork": 40, "tenth": 40}
MEMORY_V1 = Path("/sys/fs/cgroup/memory")


@pytest.fixture(scope="module")
def leaked(tmp_path_factory):
    """One capture, in which each way has its turn."""
    folder = tmp_path_factory.mktemp("memory")
    with ExitStack() as stack:
        cgroup = stack.enter_context(closing(Cgroup()))
        daemon = stack.enter_context(closing(Daemon(folder / "store", "-G", cgroup.path)))
        leaks = {way: stack.enter_context(closing(Leak(way, wrapper=cgroup.wrap()))) for way in WAYS}
        capture = stack.enter_context(closing(Capture(daemon, folder / "perf.data", "--memory", "-G", cgroup.path)))
        grown = {way: leaks[way].grow(rounds) for way, rounds in WAYS.items()}
        [path] = capture.stop()
        log = capture.log()
    return SimpleNamespace(path=path, source=("--symbols", daemon.store / "symbols", path), grown=grown, log=log,
                           pids={way: leak.pid for way, leak in leaks.items()})


def assert_keeper_has_it(stacks, grown_bytes):
    assert bytes_below(stacks, "leak:keep") >= 0.85 * sum(stacks.values())
    assert sum(stacks.values()) == pytest.approx(grown_bytes, rel=0.15)


@pytest.mark.parametrize("way", WAYS)
def test_the_function_that_keeps_has_the_growth(leaked, way):
    stacks = folded("-p", leaked.pids[way], *leaked.source)

    assert_keeper_has_it(stacks, leaked.grown[way])
    assert max(stacks, key=stacks.get).startswith("python3;_start;")


def test_every_reader_shows_the_same_bytes(leaked):
    stacks = folded(*leaked.source)
    report = perfrec_json("report", *leaked.source)
    [event] = report["events"]
    [keep] = [function for function in event["functions"] if function["name"] == "leak:keep"]
    by_pid = Counter()
    for sample in PerfFile(leaked.path, lossy=True).samples("period"):
        by_pid[sample.pid] += sample.period

    assert (event["name"], event["unit"], event["period"]) == ("resident-bytes", "bytes", sum(stacks.values()))
    assert keep["total"]["period"] == bytes_below(stacks, "leak:keep")
    assert by_pid.total() == event["period"]
    assert by_pid[leaked.pids["mmap"]] == sum(folded("-p", leaked.pids["mmap"], *leaked.source).values())
    assert f"Event count (approx.): {event['period']}" in run("perf", "report", "--stdio", "-i", leaked.path).stdout
    assert page_data(*leaked.source)["unit"] == "bytes"
    assert re.search(r"(?m)% +[\d.]+ MiB +0  leak:keep ", perfrec("report", "-n", "none", *leaked.source).stdout)
    perfrec("verify", leaked.path)

    [growth] = re.findall(rb"resident_growth=(\d+)", leaked.path.read_bytes())
    assert int(growth) == pytest.approx(sum(leaked.grown.values()), rel=0.05)
    assert re.fullmatch(r"The resident size grew by [\d.]+ MiB, and the stacks have [\d.]+ MiB", report["notes"][1])
    assert report["notes"][0].startswith("These stacks may not be the leak")
    assert all(note in leaked.log for note in report["notes"][:2])
    assert perfrec("report", *leaked.source).stdout.startswith(f"Note: {report['notes'][0]}")
    assert page_data(*leaked.source)["notes"][0] == report["notes"][0]
    assert any("CPU samples saw write it last" in note for note in report["notes"])


@pytest.mark.extended
def test_pprof_has_the_bytes_in_use(leaked, tmp_path):
    perfrec("export", "--format", "pprof", "-o", tmp_path / "pprof", *leaked.source)
    flags = "-symbolize=none", "-top", "-inuse_space", "-unit=B"
    top = run("go", "tool", "pprof", *flags, tmp_path / "pprof").stdout

    assert "Type: inuse_space" in top
    assert re.search(rf"(?m) {bytes_below(folded(*leaked.source), 'leak:keep')}B +[\d.]+%  leak:keep$", top)


@pytest.mark.parametrize("way, note", [("objects", "gives back most of what it touches"),
                                       ("populate", "The rest came with no page fault")])
def test_it_says_what_it_cannot_see(daemon, cgroup, own, tmp_path, way, note):
    leak = own(Leak(way, wrapper=cgroup.wrap()))
    capture = own(Capture(daemon("-G", cgroup.path), tmp_path / "perf.data", "--memory", "-G", cgroup.path))
    leak.grow(30)
    capture.stop()

    assert note in capture.log()


def test_new_memory_in_place_of_old_is_no_growth(daemon, cgroup, own, tmp_path):
    leak = own(Leak("replace", wrapper=cgroup.wrap()))
    leak.grow(30)
    capture = own(Capture(daemon("-G", cgroup.path), tmp_path / "perf.data", "--memory", "-G", cgroup.path))
    leak.grow(30)
    samples = PerfFile(capture.stop()[0], lossy=True).samples("period")

    assert sum(sample.period for sample in samples) < MIB
    assert "older memory was given back" in capture.log()


def test_only_the_selected_processes_count(secluded, own, tmp_path, monkeypatch):
    chosen, other, still = own(Leak("child")), own(Leak("mmap")), own(Leak("mmap"))
    recorder = secluded()
    capture = own(Capture(recorder, tmp_path / "perf.data", "--memory", "-p", chosen.pid))
    second = own(Capture(recorder, tmp_path / "second", "--memory", "-p", still.pid))
    grown_bytes = chosen.grow(20)
    other.grow(20)
    [child_pid] = Path(f"/proc/{chosen.pid}/task/{chosen.pid}/children").read_text().split()
    assert not PerfFile(second.stop()[0]).samples("period") and "grew by 0 B" in second.log()
    samples = PerfFile(capture.stop()[0], lossy=True).samples("period")

    assert {sample.pid for sample in samples} - {chosen.pid} == {int(child_pid)}
    # A fork leaves the pages of files behind, so the child is ahead of its parent by less than it has kept.
    assert 0.85 * grown_bytes <= sum(sample.period for sample in samples) <= 1.15 * 20 * MIB

    # The timeline suggests the command without -o.
    monkeypatch.chdir(tmp_path)
    perfrec("--socket", recorder.store / "control", "capture", "--memory", "--pid", chosen.pid,
            "--call-graph", "fp", "--duration", "1ms")
    perfrec("verify", "memory.perf.data")


def test_what_makes_no_sense_is_refused(secluded, tmp_path, config):
    recorder = secluded()
    for flags, reason in {("-e", "cycles"): "takes no event", ("-c", "7"): "count", ("--off-cpu",): "off-cpu",
                          ("--call-graph", "dwarf"): "auto, fp or unwind", ("-C", "0"): "takes no cpu",
                          ("--before", "1s"): "takes no --before"}.items():
        result = run(*capture_command(recorder, tmp_path / "perf.data", "--memory", *flags), check=False)
        assert result.returncode == 2 and reason in result.stderr

    for keys, reason in {"memory-use = 1G": "not a share of the memory limit",
                         "memory-use = 80%\nafter = 0": "after is zero"}.items():
        config.write_text(f"[trigger leak]\n{keys}\n")
        assert reason in run(PERFRECD, "--check", "--config", config, check=False).stderr


@pytest.fixture
def limited(cgroup):
    """The cgroup's twin in version 1 of the memory controller. Guests have version 2."""
    if not (MEMORY_V1 / "memory.limit_in_bytes").exists():
        pytest.skip("this machine has no version 1 of the memory controller")
    folder = MEMORY_V1 / cgroup.folder.name
    folder.mkdir()
    (folder / "memory.limit_in_bytes").write_text(str(160 * MIB))
    (folder / "memory.swappiness").write_text("0")
    yield folder
    folder.rmdir()


def test_a_trigger_saves_the_growth_of_a_process_that_is_killed(limited, cgroup, daemon, config, own):
    config.write_text(f"[recording default]\ncgroup = {cgroup.path}\n"
                      f"[trigger leak]\ncgroup = {cgroup.path}\nmemory-use = 40%\nafter = 10min\n")
    leak = own(Leak("mmap", 100, wrapper=cgroup.wrap(*in_cgroup(limited))))
    leak.grow(55)
    recorder = daemon("--config", config, "--socket", config.with_name("control"))
    recorder.wait_for_log("Trigger leak fired: memory-use of")
    room_bytes = 150 * MIB - int((limited / "memory.usage_in_bytes").read_text())
    leak.write_line("1000")
    assert leak.process.wait() == -9
    recorder.stop()
    [path] = recorder.files("captures/leak")
    source = "--symbols", recorder.store / "symbols", path

    assert_keeper_has_it(folded(*source), room_bytes)
    notes = "\n".join(perfrec_json("report", *source)["notes"])
    assert "OOM killer" in notes and "fired again" not in notes


@pytest.mark.parametrize("of_machine", [True, False])
def test_a_trigger_watches_the_machine_or_a_cgroup_that_events_cannot_select(of_machine, limited, cgroup, daemon,
                                                                             config):
    folder = limited / "only-here"
    folder.mkdir()
    with ExitStack() as stack:
        stack.callback(folder.rmdir)
        (folder / "memory.limit_in_bytes").write_text(str(150 * MIB))
        watched = "" if of_machine else f"cgroup = {cgroup.path}/only-here\n"
        config.write_text(f"[recording default]\ncgroup = {cgroup.path}\ncall-graph = fp\n"
                          f"[trigger leak]\n{watched}memory-use = 0.01%\nafter = 10min\n")
        leak = stack.enter_context(closing(Leak("mmap", wrapper=cgroup.wrap(*in_cgroup(folder)))))
        recorder = daemon("--config", config, "--socket", config.with_name("control"))
        recorder.wait_for_log("Trigger leak fired: memory-use")
        grown_bytes = leak.grow(20)
        recorder.stop()
    [path] = recorder.files("captures/leak")

    assert sum(folded(path).values()) == pytest.approx(grown_bytes, rel=0.15)
