"""Captures of memory under the hardened unit, with cgroup v2."""

import pytest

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


def folded_in(guest: Guest, arguments: str) -> dict[str, int]:
    lines = guest.ask(f"perfrec export --format folded {arguments}").splitlines()
    return {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}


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

    stacks = folded_in(guest, f"{STORE}/captures/leak/*.perf.data")
    assert bytes_below(stacks, "keep") >= 0.85 * sum(stacks.values())
    assert 68 * MIB <= sum(stacks.values()) <= 92 * MIB


@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_events_that_sample_one_fault_or_switch_all_get_it(guest: Guest, service: Service) -> None:
    """This kernel gives them all the id and the time of the one that comes first."""
    guest.put(WORKLOADS / "leak")
    service.configure("[daemon]\ncpu-budget = none\nmax-captures = 8\n")
    service.systemctl("start")
    guest.run("""
        cd "$(mktemp -d)"; mkfifo rounds
        systemd-run --unit both sh -c "{ cat $PWD/rounds; sleep 2; touch $PWD/done; sleep 1h; } | leak"
        capture() {
                name=$1; shift
                perfrec capture --unit both -F 199 --call-graph fp -o /tmp/$name.data "$@" 2>$name &
                pids="${pids-} $!"
                until grep -q Capturing $name; do kill -0 $!; sleep 0.1; done
        }
        capture memory1 --memory; capture memory2 --memory; capture sleeps1 --off-cpu; capture sleeps2 --off-cpu
        perf record -q -B -N -a -e page-faults,context-switches -c 1 -G system.slice/both.service -o perf.data -- \\
                sh -c "echo 8 >rounds; until test -e done; do sleep 0.2; done"
        until grep -q "^State:.S" /proc/$(pidof leak)/status; do sleep 0.2; done
        kill -TERM $pids; wait; systemctl stop both""")

    for number in 1, 2:
        assert sum(folded_in(guest, f"/tmp/memory{number}.data").values()) == pytest.approx(8 * MIB, rel=0.15)
        sleeps = folded_in(guest, f"--time off-cpu --comm sleep /tmp/sleeps{number}.data")
        assert any("nanosleep" in stack for stack in sleeps), sleeps
