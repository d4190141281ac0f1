"""What the service tells, at its defaults, of units that are throttled, crowded out and killed."""

import json
import re
from typing import Any

from support.guest import Guest
from support.service import Service

NGINX = """
daemon off;
pid /run/nginx.pid;
events {}
http { access_log off; server { listen 127.0.0.1:80; root /var/www/html; index index.nginx-debian.html; } }
"""
LEAK = """
import time
kept = []
while True:
    kept.append(b"x" * (4 << 20))
    time.sleep(0.2)
"""


def serve(guest: Guest, unit: str, *properties: str) -> None:
    """nginx has CPU 1, and its client CPU 2."""
    guest.run(f"""
        systemd-run --unit {unit} -p CPUAffinity=1 {" ".join(f"-p {one}" for one in properties)} \\
                nginx -c /tmp/nginx.conf
        until wrk -t 1 -c 1 -d 1 http://127.0.0.1/; do sleep 0.1; done
        systemd-run --unit client -p CPUAffinity=2 wrk -t 1 -c 16 -d 600 http://127.0.0.1/""")


def wait_for_spike(guest: Guest, kind: str, unit: str) -> Any:
    def find() -> list[Any]:
        result = guest.run("perfrec timeline --json", check=False)
        return [spike for spike in (json.loads(result.stdout)["vital_spikes"] if result.returncode == 0 else [])
                if spike["kind"] == kind and any(one["unit"] == unit for one in spike["suffered"])]

    guest.wait_until(find, f"{kind} of {unit}")
    return find()[0]


def causes(guest: Guest, command: str) -> list[str]:
    return [cause["name"] for cause in json.loads(guest.ask(f"{command} --json"))["causes"]]


def causes_in_capture(guest: Guest, unit: str) -> list[str]:
    guest.run(f"perfrec capture --off-cpu --unit {unit} --duration 2s -o /tmp/{unit}.data")
    return causes(guest, f"perfrec waits /tmp/{unit}.data")


def test_a_quota_a_neighbour_and_a_kill(guest: Guest, service: Service) -> None:
    guest.write("/tmp/nginx.conf", NGINX)
    guest.write("/tmp/leak.py", LEAK)
    service.systemctl("start")
    try:
        guest.run("systemd-run --unit leak -p MemoryMax=120M -p CPUAffinity=3 python3 /tmp/leak.py")
        serve(guest, "limited", "CPUQuota=5%")
        spike = wait_for_spike(guest, "throttling", "limited.service")
        quota = spike["suffered"][0]
        assert quota["periods"] >= quota["throttled_periods"] > quota["periods"] / 2
        assert causes(guest, spike["commands"][0])[0] == "cpu-quota"
        assert causes_in_capture(guest, "limited")[0] == "cpu-quota"
        guest.run("systemctl stop client limited")

        guest.run("systemd-run --unit neighbour -p CPUAffinity=1 -p CPUWeight=1000 spin 600000")
        serve(guest, "crowded")
        spike = wait_for_spike(guest, "cpu-pressure", "crowded.service")
        assert [one["unit"] for one in spike["grew"]] == ["neighbour.service"]
        assert "--unit crowded.service" in spike["commands"][0]
        for found in causes(guest, spike["commands"][0]), causes_in_capture(guest, "crowded"):
            assert found[0] == "other-tasks" and "cpu-quota" not in found
    finally:
        guest.run("systemctl stop client limited crowded neighbour", check=False)
        print(guest.run("perfrec timeline", check=False).stdout)

    guest.wait_until(lambda: guest.ask("systemctl show -P Result leak") == "oom-kill", "the kill")
    guest.wait_until(lambda: "OOM kill" in guest.ask("perfrec timeline"), "the kill to be listed")
    text = guest.ask("perfrec timeline")
    assert re.search(r"^ 1\. .* OOM kill .*\n(    .*\n)*    .*\bleak\.service\b", text, re.M)
    assert re.search(r"limited.service was throttled by its CPU quota in \d+ of \d+ periods", text)
    assert "crowded.service was throttled" not in text
