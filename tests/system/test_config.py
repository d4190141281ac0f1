"""Configuration files: what they mean, how they combine, and how they are refused."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from support.machine import BUILD, PATIENCE_S, run
from support.perf import PerfFile
from support.recorders import PERFRECD

CONF = BUILD.parent / "conf"
CLEAN = """[daemon]
cpu-budget = 0.5%
keep-free = 2G
[recording web]
event = cpu-clock
call-graph = none
rotate = 90s
keep = 3G
label = note=two words
"""
MEANING = """daemon
  output: /var/lib/perfrecd
  memory-limit: auto
  cpu-budget: 0.5%
  keep-free: 2 GiB
  symbols: tables
  symbol-file-size: 256 MiB
  runtimes: yes
  max-captures: 4
  captures-per-minute: 60
  capture-duration: 1 h
  capture-freq: 25000
  capture-size: 1 GiB
  capture-stacks: root
recording web
  event: cpu-clock
  call-graph: none
  rotate: 1.5 min, 64 MiB
  keep: 7 d, 3 GiB
  label: note=two words
"""


@pytest.fixture
def check(tmp_path):
    def check(text, *flags, drop_ins=()):
        (tmp_path / "main.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "conf.d").mkdir(exist_ok=True)
        for name, content in dict(drop_ins).items():
            (tmp_path / "conf.d" / name).write_text(content)
        return run(PERFRECD, "--check", "--config", tmp_path / "main.conf", *flags, check=False)

    return check


def shown(result):
    """The lines of each part of what --check prints."""
    assert result.returncode == 0, result.stderr
    parts = (part.split("\n  ") for part in re.split(r"\n(?! )", result.stdout.strip()))
    return {title.removeprefix("recording "): lines for title, *lines in parts}


def values(pattern):
    return re.sub(r" = (.*)", pattern, CLEAN)


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no-final-newline": CLEAN.strip(),
    "indented": CLEAN.replace("\n", " \n\t  "),
    "upper-case": re.sub(r"(?m)^\[?[a-z-]+", lambda word: word[0].upper(), CLEAN),
    "underscores": re.sub(r"(?m)^(\w+)-", r"\1_", CLEAN),
    "tight": values(r"=\1"),
    "colons": values(r": \1"),
    "quotes": values(r' = "\1" # why'),
    "single-quotes": values(r" = '\1'"),
    "typographic-quotes": values(" = \u201c\\1\u201d"),
    "inner-quotes": CLEAN.replace("two words", '"two words"').replace("web", '"web"'),
    "non-breaking-spaces": CLEAN.replace(" ", "\u00a0"),
    "hash-comments": CLEAN.replace("\n", "  # it's so\n"),
    "semicolon-comments": CLEAN.replace("\n", " ; a = b\n"),
    "long-lines": "#" + "x" * 65000 + " freq = 1\n" + values(" =" + " " * 60000 + r"\1"),
    "units": CLEAN.replace("2G", "2 GB").replace("3G", "3GiB").replace("90s", "1min30s").replace("%", " %"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_means_the_same_however_it_is_saved(check, form):
    result = check(FORMS[form])

    assert (result.stdout, result.stderr) == (MEANING, "")


@pytest.mark.parametrize("text, line, named", [
    (CLEAN.encode("utf-16"), 1, "UTF-16"),
    (CLEAN.encode("utf-16-be"), 1, "UTF-16"),
    (CLEAN.lstrip().encode("utf-16-le"), 1, "UTF-16"),
    ("[daemon]\nlabel = a=b\0c", 2, "NUL"),
    ("[recording a]\nfreq = 99\u200b", 2, "outside ASCII"),
    ("[recording a]\ncolour = red", 2, "unknown key 'colour' in [recording a]; see perfrecd.conf(5)"),
    (b"[daemon]\n#" + b"x" * 65536, 2, "65536"),
    (b"[daemon]\n" * 16385, 16385, "16384"),
    ("freq = 9", 1, "'freq' stands before"),
    ("[deamon]", 1, "[daemon]?"),
    ("[daemon", 1, "lacks its ]"),
    ("[daemon] output = /x", 1, "only a comment"),
    ("[recording]", 1, "needs a name"),
    ("[recording a/b]", 1, "'a/b'"),
    ("[recording ..]", 1, "'..'"),
    ("[recording Symbols]", 1, "reserved"),
    (f"[recording {'n' * 65}]", 1, "up to 64"),
    ("".join(f"[recording r{i}]\n" for i in range(65)), 65, "at most 64"),
    ("[daemon]\r\n\r\ncpu-buget = 1%", 3, "'cpu-budget'?"),
    ("[daemon]\nfreq = 9", 2, "belongs in a [recording"),
    ("[daemon]\ncpu-budget = 1", 2, "cpu-budget: '1'"),
    ("[daemon]\ncpu-budget = 0%", 2, "write none"),
    ("[daemon]\nkeep-free = 101%", 2, "keep-free: '101%'"),
    ("[daemon]\nmemory-limit = 64", 2, "with a unit"),
    ("[daemon]\noutput = ~/x", 2, "absolute"),
    ("[recording a]\nrotat = 1s", 2, "'rotate'?"),
    ("[recording a]\nfrequency = 1", 2, "'freq'?"),
    ("[recording a]\nidle", 2, "KEY = VALUE"),
    ("[recording a]\nkeep = 5m", 2, "min or M"),
    ('[recording a]\nlabel = "a=b', 2, "label: the quote"),
    ("[recording a]\nevent = cs, \\\n faults", 2, "backslash"),
    ("[recording a]\nfreq = 9\ncount = 9", 3, "exclude each other"),
    ("[recording a]\nevent = cs\nevent = cpu-clok\nfreq = 9\nfreq =", 3, "cpu-clock"),
    ("[recording a]\nevent = sched:sched_swich", 2, "sched_switch"),
    ("\n[recording a]\ncpu = 8191", 2, "no CPU 8191"),
], ids=lambda value: repr(value)[:30])
def test_a_mistake_is_named_with_file_and_line(check, text, line, named):
    result = check(text)

    assert result.returncode == 2
    assert f"main.conf:{line}: " in result.stderr and named in result.stderr


def test_quotes_protect_comment_signs(check):
    labels = shown(check('[daemon]\nlabel = "a=x # y"\nlabel = b="x ; y" # z\nlabel = c=#1'))["default"][2:]

    assert labels == ["label: a=x # y", "label: b=x ; y", "label: c=#1"]


def test_drop_ins_amend_in_order_and_backups_are_ignored(check):
    main = "[daemon]\ncpu-budget = none\n[recording a]\nevent = cs\ncount = 5\n[recording b]"
    parts = shown(check(main, drop_ins={
        "20.conf": "[daemon]\ncpu-budget =\n[recording A]\nevent = faults\nkeep = infinity\nkeep = 2d",
        "10.conf": "[recording a]\nevent =\nevent = cpu-clock\nfreq = 7\nkeep = 1d\n[recording b]\nenabled = no",
        **dict.fromkeys(["10.conf~", ".#10.conf", "#10.conf#", "10.conf.dpkg-old", ".10.conf.swp"], "junk"),
    }))

    assert list(parts) == ["daemon", "a"] and "cpu-budget: 1%" in parts["daemon"]
    assert parts["a"] == ["event: cpu-clock", "event: faults", "freq: 7",
                          "rotate: 1 min, 64 MiB", "keep: 2 d, any size"]


def test_flags_come_last_and_labels_reach_every_recording(check):
    parts = shown(check("[recording a]\nlabel = x=own\nlabel = y=own\n[recording default]\nfreq = 9\n"
                        "[daemon]\nlabel = x=all\nmemory-limit = 1G",
                        "-c", "1000", "--label", "y=flag", "--memory-limit", "8M", "-o", "/elsewhere"))

    assert parts["daemon"][:2] == ["output: /elsewhere", "memory-limit: 8 MiB"]
    assert parts["a"][2:] == ["label: x=own", "label: y=flag"]
    assert parts["default"][0] == "count: 1000"
    assert parts["default"][3:] == ["label: x=all", "label: y=flag"]


def test_check_shows_every_key_of_the_daemon(check):
    settings = {"output": "/store", "socket": "/socket", "memory-limit": "8 MiB", "cpu-budget": "none",
                "keep-free": "3%", "symbols": "dwarf", "symbol-file-size": "9 MiB", "runtimes": "no",
                "max-captures": "2", "captures-per-minute": "7", "capture-duration": "5 min", "capture-freq": "999",
                "capture-size": "6 MiB", "capture-stacks": "all"}
    flags = run(PERFRECD, "--help").stdout.split("The daemon:")[1].split("\n\n")[0]
    assert list(settings) == re.findall(r"(?m)^.{6}--([a-z-]+)", flags)

    parts = shown(check("[daemon]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())))
    assert parts["daemon"] == [f"{key}: {value}" for key, value in settings.items()]


def test_words_among_the_values_may_be_in_any_case(check):
    parts = shown(check("[daemon]\nmemory-limit = Auto\nsymbols = DWARF\ncapture-stacks = All\n[recording a]\n"
                        "call-graph = DWARF\nfreq = MAX\nidle = Yes\nside-band = All\ncompress = None"))
    assert "symbols: dwarf" in parts["daemon"] and "call-graph: DWARF" in parts["a"]


def test_default_is_recorded_only_if_nothing_is_configured(check):
    assert list(shown(check(""))) == ["daemon", "default"]
    assert list(shown(check("[recording default]\nenabled = no"))) == ["daemon"]


@pytest.mark.parametrize("flags, recording", [([], "system"), (["--output", "/elsewhere"], "default")])
def test_the_system_file_is_read_unless_output_is_given(flags, recording):
    path = Path(re.search(r"/\S+/perfrecd\.conf", run(PERFRECD, "--help").stdout)[0])
    script = 'mount -t tmpfs none "$1" && mkdir "$2" && echo "[recording system]" >"$3" && shift 3 && exec "$@"'
    result = run("unshare", "-m", "sh", "-c", script, "sh", path.parents[1], path.parent, path,
                 PERFRECD, "--check", *flags)

    assert list(shown(result)) == ["daemon", recording]


def test_a_missing_file_is_refused(tmp_path):
    result = run(PERFRECD, "--config", tmp_path / "absent.conf", check=False)

    assert result.returncode == 2 and "absent.conf: No such file" in result.stderr


def test_check_without_privileges_says_what_it_could_not_check(tmp_path):
    (tmp_path / "main.conf").write_text("[recording a]\nevent = sched:sched_switch")
    tmp_path.chmod(0o755)
    hide_tracefs = 'mount -t tmpfs -o mode=0700 none /sys/kernel && exec "$@"'

    # Through a descriptor, since other users may be unable to reach the checkout.
    with open(PERFRECD, "rb") as program:
        result = subprocess.run(
            ["unshare", "-m", "sh", "-c", hide_tracefs, "sh", "setpriv", "--reuid=65534", "--regid=65534",
             "--clear-groups", f"/proc/self/fd/{program.fileno()}", "--check", "--config", "main.conf"],
            cwd=tmp_path, pass_fds=[program.fileno()], capture_output=True, text=True, timeout=PATIENCE_S)

    assert "a" in shown(result) and "Not checked: main.conf:2: " in result.stderr


@pytest.mark.parametrize("path", sorted(CONF.rglob("*.conf")), ids=os.path.basename)
def test_shipped_files_are_valid(path):
    result = run(PERFRECD, "--check", "--config", path)

    assert "recording " in result.stdout and result.stderr == ""


def test_the_commented_keys_are_the_defaults(check):
    text = (CONF / "perfrecd.conf").read_text()
    plain, uncommented = shown(check(text)), shown(check(re.sub(r"(?m)^#(?=\w)", "", text)))

    assert plain["daemon"] == uncommented["daemon"] and plain["default"] == uncommented["default"][-2:]


def test_each_configured_recording_gets_its_files(daemon, tmp_path):
    (tmp_path / "main.conf").write_text("[recording default]\nevent = cpu-clock\ncall-graph = fp\n"
                                        "[recording two]\nevent = page-faults")
    daemon("--config", tmp_path / "main.conf", store=tmp_path / "store").stop()

    recorded = {path.parent.name: list(PerfFile(path).events()) for path in tmp_path.glob("store/*/*.perf.data")}
    assert set(recorded) == {"default", "two"}
    assert "cpu-clock" in recorded["default"] and "page-faults" in recorded["two"]
