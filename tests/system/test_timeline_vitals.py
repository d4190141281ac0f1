"""Vital signs in perfrec timeline: their rows, their spikes, and who suffered and who grew."""

import json
import os
import re
import shlex
import subprocess
import sys
import time

import pytest

from support.cli import PERFREC, perfrec, perfrec_json
from support.made_store import Load, MadeStore, Vital
from support.workloads import SPIN

MIB = 1 << 20
NGINX, DB, SHOP, BACKUP, CACHE = (f"/system.slice/{name}.service" for name in "nginx db shop backup cache".split())
HOSTILE = "/a'$(b)\033[2J"
QUIET = [Load("nginx", 100, cpus=0.2), Load("db", 110, cpus=0.5, noisy=True),
         Vital("memory", 900 * MIB, cgroup=DB, swing=0.03)]


def throttling(cgroup, start_s, end_s):
    return [Vital(name, value, start_s, end_s, cgroup=cgroup) for name, value in
            (("throttled", 700_000), ("periods", 10), ("throttled_periods", 9), ("cpu_pressure", 700_000))]


def named(symptoms):
    return [(one["kind"], one["process"] or one["unit"] or one["cgroup"]) for one in symptoms]


def without_times(command):
    return re.sub(r" --(since|until|store) \S+", "", command)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    made = MadeStore(tmp_path_factory.mktemp("vitals") / "store", start=time.time() // 60 * 60 - 1980)
    made.write(1800, [
        *QUIET,
        *throttling(NGINX, 100, 160), Vital("cpu_pressure", 400_000, 100, 160),
        # A noisy neighbour.
        Load("gzip", 120, cpus=2, start_s=300, end_s=340, cgroup=BACKUP, stacks={"main;deflate": 1}),
        Vital("cpu_pressure", 600_000, 300, 340), Vital("cpu_pressure", 550_000, 300, 340, cgroup=BACKUP),
        Vital("cpu_pressure", 450_000, 300, 340, cgroup=NGINX),
        Vital("io_pressure", 20_000, 0, 500, swing=0.9), Vital("io_pressure", 900_000, 500, 506),
        Vital("io_pressure", 500_000, 500, 510, cgroup=DB),
        Vital("steal", 1_500_000, 600, 630), Vital("cpu_pressure", 500_000, 600, 630),
        # A leak.
        Vital("resident", 36 * MIB, 700, 1200, to=213 * MIB, cgroup=SHOP, process="shop", pid=200),
        Vital("memory", 40 * MIB, 700, 1200, to=217 * MIB, cgroup=SHOP),
        Vital("memory_available", 2000 * MIB, 0, 700),
        Vital("memory_available", 2000 * MIB, 700, 1200, to=1823 * MIB),
        Vital("memory_available", 1823 * MIB, 1200),
        # A kill, after some thrashing.
        Vital("memory_limit", 256 * MIB, cgroup=CACHE),
        Vital("memory", 100 * MIB, 1400, 1480, to=255 * MIB, cgroup=CACHE),
        Vital("memory_pressure", 600_000, 1480, 1500, cgroup=CACHE), Vital("memory_pressure", 300_000, 1480, 1500),
        Vital("oom_kills", 0.2, 1495, 1500, cgroup=CACHE), Vital("oom_kills", 1, 1498, 1499),
        Vital("swapped_in", 10 * MIB, 1650, 1670), Vital("swapped_out", 30 * MIB, 1650, 1670),
        *throttling(HOSTILE, 1750, 1760),
    ], file_s=600)
    return made


def test_each_incident_is_one_spike(night):
    answer = perfrec_json("timeline", "--store", night.path)
    spikes = sorted(answer["vital_spikes"], key=lambda spike: spike["offset_ns"])

    assert [(spike["kind"], spike["offset_ns"] // 10**9, named(spike["suffered"]), named(spike["grew"]))
            for spike in spikes[:-1]] == [
        ("throttling", 100, [("throttling", "nginx.service"), ("cpu-pressure", None),
                             ("cpu-pressure", "nginx.service")], [("cpu", "nginx")]),
        ("cpu-pressure", 300, [("cpu-pressure", None), ("cpu-pressure", "backup.service"),
                               ("cpu-pressure", "nginx.service")], [("cpu", "gzip")]),
        ("io-pressure", 500, [("io-pressure", None), ("io-pressure", "db.service")], []),
        ("steal", 600, [("steal", None), ("cpu-pressure", None)], []),
        ("memory-growth", pytest.approx(700, abs=10), [("available-memory", None)],
         [("memory-growth", "shop"), ("memory-growth", "shop.service")]),
        ("oom-kill", 1498, [("oom-kill", "cache.service"), ("memory-pressure", None),
                            ("memory-pressure", "cache.service")], [("memory-growth", "cache.service")]),
        ("swapping", 1650, [("swapping", None)], [])]
    quota, neighbour, _, steal, leak, kill, swapping, hostile = spikes
    assert (quota["suffered"][0]["throttled_periods"], quota["suffered"][0]["periods"]) == (540, 600)
    assert neighbour["grew"][0]["value"] == pytest.approx(2, abs=0.05)
    assert steal["suffered"][0]["value"] == pytest.approx(1.5)
    assert (leak["grew"][0]["before"], leak["grew"][0]["value"]) == pytest.approx((36 * MIB, 213 * MIB), rel=0.03)
    assert (kill["suffered"][0]["value"], kill["suffered"][0]["limit_bytes"]) == (1, 256 * MIB)
    assert swapping["suffered"][0]["value"] == pytest.approx(40 * MIB)
    assert answer["vital_spikes"][0] == kill

    assert [[without_times(command) for command in spike["commands"]]
            for spike in (quota, neighbour, steal, leak, kill)] == [
        ["perfrec waits --unit nginx.service", "perfrec report --pid 100"],
        ["perfrec waits --unit nginx.service", "perfrec report --pid 120"], ["perfrec waits"],
        ["perfrec capture --memory --pid 200"],
        ["perfrec capture --memory --unit cache.service", "perfrec report --unit cache.service"]]
    assert "deflate" in perfrec(*shlex.split(neighbour["commands"][1])[1:]).stdout
    assert without_times(hostile["commands"][0]) == r"perfrec waits --cgroup $'/a\047\044\050b\051\033\1332J'"

    # What scripts knew stays as it was.
    assert [spike["process"] for spike in answer["spikes"]] == ["gzip"] and answer["spikes_found"] == 1
    assert answer["spikes"][0]["command"].startswith("perfrec report ")
    rows = {row: values["values"] for row, values in zip(named(answer["vitals"]), answer["vitals"])}
    assert {len(values) for values in rows.values()} == {len(answer["series"][0]["values"])}
    assert max(rows["throttling", "nginx.service"]) == pytest.approx(0.7)
    assert sum(rows["oom-kill", "cache.service"]) == 1
    assert ("memory-growth", "shop") in rows and ("memory-growth", "shop.service") not in rows


def test_the_text(night, monkeypatch):
    text = perfrec("timeline", night.path).stdout
    assert "\033" not in text and text.isascii()
    for line in (r" quota \| +[_.:=#]{2,3}", r"   OOM \| +X", r" size2? \| +_+\.+:+=+#+", r"    io \|[_.]+",
                 r" 1\. .* OOM kill within 1 s", r"    cache.service had 1 OOM kill, with a limit of 256 MiB",
                 r"    nginx.service was throttled by its CPU quota in 540 of 600 periods",
                 r"    shop \(pid 200, shop.service\) grew from 36 MiB to 213 MiB",
                 # The spike of CPU use and the pressure are one entry.
                 r" \d\. .* \+2.00 CPUs and CPU pressure for 40 s\n    gzip, pid 120, backup.service\n"
                 r"    \+2.00 in deflate < main\n(.* waited for a CPU .*\n){3}    perfrec waits .*"):
        assert re.search(f"^{line}$", text, re.M), line
    assert len(re.findall(r"^ \d\. ", text, re.M)) == 8
    marks, kills = (re.search(rf"^ *{row} .*", text, re.M)[0] for row in ("spikes", "OOM"))
    assert marks.index("1") == kills.index("X")

    selected = perfrec("timeline", night.path, "--unit", "nginx").stdout
    assert "540 of 600" in selected and "shop" not in selected
    monkeypatch.setenv("COLUMNS", "40")
    narrow = perfrec("timeline", night.path).stdout
    assert max(len(line) for line in narrow.splitlines() if "    perfrec " not in line) <= 40


def texts(path, seconds, *loads, **settings):
    made = MadeStore(path, start=time.time() - seconds - 100)
    made.write(seconds, loads, rate_hz=9, file_s=600, **settings)
    return [spike["text"] for spike in perfrec_json("timeline", made.path)["vital_spikes"]]


def size(pid, *course, **settings):
    """From one pair of a second and its MiB to the next."""
    return [Vital("resident", low * MIB, since, until, to=high * MIB, cgroup=SHOP, process="shop", pid=pid,
                  **settings) for (since, low), (until, high) in zip(course, course[1:])]


@pytest.mark.parametrize("seconds", [3600, 8 * 3600])
def test_a_quiet_machine_has_none(tmp_path, seconds):
    assert texts(
        tmp_path, seconds, *QUIET, Vital("cpu_pressure", 90_000, swing=1), Vital("steal", 30_000, swing=1),
        Vital("io_pressure", 30_000, 0, 1000, swing=1), Vital("io_pressure", 600_000, 1000, 1001),
        Vital("swapped_out", 5 * MIB, 2000, 2001), Vital("memory_available", 4000 * MIB, swing=0.1),
        Vital("throttled", 10_000, cgroup=DB, swing=1),
        # Programs start, one ends soon, and one restarts.
        *size(1, (100, 0), (105, 300), (115, 700), (3000, 720)),
        *size(4, (300, 0), (301, 300), (311, 700), step_s=1), *size(2, (200, 0), (215, 500), (220, 0)),
        Vital("memory", 500 * MIB, 0, 1500, cgroup=SHOP),
        Vital("memory", 10 * MIB, 1500, 1620, to=510 * MIB, cgroup=SHOP),
        Vital("memory", 510 * MIB, 2200, 2210, to=910 * MIB, cgroup=SHOP), *size(3, (2200, 0), (2210, 400)),
        gaps=[(2500, 2600)]) == []


def test_shapes_of_growth(tmp_path):
    def growth(name, *loads):
        found = [re.fullmatch(r".* grew from (.*) MiB to (.*) MiB", text)
                 for text in texts(tmp_path / name, 3600, *loads)]
        return [(float(match[1]), float(match[2])) for match in found]

    assert growth("jump", *size(1, (0, 30), (2000, 36), (2005, 213), (3600, 215))) == [
        pytest.approx((36, 213), abs=3)]
    assert growth("noisy", *size(1, (0, 200), (3600, 600), swing=0.04)) == [pytest.approx((200, 600), rel=0.06)]
    assert growth("leak after a start", *size(1, (100, 0), (105, 400), (3600, 900))) == [
        pytest.approx((400, 900), rel=0.03)]
    assert growth("leak from the start", *size(1, (100, 0), (200, 400))) == [pytest.approx((20, 400), abs=5)]
    assert growth("two jumps", *size(1, (0, 100), (500, 100), (505, 300), (3000, 300), (3005, 900))) == [
        (300, 900), (100, 300)]
    # A collector's cycles are told once.
    teeth = [point for second in range(0, 3600, 60) for point in ((second, 200), (second + 55, 500))]
    assert growth("cycles", *size(1, *teeth)) == [pytest.approx((200, 500), rel=0.1)]
    assert texts(tmp_path / "fall", 600, Vital("memory_available", 900 * MIB, 0, 300),
                 Vital("memory_available", 900 * MIB, 300, 310, to=200 * MIB), *size(1, (300, 0), (310, 700))) == [
        "the machine went from 900 MiB of available memory to 200 MiB; "
        "shop (pid 1, shop.service) started and took 700 MiB"]


@pytest.mark.parametrize("step_s", [1, 5])
@pytest.mark.parametrize("midway_mib", [50, 200])
def test_a_reading_in_the_middle_of_a_jump_takes_nothing_off_it(tmp_path, step_s, midway_mib):
    course = (0, 36), (300.5, 36), (300.5 + step_s, midway_mib), (300.5 + 2 * step_s, 213), (600, 213)
    assert texts(tmp_path, 600, *size(1, *course)) == ["shop (pid 1, shop.service) grew from 36 MiB to 213 MiB"]


def test_what_lasts_the_whole_window(tmp_path):
    [quota] = texts(tmp_path / "quota", 300, *QUIET, *throttling(NGINX, 0, 300), Vital("cpu_pressure", 400_000))
    assert quota.startswith("nginx.service was throttled by its CPU quota in 2700 of 3000 periods; ")

    [neighbour] = texts(tmp_path / "neighbour", 300, *QUIET, Load("gzip", 120, cpus=2, cgroup=BACKUP),
                        Vital("cpu_pressure", 400_000), Vital("cpu_pressure", 700_000, cgroup=NGINX))
    assert neighbour.endswith("; nginx.service waited for a CPU 70% of the time; "
                              "gzip (pid 120, backup.service) used 2.00 CPUs")

    [late] = texts(tmp_path / "late", 300, Load("build", 130, cpus=3),
                   Load("gzip", 120, start_s=150, cgroup=BACKUP),
                   Vital("cpu_pressure", 400_000), Vital("cpu_pressure", 700_000, 150, cgroup=NGINX))
    assert late.endswith("gzip (pid 120, backup.service) grew by 1.00 CPUs")

    both = texts(tmp_path / "both", 300, *QUIET, Load("gzip", 120, start_s=100, end_s=130, cgroup=BACKUP),
                 Vital("cpu_pressure", 700_000, 100, 130, cgroup=NGINX), *throttling(NGINX, 130, 140))
    assert [("gzip" in text, "throttled" in text) for text in both] == [(True, False), (False, True)]

    assert texts(tmp_path / "burst", 1200, Vital("io_pressure", 200_000, 0, 600, swing=0.5),
                 Vital("io_pressure", 900_000, 600, 610), Vital("io_pressure", 200_000, 610, swing=0.5)) == [
        "the machine waited for I/O 21% of the time", "the machine waited for I/O 90% of the time"]


def test_kills_are_not_crowded_out_and_crowd_out_nothing(tmp_path):
    made = MadeStore(tmp_path, start=time.time() - 2000)
    made.write(1800, [*(Load("job", 300 + i, cpus=4, start_s=60 * i, end_s=60 * i + 5) for i in range(1, 25)),
                      *(Vital("oom_kills", 0.2, 100 * i, 100 * i + 5, cgroup=CACHE) for i in range(1, 15)),
                      Vital("oom_kills", 0.2, 1700, 1705, cgroup=DB), Vital("io_pressure", 500_000, 30, 34)],
               rate_hz=19)

    text = perfrec("timeline", made.path, "--limit", 4).stdout
    assert re.findall(r"^ \d\. .*\n +(.{10})", text, re.M) == [
        "cache.serv", "db.service", "job, pid 3", "the machin"]
    assert "36 more, 13 of them OOM kills" in text


def test_waits_are_asked_for_the_time_of_the_suffering(tmp_path):
    """The rise of CPU use that shares its entry can be over by then."""
    made = MadeStore(tmp_path, start=time.time() // 60 * 60 - 600)
    made.write(300, [Load("nginx", 100, cpus=1, start_s=98, end_s=100, cgroup=NGINX),
                     Load("nginx", 100, cpus=0.1, start_s=100, end_s=105, cgroup=NGINX),
                     *throttling(NGINX, 100, 105)])

    text = perfrec("timeline", made.path).stdout
    assert re.search(r" CPUs for [12][.\d]* s, and throttled for 5 s\n", text)
    [command] = re.findall(r"perfrec (waits .*)", text)
    [quota] = perfrec_json(*shlex.split(command))["quotas"]
    assert (quota["throttled_periods"], quota["periods"]) == (45, 50)


def test_units_that_suffer_together(tmp_path):
    assert texts(tmp_path, 300, *(Vital("io_pressure", share, 100, 120, cgroup=cgroup) for share, cgroup in
                                  ((600_000, DB), (400_000, SHOP), (500_000, "/system.slice")))) == [
        "db.service waited for I/O 60% of the time; shop.service waited for I/O 40% of the time"]


def test_many_units_of_a_kind_leave_room_for_other_rows(tmp_path):
    made = MadeStore(tmp_path, start=time.time() - 600)
    made.write(300, [*QUIET, Vital("io_pressure", 500_000, 100, 104),
                     *(Vital("throttled", 500_000, cgroup=f"/u{i}.service") for i in range(20))])

    text = perfrec("timeline", made.path).stdout
    assert re.findall(r"^ *([a-z]\w+) \|", text, re.M) == ["io", "quota", "quota2", "quota3"]
    assert "u0.service was throttled by its CPU quota 50% of the time" in text


def test_a_slice_does_not_stand_in_for_its_unit(tmp_path):
    assert texts(tmp_path, 600, Vital("io_pressure", 510_000, 300, 320, cgroup="/system.slice"),
                 Vital("io_pressure", 500_000, 300, 320, cgroup=DB)) == [
        "db.service waited for I/O 50% of the time"]


def test_a_unit_that_is_gone_with_its_kill(tmp_path):
    assert texts(tmp_path, 600, Vital("oom_kills", 1, 502, 503),
                 Vital("oom_kills", 1, 502, 503, cgroup="/system.slice", step_s=1),
                 Vital("memory", 90 * MIB, 0, 500, cgroup=CACHE),
                 Vital("memory", 90 * MIB, 500, 505, to=0, cgroup=CACHE),
                 *size(1, (480, 0), (485, 100), (600, 100))) == [
        "/system.slice had 1 OOM kill; cache.service had 90 MiB, and ended"]


def test_a_kill_names_a_survivor_only_if_the_machine_was_short(tmp_path):
    def told(available_mib):
        return texts(tmp_path / str(available_mib), 600, Vital("oom_kills", 1, 502, 503),
                     Vital("memory_limit", 8000 * MIB), Vital("memory_available", available_mib * MIB),
                     *size(1, (0, 36), (480, 36), (485, 213), (600, 213)))

    kill, growth = "the machine had 1 OOM kill", "shop (pid 1, shop.service) grew from 36 MiB to 213 MiB"
    assert told(6000) == [kill, growth]
    assert told(100) == [f"{kill}; {growth}"]


def test_readings_within_one_second_keep_the_first_size_and_the_peak(tmp_path):
    assert texts(tmp_path / "first", 600, *size(1, (300.1, 36), (300.6, 213))) == [
        "shop (pid 1, shop.service) grew from 36 MiB to 213 MiB"]
    [peak] = texts(tmp_path / "peak", 600, *size(1, (0, 36), (300, 36), (300.4, 213), (300.8, 0)))
    assert "grew from 36 MiB to 213 MiB" in peak


def test_a_stuck_machine_has_no_samples(tmp_path):
    made = MadeStore(tmp_path, start=time.time() - 600)
    made.write(120, [Load("db", 110, end_s=30), Vital("io_pressure", 990_000, 30),
                     Vital("io_pressure", 990_000, 30, cgroup=DB)])

    for selection in (), ("--unit", "db"):
        text = perfrec("timeline", made.path, "--since", made.at(60), *selection).stdout
        assert re.search(r"^    io \|#+$", text, re.M) and "db.service waited for I/O 99% of the time" in text
    assert perfrec_json("timeline", made.path, "--since", made.at(60))["series"] == []
    assert "did you mean db" in perfrec("timeline", made.path, "--comm", "dv", status=1).stderr
    assert "did you mean db" in perfrec("timeline", made.path, "--unit", "dv", status=1).stderr


GROWER = """
import sys
kept = [b"x" * (28 << 20)]
while sys.stdin.readline():
    kept.append(b"x" * (177 << 20))
"""


def resident_bytes(pid):
    with open(f"/proc/{pid}/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.extended
def test_a_real_process_that_grows_and_one_that_starts(secluded):
    recorder = secluded()

    def timeline():
        result = subprocess.run([PERFREC, "timeline", "--store", recorder.store, "--json"], capture_output=True)
        return json.loads(result.stdout) if result.returncode == 0 else {"vital_spikes": [], "recorded_ns": 0}

    def growth():
        return {one["pid"]: (one, spike["commands"]) for spike in timeline()["vital_spikes"]
                for one in spike["grew"] if one["kind"] == "memory-growth" and one["before"] > 0}

    with (subprocess.Popen([sys.executable, "-c", GROWER], stdin=subprocess.PIPE, bufsize=0) as grower,
          subprocess.Popen([sys.executable, "-c", GROWER], stdin=subprocess.PIPE, bufsize=0) as starter):
        starter.stdin.write(b"\n")
        recorder.wait_until(lambda: resident_bytes(grower.pid) > 28 * MIB, "its start")
        enough_ns = timeline()["recorded_ns"] + 11e9
        recorder.wait_until(lambda: timeline()["recorded_ns"] > enough_ns, "two readings of its usual size")
        before = resident_bytes(grower.pid)
        grower.stdin.write(b"\n")
        recorder.wait_until(lambda: growth().get(grower.pid, [{"value": 0}])[0]["value"] > before + 170 * MIB,
                            "its growth")

        found = growth()
        process, commands = found[grower.pid]
        assert (process["before"], process["value"]) == pytest.approx((before, resident_bytes(grower.pid)), rel=0.1)
        assert f"perfrec capture --memory --pid {grower.pid}" in commands
        assert starter.pid not in found


@pytest.mark.extended
def test_a_trigger_on_pressure_names_who_suffered(daemon, config, cgroup, background):
    config.write_text(f"[recording default]\ncgroup = {cgroup.path}\n"
                      f"[trigger rivals]\ncgroup = {cgroup.path}\ncpu-pressure = 50%\nwindow = 2s\nafter = 10s")
    recorder = daemon("--config", config, "--socket", config.with_name("control"))
    for _ in range(2):
        background(*cgroup.wrap("taskset", "-c", min(os.sched_getaffinity(0)), SPIN, 60_000))

    recorder.wait_for_log("Trigger rivals saved /")
    assert re.search(rf" the firing, .*{cgroup.path} waited for a CPU \d+% of the time", recorder.log())
    # From the open file, and with no end to the window.
    waits = perfrec_json("--socket", config.with_name("control"), "waits")
    assert waits["causes"][0]["name"] == "other-tasks"
