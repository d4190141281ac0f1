"""The metrics and the alert rules, judged by promtool and node_exporter."""

import json
import re
import subprocess
from contextlib import closing

import pytest
import yaml

from support.cli import perfrec
from support.machine import BUILD, run
from support.metrics import HOSTILE, HOSTILE_AS_TEXT, parse, write_ship_status
from support.recorders import Daemon
from support.servers import NodeExporter

ALERTS = BUILD.parent / "conf/prometheus/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
NOW = "0+60x120"
RESTARTED = "3x100 0x19"
# Two hours of each series, by the minute: its values on a sick host, and on a sound one that comes close.
# The last item has the labels of the alert.
CASES = {
    "PerfrecDown": ({"up": ("1x100 0x19", "1x117 0x2")}, {}),
    "PerfrecMetricsStale": ({"metrics_timestamp_seconds": ("0+60x100 6000x19", NOW)}, {}),
    "PerfrecRecordingFailing": ({'recording_state{state="failing"}': ("1x120", "0x120"),
                                 'recording_state{state="running"}': ("0x120", "1x120")}, {"state": "failing"}),
    "PerfrecWarning": ({'warnings{kind="keep_free"}': ("0x100 1x19", "0x110 1x9"),
                        'warnings{kind="samples_lost"}': ("1x120", "1x120")}, {"kind": "keep_free"}),
    "PerfrecRecordingPaused": ({'recording_state{state="paused"}': ("1x120", "0x90 1x29")}, {"state": "paused"}),
    "PerfrecLosingSamples": ({'samples_total{recording="a"}': ("0+1000x120", "0+1000x120"),
                              'lost_samples_total{recording="a",cause="dropped_disk"}': ("0+6x120", "0+4x120"),
                              'lost_samples_total{recording="a",cause="dropped_queue"}': ("0+6x120", "0+4x120"),
                              'samples_total{recording="idle"}': ("0x120", "0x120"),
                              'lost_samples_total{recording="idle",cause="dropped_disk"}': ("0x120", "0x120")},
                             {"recording": "a"}),
    "PerfrecLagging": ({"lag_seconds": ("11x120", "9x120")}, {}),
    "PerfrecStacksIncomplete": ({'stacks_total{outcome="complete"}': ("0+79x120", "0+81x120"),
                                 'stacks_total{outcome="broken"}': ("0+21x120", "0+19x120")}, {}),
    "PerfrecSymbolsFailing": ({'symbol_files_total{outcome="failed"}': ("0x110 1x9", RESTARTED),
                               'symbol_files_total{outcome="stored"}': (NOW, NOW)}, {"outcome": "failed"}),
    "PerfrecTriggerFailing": ({'trigger_captures_total{outcome="failed"}': ("0x110 1x9", RESTARTED),
                               'trigger_captures_total{outcome="saved"}': (NOW, NOW)}, {"outcome": "failed"}),
    "PerfrecTriggerBlind": ({"trigger_blind": ("1x120", "0x110 1x9")}, {}),
    "PerfrecShipStatusUnreadable": ({"ship_status_readable": ("0x120", "1x115 0x4")}, {}),
    "PerfrecShipperSilent": ({"ship_status_timestamp_seconds": ("60x120", "4000x120")}, {}),
    "PerfrecShipBacklog": ({'ship_backlog_oldest_timestamp_seconds{target="a"}': ("60x120", "4000x120"),
                            'ship_backlog_oldest_timestamp_seconds{target="clear"}': ("0x120", "0x120")},
                           {"target": "a"}),
    "PerfrecDeletedUnsent": ({"ship_deleted_unsent_files_total": ("5x110 6x9", "0x10 5x109")}, {}),
}


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_for_the_sick_host_only(alert, tmp_path):
    series, labels = CASES[alert]
    firing = {"exp_labels": labels | RULES[alert]["labels"], "exp_annotations": RULES[alert]["annotations"]}
    tests = [{"interval": "1m",
              "input_series": [{"series": f"perfrec_{key}", "values": both[host]} for key, both in series.items()],
              "alert_rule_test": [{"eval_time": "2h", "alertname": alert, "exp_alerts": expected}]}
             for host, expected in enumerate([[firing], []])]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))

    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "test.yml").stdout


@pytest.fixture
def recorder(tmp_path):
    """It has a series of every family, and copies the stacks of no process."""
    config = tmp_path / "perfrecd.conf"
    config.write_text("[recording default]\ncall-graph = unwind\ncgroup = perfrecd-absent\n[trigger failure]\n")
    write_ship_status(tmp_path, name='a"b', backlog_files=7)
    with closing(Daemon(tmp_path / "store", "--config", config, "--label", f"a/b={HOSTILE}")) as one:
        yield one


def metrics(recorder, *flags):
    return perfrec("metrics", "--store", recorder.store, "--ship-state", recorder.store.parent, *flags).stdout


def test_promtool_has_no_complaint(recorder):
    text = metrics(recorder)
    result = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)

    assert parse(text)["up"] == 1
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_rules_and_the_manual_name_what_is_printed(recorder):
    text = metrics(recorder)
    families = set(re.findall(r"# TYPE perfrec_(\w+)", text))
    manual = (BUILD.parent / "docs/fleet.md").read_text()

    for rule in RULES.values():
        for name, selector in re.findall(r"perfrec_(\w+)(?:\{(\w+=.*?)\})?", rule["expr"]):
            assert re.search(rf"(?m)^perfrec_{name}\b.*{selector}", text), (name, selector)
    assert families == set(re.findall(r"(?m)^\| `(\w+)` \|", manual))


def test_node_exporter_serves_the_textfile(recorder, tmp_path):
    with closing(NodeExporter(tmp_path / "exporter")) as exporter:
        # As docs/fleet.md sets it up.
        (exporter.folder / "perfrec.prom").symlink_to(tmp_path / "perfrec.prom")
        metrics(recorder, "-o", tmp_path / "perfrec.prom")
        alive, written = exporter.scrape(), parse((tmp_path / "perfrec.prom").read_text())
        recorder.kill()
        metrics(recorder, "-o", tmp_path / "perfrec.prom")
        dead = exporter.scrape()

    assert "\nnode_textfile_scrape_error 0\n" in alive and "\nnode_textfile_scrape_error 0\n" in dead
    assert parse(alive) == written
    assert written["label_info", "a/b", "default", HOSTILE_AS_TEXT] == 1
    assert (parse(alive)["up"], parse(dead)["up"]) == (1, 0)
    assert parse(dead)["ship_backlog_files", 'a"b'] == 7
