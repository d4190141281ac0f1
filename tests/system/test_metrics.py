"""perfrec metrics. tests/fleet has it judged by promtool and node_exporter."""

import stat

import pytest

from support.cli import PERFREC, perfrec
from support.machine import run
from support.metrics import HOSTILE, HOSTILE_AS_TEXT, parse, write_ship_status
from support.workloads import ALPHA, MARKS


def test_the_numbers_are_the_daemons_and_labels_stay_data(daemon, actor, cgroup):
    one = actor(*cgroup.wrap(ALPHA))
    recorder = daemon(*MARKS, "--cgroup", cgroup.path, "--label", f"role={HOSTILE}")
    one.do(*["mark"] * 5)
    perfrec("rotate", "--store", recorder.store)
    perfrec("pause", "--store", recorder.store)
    series = parse(perfrec("metrics", "--store", recorder.store).stdout)

    assert (series["up"], series["samples_total", "default"]) == (1, 5)
    assert series["lost_samples_total", "lost_in_kernel", "default"] == 0
    assert [series["recording_state", "default", state] for state in ("running", "paused")] == [0, 1]
    assert series["recording_disk_bytes", "default"] >= recorder.files()[0].stat().st_size
    assert 0 < series["cpu_seconds_total"] and 0 < series["uptime_seconds"] < 600
    assert series["label_info", "role", "default", HOSTILE_AS_TEXT] == 1


def test_without_a_daemon_the_textfile_is_replaced_and_tells_of_shipping(tmp_path):
    write_ship_status(tmp_path, name="rclone", backlog_files=3, deleted_unsent_files=2, oldest_wall_ns=1050000000)
    textfile = tmp_path / "out/perfrec.prom"
    textfile.parent.mkdir()
    textfile.write_text("old")
    with textfile.open() as reader:
        result = run("sh", "-c", 'umask 077 && exec "$@"', "sh", PERFREC, "metrics", "--store", tmp_path,
                     "--ship-state", tmp_path, "-o", textfile)
        assert reader.read() == "old"
    series = parse(textfile.read_text())

    assert "not running" in result.stderr
    assert stat.S_IMODE(textfile.stat().st_mode) == 0o644
    assert list(textfile.parent.iterdir()) == [textfile]
    assert series["up"] == 0 and "lag_seconds" not in series
    assert [series[f"ship_{name}", "rclone"] for name in (
        "backlog_files", "deleted_unsent_files_total", "backlog_oldest_timestamp_seconds")] == [3, 2, 1.05]


@pytest.mark.parametrize("content", [None, "{", '{"version": 2, "targets": []}'])
def test_an_unreadable_status_is_a_metric(tmp_path, content):
    if content:
        (tmp_path / "status.json").write_text(content)
    result = perfrec("metrics", "--store", tmp_path, "--ship-state", tmp_path)

    assert parse(result.stdout)["ship_status_readable"] == 0
    assert "status.json" in result.stderr


def test_a_full_disk_leaves_the_old_textfile(small_disk):
    (small_disk / "perfrec.prom").write_text("old")
    run("dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=64k", check=False)
    result = perfrec("metrics", "--store", small_disk, "-o", small_disk / "perfrec.prom", status=1)

    assert "No space left" in result.stderr
    assert sorted(path.name for path in small_disk.iterdir()) == ["filler", "perfrec.prom"]
    assert (small_disk / "perfrec.prom").read_text() == "old"
