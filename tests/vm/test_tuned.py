"""A host with isolated CPUs and cgroup v1, whose clock is set. One boot serves them all."""

import json
import re
from collections import Counter
from datetime import datetime

import pytest

from support.cli import perfrec_json
from support.guest import CopiedPerfFile, Guest
from support.service import STORE, Service

ISOLATED = {2, 3}
MARKS = "[recording default]\nevent = syscalls:sys_enter_getsid\ncount = 1\n"


pytestmark = pytest.mark.parametrize("guest", ["tuned"], indirect=True)


def cpus_with_sampling_timer(guest: Guest) -> set[int]:
    parts = re.split(r"^cpu: ", guest.ask("cat /proc/timer_list"), flags=re.M)[1:]
    return {int(part.split()[0]) for part in parts if "perf_swevent_hrtimer" in part}


def function_call_ipis(guest: Guest) -> int:
    """Of CPU 2. The scheduler still puts other programs on the nohz_full one, and sends IPIs to wake them."""
    return int(guest.ask("grep CAL: /proc/interrupts").split()[1 + 2])


def test_isolated_cpus_get_no_timer_no_thread_and_no_ipi(guest: Guest, service: Service) -> None:
    service.configure("[recording sleeps]\noff-cpu = yes\ncall-graph = fp\n")
    # systemd may leave a service's affinity as wide as this.
    service.override("CPUAffinity=0-3")
    service.systemctl("start")
    timers = cpus_with_sampling_timer(guest)
    allowed = guest.ask("for p in $(pgrep -u perfrecd); do grep -h Cpus_allowed: /proc/$p/task/*/status || :; done")

    # Each uevent has the daemon look for CPUs that were offline, and each rotation for lost samples.
    before = function_call_ipis(guest)
    guest.run("""
        for i in 1 2 3 4 5 6; do
            echo change >/sys/class/mem/null/uevent; perfrec rotate || :; sleep 0.5
        done""")
    ipis = function_call_ipis(guest) - before

    assert not timers & ISOLATED and timers
    assert {int(mask, 16) & 0b1100 for mask in allowed.split()[1::2]} == {0}
    assert ipis < 6, "the kernel sends a few of its own"
    assert "not sampled unless -C names them: 2-3" in guest.ask("perfrec status")


