"""What the released commit stored and documented still works. Its own programs are built to make the store."""

import json
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from judge import TIMER, build_id, samples_in
from support.bundle import stored_ids
from support.bundle import Bundle
from support.cli import PERFREC, folded, perfrec, perfrec_json
from support.machine import BUILD, Cgroup, run, words
from support.made_store import Load, MadeStore
from support.recorders import PERFRECD, Daemon
from support.shipper import Site
from support.workloads import OLD_SHOP, WORKLOADS

pytestmark = pytest.mark.extended

RELEASED = "009ff97ce8631a8f607ec2340cf64e82bbac9a90"


@pytest.fixture(scope="module")
def released():
    """Its tree, with a build in it."""
    tree = BUILD / f"released-{RELEASED[:12]}"
    if not (tree / "build/build.ninja").exists():
        tree.mkdir(exist_ok=True)
        run("git", "-c", "safe.directory=*", "-C", BUILD.parent, "archive", "-o", tree / "tar", RELEASED)
        run("tar", "--extract", "--file", tree / "tar", "--directory", tree)
        run("meson", "setup", tree / "build", tree, "-Dtests=disabled", "-Dbuildtype=plain")
    subprocess.run(["ninja", "--quiet", "-C", tree / "build", "perfrecd", "perfrecd-elf", "perfrec"], check=True)
    return tree


class Store:
    """A closed file, one that a kill left open, a trigger's, symbols and JIT names, whose programs are gone."""

    def __init__(self, released, folder):
        self.perfrec, self.site = released / "build/perfrec", Site(folder)
        self.path, self.bundle = self.site.store, folder / "old.tar.zst"
        (folder / "tmp").mkdir()
        (folder / "conf").write_text("[trigger now]\nbefore = 1min\nafter = 100ms\n")
        shop, socket = shutil.copy(OLD_SHOP, folder / "shop"), ("--socket", folder / "control")

        with closing(Cgroup(suffix=".service")) as cgroup, closing(Daemon(
                self.path, *TIMER, "-G", cgroup.path, "--config", folder / "conf", *socket,
                program=released / "build/perfrecd")) as daemon:
            run(*cgroup.wrap(shop, 200, 100))
            self.run_jit(cgroup, folder, daemon)
            run(self.perfrec, *socket, "trigger", "now", "--wait")
            daemon.rotate()
            run(*cgroup.wrap(shop, 50, 100))
            daemon.wait_until(lambda: build_id(shop) in stored_ids(self.path / "symbols"), "the symbols")
            run(self.perfrec, *socket, "dump", "--bundle", "-o", self.bundle)
            self.unit = cgroup.folder.name
        os.remove(shop)
        run(self.perfrec, *self.site.command, "--once")

    @staticmethod
    def run_jit(cgroup, folder, daemon):
        """As pid 1 of a namespace, whose /tmp is a folder of ours."""
        shutil.copy(WORKLOADS / "jit", folder / "tmp")
        command = cgroup.wrap("unshare", "--mount", "--pid", "--fork", "sh", "-c",
                              'mount --bind "$0" /tmp && exec /tmp/jit', folder / "tmp")
        with subprocess.Popen(words(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jit:
            def do(step):
                print(step, file=jit.stdin, flush=True)
                assert jit.stdout.readline() == "ok\n"

            def is_stored():
                do("run 0")
                return any(b"generated" in path.read_bytes() for path in daemon.store.glob("symbols/*/*/*/jit"))

            assert jit.stdout.readline() == "ok\n"
            do("map 0 generated")
            daemon.wait_until(is_stored, "the JIT's names")

    def folded_by_release(self, *inputs):
        lines = run(self.perfrec, "export", "--format", "folded", *inputs).stdout.splitlines()
        return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)}


@pytest.fixture(scope="module")
def store(released, tmp_path_factory):
    return Store(released, tmp_path_factory.mktemp("released"))


def own_names():
    """Those of stripped code have become better since, so they count only as frames."""
    return {"shop", "jit", "generated", *run("nm", "--just-symbols", OLD_SHOP, WORKLOADS / "jit").stdout.split()}


def own_frames(stacks):
    own, counts = own_names(), Counter()
    for stack, count in stacks.items():
        counts[tuple(frame if frame in own else "" for frame in stack.split(";"))] += count
    return counts


def own_rows(text):
    """A row's id is a hash of its names."""
    own, counts = own_names(), Counter()
    for row in map(json.loads, text.splitlines()):
        row |= {"id": "", "stack": [name if name in own else "" for name in row["stack"]]}
        if row["function"] not in own and row["binary"] != "[kernel.kallsyms]":
            row["function"] = ""
        amounts = {key: row.pop(key) for key in ("samples", "period")}
        counts.update({(json.dumps(row), key): amount for key, amount in amounts.items()})
    return counts


@pytest.mark.parametrize("part", ["store", "trigger", "bundle", "bucket"])
def test_it_gives_the_same_stacks(store, part):
    path = {"store": store.path, "trigger": store.path / "captures/now", "bundle": store.bundle,
            "bucket": store.site.bucket}[part]
    stacks = folded(path)

    assert own_frames(stacks) == own_frames(store.folded_by_release(path))
    assert any(stack.endswith(";main;parse") for stack in stacks) and any("generated" in stack for stack in stacks)


