"""perfrec top, through tmux and into a pipe."""

import calendar
import os
import re
import signal
import time
from contextlib import closing
from pathlib import Path

import pytest

from support.cli import PERFREC, folded, page_data, perfrec, perfrec_json
from support.machine import run, wait_until
from support.made_night import CONTAINER, MIB, NGINX, write_night
from support.made_store import Load, MadeStore, Vital
from support.terminal import Terminal
from support.workloads import SPIN

START = 1_700_000_000  # 2023-11-14 22:13:20 UTC
LONG = "shop::storage::Index<std::basic_string<char, std::char_traits<char> >, std::vector<int> >::Cursor::advance"
LIGHT_LOAD = "import time\nwhile True: sum(range(10**5)); time.sleep(0.01)"
LOADS = [
    Load("nginx", 100, cpus=1, stacks={"main;serve;parse;lex": 2, "main;serve;parse": 1, "main;reload;parse": 1}),
    Load("nginx", 101, cpus=0.5, stacks={"main;cache": 1}),
    Load("shop", 200, cpus=0.25, stacks={("main", LONG): 1}),
    Load("kswapd0", 300, cpus=0.125, cgroup="/", stacks={"balance_pgdat_[k]": 1}),
    Load("backup", 400, cpus=3, start_s=200, end_s=204, stacks={"main;deflate": 1}),
    Load("cron", 500, cpus=2, start_s=1000, end_s=1003, stacks={"main;rotate": 1}),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    made = MadeStore(tmp_path_factory.mktemp("top") / "store", START)
    made.write(1200, LOADS, rate_hz=32, gaps=[(1100, 1125)])
    return made


@pytest.fixture
def terminal(tmp_path):
    with closing(Terminal(tmp_path)) as opened:
        yield opened


def rows(screen):
    """The figures of each row, by the rest of its text."""
    found = re.findall(r"^[ >] +((?:\d+\.\d\d +){1,2})([\w\[].*)$", screen, re.M)
    return {" ".join(text.split()): [float(figure) for figure in figures.split()] for figures, text in found}


def selected(screen):
    return next(iter(rows("\n".join(line for line in screen.splitlines() if line.startswith(">")))), None)


def next_refresh(terminal):
    title = terminal.screen().splitlines()[0]
    return terminal.wait_until(lambda screen: not screen.startswith(title), "the next refresh")


def choose(terminal, text, row):
    terminal.press("/")
    terminal.type(text)
    terminal.press("Enter", "End")
    terminal.wait_until(lambda screen: selected(screen) == row, f"{row} to be selected")


def test_from_units_to_callers_with_the_figures_of_report(store, terminal):
    window = ("--since", store.at(600), "--until", store.at(640))
    terminal.start(PERFREC, "top", "--store", store.path, *window)
    screen = terminal.wait_for("22:23:20 to 22:24:00", "= shown")
    assert len(screen.splitlines()) == 24 and screen.splitlines()[-1].endswith("? keys  q quit")
    assert list(rows(screen).items()) == [
        ("[all]", [1.88]), ("nginx.service", [1.5]), ("100 nginx", [1]), ("101 nginx", [0.5]),
        ("shop.service", [0.25]), ("200 shop", [0.25]), ("[no unit]", [0.12]), ("300 kswapd0", [0.12])]

    terminal.press("Down", "Enter")
    screen = terminal.wait_for("Functions in nginx.service: 1.50 CPUs")
    report = perfrec_json("report", store.folder, *window, "--unit", "nginx")
    assert rows(screen) == {
        f"{one['name']} nginx": [one[part]["period"] / report["recorded_ns"] for part in ("self", "total")]
        for one in report["events"][0]["functions"]}
    terminal.press("t")
    terminal.wait_until(lambda screen: selected(screen) == "main nginx", "the sorting by total")

    choose(terminal, "PARS", "parse nginx")
    terminal.press("Enter")
    assert list(rows(terminal.wait_for("Callers and callees")).items()) == [
        ("parse nginx", [0.5, 1]), ("caller serve nginx", [0.25, 0.75]), ("caller reload nginx", [0.25, 0.25]),
        ("callee lex nginx", [0.5, 0.5])]
    terminal.press("Tab", "Enter")
    screen = terminal.wait_for("caller main")
    assert list(rows(screen)) == ["serve nginx", "caller main nginx", "callee parse nginx"]

    terminal.press("BSpace", "Escape")
    terminal.wait_for("Functions in .*filter: PARS")
    terminal.press("BSpace", "BSpace")
    assert selected(terminal.wait_for("Units and processes")) == "nginx.service"
    terminal.press("Down", "Down", "Enter")
    assert rows(terminal.wait_for("Functions in 101 nginx")) == {"main nginx": [0, 0.5], "cache nginx": [0.5, 0.5]}
    terminal.press("BSpace", "Tab", "Enter")
    assert "::Cursor::advance " in terminal.wait_for("Functions in shop.service")
    terminal.press("BSpace", "Tab", "Enter")
    assert "balance_pgdat" in terminal.wait_for(r"Functions in \[no unit\]: 0.12")
    terminal.press("?")
    terminal.wait_for("next or previous spike", "was not recorded")


def test_moves_in_time_and_saves_what_is_shown(store, terminal, tmp_path):
    terminal.start(PERFREC, "top", "--store", store.path)
    screen = terminal.wait_for("^Nothing is being recorded .*22:33:10 to 22:33:20", r"-\^+-+=+$")
    assert re.search(r"[▁-█]/+[▁-█]", screen)
    terminal.press("Left", "<")
    terminal.wait_for("^Past .*22:32:50 to 22:33:00")
    terminal.press(*["Left"] * 5)
    terminal.wait_for("22:32:00 to 22:32:10", "Only 5 s of this time was recorded", r"1\.88 +\[all\]")
    terminal.press("Left")
    screen = terminal.wait_for("22:31:50 to", "Nothing was recorded in this time")
    assert not rows(screen) and "0.00" not in screen
    terminal.press("s")
    terminal.wait_for("nothing is saved")
    terminal.press("Right", "+")
    terminal.wait_for(r"22:31:50 to 22:32:20 \(30 s\)")
    terminal.press("-", "-", "]")
    terminal.wait_for(r"22:32:52 to 22:32:57 \(5 s\)")

    terminal.press("p")
    assert rows(terminal.wait_for("22:30:00 to 22:30:03", r"-\*+-"))["500 cron"] == [2]
    terminal.press("p")
    screen = terminal.wait_for("22:16:40 to 22:16:44", r"^Spike: backup \(pid 400.* 3\.00 CPUs")
    assert rows(screen)["400 backup"] == [3]
    terminal.press("p")
    terminal.wait_for("No earlier spike")

    older = tmp_path / "perf-20231114-221640.data"
    older.write_text("precious")
    choose(terminal, "101", "101 nginx")
    terminal.press("Enter", "s")
    terminal.wait_for(r"Saved 64 samples as \./perf-20231114-221640-2\.data")
    saved = tmp_path / "perf-20231114-221640-2.data"
    script = run("perf", "--buildid-dir", store.symbols, "script", "-i", saved, "-G", "-F", "pid,ip,sym").stdout
    assert [line.split()[::2] for line in script.splitlines()] == [["101", "cache"]] * 64
    assert older.read_text() == "precious" and saved.stat().st_mode & 0o077 == 0
    terminal.press("BSpace", "BSpace", "Tab", "Enter", "s")
    terminal.wait_for(r"Functions in", r"Saved 32 samples as .*-3\.data")
    assert folded(tmp_path / "perf-20231114-221640-3.data", "--symbols", store.symbols) == {f"shop;main;{LONG}": 32}

    terminal.press("BSpace", "n")
    terminal.wait_for("22:30:00 to 22:30:03")
    terminal.press("l")
    terminal.wait_for("^Nothing is being recorded .*22:33:10 to 22:33:20")
    terminal.press("q")
    terminal.wait_for_prompt()

    # A file is shown whole. The folder of /proc takes no file.
    terminal.start("env", "-C", "/proc", PERFREC, "top", saved)
    assert rows(terminal.wait_for("^2023-11-14 22:16:40 to 22:16:44", "nginx"))["101 nginx"] == [0.5]
    terminal.press("s")
    terminal.wait_for("Cannot save in /proc: ")
    terminal.press("Enter")
    terminal.wait_for(r"0\.50 +\[nginx\]", "^Names are missing for nginx")
    terminal.press("Left")
    terminal.wait_for("Nothing earlier is stored")


def test_the_heaviest_of_many_functions_come_first(terminal, tmp_path):
    made = MadeStore(tmp_path / "store", START)
    weights = {f"main;again;again;f{number}": 1 for number in range(2400)}
    weights |= {f"main;again;heavy{number};again": 400 * number for number in (1, 2, 3)}
    made.write(48, [Load("many", 1, stacks=weights)], rate_hz=100)
    terminal.start(PERFREC, "top", *made.files())
    terminal.wait_for("many.service")
    terminal.press("Enter", "t")
    assert list(rows(terminal.wait_for(r"\*TOTAL")).items())[:5] == [
        ("again many", [0.5, 1]), ("main many", [0, 1]), ("heavy3 many", [0, 0.25]), ("heavy2 many", [0, 0.17]),
        ("heavy1 many", [0, 0.08])]
    terminal.press("End")
    terminal.wait_for("^1905 more functions")
    terminal.type("/f999")
    terminal.wait_for(r"^> +<0\.01 +<0\.01 +f999 ")


def test_into_a_pipe(store, monkeypatch, tmp_path):
    for name in "LINES", "COLUMNS":
        monkeypatch.delenv(name, raising=False)
    screen = perfrec("top", "--store", store.path).stdout
    assert screen.isascii() and "\x1b" not in screen and max(map(len, screen.splitlines())) <= 80
    assert screen.startswith("Nothing is being recorded") and rows(screen)["100 nginx"] == [1]

    window = ("--since", store.at(198.5), "--until", store.at(230))
    top = perfrec_json("top", store.path, *window)
    report = perfrec_json("report", store.path, *window, "--group-by", "pid")
    assert top["recorded_ns"] == report["recorded_ns"] == 31_500_000_000
    expected = sorted(group["total"]["period"] / report["recorded_ns"] for group in report["events"][0]["groups"])
    assert sorted(one["cpus"] for unit in top["units"] for one in unit["processes"]) == pytest.approx(
        expected, abs=6e-4)
    assert [unit["name"] for unit in top["units"]] == ["nginx.service", "backup.service", "shop.service", None]
    assert perfrec_json("top", store.path, "--around", store.at(1112), "--last", "10s")["cpus"] is None
    assert perfrec_json("top", store.path, "--last", "40s", "-U", store.at(640), "--focus", "lex")["cpus"] == 0.5

    perfrec("dump", store.path, *window, "--unit", "backup", "--bundle", "-o", tmp_path / "a.tar.zst")
    assert list(rows(perfrec("top", tmp_path / "a.tar.zst").stdout)) == ["[all]", "backup.service", "400 backup"]
    assert "No such file" in perfrec("top", tmp_path / "absent", status=1).stderr
    assert "the files reach from 2023-" in perfrec("top", store.path, "--since", "-1h").stdout
    assert "made-up" in perfrec("top", store.path, "--host", "other", status=1).stderr
    assert "is not after" in perfrec("top", store.path, "--since", "-1s", "--until", "-2s", status=2).stderr


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    return write_night(tmp_path_factory.mktemp("night") / "store", START)


def test_vital_signs_in_json_and_in_a_pipe(night, store, monkeypatch):
    def window(since_s, until_s):
        return night.path, "--since", night.at(since_s), "--until", night.at(until_s)

    def units(since_s, until_s, *more):
        return {unit["name"]: unit for unit in perfrec_json("top", *window(since_s, until_s), *more)["units"]}

    top = perfrec_json("top", *window(1190, 1220))
    assert (top["vitals_start"], top["vitals_end"]) == (top["start"], top["end"])
    assert top["machines"] == [{
        "host": "made-up", "cpu_pressure": 0.02, "memory_pressure": 0, "io_pressure": 0.3, "steal_cpus": 0.033,
        "memory_available_bytes": 6144 * MIB, "memory_limit_bytes": 8192 * MIB, "swapped_bytes_per_s": 0,
        "oom_kills": 0}]
    assert [top["units"][place]["name"] for place in (0, -1)] == ["nginx.service", "db.service"]
    assert not any(unit["cgroups"] for unit in top["units"])
    assert (top["units"][-1]["cpus"], top["units"][-1]["vitals"]["io_pressure"]) == (0, 0.533)
    nginx = units(590, 630)["nginx.service"]["vitals"]
    assert (nginx["throttled"], nginx["memory_bytes"]) == (0.375, 40 * MIB)
    assert "shop.service" not in units(590, 630) and list(units(1900, 2200, "--unit", "nginx")) == ["nginx.service"]
    shop = units(1900, 2200)["shop.service"]
    assert shop["vitals"]["oom_kills"] == 1 and [one["pid"] for one in shop["processes"]] == [200]
    assert shop["processes"][0]["vitals"] == {"memory_bytes": 3100 * MIB, "growth_bytes": 2000 * MIB}
    assert [(one["name"], one["vitals"]["throttled"]) for one in units(2710, 2720)[None]["cgroups"]] == [
        (CONTAINER, 0.25)]
    assert perfrec_json("top", *window(3010, 3020))["machines"] == perfrec_json("top", store.path)["machines"] == []

    monkeypatch.setenv("LINES", "24")
    for width in 40, 72, 80, 200:
        monkeypatch.setenv("COLUMNS", str(width))
        screen = perfrec("top", *window(2080, 2110)).stdout
        assert screen.isascii() and max(map(len, screen.splitlines())) <= width and len(screen.splitlines()) == 24
        assert "Swapping: 1.3 MiB/s" in screen and "OOM kills: 1" in screen
        assert re.search(r"\[all\]\n +0\.00 +shop.service +1" + (r" +3.0 GiB +\+200 MiB$" if width > 40 else "$"),
                         screen, re.M)
    assert "PRESSURE" not in perfrec("top", store.path).stdout


def test_goes_to_the_spikes_of_vital_signs(night, terminal):
    terminal.start(PERFREC, "top", "--store", night.path, "--until", night.at(300))
    terminal.wait_for("^Pressure: CPU 2%, memory 0%, I/O 0% +Available: 6 GiB of 8 GiB$",
                      "^available memory +6 GiB █+$")
    terminal.press("n")
    terminal.wait_for("22:23:20 to 22:24:20", "^Spike: nginx.service was throttled", r"nginx.service +50% +40 MiB$",
                      r"^throttled nginx.service +\d\d% +[▁-█]+$")
    terminal.press("n")
    screen = terminal.wait_for("22:33:20 to 22:33:50", r"\[all\]\n +0.00 +db.service +I/O 80%$",
                               r"^I/O pressure +\d\d% ")
    assert "db.service waited for I/O 80% of the time" in " ".join(screen.split())
    terminal.press("n")
    screen = terminal.wait_for("^Spike: shop.service had 1 OOM kill", r"0.00 +shop.service +1 ")
    assert r"<b>py\x1b[31m</b> (pid 200, shop.service) grew from 100 MiB to 3.0 GiB" in " ".join(screen.split())
    terminal.press("n")
    terminal.wait_for(r"\[no unit\]\n +container c0ffeec0ffee +25%$")

    # A unit keeps to its own and the machine's.
    choose(terminal, "nginx", "100 nginx")
    terminal.press("Enter")
    screen = terminal.wait_for("Functions in 100 nginx", "^ +0.50 █", "^available memory", "^= shown .*-=+-")
    assert "container" not in screen and "shop" not in screen


def test_live_vital_signs_are_of_a_window_that_is_written(terminal, tmp_path):
    """With many cgroups, the daemon reads them seldom. The last reading is 20 s old."""
    made = MadeStore(tmp_path / "store", time.time() - 110)
    with made.live([Load("nginx", 100, cpus=0.5), Vital("cpu_pressure", 200_000),
                    Vital("throttled", 400_000, cgroup=NGINX, step_s=30)]):
        terminal.start(PERFREC, "top", "--store", made.path)
        wanted = "^Live", "^Pressure: CPU 20%", r"nginx.service +40%$"
        first = re.search("vital signs up to .*", terminal.wait_for("vital signs up to", *wanted))[0]
        screen = terminal.wait_until(lambda screen: first not in screen, "later vital signs")
        assert all(re.search(one, screen, re.M) for one in wanted)


def test_a_young_recording_fills_the_bars_and_shows_what_it_lacks(tmp_path, monkeypatch):
    for name, value in ("LINES", "24"), ("COLUMNS", "38"), ("TZ", "UTC"):
        monkeypatch.setenv(name, value)
    made = MadeStore(tmp_path / "store", START)
    made.write(120, [Load("shop", 200, cpus=0.5)], rate_hz=32, gaps=[(41, 47)])
    lines = perfrec("top", made.path).stdout.splitlines()
    assert lines[1:6] == ["   0.50 " + "#" * 30, "   CPUs " + "#" * 30, "      0 " + "#" * 30,
                          "        ----------//---------------===", "        22:13:20              22:15:20"]

    monkeypatch.setenv("COLUMNS", "80")
    for second in 40, 41, 42:
        (made.folder / f"20231114T2213{second}.000000Z.perf.data").write_text("damaged")
    lines = perfrec("top", made.path, "-S", made.at(58.94), "-U", made.at(61.96), status=1).stdout.splitlines()
    assert lines[0].startswith("2023-11-14 22:14:18.9 to 22:14:22 ")
    assert lines[-1] == "2 more notes; --json shows them"


def test_any_terminal_and_any_name(terminal, tmp_path):
    made = MadeStore(tmp_path / "store", START)
    made.write(20, [Load("\x1b[2J\n%s%n\udcff", 7, cgroup="/\x1b]0;x\a.service", stacks={"main;f\x1b[31m": 1}),
                    Load("漢字", 8, cpus=0.5, stacks={"main;" + "関数" * 50: 1}),
                    *(Load("worker", pid, cpus=0.125) for pid in range(20, 40))], rate_hz=32)
    (made.folder / "20231114T221339.000000Z.perf.data").write_text("damaged")
    command = (PERFREC, "top", "--store", made.path)

    terminal.start(*command)
    screen = terminal.wait_for(r"1\.88 +\[15 more\]", "= shown", "^Left out 2023.*: not a perf.data file")
    assert r"7    \x1b[2J\x0a%s%n\xff" in screen and r"\x1b]0;x\x07.service" in screen and "8    漢字" in screen
    assert "perfrec:" not in screen and re.search(r"\x1b\[3\dm", terminal.screen("-e"))
    terminal.press(*["Down"] * 7, "Enter", "End")
    terminal.wait_for("Processes in worker.service: 2.50", "^> .* 39 +worker")
    terminal.press("BSpace", "Home", "Enter")
    screen = terminal.wait_for(r"f\\x1b\[31m", r"(関数)+関?\.\. +漢字$")
    for width, height in (1, 1), (3, 7), (200, 2), (31, 16), (600, 50):
        terminal.resize(width, height)
        terminal.press("?", "x", "j", "k")
    terminal.wait_until(lambda screen: len(screen.splitlines()) == 50 and "関数" * 50 in screen, "a large screen")
    terminal.resize(40, 8)
    terminal.wait_until(lambda screen: screen.splitlines()[7:] == ["? keys  q quit"], "a small screen")
    terminal.resize(80, 24)
    terminal.press("q")
    terminal.wait_for_prompt()

    terminal.start("env", "NO_COLOR=1", "LC_ALL=C", *command)
    assert terminal.wait_for(r"8    \\xe6\\xbc\\xa2", "###").isascii()
    assert not re.search(r"\x1b\[(\d+;)*[349][0-8]", terminal.screen("-e"))
    terminal.press("q")
    for kind in "dumb", "no-such-terminal":
        terminal.wait_for_prompt()
        terminal.start("env", f"TERM={kind}", *command)
        terminal.wait_for("worker.service", rf"'{kind}' cannot show a live screen")


def test_leaves_the_terminal_as_it_was(store, terminal):
    def state():
        return (run("stty", "-g", "-F", terminal.variable("pane_tty")).stdout, terminal.variable("alternate_on"),
                terminal.variable("cursor_flag"))

    def is_gone(pid):
        return not Path("/proc", str(pid), "fd/0").is_symlink()

    # A shell's own line editing would set the modes anew.
    terminal.start("exec", "env", "PS1=ready$ ", "dash")
    terminal.wait_until(lambda screen: screen.strip() == "ready$", "the other shell")
    before = state()
    for end in "q", "C-c", "C-z", signal.SIGTERM:
        terminal.start(PERFREC, "top", "--store", store.path)
        terminal.wait_for("q quit")
        pid = terminal.job_pid()
        assert state() != before
        if end == "C-z":
            terminal.press(end)
            terminal.wait_for("Stopped")
            assert state() == before
            terminal.start("fg")
            terminal.wait_for("q quit")
            terminal.press("Down")
            terminal.wait_for("^> .*nginx.service")
        if end == signal.SIGTERM:
            os.kill(pid, end)
        else:
            terminal.press("C-c" if end == "C-c" else "q")
        terminal.wait_for_prompt()
        assert state() == before

    # In a session of its own it gets no SIGHUP.
    terminal.start("setsid", "--fork", "--wait", PERFREC, "top", "--store", store.path, "--until", store.at(50))
    terminal.wait_for("q quit")
    pid = int(run("pgrep", "--parent", terminal.job_pid()).stdout)
    terminal.tmux("kill-server")
    wait_until(lambda: is_gone(pid), "top to notice")


def read_bytes(pid):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def test_follows_an_open_file_without_reading_it_again(terminal, tmp_path):
    made = MadeStore(tmp_path / "store", time.time() - 200)
    stacks = {f"main;f{number % 40};g{number}": 1 for number in range(400)}
    loads = [Load("busy", 1, cpus=8, noisy=True, stacks=stacks), Load("even", 2, stacks={"main;a": 1, "main;b": 2})]
    with made.live(loads, file_s=3600):
        terminal.start(PERFREC, "top", "--store", made.path, "--last", "3s")
        terminal.wait_for("^Live", r"1\.00 +2 +even")
        terminal.press("End", "Enter")
        # The bars are those of all processes until the file has been read for this one's.
        terminal.wait_for("Functions in 2 even", r"^ +1\.\d\d .*█")
        pid = terminal.job_pid()
        before = read_bytes(pid)
        for _ in range(2):
            assert rows(next_refresh(terminal)) == {"b even": [0.67] * 2, "a even": [0.33] * 2, "main even": [0, 1]}
        assert read_bytes(pid) - before < made.files()[0].stat().st_size
    terminal.wait_for("^Nothing is being recorded")


@pytest.mark.extended
def test_follows_a_daemon(secluded, background, terminal):
    recorder = secluded()
    first = background(SPIN, 120_000).pid
    terminal.start(PERFREC, "top", "--store", recorder.store, "--last", "2s", "--comm", "spin", "--comm", "python3")
    terminal.wait_for("^Live", rf" {first} +spin")
    choose(terminal, str(first), f"{first} spin")
    terminal.press("Enter")
    terminal.wait_for(rf"Functions in {first} spin", r" main +spin")
    terminal.press("BSpace", "BSpace")

    # The selection stays on its row when another passes it, and when its own samples have gone.
    recorder.rotate()
    os.kill(first, signal.SIGSTOP)
    second = background("/usr/bin/python3", "-c", LIGHT_LOAD).pid
    terminal.wait_for(rf" {second} +python3\n(.*\n)*> +0\.00 +{first} +spin")

    # What is written late turns up in the time that was shown without it.
    terminal.press("+", "+")
    with recorder.frozen():
        terminal.wait_for(r"\(10 s\)", "^Nothing has been written for")
        next_refresh(terminal)

    def agrees_with_report(screen):
        since = calendar.timegm(time.strptime(re.search(r"(\S+ \S+) to ", screen)[1], "%Y-%m-%d %H:%M:%S"))
        report = perfrec_json("report", recorder.store, "-S", f"@{since}", "-U", f"@{since + 10}", "-p", second)
        cpus = report["events"][0]["period"] / report["recorded_ns"]
        return rows(screen).get(f"{second} python3") == pytest.approx([cpus], abs=0.006)

    terminal.wait_until(lambda screen: "written for" not in screen, "the daemon to write")
    assert any(agrees_with_report(next_refresh(terminal)) for _ in range(2))

    os.kill(second, signal.SIGKILL)
    os.kill(first, signal.SIGCONT)
    recorder.stop()
    terminal.wait_for("^Nothing is being recorded")
    for file in recorder.files():
        file.unlink()
    secluded(store=recorder.store)
    terminal.wait_for("^Live", rf"^> +(?!0\.00)\S+ +{first} +spin")
    pid = terminal.job_pid()
    assert not [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if "perf.data (deleted)" in os.path.realpath(fd)]


@pytest.mark.extended
def test_a_real_process_that_grows_and_then_stalls(secluded, background):
    recorder = secluded()
    script = "import sys\nkept = [(sum(range(10**6)), b'x' * (4 << 20)) for _ in range(40)]\nsys.stdin.read()"
    pid = background("/usr/bin/python3", "-c", script).pid
    selection = "--store", recorder.store, "--last", "5min", "--pid", pid

    def has_grown():
        top = perfrec_json("top", *selection)
        return top["vitals_end"] == top["end"] and any(
            one["pid"] == pid and one.get("vitals", {}).get("growth_bytes", 0) > 128 * MIB
            for unit in top["units"] for one in unit["processes"])

    wait_until(has_grown, "top to show the growth")
    wait_until(lambda: run(PERFREC, "report", *selection, "--time", "off-cpu", check=False).returncode == 0,
               "the stall")
    timeline = page_data(*selection, "--time", "off-cpu")["timeline"]
    assert "available-memory" in [row["kind"] for row in timeline["vitals"]]
