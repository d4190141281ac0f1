"""Compilers act on a recording that was made with the default settings, by the steps of docs/pgo.md."""

import re

import pytest

from judge import fetched
from support.cli import perfrec
from support.go import SOURCES, Go
from support.machine import run

pytestmark = pytest.mark.extended


def line_of(source, comment):
    [number] = (n for n, line in enumerate((SOURCES / source).read_text().splitlines(), 1) if comment in line[-20:])
    return number


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    return Go(fetched("new-go", "go", "conda-forge"), tmp_path_factory.mktemp("go-cache"))


def test_go_inlines_and_devirtualizes(go, daemon, cgroup, tmp_path):
    def improved_lines(remarks):
        return {int(line) for line in re.findall(r":(\d+):\d+: (?:inlining call to scramble|PGO devirt)", remarks)}

    whole, stripped = tmp_path / "whole", tmp_path / "stripped"
    assert not improved_lines(go.build("tuned.go", whole, "-gcflags=-m"))
    go.build("tuned.go", stripped, "-ldflags=-s -w")
    recorder = daemon("-G", cgroup.path)
    for program in whole, stripped:
        run(*cgroup.wrap(program))
    recorder.stop()

    hot_lines = {line_of("tuned.go", "hot call"), line_of("tuned.go", "hot method")}
    for program in whole, stripped:
        program.unlink()
        perfrec("export", "--format", "pprof", "--comm", program.name, "-o", f"{program}.pgo", recorder.store)
    remarks = go.build("tuned.go", tmp_path / "tuned", f"-pgo={stripped}.pgo", "-gcflags=-m")
    assert improved_lines(remarks) == hot_lines
    # Only this package is compiled again, since the runtime takes seconds.
    remarks = go.build("tuned.go", tmp_path / "tuned", f"-gcflags=-m -pgoprofile={whole}.pgo")
    assert improved_lines(remarks) == hot_lines


def test_clang_inlines(daemon, cgroup, tmp_path):
    def inlined_lines(*flags):
        remarks = run("clang", "-O2", "-gdwarf-4", "-fdebug-info-for-profiling", "-Rpass=inline", *flags,
                      "-o", program, SOURCES / "tuned.c").stderr
        return {int(line) for line in re.findall(r":(\d+):\d+: remark: 'scramble' inlined", remarks)}

    program, deployed = tmp_path / "tuned", tmp_path / "deployed/tuned"
    assert not inlined_lines()
    deployed.parent.mkdir()
    run("strip", "-o", deployed, program)
    recorder = daemon("-G", cgroup.path)
    run(*cgroup.wrap(deployed, 70_000_000))
    recorder.stop()

    data, profile = tmp_path / "tuned.data", tmp_path / "tuned.prof"
    perfrec("dump", "--comm", "tuned", "-o", data, recorder.store)
    run("create_llvm_prof", f"--binary={program}", f"--profile={data}", "--use_lbr=false", f"--out={profile}")
    assert inlined_lines(f"-fprofile-sample-use={profile}") == {line_of("tuned.c", "hot call")}
