"""Triggers under the hardened unit."""

from support.guest import Guest
from support.perf import cpu_s_below
from support.service import STORE, Service

FAILURE = """
[trigger failure]
before = 5min
after = 0
"""
PRESSURE = """
[trigger unit]
cgroup = system.slice/rivals.service
cpu-pressure = 10%
before = 5min
after = 2s
freq = 199
[trigger machine]
cpu-pressure = 1%
after = 0
"""
REASONS = {"failure": "rivals.service failed", "unit": "cpu-pressure of system.slice/rivals.service was",
           "machine": "cpu-pressure of the machine was"}
TIMED_OUT = "perfrecd-spikes has failed: Connection timed out."


def test_a_failure_and_pressure_fire_triggers(guest: Guest, service: Service) -> None:
    service.configure(FAILURE)
    service.systemctl("start")
    try:
        # The starts of the daemon and the unit are pressure too, and would fire before there is anything to save.
        guest.run("""
            systemd-run --unit rivals --property OnFailure=perfrec-trigger@rivals.service.service \\
                    --property CPUAffinity=0 sh -c 'spin 600000 & spin 600000'
            until pid=$(pidof -s spin); do sleep 0.5; done
            until read -r run_ns _ </proc/$pid/schedstat; [ $run_ns -ge 500000000 ]; do sleep 0.5; done""")
        service.configure(FAILURE + PRESSURE)
        service.systemctl("reload")
        service.wait_for_events("trigger-fired", 2)
    finally:
        guest.run("systemctl kill --signal KILL rivals")
    saved = service.wait_for_events("capture-saved", len(REASONS))

    for name, reason in REASONS.items():
        guest.run(f"grep -qF '{reason}' {STORE}/captures/{name}/*.perf.data")
    for name in "failure", "unit":
        [file] = service.files(f"captures/{name}")
        assert cpu_s_below(file.samples("period", "stack"), "descend") >= 0.1
    # On a busy host, an emulated helper can outlast the daemon's patience. One answer shows that its sandbox works.
    answers = [message for message in saved if not message.endswith(TIMED_OUT)]
    assert answers and all(" grew by " in text or "CPU use has no spike." in text for text in answers), saved
    assert not [entry for entry in service.journal() if entry.get("PERFRECD_EVENT") == "trigger-not-raised"]
    assert guest.ask(f"find {STORE}/captures -perm /027 -o ! -user perfrecd -o ! -group perfrec") == ""
