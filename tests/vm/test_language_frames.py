"""Language frames under Debian's kernel, whose verifier is older than most hosts', and on aarch64."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

from support import plain
from support.guest import Guest
from support.runtimes import Stack, matching, stacks_of
from support.service import AS_NOBODY, STORE, Service

ENOUGH = 20
ARM_PROGRAMS = {"CPython": "python3", "HotSpot": "/usr/lib/jvm/java-17-openjdk-arm64/bin/java", "V8": "node"}


def start(guest: Guest, runtime: str, program: str) -> int:
    return int(guest.ask(f"""
        cd /opt; rm -f /tmp/said
        {program} {shlex.join(plain.ARGUMENTS[runtime])} >/tmp/said & echo $!
        until [ -s /tmp/said ]; do kill -0 $!; sleep 1; done"""))


def assert_is_read(guest: Guest, store: Path, flags: str, pid: int) -> None:
    """Of the samples since the first that had language frames."""
    def record() -> Counter[Stack]:
        # A rotation gives up on a slow disk, and goes on by itself.
        guest.run(f"sleep 2; perfrec {flags} rotate || :")
        [copy] = guest.get(store)
        try:
            return stacks_of(copy, pid=pid)
        except AssertionError:  # there are no samples yet
            return Counter()

    try:
        guest.wait_until(lambda: matching(record(), plain.is_named), "language frames")
        before, added = record(), Counter[Stack]()
        while added.total() < ENOUGH:
            added = record() - before
        assert matching(added, plain.is_named).total() >= 0.8 * added.total(), added.most_common(5)
        warnings = json.loads(guest.ask(f"perfrec {flags} status --json"))["warnings"]
        assert [one for one in warnings if one["kind"] == "language_frames"] == []
    finally:
        print(guest.ask(f"perfrec {flags} status || :; kill -9 {pid}"))


@pytest.mark.parametrize("paranoid", [3, 2])
def test_the_service_reads_another_users_python(guest: Guest, service: Service, paranoid: int) -> None:
    """At Debian's 3 it has CAP_SYS_ADMIN, which would hide a lack of CAP_BPF."""
    guest.put(plain.SOURCES / "plain.py", folder="/opt")
    guest.run(f"chmod 644 /opt/plain.py; echo {paranoid} >/proc/sys/kernel/perf_event_paranoid")
    service.systemctl("start")

    assert_is_read(guest, STORE, "", start(guest, "CPython", f"{AS_NOBODY} --clear-groups python3"))
    assert "\nok    bpf " in guest.ask("perfrec doctor")


@pytest.mark.parametrize("runtime", ARM_PROGRAMS)
def test_aarch64_reads_each_runtime(arm_guest: Guest, runtime: str, tmp_path: Path) -> None:
    # A socket in the store could not be copied with it.
    store, flags = Path("/tmp", runtime), f"--socket /tmp/{runtime}.socket"
    arm_guest.put(*plain.prepare(tmp_path), folder="/opt")
    pid = start(arm_guest, runtime, ARM_PROGRAMS[runtime])
    # Emulation exceeds the CPU budget.
    daemon = arm_guest.ask(f"""
        perfrecd --output {store} {flags} --cpu-budget none --symbol-file-size 1M >/tmp/log 2>&1 & echo $!
        until perfrec {flags} status >/dev/null; do kill -0 $!; sleep 1; done""")
    try:
        assert_is_read(arm_guest, store, flags, pid)
    finally:
        print(arm_guest.ask(f"kill -9 {daemon}; cat /tmp/log"))
