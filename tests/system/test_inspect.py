"""perfrec info and verify, on our files, on perf's, and on broken ones."""

import json
import re
import shlex
import socket
import struct
import time
from datetime import datetime
from pathlib import Path

import pytest

from judge import FORMATS, TIMER, perf_of
from support.cli import PERFREC, perfrec, perfrec_json
from support.machine import BUILD, run, wait_until
from support.perf import PerfFile
from support.workloads import EMIT, MARKS, SPIN, WORKLOADS

CHECKOUT = BUILD.parent
SAMPLES = CHECKOUT.parent / "shared/samples"
LOST, COMM, SAMPLE, MMAP2, LOST_SAMPLES, OWN = 2, 3, 9, 10, 13, 65


@pytest.fixture
def made_up(tmp_path):
    run(WORKLOADS / "made-up", tmp_path / "made-up.data", "label.rack=7", "note=a note")
    return tmp_path / "made-up.data"


def offsets_of(path, record_type):
    content = path.read_bytes()
    offset, size = struct.unpack_from("=QQ", content, 40)
    end, found = offset + size, []
    while offset < end:
        this_type, _, size = struct.unpack_from("=IHH", content, offset)
        found += [offset] * (this_type == record_type)
        offset += size
    return found


def patch(path, offset, layout, value):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, value)
    path.write_bytes(content)


def assert_holds(info, **expected):
    assert {key: info[key] for key in expected} == expected


