"""Language frames under Debian's kernel, whose verifier is older than most hosts', and on aarch64."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

from support import plain
from support.guest import SHARE, Guest
from support.runtimes import Stack, matching, parse_pprof
from support.service import AS_NOBODY, STORE, Service

ENOUGH = 20
ARM_PROGRAMS = {"CPython": "python3", "HotSpot": "/usr/lib/jvm/java-17-openjdk-arm64/bin/java", "V8": "node"}


def start(guest: Guest, runtime: str, program: str) -> int:
    return int(guest.ask(f"""
        cd /opt; rm -f /tmp/said
        {program} {shlex.join(plain.ARGUMENTS[runtime])} >/tmp/said & echo $!
        until [ -s /tmp/said ]; do kill -0 $!; sleep 1; done"""))


def assert_is_read(guest: Guest, store: Path, pid: int) -> None:
    """Of the samples after the first that had language frames."""
    def record() -> Counter[Stack]:
        # It fails until there are samples.
        export = guest.run(f"sleep 3; perfrec export --store {store} --format pprof --pid {pid} >{SHARE}/profile",
                           check=False)
        return parse_pprof((guest.share / "profile").read_bytes()) if export.returncode == 0 else Counter()

    def count_since(before: Counter[Stack]) -> Counter[Stack]:
        added = Counter[Stack]()

        def has_enough() -> bool:
            added.update(record() - before - added)
            return added.total() >= ENOUGH

        guest.wait_until(has_enough, "more samples")
        return added

    try:
        guest.wait_until(lambda: matching(record(), plain.is_named), "language frames")
        added = count_since(record())
        assert matching(added, plain.is_named).total() >= 0.8 * added.total(), added.most_common(5)
        warnings = json.loads(guest.ask(f"perfrec --store {store} status --json"))["warnings"]
        assert [one for one in warnings if one["kind"] == "language_frames"] == []
    finally:
        print(guest.ask(f"perfrec --store {store} status || :; kill -9 {pid}"))


def has_bpf(service: Service) -> bool:
    return "bpf_link" in service.guest.ask(f"ls -l /proc/{service.show()['MainPID']}/fd || :")


def test_the_service_reads_another_users_python(guest: Guest, service: Service) -> None:
    guest.put(plain.SOURCES / "plain.py", folder="/opt")
    guest.run("chmod 644 /opt/plain.py")
    service.systemctl("start")
    assert has_bpf(service)
    assert "\nok    bpf " in guest.ask("perfrec doctor")
    assert_is_read(guest, STORE, start(guest, "CPython", f"{AS_NOBODY} --clear-groups python3"))

    # So far it had CAP_SYS_ADMIN, which would hide a lack of CAP_BPF.
    guest.run("echo 2 >/proc/sys/kernel/perf_event_paranoid")
    service.systemctl("restart")
    assert has_bpf(service)


@pytest.mark.parametrize("runtime", ARM_PROGRAMS)
def test_aarch64_reads_each_runtime(arm_guest: Guest, runtime: str, tmp_path: Path) -> None:
    store = Path("/tmp", runtime)
    arm_guest.put(*plain.prepare(tmp_path), folder="/opt")
    # Emulation exceeds the CPU budget, and cannot keep up with the usual rate.
    daemon = arm_guest.ask(f"""
        perfrecd --output {store} --cpu-budget none --freq 19 --symbol-file-size 1M >/tmp/log 2>&1 & echo $!
        until perfrec --store {store} status >/dev/null; do kill -0 $!; sleep 1; done""")
    try:
        assert_is_read(arm_guest, store, start(arm_guest, runtime, ARM_PROGRAMS[runtime]))
    finally:
        print(arm_guest.ask(f"kill -9 {daemon}; cat /tmp/log"))