def test_a_capture_samples_isolated_cpus_only_if_it_names_them(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    guest.run("""
        for cpu in 1 2 3; do taskset -c $cpu emit getsid 1000000 20 & done
        perfrec capture -e syscalls:sys_enter_getsid --duration 1s -o /tmp/capture-1.data
        perfrec capture -e syscalls:sys_enter_getsid --duration 1s -C 2-3 -o /tmp/capture-2.data
        pkill -x emit""")

    assert [{sample.cpu for sample in CopiedPerfFile(path).samples() if sample.comm == "emit"}
            for path in guest.get("/tmp/capture-?.data")] == [{1}, ISOLATED]


def test_what_starts_on_an_isolated_cpu_has_its_name_elsewhere(guest: Guest, service: Service) -> None:
    service.configure(MARKS)
    service.systemctl("start")
    # The events of a CPU die when it goes offline, and the daemon has to notice that without asking the CPU.
    guest.run("for state in 0 1; do echo $state >/sys/devices/system/cpu/cpu2/online; done")
    guest.wait_until(lambda: any("CPUs have changed" in entry["MESSAGE"] for entry in service.journal()),
                     "the daemon to notice")
    pids = [int(guest.ask(f"""
        taskset -c {cpu} emit getsid 1000000 100 &
        until grep -qx emit /proc/$!/comm; do :; done
        taskset -cp 0 $! >/dev/null; sleep 1; kill $!; echo $!""")) for cpu in ISOLATED]
    service.systemctl("stop")

    samples = [sample for sample in service.samples("stack") if sample.pid in pids]
    assert {(sample.pid, sample.comm, sample.cpu) for sample in samples} == {(pid, "emit", 0) for pid in pids}
    assert all("/usr/local/bin/emit" in {frame.dso for frame in sample.stack} for sample in samples)


@pytest.mark.parametrize("compress", ["3", "none"])
def test_samples_have_their_unit_and_container(guest: Guest, service: Service, compress: str) -> None:
    container = "0123456789abcdef" * 4
    service.configure(f"{MARKS}compress = {compress}\n")
    guest.run("""
        rm -f /run/go; mkfifo /run/go
        systemd-run --unit before taskset -c 0 sh -c 'read line </run/go; emit getsid 10 0; sleep 2'""")
    service.systemctl("start")
    # The children of "after" are gone before anything can be read of them.
    guest.run(f"""
        echo >/run/go
        systemd-run --wait --unit after taskset -c 1 sh -c 'for i in 1 2 3 4 5; do emit getsid 4 0; done; sleep 2'
        systemd-run --scope --unit docker-{container} taskset -c 0 sh -c 'emit getsid 30 30; sleep 1'
        while systemctl is-active before; do sleep 0.5; done""")
    service.systemctl("stop")
    paths = [copy.path for copy in service.copies()]

    def count(*flags: str) -> Counter[str]:
        [event] = perfrec_json("report", "--comm", "emit", *flags, *paths)["events"]
        return Counter({group["name"]: group["self"]["samples"] for group in event["groups"]})

    assert count("--group-by", "unit") == {"before.service": 10, "after.service": 20,
                                           f"docker-{container}.scope": 30}
    assert count("--group-by", "unit", "--unit", "after") == {"after.service": 20}
    containers = count("--group-by", "container")
    assert {name[:12]: n for name, n in containers.items() if name} == {container[:12]: 30}
    if compress != "none":
        assert sum(CopiedPerfFile(path).report("comm", "cgroup")["emit", "/system.slice/after.service"]
                   for path in paths) == 20


def test_recording_one_unit_is_refused_with_the_cause(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    for command in ("perfrec capture --duration 1s --unit dbus -o /tmp/unit.data",
                    "perfrec capture --duration 1s -G system.slice/dbus.service -o /tmp/unit.data"):
        result = guest.run(command, check=False)
        assert result.returncode == 1 and "this host has cgroup v1" in result.stderr, result.stderr

    # In a configuration it costs only that recording.
    service.configure("[recording later]\ncgroup = system.slice/later.service\n")
    service.systemctl("restart")
    status = json.loads(guest.run("perfrec status --json", check=False).stdout)
    assert [(one["state"], any("this host has cgroup v1" in note for note in one["notes"]))
            for one in status["recordings"]] == [("running", False), ("waiting", True)]

    # A container's runtime makes a cgroup in each hierarchy.
    guest.run("""
        mkdir -p /sys/fs/cgroup/perf_event/box
        sh -c 'echo $$ >/sys/fs/cgroup/perf_event/box/cgroup.procs; exec taskset -c 0 spin 60000' &
        perfrec capture --duration 1s -G box -o /tmp/box.data
        kill $!""")
    [path] = guest.get("/tmp/box.data")
    assert {sample.comm for sample in CopiedPerfFile(path).samples()} - {"sh", "taskset"} == {"spin"}


def test_samples_are_dated_rightly_just_before_and_after_a_step(guest: Guest, service: Service) -> None:
    service.configure(MARKS)
    service.systemctl("start")
    marks = [json.loads(line) for line in guest.ask("""
        for step in now '+1 hour' '-2 hours' '+1 hour'; do
            date -s "$step" >/dev/null; sleep 0.3
            since=$(date +%s.%N); taskset -c 0 emit getsid 10 0 & wait $!; echo "[$!, $since, $(date +%s.%N)]"
        done""").splitlines()]
    service.systemctl("stop")

    script = "".join(copy.ask("script", "-F", "pid,tod", "--hide-call-graph") for copy in service.copies())
    for pid, since_s, until_s in marks:
        dates = re.findall(rf"^ *{pid} +(\S+ \S+)", script, re.M)
        assert [since_s < datetime.fromisoformat(date).timestamp() < until_s for date in dates] == [True] * 10
        guest.run(f"perfrec dump -S @{int(since_s)} -U @{int(until_s) + 1} -o /tmp/step.data {STORE}")
        [dump] = guest.get("/tmp/step.data")
        assert Counter(sample.pid for sample in CopiedPerfFile(dump).samples())[pid] == 10


@pytest.mark.parametrize("call_graph", ["fp", "none"])
def test_softirqs_on_an_idle_cpu_are_kept(guest: Guest, service: Service, call_graph: str) -> None:
    # Emulation exceeds the CPU budget, and at the lowest rate a softirq is seldom hit.
    service.configure(f"[daemon]\ncpu-budget = none\n[recording default]\ncpu = 1\ncall-graph = {call_graph}\n")
    service.systemctl("start")
    guest.run("taskset -c 0 packets 4000 1; cat /proc/kallsyms >/tmp/kallsyms")
    service.systemctl("stop")

    [kallsyms] = guest.get("/tmp/kallsyms")
    leaves = Counter(sample.symbols[0] for copy in service.copies()
                     for sample in CopiedPerfFile(copy.path, kallsyms).samples("stack") if sample.pid == 0)
    assert leaves.total() >= 5
    assert [name for name in leaves if re.search("halt|cpuidle|do_idle|default_idle", name)] == []


def test_a_cpu_without_ticks_is_sampled_and_not_called_throttled(guest: Guest, service: Service) -> None:
    """The kernel throttles after 400 samples without a tick, which at this rate take a second."""
    service.configure("[daemon]\ncpu-budget = none\n[recording default]\ncpu = 2\nfreq = 399\n")
    service.systemctl("start")
    guest.run("sleep 5")
    guest.wait_until(lambda: 2 in cpus_with_sampling_timer(guest), "the timer to run again")
    [recording] = json.loads(guest.ask("perfrec status --json"))["recordings"]
    service.systemctl("stop")

    assert recording["accounts"]["throttled"] == 0
    assert sum(copy.record_counts()["UNTHROTTLE"] for copy in service.copies()) == 0
