"""Vital signs as the daemon records them, judged by the kernel's own counters, and on their way through files."""

import sys
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.bundle import Bundle
from support.capture import Capture
from support.cli import perfrec, perfrec_json
from support.machine import run, wait_until
from support.made_store import Load, MadeStore, Vital
from support.perf import PerfFile
from support.recorders import Daemon
from support.shipper import Site
from support.vitals import Hierarchies, entries, values
from support.workloads import Workload

MIB = 1 << 20
# It does what each line says, and answers when that is done.
OBEDIENT = (sys.executable, "-uc", """
import sys, time
kept = []
def take(mib): kept.append(b"x" * (mib << 20))
def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
for line in sys.stdin: print(eval(line))
""")


def ask(process, order):
    process.write_line(order)
    process.read_line()


def resident_bytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) << 10


def throttling(found, cgroup):
    return sum(values(found, "throttled_periods", cgroup)), sum(values(found, "throttled", cgroup))


def cgroups_of(found):
    return {entry.cgroup for entry in found} - {""}


def settled(hierarchies, cgroup, process):
    """The kernel counts a period at its end, and stops counting once the cgroup has been idle for one."""
    def is_still():
        before = (hierarchies.cpu / cgroup[1:] / "cpu.stat").read_text()
        time.sleep(0.25)
        return (hierarchies.cpu / cgroup[1:] / "cpu.stat").read_text() == before

    wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().split()[1:2] == ["0x0"], "it to read again")
    wait_until(is_still, "the periods to end")
    return hierarchies.throttling(cgroup)


