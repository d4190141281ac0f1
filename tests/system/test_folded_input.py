"""Folded stacks as other tools write them."""

import json
import subprocess

import pytest

from support.cli import PERFREC, page_data, perfrec, perfrec_json
from support.machine import run
from support.workloads import WORKLOADS

CLEAN = b"main;parse 30\nmain;write;sys_write_[k] 50\nmain;worker 1 20\n"


@pytest.fixture
def stacks(tmp_path):
    def save(content, name="stacks"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def piped(content, *arguments):
    return subprocess.run([PERFREC, *arguments], input=content, capture_output=True)


def own_counts(report):
    return {row["name"]: row["self"]["samples"] for row in report["events"][0]["functions"]}


def test_report_reads_a_file_or_a_pipe(stacks):
    report = perfrec_json("report", stacks(CLEAN))
    assert own_counts(report) == {"sys_write": 50, "parse": 30, "worker 1": 20, "main": 0, "write": 0}
    assert [row["total"]["percent"] for row in report["events"][0]["functions"] if row["name"] == "main"] == [100]
    for arguments in (["--folded"], ["-"]):
        assert json.loads(piped(CLEAN, "report", "--json", *arguments).stdout) == report


@pytest.mark.parametrize("content", [
    b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b" \r\n\r\n").rstrip(),
    CLEAN.replace(b"\n", b"\r"),
    CLEAN.replace(b" 30", b"\t30").replace(b" 50", b"   50"),
    CLEAN.replace(b"30", b"30.0").replace(b"50", b"5e+01"),
    CLEAN.replace(b"parse 30", b"parse 10\nmain;parse 20\nmain;never 0"),
    b"# mode: cpu\n# interval: 100\n" + CLEAN + b"# duration: 1000000\n",
], ids=["editor", "cr", "blanks", "floats", "repeated", "comments"])
def test_each_form_gives_the_same(content):
    for verb in (["report"], ["flamegraph", "-o", "-"]):
        assert piped(content, *verb, "--folded").stdout == piped(CLEAN, *verb, "--folded").stdout != b""


def test_counts_may_have_fractions(stacks):
    path = stacks(b"app;parse 3.0\napp;write 4.5\napp;idle 2.5\n")
    report = perfrec_json("report", path)
    assert own_counts(report) == {"write": 4.5, "parse": 3, "idle": 2.5, "app": 0}
    assert report["events"][0]["samples"] == 10
    assert sorted(cells[1] for cells in page_data(path)["cells"] if cells) == [2.5, 3, 4.5]
    assert ": 10 in all" in perfrec("flamegraph", path, "-o", path.with_name("page")).stderr


def test_a_line_without_frames_is_unknown(stacks):
    assert own_counts(perfrec_json("report", stacks(b"main 3\n 2\n"))) == {"main": 3, "[unknown]": 2}


def test_two_counts_are_a_comparison(stacks):
    path = stacks(b"app;parse 30 50\napp;write 20 10\n")
    apart = (stacks(b"app;parse 50\napp;write 10\n", "after"), "--diff",
             stacks(b"app;parse 30\napp;write 20\n", "before"))
    assert perfrec_json("report", path)["events"] == perfrec_json("report", *apart)["events"]
    assert page_data(path) | {"notes": []} == page_data(*apart)
    assert sum(page_data(path)["before"]) == 50


def test_names_that_all_end_in_a_number(stacks):
    path, counts = stacks(b"GC Thread 0 50\nGC Thread 1 70\n"), {"GC Thread 0": 50, "GC Thread 1": 70}
    assert own_counts(perfrec_json("report", path, "--folded=single")) == counts
    assert own_counts(perfrec_json("report", path, "--diff", path)) == counts
    assert own_counts(perfrec_json("report", path, stacks(b"main 1\n", "other"))) == counts | {"main": 1}


def test_fractions_are_not_taken_for_few_samples(stacks):
    rows = perfrec_json("report", stacks(b"a 0.1 0.9\nb 0.9 0.1\n"))["events"][0]["functions"]
    assert [row["change"]["self"]["within_noise"] for row in rows] == [False, False]


@pytest.mark.parametrize("content, message", [
    (b"a 1\n\nb;c\n", b"standard input:3: Expected a stack, a space and a count such as 12 or 0.5: b;c"),
    (b"a -1\n", b":1: Expected"),
    (b"a 4,5\n", b":1: Expected"),
    (b"a 1e\n", b":1: Expected"),
    (b"a 99999999999999999999999\n", b":1: The counts add up"),
    (b"a 1e999\n", b":1: The counts add up"),
    ("a 1\n".encode("utf-16"), b"UTF-16"),
    pytest.param(b"a" * (2 << 20), b"longer than 1 MiB", id="long"),
    (b"\n", b"no samples"),
])
def test_bad_stacks_are_named(content, message):
    result = piped(content, "flamegraph", "--folded", "-o", "-")
    assert (result.returncode, result.stdout) == (1, b"") and message in result.stderr


def test_they_are_neither_selected_nor_mixed_nor_replaced(stacks, tmp_path):
    path = stacks(CLEAN)
    run(WORKLOADS / "made-up", tmp_path / "perf.data")
    for flags, message in ((["--since", "-1h"], "no times or tasks"), (["--diff", "-2h..-1h"], "no times or tasks"),
                           (["--group-by", "unit"], "to group by"), ([tmp_path / "perf.data"], "do not mix"),
                           (["--diff", tmp_path / "perf.data"], "do not mix")):
        assert message in perfrec("report", path, *flags, status=2).stderr
    assert "is an input" in perfrec("flamegraph", path, "-o", path, status=2).stderr
