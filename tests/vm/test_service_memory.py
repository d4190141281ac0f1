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


def test_a_unit_that_nears_its_limit_is_captured_until_it_is_killed(guest: Guest, service: Service) -> None:
    guest.put(WORKLOADS / "leak")
    service.configure(TRIGGER)
    service.systemctl("start")
    # The limit comes once it rests with 30 MiB. In the middle of a round, the capture would start at any size.
    guest.run("""
        mkfifo -m 666 /run/rounds
        systemd-run --unit leak --property User=nobody --property MemoryMax=500M --property MemorySwapMax=0 \\
                sh -c 'exec leak <>/run/rounds'
        echo 30 >/run/rounds
        until grep -qs pipe_read /proc/$(pidof leak)/wchan; do sleep 0.2; done
        systemctl set-property --runtime leak MemoryMax=120M""")
    service.wait_for_events("trigger-fired")
    guest.run("echo 1000 >/run/rounds; rm /run/rounds; until systemctl is-failed --quiet leak; do sleep 1; done")
    assert guest.ask("systemctl show --value --property Result leak; systemctl reset-failed leak") == "oom-kill"
    service.systemctl("stop")

    stacks = guest.folded(f"{STORE}/captures/leak/*.perf.data")
    # It keeps 80 MiB more, and is killed with up to 10 MiB that it would have given back.
    assert bytes_below(stacks, "keep") >= 0.85 * stacks.total(), stacks
    assert 68 * MIB <= stacks.total() <= 92 * MIB, stacks


@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_events_that_sample_one_fault_or_switch_all_get_it(guest: Guest, service: Service) -> None:
    """This kernel gives them all the id and the time of the one that comes first."""
    guest.put(WORKLOADS / "leak")
    service.configure("[daemon]\ncpu-budget = none\nmax-captures = 8\n")
    service.systemctl("start")
    guest.run("""
        cd "$(mktemp -d)"; mkfifo rounds
        systemd-run --unit both sh -c "{ cat $PWD/rounds; sleep 1; touch $PWD/done; sleep 1h; } | leak"
        until leak=$(pidof leak) && grep -q pipe_read /proc/$leak/wchan; do sleep 0.1; done
        capture() {
                name=$1; shift
                perfrec capture --unit both -F 199 --call-graph fp -o /tmp/$name.data "$@" 2>$name &
                pids="${pids-} $!"
                until grep -q Capturing $name; do kill -0 $!; sleep 0.1; done
        }
        capture memory1 --memory; capture memory2 --memory; capture sleeps1 --off-cpu; capture sleeps2 --off-cpu
        perf record -q -B -N -a -e page-faults,context-switches -c 1 -G system.slice/both.service -o perf.data -- \\
                sh -c "echo 8 >rounds; until test -e done && grep -q pipe_read /proc/$leak/wchan; do sleep .2; done"
        kill -TERM $pids; wait; systemctl stop both""")

    for number in 1, 2:
        # The unit also grows by its last sleep, which has a stack only if one of its few faults is sampled.
        stacks = guest.folded(f"--comm leak /tmp/memory{number}.data")
        assert stacks.total() == pytest.approx(8 * MIB, rel=0.15), stacks
        sleeps = guest.folded(f"--time off-cpu --comm sleep /tmp/sleeps{number}.data")
        assert any("nanosleep" in stack for stack in sleeps), sleeps