def test_timeline_and_top_read_it(store, tmp_path):
    """A dump of it has a summary, and says the same."""
    assert not any(b"summary_bytes" in path.read_bytes() for path in store.path.glob("default/*"))
    perfrec("dump", store.path, "-o", tmp_path / "dump.data")
    old, new = (perfrec_json("timeline", path) for path in (store.path, tmp_path / "dump.data"))
    cpu_ns = {group["name"]: group["total"]["period"] for group in
              perfrec_json("report", store.path, "--group-by", "process")["events"][0]["groups"]}

    assert {"shop", "jit"} <= {series["name"] for series in old["series"]}
    for timeline in old, new:
        [shop] = (series for series in timeline["series"] if series["name"] == "shop")
        assert shop["cpus"] == pytest.approx(cpu_ns["shop"] / timeline["recorded_ns"], abs=1e-3)
    [unit] = perfrec_json("top", store.path, "--since", "-1h")["units"]
    assert unit["name"] == store.unit and {"shop", "jit"} <= {process["name"] for process in unit["processes"]}


def test_its_programs_read_files_with_a_summary(store, tmp_path):
    made = MadeStore(tmp_path / "store", start=time.time() - 600)
    made.write(20, [Load("shop", 100)], file_s=10)

    assert run(store.perfrec, "verify", *made.files()).stdout.count("OK, closed, 990 samples") == 2
    assert sum(store.folded_by_release(made.path, "--since", made.at(5), "--until", made.at(15)).values()) == 990


def test_a_new_bundle_of_it_gives_perf_the_jit_names(store, tmp_path):
    perfrec("dump", "--bundle", store.bundle, "-o", tmp_path / "new.tar.zst")
    samples = Bundle(tmp_path / "new.tar.zst", tmp_path / "new").samples("stack")
    assert ("generated", "[jit]") in {frame for sample in samples for frame in sample.stack}


def test_it_gives_the_same_rows(store):
    [path] = store.path.glob("default/*.perf.data")
    rows = perfrec("export", "--format", "rows", path).stdout
    assert own_rows(rows) == own_rows(run(store.perfrec, "export", "--format", "rows", path).stdout)
    assert {json.loads(row)["unit"] for row in rows.splitlines()} == {store.unit}


def test_the_daemon_and_the_shipper_carry_on_from_it(store, daemon, cgroup, tmp_path):
    site = Site(tmp_path)
    for old, new in ((store.path, site.store), (store.site.state, site.state)):
        run("cp", "--archive", old, new)
    stacks, shipped = folded(site.store), store.site.arrived()
    closed = {path: path.read_bytes() for path in site.store.glob("**/*.perf.data")}
    [left_open] = site.store.glob("default/*.open")

    daemon("-G", cgroup.path, store=site.store).stop()
    assert {path: path.read_bytes() for path in closed} == closed and not left_open.exists()
    assert folded(site.store) == stacks
    files = sorted(site.store.glob("default/*.perf.data"))
    perfrec("verify", *files)
    assert len(samples_in(files)) == sum(stacks.values()) == sum(perfrec_json("info", f)["samples"] for f in files)

    # The shipper's state is for one remote, so the copy goes on sending to that.
    marked = list(store.site.bucket.glob("date=*/**/*.perf.data"))
    for path in marked:
        os.utime(path, (1, 1))
    perfrec(*site.command, "--remote", store.site.bucket, "--once")
    added = set(store.site.arrived()) - set(shipped)
    assert {Path(name).name for name in added if name.startswith("date=")} == {path.name for path in files[1:]}
    assert [path.stat().st_mtime for path in marked] == [1, 1]


def examples_of(tree):
    shipped = (tree / "conf/perfrecd.conf").read_text()
    examples = {"shipped": shipped, "every default": re.sub(r"(?m)^#(?=[a-z-]+ = )", "", shipped)}
    examples |= {path.name: path.read_text() for path in tree.glob("conf/examples/*.conf")}
    for page in tree.glob("docs/*.md"):
        blocks = re.findall(r"(?s)```ini\n(.*?)```", page.read_text())
        examples |= {f"{page.name} {i}": block for i, block in enumerate(blocks) if "[Unit]" not in block}
    return examples


@pytest.mark.alone
def test_its_configuration_examples_run(released, daemon, tmp_path):
    examples = examples_of(released)
    assert len(examples) == 10

    for number, (name, text) in enumerate(examples.items()):
        folder = tmp_path / str(number)
        (folder / "conf.d").mkdir(parents=True)
        config, socket = shutil.copy(released / "conf/perfrecd.conf", folder), ("--socket", folder / "control")
        (folder / "conf.d/example.conf").write_text(text)

        meanings = [run(program, "--check", "--config", config).stdout
                    for program in (PERFRECD, released / "build/perfrecd")]
        new_defaults = re.compile(r"(?m)^  event: (cycles|cpu-clock).*\n(  note: .*\n)?|^  runtimes: yes\n")
        assert new_defaults.sub("", meanings[0]) == new_defaults.sub("", meanings[1]), name
        names = {"default", *re.findall(r"\[recording (.*)]", text)}
        sparing = "".join(f"[recording {one}]\ncall-graph = fp\n" for one in names)
        (folder / "conf.d/sparing.conf").write_text(sparing)
        recorder = daemon("--config", config, *socket)
        status = json.loads(run(PERFREC, *socket, "status", "--json", check=False).stdout)
        assert {one["name"] for one in status["recordings"]} == names
        assert all(one["state"] in ("running", "waiting") for one in status["recordings"]), (name, status)
        perfrec("verify", *recorder.stop())
