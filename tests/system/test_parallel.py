"""Many files are read on all CPUs, with the same result as on one."""

import gzip
import os
import random
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from support.cli import PERFREC, folded, perfrec
from support.machine import run, words
from support.made_store import Binary, Load, MadeStore
from support.wide import folded_copies, on_cpus, wide
from support.workloads import MARKS, SECRETIVE

START = 1_700_000_000
VERBS = {"report": ("report", "--json", "--group-by", "pid"), "folded": ("export", "--format", "folded"),
         "pprof": ("export", "--format", "pprof"), "page": ("flamegraph", "-o", "-"),
         "filtered": ("report", "--focus", "f3_1", "--ignore", "k2", "--diff", f"..@{START + 100}")}


def random_stacks(seed, count):
    chance = random.Random(seed)
    return {";".join(["main", *(f"f{level}_{chance.randrange(4)}" for level in range(chance.randrange(3, 40))),
                      *(f"k{level}_[k]" for level in range(chance.randrange(4)))]): 1 for _ in range(count)}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Small files at two rates and in two boots. Between them is one with more stacks than a tally holds."""
    made = MadeStore(tmp_path_factory.mktemp("parallel") / "store", START)
    loads = [Load(f"app{number}", 100 + number, 0.3, stacks=random_stacks(number, 30), noisy=True)
             for number in range(3)]
    made.write(200, loads, file_s=5)
    made.write(260, [Load("big", 7, 8, stacks=random_stacks(9, 2000), noisy=True), *loads], start_s=200)
    made.write(400, [replace(load, binary=Binary(f"/usr/bin/{load.name}", 2)) for load in loads], start_s=300,
               file_s=5, rate_hz=49, boot=2)
    return made


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.mark.parametrize("verb", VERBS)
def test_the_result_does_not_depend_on_the_cpus(store, verb):
    one, many = (on_cpus(n_cpus, *VERBS[verb], store.folder) for n_cpus in (1, 1000))

    assert (one.status, one.n_threads) == (0, 0) and many.n_threads > 8
    assert b"f3_1" in (gzip.decompress(one.output) if verb == "pprof" else one.output)
    assert replace(many, n_threads=0) == one


def test_the_real_cpus_and_a_lack_of_threads_give_the_sum_of_the_files(store):
    window = ("--until", store.at(260))
    command = ("export", "--format", "folded", store.folder, *window)
    expected = run("taskset", "-c", min(os.sched_getaffinity(0)), PERFREC, *command).stdout
    few = on_cpus(8, *command, max_threads=2)

    assert few.n_threads == 2 and few.output.decode() == perfrec(*command).stdout == expected
    by_process = Counter()
    for stack, count in folded(store.folder, *window).items():
        by_process[stack.partition(";")[0]] += count
    big = store.files()[40]
    assert by_process["big"] == run("perf", "script", "-i", big, "-F", "comm", "-G").stdout.split().count("big")


def test_joining_the_addresses_of_a_function_changes_no_stack(store):
    """A filter keeps every address apart."""
    assert folded(store.folder, "--no-inline") == folded(store.folder, "--no-inline", "--focus", "*")


def test_little_work_takes_no_thread(store):
    assert on_cpus(64, "report", *store.files()[:2]).n_threads == 0


def test_damage_and_failures_are_told_in_the_order_of_the_files(store, tmp_path):
    shutil.copytree(store.path, tmp_path / "store", symlinks=True)
    folder = tmp_path / "store" / store.folder.name
    files = sorted(folder.glob("2*"))
    for file in (files[40], *files[3::20]):
        content = bytearray(file.read_bytes())
        content[len(content) // 2:len(content) // 2 + 300] = b"\xff" * 300
        file.write_bytes(content)

    for flags, message in ((("--json",), b"Read only a part"), (("--time", "off-cpu"), b"no time off the CPU")):
        one, many = (on_cpus(n_cpus, "report", folder, *flags) for n_cpus in (1, 64))
        assert one.status == 1 and message in one.messages and many.n_threads > 8
        assert replace(many, n_threads=0) == one


def test_threads_share_the_tables_for_copies_of_stacks(daemon, cgroup, stall_fs, tmp_path):
    """A child reads from such a mount, and is still needed when the thread that first asked has ended."""
    shutil.copy(SECRETIVE, tmp_path / "app")
    recorder = daemon(*MARKS, "--call-graph", "dwarf", "-G", cgroup.path)
    run(*cgroup.wrap(tmp_path / "app", 7, 3, "x"))
    file = Path(shutil.copy(*recorder.stop(), tmp_path))

    stacks = folded(file, "--no-inline")
    assert any(";main;descend;descend;descend;" in stack for stack in stacks)
    shutil.move(tmp_path / "app", stall_fs.source)
    (tmp_path / "app").symlink_to(stall_fs.path / "app")
    assert folded_copies([file], tmp_path, "--no-inline") == stacks and stall_fs.opened()


def on_terminal(*command):
    """What it writes to standard output and error."""
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as terminal, subprocess.Popen(words(command), stdout=theirs, stderr=theirs):
        os.close(theirs)
        output = b""
        with pytest.raises(OSError):
            while True:
                output += terminal.read(65536)
    return output.decode()


def test_progress_shows_late_only_on_a_terminal_and_is_erased(store, tmp_path):
    report = (PERFREC, "report", store.folder, "--until", store.at(100))
    slow = (*wide(1, "WIDE_STEP_S=1", "TERM=xterm"), *report)

    *lines, rest = on_terminal(*slow).split("\r\033[K")
    percents = [int(re.fullmatch(r"Reading samples: (\d+)%", line)[1]) for line in lines[1:]]
    assert percents == sorted(percents) and percents[0] < 10 and percents[-1] == 100
    assert rest == on_terminal(*wide(1, "WIDE_STEP_S=0", "TERM=xterm"), *report) and rest.startswith("cpu-clock")
    assert rest == on_terminal(*wide(1, "WIDE_STEP_S=1", "TERM=dumb"), *report)
    assert run(*slow).stderr == ""
    for verb in (("dump",), ("export", "--format", "rows")):
        output = on_terminal(*wide(1, "WIDE_STEP_S=1", "TERM=xterm"), PERFREC, *verb, *report[2:],
                             "-o", tmp_path / "out")
        assert "Reading samples: 100%\r\033[K" in output
