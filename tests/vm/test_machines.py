"""Machines unlike the one that builds."""

import pytest

from support.guest import Guest, GuestPerfFile
from support.service import Service


def test_each_of_64_cpus_is_recorded(large_guest: Guest) -> None:
    service = Service(large_guest)
    large_guest.run("for cpu in $(seq 0 63); do taskset -c $cpu spin 300 & done; wait")
    assert service.show()["NRestarts"] == "0"
    service.systemctl("stop")
    assert {sample.cpu for sample in service.samples() if sample.comm == "spin"} == set(range(64))


def test_aarch64_samples_cycles(arm_guest: Guest) -> None:
    arm_guest.run("""
        perfrecd --output /tmp/cycles --event cycles & daemon=$!
        until [ -e /tmp/cycles/default/*.open ]; do kill -0 $daemon; done
        spin 2000; spin 1000 kernel
        kill $daemon; wait $daemon""")
    files = [GuestPerfFile(arm_guest, path) for path in arm_guest.paths("/tmp/cycles/default/*.perf.data")]
    assert files[0].header_value("arch") == "aarch64"
    samples = [sample for file in files for sample in file.samples("stack") if sample.comm == "spin"]
    assert {sample.event for sample in samples} == {"cycles"}
    assert sum("descend" in sample.symbols and "main" in sample.symbols for sample in samples) >= 20
    assert sum("el0_svc" in sample.symbols for sample in samples) >= 10


@pytest.mark.parametrize("event", ["cpu-clock", "cycles"])
def test_aarch64_keeps_softirqs_on_an_idle_cpu(arm_guest: Guest, event: str) -> None:
    # Emulation exceeds the CPU budget, and at the lowest rate a softirq is seldom hit.
    arm_guest.write("/tmp/unlimited.conf", "[daemon]\ncpu-budget = none\n")
    arm_guest.run(f"""
        # Its own threads would keep CPU 1 from idling.
        taskset -c 0 perfrecd --config /tmp/unlimited.conf --output /tmp/softirq-{event} -e {event} -C 1 & daemon=$!
        until perfrec --socket /tmp/softirq-{event}/control status; do kill -0 $daemon; done
        taskset -c 0 packets 5000 1
        kill $daemon; wait $daemon""")
    stacks = [" ".join(sample.symbols) for path in arm_guest.paths(f"/tmp/softirq-{event}/default/*.perf.data")
              for sample in GuestPerfFile(arm_guest, path).samples("stack") if sample.pid == 0]
    assert sum("net_rx_action" in stack for stack in stacks) >= 5
    assert [stack for stack in stacks if "irq" not in stack] == []


def test_aarch64_notes_events_that_share_its_counters(arm_guest: Guest) -> None:
    events = ",".join(f"cycles/name=c{number}/" for number in range(12))
    log = arm_guest.run(f"perfrecd --output /tmp/shared --event {events} --duration 3s").stderr
    assert "c11 is multiplexed" in log or "c11 is not running" in log
    assert "multiplexed" not in arm_guest.run("perfrecd --output /tmp/alone --event cycles --duration 3s").stderr
