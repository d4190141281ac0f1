"""The package under real systemd, on Debian's kernel."""

import re
from collections import Counter

import pytest

from support.guest import CopiedPerfFile, Guest
from support.perf import cpu_s_below
from support.service import AS_NOBODY, CONFIG, STORE, Service

MARKS = "[recording marks]\nevent = syscalls:sys_enter_getsid\ncount = 1\ncall-graph = none\n"
CAP_SYS_ADMIN, CAP_PERFMON = 1 << 21, 1 << 38
WATCHDOG_S = 10


def thread_status(service: Service, key: str) -> set[str]:
    """The values that the daemon's threads have."""
    status = service.guest.ask(f"cat /proc/{service.show()['MainPID']}/task/*/status")
    return set(re.findall(rf"^{key}:\s+(\S+)", status, re.M))


def spin(guest: Guest, cpu: int = 0) -> int:
    return int(guest.ask(f"taskset -c {cpu} spin 1000 & echo $!; wait $!"))


def emit(guest: Guest, *cpus: int) -> list[int]:
    """Causes 100 marks on each, and returns the pids."""
    script = "\n".join(f"taskset -c {cpu} emit getsid 100 0 & echo $!; wait $!" for cpu in cpus)
    return [int(pid) for pid in guest.ask(script).split()]


def wait_for_samples(service: Service, cpu: int = 0) -> None:
    def sampled() -> bool:
        pids.add(spin(service.guest, cpu))
        return any(sample.pid in pids and sample.cpu == cpu and sample.comm == "spin"
                   for sample in service.samples())

    pids: set[int] = set()
    service.guest.wait_until(sampled, f"samples of CPU {cpu} on disk")


def wait_for_restart(service: Service) -> None:
    service.guest.wait_until(lambda: service.show().items() >= {("NRestarts", "1"), ("ActiveState", "active")},
                             "systemd to restart the daemon")


def outlast_watchdog(service: Service) -> None:
    """Returns once the same daemon has fed the watchdog for longer than its timeout."""
    before = service.show()
    until_us = int(before["WatchdogTimestampMonotonic"]) + 1.2e6 * WATCHDOG_S
    service.guest.wait_until(lambda: int(service.show()["WatchdogTimestampMonotonic"]) > until_us, "a late feed")
    assert service.show().items() >= {("MainPID", before["MainPID"]), ("NRestarts", "0"), ("ActiveState", "active")}


