"""A process that floods the side-band ring costs names only where they are really in doubt."""

import os
import re
from collections import Counter

import pytest

from judge import marks_in
from support.cli import perfrec
from support.machine import wait_until
from support.workloads import ALPHA, BETA, MARKS, PLUGIN_ONE, PLUGIN_TWO, WORKLOADS

# The flood reaches every daemon on the machine.
pytestmark = pytest.mark.alone

# A record is lost only if it is made on the CPU whose ring is full.
ON_FLOODED_CPU = ("taskset", "-c", min(os.sched_getaffinity(0)))
# Each is more than the ring holds.
FLOODS = ["storm 10000", "babble 20000"]


def stop_after_a_loss(recorder):
    files = recorder.stop()
    assert re.search("side.band", recorder.log(), re.I)
    return files


@pytest.mark.parametrize("flood", FLOODS)
def test_bystanders_keep_their_names_through_gap_after_gap(secluded, actor, flood):
    older = actor(*ON_FLOODED_CPU, ALPHA)
    recorder = secluded(*MARKS)
    newer, flooder = actor(*ON_FLOODED_CPU, BETA), actor(*ON_FLOODED_CPU, ALPHA)
    newer.do(f"load {PLUGIN_ONE}", "thread", "name worker")
    recorder.rotate()

    for _ in range(10):
        with recorder.frozen():
            flooder.do(flood)
            older.do("mark")
            newer.do("mark")
        older.do("nap 20", "mark")

    seen = marks_in(stop_after_a_loss(recorder), older.pids | newer.pids, lossy=True)
    assert seen == older.marks + newer.marks


@pytest.mark.parametrize("addresses", [(), ("setarch", "--addr-no-randomize")], ids=["random", "fixed"])
def test_what_changed_inside_a_gap_never_gets_its_old_names(secluded, actor, addresses):
    recorder = secluded(*MARKS)
    flooder, execs, loads, renames = actors = [actor(*ON_FLOODED_CPU, *addresses, ALPHA) for _ in range(4)]
    loads.do(f"load {PLUGIN_ONE}")
    recorder.rotate()

    with recorder.frozen():
        flooder.do(FLOODS[0])
        truths = [execs.do(f"exec {BETA}", "mark"), loads.do(f"load {PLUGIN_TWO}", "mark"),
                  renames.do("name renamed", "mark")]
    recorder.rotate()
    for one in actors[1:]:
        one.do("mark")

    seen = marks_in(stop_after_a_loss(recorder), {one.pid for one in actors}, lossy=True)
    for truth in truths:
        marks = [mark for mark in seen.elements() if mark.pid == truth.pid]
        assert len(marks) == 2 and truth in marks
        assert {mark.comm for mark in marks} <= {truth.comm, f":{truth.tid}"}
        assert {mark.function for mark in marks} <= {truth.function, "[unknown]"}


@pytest.mark.extended
def test_generated_code_keeps_its_names_unless_its_process_began_anew(secluded, actor, background, tmp_path):
    def do(program, *steps):
        for step in steps:
            print(step, file=program.process.stdin, flush=True)
            assert program.read_line() == "ok"

    def stored():
        return b"".join(path.read_bytes() for path in recorder.store.glob("symbols/.build-id/*/*/jit"))

    # The JIT's code faults once in each run.
    recorder = secluded("-e", "page-faults:u", "-c", "1")
    flooder = actor(*ON_FLOODED_CPU, ALPHA)
    stays, execs = (background(*ON_FLOODED_CPU, WORKLOADS / "jit") for _ in range(2))
    for program, name in (stays, "fn_stays"), (execs, "fn_execs"):
        program.read_line()
        do(program, f"dump {tmp_path}", f"load 0 {name}", "run 0")
        wait_until(lambda: name.encode() in stored(), "the name to be stored")

    with recorder.frozen():
        flooder.do(FLOODS[0])
        do(stays, "run 0")
        do(execs, "exec", "run 0")
    recorder.rotate()
    for program in stays, execs:
        do(program, "run 0")
    stop_after_a_loss(recorder)

    leaves = Counter()
    for line in perfrec("export", "--format", "folded", recorder.store).stdout.splitlines():
        stack, count = line.rsplit(" ", 1)
        leaves[stack.rsplit(";", 1)[-1]] += int(count)
    assert (leaves["fn_stays"], leaves["fn_execs"]) == (3, 1)
