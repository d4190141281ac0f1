"""The verbs that read, on a copy of a bucket. A decoy is a damaged file: opening one fails the command."""

import gzip
import os
import shutil
from collections import Counter
from contextlib import ExitStack, closing
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from support.cli import perfrec, perfrec_json
from support.hosts import Host
from support.machine import Cgroup
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import ALPHA, BETA, GAMMA, MARKS, Actor

pytestmark = pytest.mark.extended

# Two machines share a name.
MACHINES = ((b"web-1", "a", ALPHA, 3), (b"db/1 %41", "b", BETA, 5), (b"web-1", "b", GAMMA, 11))
EVERYTHING = {"work_alpha": 3, "work_beta": 5, "work_gamma": 11}


def place(bucket, host, start, recording="default"):
    folder = bucket / f"date={start:%F}/host={quote(host.name, safe='')}-{host.machine_id[:12]}" / recording
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{start:%Y%m%dT%H%M%S.%fZ}.perf.data"


def totals(*arguments):
    counts = Counter()
    for line in perfrec("export", "--format", "folded", *arguments).stdout.splitlines():
        stack, count = line.rsplit(" ", 1)
        counts[next(frame for frame in stack.split(";") if frame.startswith("work_"))] += int(count)
    return counts


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    top = tmp_path_factory.mktemp("scene")
    hosts, files = [], []
    for i, (name, zone, program, n_marks) in enumerate(MACHINES):
        hosts.append(Host(top / f"origin/{i}", name))
        with ExitStack() as stack:
            cgroup = stack.enter_context(closing(Cgroup()))
            actor = stack.enter_context(closing(Actor(*cgroup.wrap(shutil.copy(program, top / f"origin/{i}")))))
            recorder = stack.enter_context(closing(Daemon(
                top / f"origin/{i}/store", *MARKS, "-G", cgroup.path, "--label",
                f"zone={zone}", wrapper=hosts[i].wrapper)))
            actor.do(*["mark"] * n_marks)
            file, = recorder.stop()
        start = datetime.strptime(file.name, "%Y%m%dT%H%M%S.%fZ.perf.data").replace(tzinfo=timezone.utc)
        files.append((start, shutil.copy(file, place(top / "bucket", hosts[i], start))))
        shutil.copytree(recorder.store / "symbols", top / "bucket/symbols", dirs_exist_ok=True)
    shutil.rmtree(top / "origin")
    return SimpleNamespace(bucket=top / "bucket", hosts=hosts, files=files, start=files[0][0])


@pytest.fixture
def bucket(scene, tmp_path):
    return shutil.copytree(scene.bucket, tmp_path / "bucket", copy_function=os.link)


def test_hosts_add_up_with_the_symbols_of_the_bucket(scene, tmp_path):
    assert totals(scene.bucket) == totals("--store", scene.bucket) == EVERYTHING
    assert totals(scene.files[1][1]) == totals(scene.files[1][1].parents[1]) == {"work_beta": 5}
    event, = perfrec_json("report", "--group-by", "host", scene.bucket)["events"]
    assert {group["name"]: group["total"]["samples"] for group in event["groups"]} == {"web-1": 14, "db/1 %41": 5}
    perfrec("flamegraph", "--store", scene.bucket, "-o", tmp_path / "graph.html")
    assert all(name in (tmp_path / "graph.html").read_text() for name in EVERYTHING)


def test_dump_gives_each_host_a_file(scene, tmp_path):
    perfrec("dump", "--store", scene.bucket, "--label", "zone=b", "-o", tmp_path / "cut")
    files = [PerfFile(path) for path in sorted(tmp_path.glob("cut*"))]
    assert [file.header_value("hostname") for file in files] == ["db/1 %41", "web-1"]
    assert [len(file.samples()) for file in files] == [5, 11]


def test_a_profile_says_where_it_is_from(scene, tmp_path):
    perfrec("export", "--format", "pprof", "-o", tmp_path / "pprof", scene.bucket)
    profile = gzip.decompress((tmp_path / "pprof").read_bytes())
    for host in scene.hosts:
        assert all(text.encode() in profile for text in (host.name, host.machine_id, host.boot_id, "label.zone"))


def test_other_hosts_are_not_opened(scene, bucket):
    place(bucket, SimpleNamespace(name="web", machine_id="0" * 32), scene.start).write_text("decoy")
    assert totals(bucket, "--host", "web-*") == {"work_alpha": 3, "work_gamma": 11}
    assert totals(bucket, "--host", "db/1 %41") == {"work_beta": 5}
    assert totals(bucket, "--host", scene.hosts[2].machine_id) == {"work_gamma": 11}
    assert totals(bucket, "--host", "web-1", "--label", "zone=a") == {"work_alpha": 3}
    assert "Left out" in perfrec("report", bucket, status=1).stderr


def test_other_dates_are_not_opened(scene, bucket):
    for days in (-9, -2, 2):
        place(bucket, scene.hosts[0], scene.start + timedelta(days)).write_text("decoy")
    long_ago = scene.start - timedelta(5)
    retired = place(bucket, SimpleNamespace(name="retired", machine_id="0" * 32), long_ago)
    retired.write_text("decoy")
    os.utime(retired, (long_ago.timestamp() + 60,) * 2)
    since = scene.start + timedelta(microseconds=1)
    assert totals(bucket, "--since", since.isoformat(), "--until", "now") == EVERYTHING


def test_a_file_of_an_earlier_date_may_reach_into_the_window(scene, bucket):
    start, _ = scene.files[1]
    place(bucket, scene.hosts[1], start).rename(place(bucket, scene.hosts[1], start - timedelta(3)))
    for hours in (73, 200):
        place(bucket, scene.hosts[1], start - timedelta(hours=hours)).write_text("decoy")
    assert totals(bucket, "--since", scene.start.isoformat()) == EVERYTHING


def test_one_recording_of_a_host_is_read(scene, bucket):
    start, file = scene.files[0]
    for name in ("fast", "slow", "captures/pressure"):
        place(bucket, scene.hosts[0], start, name).write_text("decoy")
    assert totals(bucket) == EVERYTHING
    assert totals(shutil.copy(file, place(bucket, scene.hosts[0], start, "captures/other"))) == {"work_alpha": 3}
    shutil.rmtree(place(bucket, scene.hosts[0], start).parent)
    assert "choose one with --recording" in perfrec("report", bucket, status=2).stderr
    assert totals(bucket, "--recording", "default") == {"work_beta": 5, "work_gamma": 11}


def test_a_day_without_the_usual_recording_is_not_filled_with_another(scene, bucket):
    folder = place(bucket, scene.hosts[0], scene.files[0][0]).parent
    folder.rename(folder.with_name("fast"))
    assert "choose one with --recording" in perfrec("report", bucket, status=2).stderr
    assert totals(bucket, "--host", scene.hosts[0].machine_id) == {"work_alpha": 3}
    assert totals(bucket, "--recording", "default") == {"work_beta": 5, "work_gamma": 11}
