"""What is recorded, and where."""

import os
import re
from collections import Counter

import pytest

from judge import PLAIN, TIMER, marks_in, numbers_in, samples_in
from support.machine import Cgroup, run
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, EMIT, MARKS, SPIN, WORKLOADS

MEANING = ("type", "config", "rate", "freq", "exclude_user", "exclude_kernel")


@pytest.mark.parametrize("events", [
    "cpu-clock:u,task-clock:k",
    "faults,cs,migrations,minor-faults,major-faults",
    "cpu-clock/period=2000000/,page-faults/freq=50/",
    "software/config=2,period=10/",
])
@pytest.mark.extended
def test_events_mean_what_they_mean_to_perf(daemon, perf_record, events):
    def attrs(recorder):
        stored = PerfFile(*recorder.stop()).events()
        return {name: [attr.get(key) for key in MEANING] for name, attr in stored.items() if "dummy" not in name}

    flags = ("-F", "99", "-e", events)
    assert attrs(daemon(*flags)) == attrs(perf_record(*flags))


@pytest.mark.parametrize("flags", ["-e syscalls:sys_enter_getsid -c 10", "-e syscalls:sys_enter_getsid/period=10/"])
def test_a_period_counts_events(daemon, cgroup, flags):
    recorder = daemon(*flags.split(), "-G", cgroup.path)
    run(*cgroup.wrap("taskset", "-c", min(os.sched_getaffinity(0)), EMIT, "getsid", 1000, 0))

    assert [sample.period for sample in samples_in(recorder.stop(), "period")] == [10] * 100


def test_several_events_are_told_apart(daemon, cgroup):
    recorder = daemon(*MARKS, "-e", "syscalls:sys_exit_getsid", "-G", cgroup.path)
    run(*cgroup.wrap(EMIT, "getsid", 500, 0))

    assert [sample.event for sample in samples_in(recorder.stop())] == \
        ["syscalls:sys_enter_getsid", "syscalls:sys_exit_getsid"] * 500


def test_a_group_is_described(daemon):
    file = PerfFile(*daemon("-e", "{cpu-clock,page-faults}").stop())

    assert file.header_value("group") == "{cpu-clock,page-faults}"


@pytest.mark.parametrize("cut", [False, True], ids=["first-file", "later-file"])
def test_counter_values_in_samples(daemon, cgroup, cut):
    recorder = daemon("-e", "{syscalls:sys_exit_getsid,syscalls:sys_enter_getsid}:S", "-c", "10", "-G", cgroup.path)
    emit = cgroup.wrap("taskset", "-c", min(os.sched_getaffinity(0)), EMIT, "getsid", 1000, 0)
    if cut:
        run(*emit)
        recorder.rotate()
    run(*emit)

    # perf takes a counter's difference from the sample before, and in a file's first sample from zero.
    totals = Counter()
    for sample in PerfFile(recorder.stop()[-1]).samples("period"):
        totals[sample.event] += sample.period
    assert totals == {"syscalls:sys_exit_getsid": 1000, "syscalls:sys_enter_getsid": 1000}


@pytest.mark.parametrize("flags, limit", [
    ("--call-graph fp", None), ("--call-graph fp,20", "20"), ("--call-graph unwind", "1024"),
    ("--call-graph unwind -e cpu-clock/max-stack=20/", "20"),
])
def test_a_file_states_the_depth_at_which_stacks_are_cut(daemon, cgroup, flags, limit):
    [attr] = PerfFile(*daemon(*flags.split(), "-G", cgroup.path).stop()).events().values()

    of_kernel = run("sysctl", "-n", "kernel.perf_event_max_stack").stdout.strip()
    assert attr.get("sample_max_stack") == (limit or of_kernel)