@pytest.mark.parametrize("side_band", ["needed", "all"])
@pytest.mark.parametrize("compression", FORMATS)
@pytest.mark.extended
def test_our_files(daemon, compression, side_band):
    before = time.time()
    recorder = daemon(*TIMER, *FORMATS[compression], "--side-band", side_band, "--label", "zone=a=b")
    run(SPIN, 100)
    recorder.rotate()
    run(SPIN, 100)
    files = recorder.stop()
    first, second = map(json.loads, perfrec("info", "--json", *files).stdout.splitlines())

    for path, info in zip(files, (first, second)):
        count = PerfFile(path).record_counts()["SAMPLE"]
        assert count > 0
        assert_holds(info, samples=count, samples_by_event=[count], events=["cpu-clock"], lost=0, state="closed",
                     labels={"zone": "a=b"}, recording="default", host=socket.gethostname(),
                     compressed=compression == "zstd",
                     boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", ""))
        assert f"Samples: {count}\n" in perfrec("info", path).stdout
    assert first["end_ns"] == second["start_ns"]
    assert before < datetime.fromisoformat(first["start"]).timestamp()
    assert datetime.fromisoformat(second["end"]).timestamp() < time.time()
    assert perfrec("verify", *files).stdout.count(": OK, closed") == 2


@pytest.mark.parametrize("flags", [("--call-graph", "dwarf", *TIMER), ("-e", "{cpu-clock,page-faults}:S"),
                                   ("-e", "sched:sched_switch", "-c", "1", *MARKS, "--compress", "none")])
def test_verify_passes_busy_recordings(daemon, cgroup, flags):
    recorder = daemon(*flags, "-G", cgroup.path, "--rotate", "100ms")
    run(*cgroup.wrap("sh", "-c", 'for i in $(seq 40); do "$0" 5 & "$1" getsid 50 0; done; wait', SPIN, EMIT))
    counts = re.findall(r"OK, closed, (\d+) samples", perfrec("verify", *recorder.stop()).stdout)

    assert sum(map(int, counts)) > 0


def test_loss_adds_up_in_an_open_and_a_recovered_file(daemon, cgroup):
    recorder = daemon(*MARKS, "-G", cgroup.path, "-m", "1")
    with recorder.frozen():
        run(*cgroup.wrap(EMIT, "getsid", 5000, 0))
    wait_until(recorder.open_files, "an open file")
    [path] = recorder.open_files()
    wait_until(lambda: sum(map(perfrec_json("info", path).get, ("samples", "lost"))) == 5000, "every event")
    recorder.kill()
    info = perfrec_json("info", path)

    assert info["lost"] == info["accounts"]["lost_in_kernel"] == PerfFile(path, lossy=True).lost() > 0
    assert ": OK, open" in perfrec("verify", path).stdout
    assert ": OK, recovered" in perfrec("verify", daemon(*MARKS, store=recorder.store).stop()[0]).stdout


def test_untrusted_names_stay_text(tmp_path):
    path = tmp_path / "a\x1b[2J\udcff"
    run(WORKLOADS / "made-up", path, "label.k\udcfe=\x1b]0;é\udcff\"\n", "note=" + "\x07" * 2000)

    assert_holds(perfrec_json("info", path), labels={"k\\xfe": "\\x1b]0;é\\xff\"\\x0a"}, notes=["\\x07" * 2000])
    for verb in ("info", "verify"):
        text = perfrec(verb, path).stdout
        assert "a\\x1b[2J\\xff" in text
        assert not re.search("[\x1b\x07\ufffd]", text)


@pytest.mark.parametrize("record_type, index, field, layout, value, fault", [
    (SAMPLE, 10, 32, "=Q", 1000001, "at offset {offset}: a record is out of time order (1 in all)"),
    (SAMPLE, 10, 28, "=I", 99, "at offset {offset}: a sample's thread was not announced (1 in all)"),
    (COMM, 0, 12, "=I", 99, "a sample's thread was not announced (300 in all)"),
    (SAMPLE, 10, 40, "=I", 1, "CPU 0 has 299 samples, but the accounts say 300"),
    (SAMPLE, -1, 32, "=Q", 1 << 40, "samples lie outside the time"),
    (LOST, 0, 16, "=Q", 6, "the loss is 5 by the accounts, 6 by LOST and 5 by LOST_SAMPLES"),
    (MMAP2, 0, 44, "=I", 1, "at offset {offset}: a mapping's build-id is not in the BUILD_ID section"),
    (OWN, 0, 20, "=I", 3, "at offset {offset}: a record of facts is malformed"),
])
def test_verify_finds(made_up, record_type, index, field, layout, value, fault):
    perfrec("verify", made_up)
    offset = offsets_of(made_up, record_type)[index]
    patch(made_up, offset + field, layout, value)

    assert fault.format(offset=offset) in perfrec("verify", made_up, status=1).stdout


@pytest.mark.parametrize("damage", ["cut", "size"])
def test_damage_gives_what_precedes_it(made_up, damage):
    offset = offsets_of(made_up, SAMPLE)[100]
    if damage == "cut":
        made_up.write_bytes(made_up.read_bytes()[:offset + 20])
    else:
        patch(made_up, offset + 6, "=H", 0)
    info = perfrec_json("info", made_up, status=1)
    verdict = perfrec("verify", made_up, status=1).stdout

    assert_holds(info, samples=100, lost=5, state="damaged", labels={"rack": "7"})
    assert info["damage"].startswith(f"at offset {offset}: ")
    assert verdict == f"{made_up}: {info['damage']}\n{made_up}: FAILED, 100 samples can be read\n"


@pytest.mark.parametrize("verb", ["info", "verify"])
def test_a_bad_file_does_not_stop_the_others(made_up, tmp_path, verb):
    (tmp_path / "empty").touch()
    bad = [tmp_path / "absent", tmp_path / "empty", tmp_path, Path(__file__)]
    result = perfrec(verb, *bad, made_up, status=1)

    assert all(f"{path}: " in result.stdout + result.stderr for path in bad)
    assert re.search("Samples: 300|OK, closed, 300 samples", result.stdout)
    perfrec(verb, status=2)


@pytest.mark.parametrize("flags", [(), ("-z",)], ids=["plain", "zstd"])
@pytest.mark.parametrize("pipe", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("version", ["stock", "new"])
@pytest.mark.extended
def test_perfs_files(tmp_path, version, pipe, flags):
    perf = perf_of(version)
    path = tmp_path / "perf.data"
    run("sh", "-c", 'exec "$@" >"$0"', path if pipe else "/dev/null", perf, "record", *MARKS, *flags, "-g",
        "-m", "4M", "--no-buildid", "--no-bpf-event", "-o", "-" if pipe else path, EMIT, "getsid", 5000, 0)
    info = perfrec_json("info", path)

    assert_holds(info, samples=5000, lost=0, labels={}, start=None, pipe_format=pipe, compressed=bool(flags))
    assert info["events"][0] == MARKS[1]
    assert "OK, closed, 5000 samples" in perfrec("verify", path).stdout
    feed = f"cat {shlex.quote(str(path))} |" if pipe else f"<{shlex.quote(str(path))}"
    assert json.loads(run("sh", "-c", f'{feed} "$0" info --json -', PERFREC).stdout)["samples"] == 5000


@pytest.mark.parametrize("flags", [
    ("--call-graph", "dwarf", "-z"),
    ("-e", "{cpu-clock,page-faults}:S", "-k", "mono"),
    ("--all-cgroups", "--namespaces", "--switch-events", "--buildid-mmap", "-d", "-s"),
])
@pytest.mark.parametrize("version", ["stock", "new"])
@pytest.mark.extended
def test_perfs_richer_files(tmp_path, version, flags):
    perf = perf_of(version)
    path = tmp_path / "perf.data"
    run(perf, "record", *flags, "-F", "999", "-m", "4M", "--no-buildid", "--no-bpf-event", "-o", path, SPIN, 100)
    stats = run(perf, "report", "--stats", "-i", path).stdout
    info = perfrec_json("info", path)

    assert info["samples"] == int(re.search(r" SAMPLE events: +(\d+)", stats)[1]) > 0
    assert (info["start"] is not None) == ("-k" in flags)
    perfrec("verify", path)


def test_what_perfs_filter_dropped_is_no_loss(made_up):
    for offset in offsets_of(made_up, OWN):
        patch(made_up, offset + 8, "=Q", 0)
    offset = offsets_of(made_up, LOST_SAMPLES)[0]
    patch(made_up, offset + 4, "=H", 1 << 15)
    patch(made_up, offset + 8, "=Q", 1000)
    assert perfrec_json("info", made_up)["lost"] == perfrec_json("report", made_up)["lost_samples"] == 5


def test_perfs_two_reports_of_a_loss_count_once(made_up):
    for offset in offsets_of(made_up, OWN):
        patch(made_up, offset + 8, "=Q", 0)
    assert_holds(perfrec_json("info", made_up), lost=5, labels={})
    patch(made_up, offsets_of(made_up, LOST)[0] + 16, "=Q", 9)
    assert_holds(perfrec_json("info", made_up), lost=9)


def test_a_file_that_perf_never_finished(tmp_path):
    path = tmp_path / "perf.data"
    run("perf", "record", *MARKS, "--no-buildid", "--no-bpf-event", "-o", path, EMIT, "getsid", 100, 0)
    path.write_bytes(path.read_bytes()[:sum(struct.unpack_from("=QQ", path.read_bytes(), 40))])
    patch(path, 48, "=Q", 0)

    assert_holds(perfrec_json("info", path), samples=100, state="unfinished")
    assert "never finished" in perfrec("verify", path, status=1).stdout


@pytest.mark.extended
def test_a_big_endian_file(made_up, tmp_path):
    common, program, path = CHECKOUT / "common", tmp_path / "made-up-s390x", tmp_path / "big.data"
    sources = [source for folder in ("base", "perfdata", "perfdata/features", "replay", "summary", "tasks")
               for source in (common / folder).glob("*.c") if not source.name.startswith(("ini-", "json", "log"))]
    run("s390x-linux-gnu-gcc", "-static", "-D_GNU_SOURCE", '-DPERFREC_VERSION="0"', "-I", CHECKOUT / "include",
        "-idirafter", "/usr/include", "-ffunction-sections", "-Wl,--gc-sections", "-o", program,
        "-Wl,--defsym=ZSTD_getErrorCode=abort,--defsym=ZSTD_compressCCtx=abort,--defsym=ZSTD_freeDCtx=free",
        CHECKOUT / "tests/workloads/raw-zstd.c", CHECKOUT / "tests/workloads/made-up.c", *sources)
    run("qemu-s390x", program, path, "label.rack=7", "note=a note")

    assert path.read_bytes().startswith(b"2ELIFREP")
    seen = run("perf", "script", "-F", "comm,tid,ip,dso", "-i", path).stdout.splitlines()
    assert [line.split() for line in seen] == [["made-up", "4242", f"{0x10000 + i:x}", "(/made/up)"]
                                               for i in range(300)]
    for file in (made_up, path):
        assert_holds(perfrec_json("info", file), samples=300, lost=5, events=["cpu-clock"], labels={"rack": "7"},
                     notes=["a note"], host=socket.gethostname(), big_endian=file == path,
                     start="2026-12-25T17:04:12.123456789Z", end="2026-12-25T17:04:13.123456789Z")
        perfrec("verify", file)
    assert b"summary_bytes=" in path.read_bytes()
    assert perfrec_json("timeline", path)["series"] == perfrec_json("timeline", made_up)["series"] != []

    converted = tmp_path / "converted.data"
    perfrec("dump", path, "-o", converted)
    assert run("perf", "script", "-F", "comm,tid,ip,dso", "-i", converted).stdout.splitlines() == seen
    assert_holds(perfrec_json("info", converted), samples=300, lost=5, labels={"rack": "7"},
                 start="2026-12-25T17:04:12.123456789Z")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the files of other perf versions are not here")
def test_files_of_other_perf_versions():
    counts = dict(re.findall(r"^\| (perf\.data\S+) \| (\d+) \|", (SAMPLES / "README.md").read_text(), re.M))

    assert set(counts) == {path.name for path in SAMPLES.glob("perf.data*")} != set()
    for name, count in counts.items():
        assert perfrec_json("info", SAMPLES / name)["samples"] == int(count), name
        perfrec("verify", SAMPLES / name)
