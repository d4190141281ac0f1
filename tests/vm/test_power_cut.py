"""A power cut costs at most 10 seconds."""

import os
import re
import shutil
import time
from contextlib import closing

import pytest

from support.guest import CopiedPerfFile, Guest
from support.machine import Cgroup, run
from support.recorders import Daemon
from support.service import STORE, Service
from support.workloads import EMIT

AT_RISK_S = 10
# Longer than what may be lost, and shorter than the 30 s after which the kernel writes a file back by itself.
RECORDED_S = 18


# The usual guest ends with another test that spoils it.
@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
@pytest.mark.spoils_guest
def test_a_power_cut_spares_samples_and_their_names(guest: Guest, service: Service) -> None:
    # Numbered marks show that none is missing.
    service.configure("[recording default]\nevent = syscalls:sys_enter_getsid\ncount = 1\ncall-graph = fp\n")
    guest.run(f"mkdir {STORE}; mount /dev/vdb {STORE}; rm -rf {STORE}/*; sync -f {STORE}")
    service.systemctl("start")
    pid = int(guest.ask(f"emit getsid 100000 20 >/dev/null & echo $!; sleep {RECORDED_S}"))
    asked_s = time.monotonic()
    uptime_s = float(guest.ask("cat /proc/uptime").split()[0])
    cut_s = uptime_s + time.monotonic() - asked_s
    store = guest.cut_power()

    run("chown", "-R", f"{os.getuid()}", store)
    # The next start, here on the host, with nothing to sample.
    with closing(Cgroup()) as cgroup, closing(Daemon(store, "-G", cgroup.path)) as next_start:
        symbols = shutil.copytree(store / "symbols", store.with_name("symbols"))
        *recovered, _ = next_start.stop()
    samples = [one for path in recovered for one in CopiedPerfFile(path).samples("trace") if one.pid == pid]

    assert samples and [int(one.payload.split()[-1], 0) for one in samples] == list(range(len(samples)))
    lost_s = cut_s - samples[-1].time_ns / 1e9
    print(f"the power cut cost {lost_s:.1f} s")
    assert lost_s <= AT_RISK_S
    # Emulation exceeds the CPU budget, which may have put off the whole copy.
    [emit_id] = re.findall(r"Build ID: (\w+)", run("readelf", "--notes", EMIT).stdout)
    stored = {path.name: path for path in (symbols / ".build-id" / emit_id[:2] / emit_id[2:]).iterdir()}
    assert "main" in run("nm", stored.get("debug") or stored["names"]).stdout.split()
    assert "elf" not in stored or stored["elf"].read_bytes() == EMIT.read_bytes()
    assert all(path.stat().st_size > 0 for path in symbols.rglob("*") if path.is_file())
