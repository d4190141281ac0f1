"""Machines unlike the one that builds."""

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
