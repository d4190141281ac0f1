"""Captures of memory under the hardened unit, with cgroup v2."""

from support.guest import Guest
from support.service import STORE, Service
from support.workloads import WORKLOADS

MIB = 1 << 20
TRIGGER = """
[trigger leak]
cgroup = system.slice/leak.service
memory-use = 20%
after = 10min
"""


def share_of_keeper(guest: Guest, path: str) -> tuple[float, int]:
    lines = guest.ask(f"perfrec export --format folded {path}").splitlines()
    stacks = [(stack.split(";"), int(n_bytes)) for stack, n_bytes in (line.rsplit(" ", 1) for line in lines)]
    total = sum(n_bytes for _, n_bytes in stacks)
    return sum(n_bytes for frames, n_bytes in stacks if "keep" in frames) / total, total


def test_a_unit_that_nears_its_limit_is_captured_until_it_is_killed(guest: Guest, service: Service) -> None:
    guest.put(WORKLOADS / "leak")
    service.configure(TRIGGER)
    service.systemctl("start")
    guest.run("""
        mkfifo /tmp/rounds
        systemd-run --unit leak --uid nobody --property MemoryMax=120M --property MemorySwapMax=0 \\
                --property StandardInput=file:/tmp/rounds --no-block leak
        { echo 30; until test -e /tmp/fired; do sleep 0.2; done; echo 1000; } 1<>/tmp/rounds 2>/dev/null &""")
    guest.wait_until(lambda: any(entry.get("PERFRECD_EVENT") == "trigger-fired" for entry in service.journal()),
                     "the trigger to fire")
    # A second capture of the same faults must disturb neither.
    guest.run("""
        perfrec capture --memory --unit leak -o /tmp/memory.perf.data 2>/tmp/log &
        until grep -q Capturing /tmp/log; do sleep 0.2; done
        touch /tmp/fired
        until systemctl is-failed --quiet leak; do sleep 0.2; done
        kill $!; wait $!""")
    assert guest.ask("systemctl show --value --property Result leak; systemctl reset-failed leak") == "oom-kill"
    service.systemctl("stop")

    for path in f"{STORE}/captures/leak/*.perf.data", "/tmp/memory.perf.data":
        share, total = share_of_keeper(guest, path)
        assert share >= 0.85 and 68 * MIB <= total <= 92 * MIB
