"""perfrec export --format rows. What needs a server is in tests/fleet/test_queries.py."""

import json
import shutil
from collections import Counter

import pytest

from judge import build_id, recorded_by_perf
from support.cli import perfrec
from support.perf import PerfFile
from support.workloads import SPIN


def record(path, *flags):
    return recorded_by_perf(path, *flags, SPIN, 100)


def rows(*arguments):
    return [json.loads(line) for line in perfrec("export", "--format", "rows", *arguments).stdout.splitlines()]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A clock under the name of an off-CPU event gives sleeps whatever the load."""
    return record(tmp_path_factory.mktemp("rows") / "perf.data", "-k", "mono",
                  "-e", "cpu-clock/name=cpu-clock,period=1000000/",
                  "-e", "cpu-clock/name=offcpu-time,period=700000/")


def test_sums_are_perfs_and_keys_are_distinct(data):
    expected, found, exported = Counter(), Counter(), rows("--interval", "10s", data)
    for line in PerfFile(data).ask("script", "-F", "event,period", "-G").splitlines():
        period, event = line.split()
        expected[("cpu-clock", "running") if event == "cpu-clock:" else ("off-cpu", "blocked")] += int(period)
    for row in exported:
        found[row["event"], row["state"]] += row["period"]
        assert (row["time"] % 10, row["seconds"], row["function"]) == (0, 10, row["stack"][-1])
    assert len(found) == 2 and found == expected
    assert len({(row["time"], row["id"]) for row in exported}) == len(exported)
    assert build_id(SPIN) in {row["build_id"] for row in exported}


def test_a_copy_has_the_same_rows_and_another_file_another_source(data, tmp_path):
    assert rows(shutil.copy(data, tmp_path / "copy")) == rows(data)
    other = record(tmp_path / "other", "-k", "mono", "-e", "cpu-clock")
    assert len({row["source"] for row in rows(data, other)}) == 2


def test_a_file_without_the_time_of_day_is_refused(tmp_path):
    path = record(tmp_path / "perf.data", "-e", "cpu-clock")
    assert "time of day" in perfrec("export", "--format", "rows", path, status=1).stderr
