"""perfrec timeline: its chart, its spikes, and the commands that open them."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
import time
from datetime import datetime

import pytest

from support.cli import PERFREC, perfrec, perfrec_json
from support.made_store import Binary, Load, MadeStore
from support.workloads import SPIN

HOSTILE = "a'$(b)\033[2J\n*"
LOADS = [
    Load("web", 100, cpus=3, noisy=True, stacks={"main;serve;parse": 3, "main;serve;vfs_read_[k]": 1},
         threads=["acceptor", "worker"]),
    Load("db", 110, cpus=1, stacks={"main;scan": 1}),
    # Its largest function stays another.
    Load("db", 110, cpus=0.8, start_s=40.3, end_s=43.3, stacks={"main;vacuum;sort": 1}),
    Load("backup", 120, start_s=70.6, end_s=72.6, stacks={"main;save;write;ksys_write_[k];copy_page_[k]": 1}),
    Load(HOSTILE, 130, start_s=90.5, end_s=91.5, stacks={("main", "bad\033[31m"): 1}, cgroup="/other",
         binary=Binary("/usr/bin/odd")),
    *(Load("cc1", 1000 + i, cpus=1, start_s=110 + i / 20, end_s=110.2 + i / 20, stacks={"main;optimize": 1},
           cgroup="/build.scope") for i in range(100)),
    Load("shop", 200, cpus=0.3, end_s=200),
    Load("shop", 201, cpus=0.9, start_s=201, stacks={"main;work": 1, "main;slow": 2},
         binary=Binary("/usr/bin/shop", build=2)),
]


def seconds(text):
    return datetime.fromisoformat(re.sub(r"(\.\d{6})\d*", r"\1", text)).timestamp()


def paste(command, shell="bash"):
    env = {**os.environ, "PATH": f"{PERFREC.parent}:{os.environ['PATH']}", "TZ": "Asia/Tokyo"}
    return subprocess.run([shell, "-c", command], env=env, check=True, capture_output=True, text=True).stdout


def first_function(command):
    return json.loads(paste(command + " --json"))["events"][0]["functions"][0]["name"]


def on_terminal(*arguments, columns, **env):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    command = [PERFREC, "timeline", *arguments]
    with subprocess.Popen(command, stdout=theirs, env={"TERM": "xterm", **env}) as process:
        os.close(theirs)
        output = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                output += terminal.read(65536)
    assert process.returncode == 0
    return output.decode().replace("\r", "")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    made = MadeStore(tmp_path_factory.mktemp("timeline") / "it's a store", start=time.time() - 600)
    made.write(240, LOADS, gaps=[(140.5, 170.5)])
    return made


def test_spikes_say_when_who_and_where(store, monkeypatch):
    monkeypatch.setenv("TZ", "America/St_Johns")
    answer = perfrec_json("timeline", "--store", store.path)
    spikes = answer["spikes"]

    assert [(spike["process"], spike["unit"], spike["function"], spike["step"]) for spike in spikes] == [
        ("shop", "shop.service", "slow", True), ("cc1", "build.scope", "optimize", False),
        ("db", "db.service", "sort", False), ("backup", "backup.service", "copy_page", False),
        ("a'$(b)\\x1b[2J\\x0a*", None, "bad\\x1b[31m", False)]
    step, build, own, kernel, brief = spikes
    for spike, pid, start, end, cpus in ((step, 201, 201, 240, 0.6), (own, 110, 40.3, 43.3, 0.8),
                                         (kernel, 120, 70.6, 72.6, 1), (brief, 130, 90.5, 91.5, 1)):
        assert (spike["pid"], spike["processes"]) == (pid, 1)
        assert seconds(spike["start"]) - store.start == pytest.approx(start, abs=0.2)
        assert seconds(spike["end"]) - store.start == pytest.approx(end, abs=0.2)
        assert spike["cpus"] == pytest.approx(cpus, abs=0.06)
    assert build["processes"] > 50 and build["cpus"] == pytest.approx(4, abs=0.3)
    assert kernel["stack"] == ["copy_page", "ksys_write", "write", "save", "main"]
    assert [spike["caller"] for spike in spikes] == [None, None, None, "write", None]
    assert re.match(r"The build changed from shop \(build-id \w+\) to shop", step["build_change"])
    assert [spike["build_change"] for spike in spikes[1:]] == [None] * 4

    # The other shell has another time zone.
    assert [first_function(spike["command"]) for spike in spikes] == [spike["function"] for spike in spikes]
    assert "copy_page" in paste(kernel["command"], "sh")

    series = {group["name"]: group for group in answer["series"]}
    assert answer["interval_ns"] == 10**9 and seconds(answer["series_start"]) == store.start
    assert series["web"]["cpus"] == pytest.approx(3, abs=0.1)
    assert [second for second, cpus in enumerate(series["db"]["values"]) if cpus is None] == list(range(141, 170))
    assert [series["db"]["values"][second] for second in (30, 41, 140)] == pytest.approx([1, 1.8, 1], abs=0.05)
    assert any("gap" in note for note in answer["notes"])


def test_a_selection_is_kept_in_the_commands(store):
    answer = perfrec_json("timeline", store.folder, "--unit", "db", "--ignore", "scan", "--until", store.at(100))
    [spike] = answer["spikes"]
    assert [group["name"] for group in answer["series"]] == ["db"]
    assert "sort" in paste(spike["command"]) and "scan" not in paste(spike["command"])

    limited = perfrec_json("timeline", store.path, "--limit", 2, "--group-by", "thread")
    assert (len(limited["spikes"]), limited["spikes_found"]) == (2, 5)
    assert {"acceptor", "worker"} < {group["name"] for group in limited["series"]}
    assert perfrec_json("timeline", store.path, "--group-by", "unit,pid")["series"][0]["name"] == \
        "web.service / 100 web"
    assert "No spikes." in perfrec("timeline", store.path, "--comm", "web").stdout
    assert "did you mean web?" in perfrec("timeline", store.path, "--comm", "wed", status=1).stderr
    assert "no binaries" in perfrec("timeline", store.path, "--group-by", "binary", status=2).stderr


def test_the_text_fits_any_terminal(store):
    piped = perfrec("timeline", store.path).stdout
    assert re.search(r"^  # web [23]\.\d+  o ", piped, re.M)
    assert re.search(r"^  CPUs \+[-+]+\?+[-+]+$", piped, re.M)
    assert re.search(r"^spikes +3\^* +4\^* +5\^* +2\^* +1\^+$", piped, re.M)
    assert "backup, pid 120, backup.service\n    +1.00 in copy_page < ksys_write < write < save < main\n" in piped

    for columns in (40, 80, 200):
        plain = on_terminal(store.path, columns=columns, NO_COLOR="1")
        assert plain.isascii() and "\033" not in plain
        widths = [len(line) for line in plain.splitlines() if "perfrec report" not in line]
        assert columns / 2 < max(widths) <= columns
    assert on_terminal(store.path, "-n", "10", columns=80, TERM="dumb") == piped
    coloured = on_terminal(store.path, "-n", "10", columns=80)
    assert coloured != piped == re.sub(r"\033\[\d+m", "", coloured)

    # Who grew most is on the first screen of a pager, and on the one that a terminal is left with.
    assert "shop, pid 201" in "".join(piped.splitlines()[:23])
    lines = on_terminal(store.path, columns=80).splitlines()
    assert "shop, pid 201" in "".join(lines[-23:]) and "Smaller spikes: 2 more, which --limit none shows" in lines


def test_the_last_recorded_hour_is_the_default(tmp_path):
    made = MadeStore(tmp_path / "store", start=time.time() - 30 * 3600)
    made.write(3 * 3600, [Load("app", 1, cpus=0.05), Load("early", 2, start_s=600, end_s=602),
                          Load("late", 3, start_s=9000, end_s=9002)], file_s=600)

    def processes(*arguments):
        return sorted(spike["process"] for spike in perfrec_json("timeline", *arguments)["spikes"])

    assert processes("--store", made.path) == ["late"]
    hint = re.search(r"--last (\S+) shows all", perfrec("timeline", "--store", made.path).stdout)
    assert processes("--store", made.path, "--last", hint[1]) == processes(made.path) == ["early", "late"]
    # Columns are minutes wide, and both still show.
    assert re.search(r"^ +[\d.]* \| +\^ +\^$", perfrec("timeline", made.path).stdout, re.M)


def test_a_spike_is_not_put_down_to_one_within_it(tmp_path):
    made = MadeStore(tmp_path / "store", start=time.time() - 600)
    made.write(60, [Load("app", 1, cpus=0.3, stacks={"main;serve": 1}),
                    Load("app", 1, cpus=0.5, start_s=20.5, stacks={"main;poll": 1}),
                    Load("app", 1, cpus=3, start_s=40.5, end_s=43.5, stacks={"main;collect": 1})])

    spikes = perfrec_json("timeline", made.path)["spikes"]
    assert [(spike["function"], spike["step"]) for spike in spikes] == [("poll", True), ("collect", False)]


def test_a_fleet_with_a_versioned_deploy(tmp_path):
    start = time.time() - 600
    old, new = (Load(f"app-1.{minor}", 7 + minor, cpus=cpus, start_s=since, end_s=until, cgroup="/app.service",
                     stacks={"main;route": 1, f"main;{function}": weight})
                for minor, cpus, since, until, function, weight in ((2, 0.4, 0, 40, "render", 1),
                                                                    (3, 1, 40, 80, "render", 4)))
    MadeStore(tmp_path / "a", start, host="a").write(80, [old, new])
    MadeStore(tmp_path / "b", start, host="b").write(
        60, [Load("app-1.3", 10, cpus=2, stacks=new.stacks)], start_s=20)

    [step] = perfrec_json("timeline", tmp_path / "a", tmp_path / "b")["spikes"]
    assert (step["host"], step["pid"], step["function"], step["step"]) == ("a", 10, "render", True)
    assert step["cpus"] == pytest.approx(0.6, abs=0.05)
    assert "from app-1.2" in step["build_change"] and "to app-1.3" in step["build_change"]
    assert first_function(step["command"]) == "render"


@pytest.mark.alone
def test_a_real_burst(secluded, background):
    recorder = secluded()

    def timeline():
        return perfrec_json("timeline", "--store", recorder.store)

    def recorded_s():
        result = subprocess.run([PERFREC, "timeline", "--store", recorder.store, "--json"], capture_output=True)
        return json.loads(result.stdout)["recorded_ns"] / 1e9 if result.returncode == 0 else 0

    recorder.wait_until(lambda: recorded_s() > 5, "some usual seconds")
    start = time.time()
    spinner = background(SPIN, 2000)
    spinner.finish()
    end, enough_s = time.time(), recorded_s() + 3
    recorder.wait_until(lambda: recorded_s() > enough_s, "the seconds after it")

    [spike] = [spike for spike in timeline()["spikes"] if spike["process"] == "spin"]
    assert spike["pid"] == spinner.pid and spike["function"] in ("shuffle", "checksum")
    assert seconds(spike["start"]) == pytest.approx(start, abs=1)
    assert seconds(spike["end"]) == pytest.approx(end, abs=1)
    assert spike["excess_ns"] == pytest.approx(2e9, rel=0.3)
    assert first_function(spike["command"]) in ("shuffle", "checksum")
