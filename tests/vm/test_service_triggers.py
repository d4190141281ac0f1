"""Triggers under the hardened unit."""

from support.guest import Guest
from support.perf import cpu_s_below
from support.service import STORE, Service

TRIGGERS = """
[trigger failure]
before = 5min
after = 0
[trigger unit]
cgroup = system.slice/rivals.service
cpu-pressure = 10%
after = 2s
freq = 199
[trigger machine]
cpu-pressure = 1%
after = 0
"""


def test_a_failure_and_pressure_fire_triggers(guest: Guest, service: Service) -> None:
    service.configure(TRIGGERS)
    service.systemctl("start")
    rivalry = f"until ls {STORE}/captures/unit/*.perf.data; do spin 1500 & spin 1500; wait; done; false"
    guest.run(f"""
        systemd-run --wait --unit rivals --property OnFailure=perfrec-trigger@rivals.service.service \\
                --property RuntimeMaxSec=120 taskset -c 0 sh -c '{rivalry}' || :
        systemctl reset-failed rivals""")

    reasons = {"failure": "rivals.service failed", "unit": "cpu-pressure of system.slice/rivals.service was",
               "machine": "cpu-pressure of the machine was"}
    for name, reason in reasons.items():
        guest.wait_until(lambda: guest.ask(f"find {STORE} -path '*/captures/{name}/*.perf.data'"),
                         f"trigger {name} to save a file")
        guest.run(f"grep -qF '{reason}' {STORE}/captures/{name}/*.perf.data")
    for name in "failure", "unit":
        [file] = service.files(f"captures/{name}")
        assert cpu_s_below(file.samples("period", "stack"), "descend") >= 0.1

    def saved() -> list[str]:
        return [entry["MESSAGE"] for entry in service.journal() if entry.get("PERFRECD_EVENT") == "capture-saved"]

    guest.wait_until(lambda: len(saved()) >= len(reasons), "the entries of the saved files")
    assert all(" grew by " in message or "CPU use has no spike." in message for message in saved())
    assert not [entry for entry in service.journal() if entry.get("PERFRECD_EVENT") == "trigger-not-raised"]
    assert guest.ask(f"find {STORE}/captures -perm /027 -o ! -user perfrecd -o ! -group perfrec") == ""
