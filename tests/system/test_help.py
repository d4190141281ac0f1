"""The installed completion and manual keep up with --help."""

import re

import pytest

from support.cli import PERFREC, perfrec
from support.machine import run
from support.recorders import PERFRECD
from test_install import install

COMPLETE = """
source "$0"; cd "$1"; shift
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
read -r _ _ function _ < <(complete -p "${1##*/}")
"$function" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("root"))


@pytest.fixture
def complete(prefix, tmp_path):
    (tmp_path / "a file").touch()
    (tmp_path / "a-folder").mkdir()

    def complete(program, *words):
        script = prefix / "share/bash-completion/completions" / program.name
        result = run("bash", "-c", COMPLETE, script, tmp_path, program, *words)
        assert not result.stderr
        return set(result.stdout.splitlines()) - {""}
    return complete


def verbs():
    found = re.findall(r"^  ([a-z-]+) ", perfrec("--help").stdout.split("Verbs")[1], re.M)
    assert "info" in found
    return found


def flags_of(*command):
    return set(re.findall(r"^ +(?:-\w, )?(--[a-z0-9-]+)", run(*command, "--help").stdout, re.M))


@pytest.mark.extended
def test_every_verb_and_flag_is_completed(complete):
    assert complete(PERFREC, "") == set(verbs())
    for command in [[PERFRECD], [PERFREC], *([PERFREC, verb] for verb in verbs())]:
        assert complete(*command, "--") == flags_of(*command) | {"--help", "--version"}


@pytest.mark.parametrize("words, offers", [
    ([PERFREC, "--store", "info", "veri"], {"verify"}),
    ([PERFREC, "--store", "=", "x", "info", "--j"], {"--json"}),
    ([PERFREC, "--store", "a"], {"a-folder"}),
    ([PERFREC, "--store", "=", "a"], {"a-folder"}),
    ([PERFREC, "info", "--json", "a"], {"a file", "a-folder"}),
    ([PERFREC, "unknown", ""], set()),
    ([PERFRECD, "-o", ""], {"a-folder"}),
    ([PERFRECD, "--side-band", "="], {"needed", "all"}),
    ([PERFRECD, "-F", ""], set()),
    ([PERFRECD, ""], set()),
])
def test_values_are_completed(complete, words, offers):
    assert complete(*words) == offers


def test_the_manual_has_every_verb_and_flag(prefix):
    page = re.sub(r"\\f[BIRP]|\\&", "", (prefix / "share/man/man1/perfrec.1").read_text()).replace("\\-", "-")
    headings = {verb for line in re.findall(r"^\.SS (.*)", page, re.M) for verb in re.findall(r"[a-z-]+", line)}
    entries = set(re.findall(r"^([a-z-]+).*\n\.RS", page, re.M))
    flags = flags_of(PERFREC).union(*(flags_of(PERFREC, verb) for verb in verbs()))

    assert set(verbs()) - headings - entries == set()
    assert flags - set(re.findall(r"--[a-z0-9-]+", page)) == set()