def test_service_user_records_the_kernel_and_other_users(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    assert thread_status(service, "Uid") == {guest.ask("id -u perfrecd")} != {"0"}
    spin_id, kernel_id = guest.ask("perf buildid-list -i /usr/local/bin/spin; perf buildid-list --kernel").split()
    service.wait_until_stored(spin_id, first=f"{AS_NOBODY} --clear-groups spin 300")
    guest.run(f"{AS_NOBODY} --clear-groups sh -c 'spin 1000; spin 1000 kernel'")
    service.systemctl("stop")

    files = service.files()
    samples = [sample for file in files for sample in file.samples("period", "stack") if sample.comm == "spin"]
    assert cpu_s_below(samples, "descend", "main") >= 0.1
    assert cpu_s_below(samples, "read_zero", "vfs_read") >= 0.1
    listed = {entry for file in files for entry in file.build_ids()}
    assert {(spin_id, "/usr/local/bin/spin"), (kernel_id, "[kernel.kallsyms]")} <= listed


def test_only_operators_read_recordings(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    service.systemctl("stop")
    assert guest.ask(f"find {STORE} -perm /027 ! -type l -o ! -user perfrecd -o ! -group perfrec") == ""
    path = service.files()[0].path
    assert guest.ask(f"{AS_NOBODY} --groups perfrec head -c 8 {path}") == "PERFILE2"
    assert "Permission denied" in guest.run(f"{AS_NOBODY} --clear-groups head -c 8 {path}", check=False).stderr


def test_only_operators_ask_for_the_status(guest: Guest, service: Service) -> None:
    guest.run("systemctl is-enabled perfrecd.socket; systemctl start perfrecd.socket")
    # The first request starts the daemon, which under emulation can take longer than a client or a rotation waits.
    operator = f"{AS_NOBODY} --groups perfrec perfrec"
    guest.wait_until(lambda: "default: running" in guest.ask(f"{operator} status || :"), "the daemon to answer")
    guest.run(f"{operator} rotate 2>/tmp/rotate || grep 'not reached the disk' /tmp/rotate")
    assert any("Request Rotate from uid 65534" in entry["MESSAGE"] for entry in service.journal())

    stranger = guest.run(f"{AS_NOBODY} --clear-groups perfrec status", check=False)
    assert (stranger.returncode, stranger.stdout) == (1, "")
    assert "Permission denied" in stranger.stderr


def test_reload_adds_a_recording_and_survives_a_bad_file(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    pid = service.show()["MainPID"]
    service.configure(MARKS)
    service.systemctl("reload")
    guest.wait_until(lambda: "marks" in service.show()["StatusText"], "the new recording in the status")
    guest.run("emit getsid 100 0")

    service.configure(MARKS + "frq = 9\n")
    assert guest.run("systemctl reload perfrecd", check=False).returncode != 0
    guest.run(f"kill -HUP {pid}")
    guest.wait_until(lambda: any(f"{CONFIG}:5" in entry["MESSAGE"] and entry["_PID"] == pid
                                 for entry in service.journal()), "the daemon to name the bad line")
    guest.run("emit getsid 100 0")
    assert service.show()["MainPID"] == pid
    service.systemctl("stop")
    assert Counter(sample.comm for sample in service.samples(recording="marks"))["emit"] == 200


def test_restart_after_a_kill_keeps_what_was_recorded(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    wait_for_samples(service)
    before = service.samples()
    guest.run(f"kill -9 {service.show()['MainPID']}")
    wait_for_restart(service)
    pid = spin(guest)
    service.systemctl("stop")

    after = service.samples()
    assert after[:len(before)] == before
    assert pid in {sample.pid for sample in after}
    assert guest.ask(f"find {STORE} -name '*.open'") == ""


def test_watchdog_replaces_a_stopped_daemon(guest: Guest, service: Service) -> None:
    service.override(f"WatchdogSec={WATCHDOG_S}", "LimitCORE=0")
    service.systemctl("start")
    invocation = service.show()["InvocationID"]
    guest.run(f"kill -STOP {service.show()['MainPID']}")
    wait_for_restart(service)
    assert guest.ask(f"journalctl --sync; journalctl -q INVOCATION_ID={invocation} UNIT_RESULT=watchdog")
    wait_for_samples(service)


def test_watchdog_spares_a_daemon_with_nothing_to_record(guest: Guest, service: Service) -> None:
    service.override(f"WatchdogSec={WATCHDOG_S}", "ExecStart=",
                     f"ExecStart=/usr/sbin/perfrecd --output {STORE} -e syscalls:sys_enter_reboot -c 1")
    service.systemctl("start")
    outlast_watchdog(service)


def test_watchdog_spares_a_daemon_on_a_frozen_file_system(guest: Guest, service: Service) -> None:
    guest.run(f"mkdir {STORE}; mount /dev/vdb {STORE}")
    service.override(f"WatchdogSec={WATCHDOG_S}")
    service.systemctl("start")
    guest.run(f"fsfreeze --freeze {STORE}")
    pid = spin(guest)
    guest.run(f"kill -USR2 {service.show()['MainPID']}")
    outlast_watchdog(service)
    guest.run(f"fsfreeze --unfreeze {STORE}")
    service.systemctl("stop")
    assert pid in {sample.pid for sample in service.samples()}


def test_journal_entries_have_fields(guest: Guest, service: Service) -> None:
    # The guest has no PMU, so this gives a message about one recording.
    service.configure("[recording default]\nevent = cycles\n")
    service.systemctl("start")
    entries = service.journal()
    assert {(entry["_TRANSPORT"], entry["SYSLOG_IDENTIFIER"]) for entry in entries} == {("journal", "perfrecd")}
    assert "default" in {entry.get("PERFRECD_RECORDING") for entry in entries}
    # A busy host does keep the guest's threads from running, and then its rings overflow.
    warnings = [entry["MESSAGE"] for entry in entries if int(entry["PRIORITY"]) <= 4]
    excused = "kept from running|elf does not answer|samples lost in the kernel"
    assert [text for text in warnings if not re.search(excused, text)] == []
    assert service.show()["StatusText"].startswith("Recording default (cpu-clock")


def test_sys_admin_is_kept_only_where_the_kernel_demands_it(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    assert all(int(mask, 16) & CAP_SYS_ADMIN for mask in thread_status(service, "CapEff"))

    guest.run("echo 2 >/proc/sys/kernel/perf_event_paranoid")
    service.systemctl("restart")
    for key in ("CapEff", "CapPrm", "CapInh", "CapAmb", "CapBnd"):
        assert {int(mask, 16) & CAP_SYS_ADMIN for mask in thread_status(service, key)} == {0}, key
    assert {int(mask, 16) & CAP_PERFMON for mask in thread_status(service, "CapEff")} == {CAP_PERFMON}
    wait_for_samples(service)


def test_cpus_offline_at_the_start_going_and_coming_back(guest: Guest, service: Service) -> None:
    def switch(cpu: int, *states: int) -> None:
        guest.run("\n".join(f"echo {state} >/sys/devices/system/cpu/cpu{cpu}/online" for state in states))

    switch(3, 0)
    service.configure(MARKS)
    service.systemctl("start")
    switch(3, 1)
    wait_for_samples(service, cpu=3)
    switch(1, 0)
    pids = emit(guest, 0)
    wait_for_samples(service, cpu=2)
    switch(1, 1)
    wait_for_samples(service, cpu=1)
    # So brief an absence may never show in the list of online CPUs.
    switch(2, 0, 1)
    wait_for_samples(service, cpu=2)

    pids += emit(guest, 0, 1, 2, 3)
    assert service.show()["NRestarts"] == "0"
    service.systemctl("stop")
    marks = Counter(sample.cpu for sample in service.samples(recording="marks") if sample.pid in pids)
    assert marks == {0: 200, 1: 100, 2: 100, 3: 100}


def test_module_loaded_while_recording_has_its_symbols(guest: Guest, service: Service) -> None:
    def module_is_mapped() -> bool:
        return any("[brd]" in copy.ask("script", "--show-mmap-events", "-F", "tid") for copy in service.copies())

    service.systemctl("start")
    wait_for_samples(service)
    guest.run("test ! -e /sys/module/brd; modprobe brd rd_nr=1 rd_size=65536")
    guest.wait_until(module_is_mapped, "the module in a file")
    guest.run("for pass in 1 2 3 4 5 6 7 8; do dd if=/dev/zero of=/dev/ram0 bs=1M count=64 oflag=direct; done")
    service.systemctl("stop")
    # The guest's own perf would read /proc/kcore, and name the module's functions whatever the file says.
    guest.run("cat /proc/kallsyms >/tmp/kallsyms")
    [kallsyms] = guest.get("/tmp/kallsyms")
    files = [CopiedPerfFile(copy.path, kallsyms) for copy in service.copies()]
    frames = {frame for file in files for sample in file.samples("stack") for frame in sample.stack}
    assert "brd_submit_bio" in {frame.symbol for frame in frames if frame.dso == "[brd]"}


@pytest.mark.spoils_guest
def test_upgrade_and_removal_keep_the_recordings_and_purge_leaves_nothing(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    old_daemon, spinner = service.show()["MainPID"], spin(guest)
    service.install()
    assert service.show()["MainPID"] != old_daemon

    guest.run("dpkg --remove perfrecd; test -s /etc/perfrecd/perfrecd.conf")
    assert guest.run("pgrep -u perfrecd", check=False).returncode == 1
    assert spinner in {sample.pid for sample in service.samples()}

    guest.run("dpkg --purge perfrecd")
    assert guest.ask("find /etc /usr /var/lib -name '*perfrec*'") == ""
