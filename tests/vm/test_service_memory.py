"""Captures of memory under the hardened unit, with cgroup v2."""

from support.guest import Guest
from support.leaks import MIB, bytes_below
from support.service import STORE, Service
from support.workloads import WORKLOADS

# An emulated CPU would do little but take samples at the usual rate.
TRIGGER = """
[trigger leak]
cgroup = system.slice/leak.service
memory-use = 25%
after = 10min
freq = 199
"""


def test_a_unit_that_nears_its_limit_is_captured_until_it_is_killed(guest: Guest, service: Service) -> None:
    guest.put(WORKLOADS / "leak")
    service.configure(TRIGGER)
    service.systemctl("start")
    guest.run("""
        systemd-run --unit leak --property User=nobody --property MemoryMax=120M --property MemorySwapMax=0 \\
                sh -c '{ echo 30; until test -e /tmp/fired; do sleep 1; done; echo 1000; } | leak'""")
    guest.wait_until(lambda: any(entry.get("PERFRECD_EVENT") == "trigger-fired" for entry in service.journal()),
                     "the trigger to fire")
    guest.run("touch /tmp/fired; until systemctl is-failed --quiet leak; do sleep 1; done")
    assert guest.ask("systemctl show --value --property Result leak; systemctl reset-failed leak") == "oom-kill"
    service.systemctl("stop")

    lines = guest.ask(f"perfrec export --format folded {STORE}/captures/leak/*.perf.data").splitlines()
    stacks = {stack: int(n_bytes) for stack, n_bytes in (line.rsplit(" ", 1) for line in lines)}
    assert bytes_below(stacks, "keep") >= 0.85 * sum(stacks.values())
    assert 68 * MIB <= sum(stacks.values()) <= 92 * MIB
