"""perfrec doctor's probes. Its judgement has a unit test."""

import re

from support.cli import PERFREC, perfrec
from support.machine import TRACEFS, run


def verdicts(report):
    return {check: verdict for verdict, check in re.findall(r"^(ok|warn|FAIL) +(\S+)", report, re.M)}


def test_with_a_daemon_and_without(daemon):
    recorder = daemon()
    socket = recorder.store / "control"
    report = perfrec("--socket", socket, "doctor").stdout

    checks = "events", "tracefs", "cgroups", "bpf", "service", "runtimes"
    assert {verdicts(report)[check] for check in checks} == {"ok"}
    assert f"{recorder.store} has " in report
    recorder.stop()
    assert verdicts(perfrec("doctor", "--socket", socket, "--store", recorder.store).stdout)["service"] == "warn"


def test_without_privileges_and_tracefs(tmp_path):
    result = run("unshare", "--mount", "sh", "-c", 'umount -a -l -t tracefs,debugfs; test ! -e "$0/events" && "$@"',
                 TRACEFS, "setpriv", "--bounding-set=-all", "--inh-caps=-all", PERFREC, "doctor",
                 "--socket", tmp_path / "control", "--store", tmp_path / "absent", check=False)
    found = verdicts(result.stdout)
    open_to_all = "anyone may sample" in result.stdout

    assert (found["events"], result.returncode) == (("ok", 0) if open_to_all else ("FAIL", 1))
    assert {found[check] for check in ("capabilities", "tracefs", "bpf", "store", "service")} == {"warn"}
    assert result.stdout.count("To mend: ") == sum(verdict != "ok" for verdict in found.values())