def assert_throttling(found, cgroup, before, after):
    n_periods, throttled_us = throttling(found, cgroup)
    assert n_periods == after[0] - before[0] > 0
    assert throttled_us == pytest.approx(after[1] - before[1], abs=1000 * len(values(found, "throttled", cgroup)))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A slice with a quota and a service in it, a service that leaks until it is killed, and a stranger."""
    folder, top = tmp_path_factory.mktemp("vitals"), f"/perfrecd-test-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        def own(thing):
            return stack.enter_context(closing(thing))

        def dump():
            (path := folder / "now").unlink(missing_ok=True)
            perfrec("--store", recorder.store, "dump", "-o", path)
            return entries(path)

        hierarchies = own(Hierarchies())
        if not hierarchies.have_controllers():
            pytest.skip("this machine lacks the cpu or the memory controller")
        it = SimpleNamespace(folder=folder, top=f"{top}/ours.slice", slice=f"{top}/ours.slice/capped.slice")
        hierarchies.make(it.slice, quota_percent=20)
        it.web = hierarchies.make(f"{it.slice}/web.service")
        it.leak = hierarchies.make(f"{it.top}/leak.service", limit_bytes=300 * MIB)
        other = hierarchies.make(f"{top}/other.service", quota_percent=50)
        web, leak, stranger = (own(Workload(*hierarchies.wrap(path, *OBEDIENT)))
                               for path in (it.web, it.leak, other))
        for process in web, stranger, leak:
            ask(process, "take(28)")
        it.web_pid, it.leak_pid, it.small_bytes = web.pid, leak.pid, resident_bytes(leak)

        it.readings = [settled(hierarchies, it.slice, web)]
        recorder = own(Daemon(folder / "store", "--socket", folder / "store/control", "-G", it.top))
        dump()  # waits for the first reading
        ask(web, "burn(0.1)")
        wait_until(lambda: values(dump(), "memory", it.web), "a reading after the one that growth counts from")
        ask(stranger, "burn(0.1), take(50)")
        ask(leak, "take(177), burn(0.05)")
        it.large_bytes = resident_bytes(leak)
        wait_until(lambda: max(values(dump(), "resident", it.leak, leak.pid), default=0) > 200 * MIB, "the leak")
        recorder.rotate()

        it.readings.append(settled(hierarchies, it.slice, web))
        capture = own(Capture(recorder, folder / "capture", "-G", it.top))
        of_process = own(Capture(recorder, folder / "process", "-p", web.pid, "--before", "1h"))
        ask(web, "burn(0.1)")
        it.readings.append(settled(hierarchies, it.slice, web))
        capture.stop()
        of_process.stop()

        perfrec("--store", recorder.store, "pause")
        ask(web, "burn(0.05)")
        it.readings.append(settled(hierarchies, it.slice, web))
        perfrec("--store", recorder.store, "resume")

        leak.write_line("take(200)")
        assert leak.process.wait() == -9
        wait_until(lambda: values(dump(), "oom_kills", it.leak), "the kill")
        wait_until(lambda: values(dump(), "resident", it.leak, leak.pid)[-1] == 0, "its end")
        recorder.kill()
        own(Daemon(recorder.store, "-G", it.top, "--vitals", "no")).stop()
        *it.files, it.without = recorder.files()
        it.store = recorder.store
    return it


def test_a_recording_has_the_throttling_of_its_own_time(scene):
    found = entries(*scene.files)
    assert_throttling(found, scene.slice, scene.readings[0], scene.readings[2])
    assert scene.readings[3][0] > scene.readings[2][0], "the pause has some too"
    assert sum(values(found, "periods", scene.slice)) >= throttling(found, scene.slice)[0]
    if Path("/proc/pressure").exists():
        assert sum(values(found, "cpu_pressure", scene.web)) > 0 < sum(values(found, "cpu_pressure"))


def test_a_capture_has_exactly_its_own(scene):
    assert_throttling(entries(scene.folder / "capture"), scene.slice, *scene.readings[1:3])


def test_a_capture_of_a_process_has_its_unit_the_quota_above_it_and_the_past(scene):
    found = entries(scene.folder / "process")
    assert cgroups_of(found) == {scene.web, scene.slice}
    assert {entry.name for entry in found if entry.cgroup == scene.slice} == \
        {"throttled", "periods", "throttled_periods"}
    assert throttling(found, scene.slice)[0] == scene.readings[2][0] - scene.readings[0][0]


def test_a_leak_is_named_up_to_its_kill_which_outlasts_a_crash(scene):
    found = entries(*scene.files)
    sizes = values(found, "resident", scene.leak, scene.leak_pid)
    for size in scene.small_bytes, scene.large_bytes, 0:
        assert pytest.approx(size, rel=0.05) in sizes
    assert sizes[-1] == 0
    assert {entry.process[:6] for entry in found if entry.pid == scene.leak_pid} == {"python"}
    assert max(values(found, "memory", scene.leak)) > 200 * MIB
    assert set(values(found, "memory_limit", scene.leak)) == {300 * MIB}
    assert values(found, "oom_kills", scene.leak) == [1] and sum(values(found, "oom_kills")) >= 1
    assert perfrec_json("info", scene.files[-1])["state"] == "recovered"
    kills = [spike for spike in perfrec_json("timeline", "-u", "leak", *scene.files)["vital_spikes"]
             if any((one["kind"], one["unit"]) == ("oom-kill", "leak.service") for one in spike["suffered"])]
    assert len(kills) == 1


def test_each_file_stands_alone_and_has_nothing_of_strangers(scene):
    first, second, paused, last = scene.files
    for path in first, second, last:
        found = entries(path)
        assert values(found, "memory_available") and values(found, "memory", scene.web)[-1] > 28 * MIB
        assert cgroups_of(found) <= {scene.top, scene.slice, scene.web, scene.leak}
        assert perfrec_json("info", path)["vitals"] == {
            "values": len(found), "cgroups": len(cgroups_of(entry for entry in found if not entry.pid)),
            "processes": len({entry.pid for entry in found} - {0})}
        assert len(PerfFile(path).samples()) == perfrec_json("info", path)["samples"]
    assert entries(paused, scene.without) == []
    assert "Vital signs: " in perfrec("info", first).stdout
    perfrec("verify", *scene.files, scene.folder / "capture", scene.folder / "process")


POD, WEB, DB = "/pod.slice", "/pod.slice/web.service", "/system.slice/db.service"
NIGHT = [Load("web", 100, cgroup=WEB), Load("db", 200, cgroup=DB), Vital("io_pressure", 300_000, 50, 70),
         Vital("throttled", 400_000, 50, 130, cgroup=POD), Vital("cpu_pressure", 500_000, 50, 130, cgroup=POD),
         Vital("cpu_pressure", 500_000, 50, 130, cgroup=WEB), Vital("memory", 900 * MIB, cgroup=DB),
         Vital("resident", 36 * MIB, 20, 170, to=213 * MIB, cgroup=DB, process="db", pid=200)]


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    made = MadeStore(tmp_path_factory.mktemp("night") / "store", start=time.time() // 60 * 60 - 600)
    made.write(180, NIGHT, leave_open=True)
    return made


def shown(*arguments):
    return {(row["kind"], row["cgroup"], row["pid"]): row["values"]
            for row in perfrec_json("timeline", *arguments)["vitals"]}


def test_a_dump_cuts_counters_to_its_window_and_states_levels(night, tmp_path):
    window = "--since", night.at(62.5), "--until", night.at(122)
    perfrec("dump", night.folder, *window, "-o", tmp_path / "dump")
    found = entries(tmp_path / "dump")
    assert sum(values(found, "throttled", POD)) == 59.5 * 400_000
    assert sum(values(found, "io_pressure")) == 7.5 * 300_000
    assert values(found, "memory", DB) == [900 * MIB]
    assert values(found, "resident", DB, 200)[0] == pytest.approx((36 + 177 * 40 / 150) * MIB, abs=1024)
    assert shown(tmp_path / "dump") == shown(night.folder, *window) != {}
    perfrec("verify", tmp_path / "dump")


@pytest.mark.parametrize("selection, wanted", [
    (("--unit", "web"), {("throttled", POD), ("cpu_pressure", WEB)}),
    (("-G", WEB), {("throttled", POD), ("cpu_pressure", WEB)}),
    (("-p", 100), {("throttled", POD), ("cpu_pressure", WEB)}),
    (("--comm", "db"), {("memory", DB), ("resident", DB)}),
])
def test_a_selection_keeps_the_machine_and_what_bears_on_its_tasks(night, tmp_path, selection, wanted):
    perfrec("dump", night.folder, *selection, "-o", tmp_path / "dump")
    assert {(entry.name, entry.cgroup) for entry in entries(tmp_path / "dump")} == wanted | {("io_pressure", "")}
    assert shown(tmp_path / "dump") == shown(night.folder, *selection)


def test_files_of_one_time_count_once_and_a_bundle_has_it_all(night, tmp_path):
    perfrec("dump", night.folder, "--since", night.at(57.3), "--until", night.at(99), "-o", tmp_path / "part")
    perfrec("dump", night.folder, tmp_path / "part", "-o", tmp_path / "both")
    perfrec("dump", night.folder, "--bundle", "-o", tmp_path / "all.tar.zst")
    assert shown(night.folder) == shown(night.folder, tmp_path / "part") == shown(tmp_path / "both") == \
        shown(tmp_path / "all.tar.zst")
    assert sum(values(entries(Bundle(tmp_path / "all.tar.zst", tmp_path / "all").path), "throttled", POD)) == 32e6


def test_they_follow_a_step_of_the_wall_clock_through_a_dump(tmp_path):
    made = MadeStore(tmp_path / "store", start=time.time() // 60 * 60 - 900)
    made.write(60, NIGHT[:-1])
    made.start += 300
    made.write(180, NIGHT[:-1], start_s=60)
    perfrec("dump", made.folder, "-o", tmp_path / "dump")
    assert b"clock_step=" in (tmp_path / "dump").read_bytes()
    assert shown(tmp_path / "dump") == shown(made.folder) != {}


def test_a_file_left_open_reaches_as_far_as_they_do(tmp_path):
    made = MadeStore(tmp_path / "store", start=time.time() // 60 * 60 - 600)
    made.write(50, [Load("db", 200, end_s=5), Vital("io_pressure", 900_000, 30, 40)], leave_open=True)
    perfrec("dump", made.folder, "-o", tmp_path / "dump")
    for path in made.folder, tmp_path / "dump":
        assert shown(path)["io-pressure", None, None][30:] == [0.9] * 10


def test_they_are_dumped_without_a_sample_but_no_stranger_is(tmp_path):
    made = MadeStore(tmp_path / "store", start=time.time() // 60 * 60 - 600)
    made.write(180, [Load("web", 100, end_s=5, cgroup=WEB), *NIGHT[2:]])
    for selection in ("--since", made.at(60)), ("-u", "db"), ("-p", 200), ("-G", DB, "--bundle"):
        perfrec("dump", made.folder, *selection, "-o", tmp_path / "dump")
        assert shown(tmp_path / "dump") == shown(made.folder, *selection[:2]) != {}
    for selection in ("-u", "bd"), ("-p", 300), ("--comm", "bd"), ("-u", "db", "--cpu", 1):
        refusal = perfrec("dump", made.folder, *selection, "-o", tmp_path / "no", status=1)
        assert "No sample matches" in refusal.stderr


def test_perf_has_no_complaint_about_a_dump_without_a_sample(daemon, cgroup, tmp_path):
    recorder = daemon("-G", cgroup.path, "--duration", "1500ms")
    recorder.wait()
    perfrec("dump", recorder.store, "-o", tmp_path / "dump")
    complaint = run("perf", "report", "--stdio", "--input", tmp_path / "dump", check=False).stderr
    assert "has no samples" in complaint and "kptr_restrict" not in complaint


def test_verify_finds_damage(night, tmp_path):
    perfrec("dump", night.folder, "--compress", "none", "-o", tmp_path / "dump")
    content = (tmp_path / "dump").read_bytes()
    start = content.index(b"PERFRECD\1\0\6\0") + 16
    (tmp_path / "damaged").write_bytes(content[:start] + b"\1\x7f" + content[start + 2:])
    assert "the vital signs are damaged" in perfrec("verify", tmp_path / "damaged", status=1).stdout


@pytest.mark.extended
def test_they_are_read_back_from_a_bucket(tmp_path):
    site = Site(tmp_path)
    stores = [MadeStore(site.store, time.time() // 60 * 60 - 600 + 200 * number, host=host)
              for number, host in enumerate(("one", "two"))]
    for made in stores:
        made.write(180, NIGHT)
    site.once()
    assert shown(site.bucket, "--host", "two") == shown(*stores[1].files()[3:]) != {}


def test_a_trigger_saves_them(daemon, config):
    config.write_text("[recording default]\ncall-graph = fp\n[trigger alert]\nafter = 0\n")
    daemon("--config", config, "--socket", config.with_name("control"))
    path = perfrec("--socket", config.with_name("control"), "trigger", "alert", "--wait").stdout.strip()
    assert values(entries(Path(path)), "memory_available")
