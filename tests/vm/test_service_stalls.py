"""Stalls on a whole machine: under the unit's sandbox, in frozen places, on isolated CPUs and on aarch64."""

import re
import time
from pathlib import Path

import pytest

from support import plain
from support.guest import Guest
from support.service import AS_NOBODY, STORE, Service

STUCK = plain.SOURCES.with_name("blocked") / "stuck.py"
WHOLE = "_start;.*;stuck:outer;stuck:inner;.*;futex_wait"
EXPORT = "perfrec export --format folded --time off-cpu"


def start(guest: Guest, command: str) -> str:
    return guest.ask(f"{command} >/dev/null 2>&1 & echo $!")


def stalls(guest: Guest, pid: str, store: Path = STORE) -> str:
    return guest.run(f"{EXPORT} --store {store} --pid {pid}", check=False).stdout


def wait_for_stalls(guest: Guest, pids: str, *patterns: str, store: Path = STORE) -> None:
    def are_there() -> bool:
        time.sleep(3)  # a query takes the emulated CPUs from the daemon
        found = stalls(guest, pids, store)
        print(found)
        return all(re.search(pattern, found, re.M) for pattern in patterns)

    guest.wait_until(are_there, " and ".join(patterns))


def test_the_service_records_another_users_stall(guest: Guest, service: Service) -> None:
    guest.put(STUCK, folder="/opt")
    guest.run("chmod 644 /opt/stuck.py")
    service.systemctl("start")
    pid = start(guest, f"{AS_NOBODY} --clear-groups python3 /opt/stuck.py")
    try:
        wait_for_stalls(guest, pid, WHOLE)
        guest.run(f"""perfrec capture --off-cpu --pid {pid} --duration 1s --output /tmp/stuck
                      {EXPORT} --store {STORE} /tmp/stuck | grep '{WHOLE}'""")
    finally:
        guest.run(f"kill -9 {pid}; rm -f /tmp/stuck")


def test_a_frozen_file_system_and_a_frozen_cgroup(guest: Guest, service: Service) -> None:
    cgroup = "/sys/fs/cgroup/frozen"
    service.systemctl("start")
    guest.run(f"mkdir -p /mnt/frozen {cgroup}; mount /dev/vdb /mnt/frozen; fsfreeze --freeze /mnt/frozen")
    writer = start(guest, "mkdir /mnt/frozen/late")
    spinner = start(guest, "sh -c 'while :; do :; done'")
    try:
        guest.run(f"echo {spinner} >{cgroup}/cgroup.procs; echo 1 >{cgroup}/cgroup.freeze")
        wait_for_stalls(guest, f"{writer},{spinner}", "^mkdir;.*;mnt_want_write", "^sh;.*;get_signal")
        service.systemctl("stop")
        assert guest.ask("systemctl show -p Result --value perfrecd") == "success"
    finally:
        guest.run(f"""
            kill -9 {spinner}; fsfreeze --unfreeze /mnt/frozen
            until rmdir /mnt/frozen/late; do sleep 0.1; done
            until rmdir {cgroup}; do sleep 0.1; done
            umount /mnt/frozen""")


@pytest.mark.parametrize("guest", ["tuned"], indirect=True)
def test_a_thread_on_an_isolated_cpu_is_left_alone(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    isolated, other = (start(guest, f"taskset -c {cpu} sleep 1000") for cpu in (2, 1))
    try:
        wait_for_stalls(guest, other, "nanosleep")
        # Until taskset has moved it, it may stall like any other.
        assert "nanosleep" not in stalls(guest, isolated)
    finally:
        guest.run(f"kill -9 {isolated} {other}")


def test_aarch64_has_the_whole_stack_of_a_stall(arm_guest: Guest) -> None:
    store = Path("/tmp/stalls")
    arm_guest.put(STUCK, folder="/opt")
    # Emulation exceeds the CPU budget, and cannot keep up with the usual rate.
    daemon = arm_guest.ask(f"""
        perfrecd --output {store} --cpu-budget none --freq 19 --symbol-file-size 1M >/tmp/log 2>&1 & echo $!
        until perfrec --store {store} status >/dev/null; do kill -0 $!; sleep 1; done""")
    pid = start(arm_guest, "python3 /opt/stuck.py")
    try:
        wait_for_stalls(arm_guest, pid, WHOLE, store=store)
    finally:
        print(arm_guest.ask(f"kill -9 {daemon} {pid}; cat /tmp/log"))
