"""call-graph = auto: where it unwinds, where it does not, and code whose stacks are hard to follow."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from judge import TIMER, perf_of
from support.cli import folded, perfrec, perfrec_json
from support.machine import run, wait_until
from support.perf import PerfFile
from support.workloads import EMIT, MARKS, SECRETIVE, SPIN, WAITS, WORKLOADS

KIB = 1024
USER_TIMER = ("-e", "cpu-clock:u", "-F", "499")


def status_of(recorder):
    perfrec("--store", recorder.store, "rotate")
    [recording] = perfrec_json("--store", recorder.store, "status")["recordings"]
    return recording


def ring_sizes(recorder):
    ranges = [line.split()[0].split("-") for line in Path(f"/proc/{recorder.process.pid}/maps").open()
              if "[perf_event]" in line]
    return {int(end, 16) - int(start, 16) - os.sysconf("SC_PAGE_SIZE") for start, end in ranges}


def share(stacks, holds):
    return sum(count for stack, count in stacks.items() if holds(stack)) / sum(stacks.values())


def test_the_default_unwinds_in_a_small_ring(daemon, cgroup):
    recorder = daemon("-G", cgroup.path)
    run(*cgroup.wrap(WORKLOADS / "big-numbers", 320, 1200))

    status = status_of(recorder)
    assert max(ring_sizes(recorder)) <= 512 * KIB
    assert status["lost"] == 0 and status["notes"] == []
    # perf is the judge of the frames. A process that starts or exits has no main on its stack.
    stacks = [sample.symbols for sample in PerfFile(recorder.stop()[0]).samples("stack")]
    powers = [stack for stack in stacks if "BN_mod_exp_mont" in stack]
    assert len(powers) > 0.9 * len(stacks) > 50
    assert all(stack[-1] == "_start" and "main" in stack for stack in powers)
    assert status["stacks"]["complete"] >= len(powers) and status["stacks"]["broken"] == 0


@pytest.mark.parametrize("flags, reason", [
    (MARKS, "without a frequency"), (("-F", "9999"), "above 5000 Hz"), (("-m", "64K"), "rings are too small"),
])
def test_it_follows_frame_pointers_where_copies_would_cost_samples(secluded, flags, reason):
    recorder = secluded(*flags)
    run(EMIT, "getsid", 100, 0)
    run(SPIN, 100)

    status = status_of(recorder)
    assert "stacks" not in status and status["samples"] > 0
    assert [note for note in status["notes"] if "frame pointers" in note and reason in note]


def test_a_higher_rate_gets_a_larger_ring_at_a_reload(daemon, cgroup, config):
    config.write_text(f"[recording default]\ncgroup = {cgroup.path}\n")
    recorder = daemon("--config", config)
    config.write_text(config.read_text() + "freq = 999\n")
    recorder.reload()

    assert status_of(recorder)["notes"] == [] and max(ring_sizes(recorder)) == 4096 * KIB


@pytest.mark.alone
def test_sleeps_are_unwound_until_that_costs_many_samples(daemon, cgroup):
    def lost_of(n_rounds):
        before = status_of(recorder)["lost"]
        with recorder.frozen():
            run(*cgroup.wrap(WAITS, "pingpong", n_rounds))
        return status_of(recorder)["lost"] - before

    recorder = daemon("--off-cpu", "-G", cgroup.path)
    assert lost_of(1000) > 0
    recorder.wait_for_log("samples lost in the kernel")
    n_complete = status_of(recorder)["stacks"]["complete"]
    run(*cgroup.wrap("sleep", "0.05"))
    assert status_of(recorder)["stacks"]["complete"] > n_complete
    assert "follow frame pointers" not in recorder.log()

    lost_of(15000)
    recorder.wait_for_log("follow frame pointers for sleeps")
    assert lost_of(1000) == 0


@pytest.mark.parametrize("modes", [("auto", "fp"), ("fp", "auto")], ids="-".join)
def test_a_sleep_goes_on_when_unwinding_ends_or_begins(daemon, cgroup, config, background, modes):
    section = f"[recording default]\ncgroup = {cgroup.path}\noff-cpu = yes\nmmap-pages = 8M\ncall-graph = "
    config.write_text(section + modes[0])
    recorder = daemon("--config", config)
    sleeper = background(*cgroup.wrap("cat"))
    wait_until(lambda: "pipe_read" in Path(f"/proc/{sleeper.pid}/wchan").read_text(), "cat to sleep")
    config.write_text(section + modes[1])
    recorder.reload()
    recorder.rotate()
    recorder.rotate()

    [stack] = folded("--time", "off-cpu", "--comm", "cat", recorder.files()[-1])
    assert "pipe_read" in stack and ("__libc_start_main" in stack) == (modes[0] == "auto")


def test_a_small_ring_costs_only_the_sleeps_their_unwinding(daemon, cgroup):
    recorder = daemon("--off-cpu", "-m", "2M", "-G", cgroup.path)
    run(*cgroup.wrap(SPIN, 200))

    status = status_of(recorder)
    assert status["stacks"]["complete"] > 0 and "rings are too small" in status["notes"][0]


def test_a_crash_leaves_no_core(daemon, cgroup, tmp_path):
    """The status says whether the kernel has dumped one, wherever this machine sends them."""
    unlimited = ("prlimit", "--core=unlimited", "env", "--chdir", tmp_path)
    recorder = daemon("-G", cgroup.path, wrapper=unlimited)
    recorder.process.send_signal(signal.SIGABRT)

    ended = os.waitid(os.P_PID, recorder.process.pid, os.WEXITED | os.WNOWAIT)
    assert (ended.si_code, ended.si_status) == (os.CLD_KILLED, signal.SIGABRT)


def test_a_fibers_stack_is_complete(daemon, cgroup):
    recorder = daemon(*MARKS, "--call-graph", "unwind", "-G", cgroup.path)
    run(*cgroup.wrap(WORKLOADS / "fibers"))

    assert +Counter(status_of(recorder)["stacks"]) == {"complete": 20}
    [(stack, count)] = folded(recorder.store).items()
    # Its first frame is the C library's, which has a name only if that has its debug file.
    assert (stack.split(";")[2:4], count) == (["in_fiber", "work"], 20) and "[" not in stack.split(";")[1]


def test_rules_come_from_the_debug_file_too(daemon, cgroup, tmp_path):
    program, source = tmp_path / "secretive", Path(__file__).parent.parent / "workloads/secretive.c"
    run("gcc", "-O2", "-g", "-fno-asynchronous-unwind-tables", "-fno-optimize-sibling-calls", "-D_GNU_SOURCE",
        f"-I{source.parents[2]}/include", "-o", program, source)
    run("objcopy", "--only-keep-debug", program, f"{program}.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", program)
    recorder = daemon(*MARKS, "--call-graph", "unwind", "-G", cgroup.path)
    run(*cgroup.wrap(program, 9, 3, "x"))

    assert +Counter(status_of(recorder)["stacks"]) == {"complete": 9}
    assert all(";main;descend;descend;descend;" in stack for stack in folded(recorder.store))


@pytest.fixture(scope="module")
def goroutines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    source = Path(__file__).parent.parent / "workloads/goroutines"
    run("env", "--chdir", source, f"GOCACHE={folder}/cache", f"GOPATH={folder}", "go", "build", "-buildvcs=false",
        "-ldflags=-s -w", "-o", folder / "goroutines")
    return folder / "goroutines"


# The innermost function, and what must lead to it from main.
GO_PLACES = {
    "leaf": ("main.leaf", "main.main;main.leaves;main.leaf"),
    "deep": ("main.leaf", "main.main;main.deep;" + "main.descend;" * 61 + "main.leaves;main.leaf"),
    "assembly": ("crypto/sha256.block", "main.main;main.assembly;crypto/sha256.Sum256;"),
    "system": ("runtime.callers.func1",
               "main.main;main.systemStack;runtime.Callers;runtime.callers;runtime.systemstack;"),
    "clock": ("time.now", "main.main;main.clock;time.Now;time.now"),
    "panic": ("main.leaf", "main.main;main.panics;main.touch;runtime.sigpanic;"),
    "c": ("_Cfunc_spin", "main.main;main.intoC;main._Cfunc_spin;"),
    "callback": ("main.leaf", "main.main;main.throughC;main._Cfunc_call_back;"),
}


@pytest.mark.extended
@pytest.mark.parametrize("place", GO_PLACES)
def test_stripped_go_is_unwound_from_its_own_table(daemon, cgroup, goroutines, place):
    recorder = daemon(*USER_TIMER, "-G", cgroup.path)
    run(*cgroup.wrap(goroutines, place, 500))

    outcomes = Counter(status_of(recorder)["stacks"])
    stacks = folded(recorder.store)
    inner, way = GO_PLACES[place]
    there = {stack: count for stack, count in stacks.items() if inner in stack}
    assert sum(there.values()) > 0.6 * sum(stacks.values()), stacks
    assert share(there, lambda stack: f";runtime.goexit;runtime.main;{way}" in stack) >= 0.98, there
    assert outcomes["complete"] >= 0.98 * outcomes.total(), stacks


def test_perfrec_unwinds_stored_copies(daemon, cgroup):
    recorder = daemon(*MARKS, "--call-graph", "dwarf", "-G", cgroup.path)
    run(*cgroup.wrap(SECRETIVE, 7, 3, "x"))
    run(*cgroup.wrap(SECRETIVE, 5, 20, "x"))
    recorder.stop()

    stacks = folded(recorder.store)
    assert [count for stack, count in stacks.items()
            if ";_start;" in stack and ";main;descend;descend;descend;" in stack and ";compare" in stack] == [7]
    assert [count for stack, count in stacks.items() if ";[stack truncated];descend;descend;" in stack] == [5]


@pytest.mark.parametrize("version", ["stock", pytest.param("new", marks=pytest.mark.extended)])
def test_perfrec_unwinds_perfs_copies_as_perf_does(tmp_path, version):
    path = tmp_path / "perf.data"
    run(perf_of(version), "record", "-N", "--no-bpf-event", "--sample-cpu", *TIMER, "--call-graph", "dwarf", "-m",
        "8M", "-o", path, WORKLOADS / "big-numbers", 320, 300)

    theirs = sum("main" in sample.symbols for sample in PerfFile(path, program=perf_of(version)).samples("stack"))
    ours = sum(count for stack, count in folded(path).items() if ";_start;" in stack and ";main" in stack)
    assert ours >= theirs > 100
