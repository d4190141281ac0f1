"""What the service tells, at its defaults, of units that are crowded out, throttled and killed."""

import json
import re
from typing import Any

from support.guest import Guest
from support.service import Service

NGINX = """
daemon off;
events {}
http { access_log off; server { listen 127.0.0.1:80; return 200; } }
"""
LEAK = """
import os, time
kept = [b"x" * (20 << 20)]
while not os.path.exists("/tmp/leak-now"):
    time.sleep(0.5)
while True:
    kept.append(b"x" * (4 << 20))
"""


def wait_for_spike(guest: Guest, kind: str, unit: str | None = None) -> Any:
    found: list[Any] = []

    def find() -> list[Any]:
        result = guest.run("perfrec timeline --json --limit 5", check=False)
        spikes = json.loads(result.stdout)["vital_spikes"] if result.returncode == 0 else []
        found.extend(spike for spike in spikes
                     if spike["kind"] == kind and any(unit in (None, one["unit"]) for one in spike["suffered"]))
        return found

    guest.wait_until(find, f"a spike of {kind}")
    return found[0]


def causes(guest: Guest, command: str) -> list[str]:
    return [cause["name"] for cause in json.loads(guest.ask(f"{command} --json"))["causes"]]


def causes_in_capture(guest: Guest, path: str) -> list[str]:
    guest.run(f"perfrec capture --off-cpu --unit web --duration 2s -o {path}")
    return causes(guest, f"perfrec waits {path}")


def test_a_neighbour_a_quota_and_a_kill(guest: Guest, service: Service) -> None:
    guest.write("/tmp/nginx.conf", NGINX)
    guest.write("/tmp/leak.py", LEAK)
    service.systemctl("start")
    try:
        # With few connections nginx runs out of work, and a wait for a CPU after its wakeup counts as that sleep.
        guest.run("""
            systemd-run --unit leak -p MemoryMax=64M python3 -S /tmp/leak.py
            systemd-run --unit web -p CPUAffinity=1 nginx -c /tmp/nginx.conf
            until grep -q ' 0100007F:0050 0*:0000 0A ' /proc/net/tcp; do sleep 0.1; done
            systemd-run --unit neighbour -p CPUAffinity=1 -p CPUWeight=1000 spin 600000
            systemd-run --unit client -p CPUAffinity=2 wrk -t 1 -c 256 -d 600 http://127.0.0.1/""")
        spike = wait_for_spike(guest, "cpu-pressure", "web.service")
        assert not any(one["kind"] == "throttling" for one in spike["suffered"])
        for found in causes(guest, "perfrec waits --unit web"), causes_in_capture(guest, "/tmp/crowded.data"):
            assert found[0] == "other-tasks" and "cpu-quota" not in found

        # A query takes a reading, which parts the neighbour's time from the quota's.
        # An emulated CPU overdraws a quota by far, and the debt to a smaller one could outlast a capture.
        guest.run("""
            systemctl stop neighbour
            perfrec timeline --limit 1
            systemctl set-property --runtime web CPUQuota=10%
            touch /tmp/leak-now
            until [ $(sed -n 's/^nr_throttled //p' /sys/fs/cgroup/system.slice/web.service/cpu.stat) -ge 20 ]; do
                    sleep 0.5
            done""")
        assert causes_in_capture(guest, "/tmp/throttled.data")[0] == "cpu-quota"
        # The spike also has the waits between that reading and the quota, which outweigh only its first moments.
        spike = wait_for_spike(guest, "throttling", "web.service")
        quota = spike["suffered"][0]
        assert quota["periods"] >= quota["throttled_periods"] > quota["periods"] / 2
        assert causes(guest, spike["commands"][0])[0] == "cpu-quota"
        assert "leak.service" in wait_for_spike(guest, "oom-kill")["text"]
    finally:
        guest.run("systemctl kill --signal KILL client web neighbour leak", check=False)
        text = guest.run("perfrec timeline", check=False).stdout
        print(text)

    assert re.search(r"^ 1\. .* OOM kill ", text, re.M)
    assert re.search(r"web.service was throttled by its CPU quota in \d+ of \d+ periods", text)