@pytest.mark.alone
@pytest.mark.parametrize("call_graph", ["fp", "none"])
@pytest.mark.extended
def test_softirqs_on_an_idle_cpu_are_kept_and_idling_is_not(daemon, perf_record, call_graph):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    sender, receiver = sorted(os.sched_getaffinity(0))[:2]
    recorder = daemon(*TIMER, "--call-graph", call_graph, "-C", receiver)
    # A timer on the sender's CPU makes a pause in the packets, and one of the same rate could hit that every time.
    reference = perf_record("-e", "cpu-clock", "-F", 983, "--call-graph", "fp", "-C", receiver)
    run("taskset", "-c", sender, WORKLOADS / "packets", 1000, receiver)
    ours, all_of_perfs = ([sample for sample in samples_in(one.stop(), "stack")
                           if sample.pid == 0 and sample.cpu == receiver] for one in (recorder, reference))

    work = [sample for sample in all_of_perfs if any("softirq" in symbol for symbol in sample.symbols)]
    if len(work) < 30:
        pytest.skip("the CPU is not idle")
    assert len(work) / 2 < len(ours) < 2 * len(work)
    assert [sample for sample in ours if re.search("halt|mwait|cpuidle|poll_idle|do_idle", sample.symbols[0])] == []


def test_no_call_graph(secluded, background):
    recorder = secluded(*TIMER, "--call-graph", "none")
    spinner = background(SPIN, 100)
    spinner.finish()
    stacks = [sample.symbols for sample in samples_in(recorder.stop(), "stack") if sample.pid == spinner.pid]

    assert ["shuffle"] in stacks
    assert max(map(len, stacks)) == 1


def test_dwarf_call_graph(daemon, actor, cgroup):
    recorder = daemon(*MARKS, "--call-graph", "dwarf", "-G", cgroup.path)
    one = actor(*cgroup.wrap(ALPHA))
    one.do("mark")
    file = PerfFile(*recorder.stop())

    attr = file.events()["syscalls:sys_enter_getsid"]
    assert "STACK_USER" in attr["sample_type"] and "exclude_callchain_user" in attr
    [sample] = file.samples("stack")
    assert "work_alpha actor_step actor_run main" in " ".join(sample.symbols)


def test_only_the_chosen_cpus_with_mappings_from_all(daemon, actor):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    other, chosen = sorted(os.sched_getaffinity(0))[:2]
    recorder = daemon(*MARKS, "-C", chosen)
    one = actor("taskset", "-c", other, ALPHA)
    one.do("name unseen", "mark", "name seen")
    os.sched_setaffinity(one.pid, {chosen})
    seen = one.do("mark")
    files = recorder.stop()

    assert marks_in(files, one.pids) == {seen: 1}
    assert {sample.cpu for sample in samples_in(files)} == {chosen}


@pytest.mark.parametrize("prefix", ["/", ""], ids=["absolute", "as-in-perf"])
def test_only_the_chosen_cgroup(daemon, actor, cgroup, prefix):
    recorder = daemon(*MARKS, "-G", prefix + cgroup.folder.name)
    one = actor(ALPHA)
    one.do("name outside", "mark", f"exec {BETA}")
    (cgroup.folder / "cgroup.procs").write_text(str(one.pid))
    inside = one.do("mark")

    assert marks_in(recorder.stop(), one.pids) == {inside: 1}


@pytest.mark.parametrize("flags", [(), (*PLAIN, "--all-cgroups")], ids=["zstd", "plain"])
def test_cgroup_paths(daemon, cgroup, flags):
    recorder = daemon(*MARKS, *flags)
    newer = Cgroup()
    try:
        recorder.rotate()
        run(*cgroup.wrap(EMIT, "getsid", 30, 0))
        run(*newer.wrap(EMIT, "getsid", 70, 0))
    finally:
        newer.close()
    counts = PerfFile(recorder.stop()[-1]).report("cgroup")

    assert (counts[cgroup.path,], counts[newer.path,]) == (30, 70)


def test_plain_files_leave_out_the_cgroup_field_that_quipper_refuses(daemon, emit):
    recorder = daemon(*MARKS, *PLAIN)
    pid = emit(10)
    [path] = recorder.stop()

    assert numbers_in([path], pid) == list(range(10))
    assert not any("CGROUP" in attr["sample_type"] for attr in PerfFile(path).events().values())
