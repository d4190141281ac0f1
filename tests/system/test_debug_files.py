"""Where the daemon and perfrec find debug files, and which they refuse."""

import functools
import http.server
import os
import re
import shutil
import socket
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from judge import recorded_by_perf
from support.cli import PERFREC, folded, perfrec
from support.debuginfo import build_id_of, code_addresses, write_samples
from support.machine import Cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import ALPHA, MARKS, Actor

SOURCE = """
static __attribute__((noinline)) void busy(void) { for (volatile int i = 0; i < 50000000; i++); }
int main(void) { busy(); }
"""
# By the name of a program in /usr/lib/apps: its debug file below /usr/lib, and whether it links to that.
PLACES = {
    "beside": ("apps/other.dbg", True),
    "hidden": ("apps/.debug/other.dbg2", True),
    "global": ("debug/usr/lib/apps/other.dbg3", True),
    "unmerged": ("debug/lib/apps/other.dbg4", True),
    "by-id": ("debug/.build-id/{id[0]}/{id[1]}.debug", False),
    "fedora": ("debug/usr/lib/apps/fedora.debug", False),
    "ubuntu": ("debug/usr/lib/apps/ubuntu", False),
    "mixed-up": ("debug/lib/apps/mixed-up", False),
    "yocto": ("apps/.debug/yocto", False),
    "no-id": ("apps/.debug/no-id.debug", True),
}
REFUSED = {
    "other-id": ("apps/other-id.debug", True),
    "no-id-crc": ("apps/no-id-crc.debug", True),
    "no-id-unlinked": ("apps/no-id-unlinked.debug", False),
}


def separate(program, debug_file, links=False, how="--strip-all"):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", program, debug_file)
    run("objcopy", "--strip-debug", program)
    run("objcopy", how, *[f"--add-gnu-debuglink={debug_file}"] * links, program)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A command that runs another with all of the above in its /usr/lib."""
    top = tmp_path_factory.mktemp("lib")
    (top / "apps").mkdir()
    for name, (place, links) in (PLACES | REFUSED).items():
        program, identity = top / "apps" / name, f"{name:.<20}".encode()
        program.write_bytes(Path(ALPHA).read_bytes().replace(bytes.fromhex(build_id_of(ALPHA)), identity))
        if name.startswith("no-id"):
            (top / "name").write_text(name)
            run("objcopy", "--remove-section=.note.gnu.build-id", f"--add-section=.name={top / 'name'}", program)
        debug_file = top / place.format(id=(identity.hex()[:2], identity.hex()[2:]))
        separate(program, debug_file, links)
        if name in ("other-id", "no-id-crc"):
            debug_file.write_bytes(debug_file.read_bytes().replace(identity, identity[::-1]) + b"changed")
        if name == "other-id":
            run("objcopy", "--remove-section=.gnu_debuglink", f"--add-gnu-debuglink={debug_file}", program)
    run("chmod", "-R", "755", top)
    return ("unshare", "--mount", "sh", "-ec",
            'mount -t overlay -o "lowerdir=$0:/usr/lib" none /usr/lib; exec "$@"', top)


@pytest.mark.parametrize("name", PLACES | REFUSED)
def test_perfrec_finds_them(name, installed, tmp_path):
    recording = write_samples(tmp_path / "perf.data", installed[-1] / "apps" / name, code_addresses(ALPHA, 2000),
                              Path("/usr/lib/apps", name))
    stacks = run(*installed, PERFREC, "export", "--format", "folded", recording).stdout
    assert ("work_alpha" in stacks) == (name in PLACES) and ("work_alpha" in stacks or f"{name}+0x" in stacks)


@pytest.mark.parametrize("level", ["tables", "dwarf"])
def test_the_daemon_finds_them(level, installed, secluded, cgroup, tmp_path):
    recorder = secluded(*MARKS, "--symbols", level)
    for name in PLACES | REFUSED:
        with closing(Actor(*cgroup.wrap(*installed, f"/usr/lib/apps/{name}"))) as actor:
            actor.do("mark")
            perfrec("rotate", "--store", recorder.store)
    recorder.stop()

    stacks = folded("--store", recorder.store)
    assert {stack.split(";")[0] for stack in stacks if "work_alpha" in stack} == set(PLACES)
    perfrec("dump", "-o", tmp_path / "all", "--store", recorder.store)
    text = run("perf", "--buildid-dir", recorder.store / "symbols", "script", "-F", "comm,ip,sym", "-i",
               tmp_path / "all").stdout
    assert {sample.split()[0] for sample in text.split("\n\n") if "work_alpha" in sample} == set(PLACES)


def compile_busy(folder, *flags):
    (folder / "busy.c").write_text(SOURCE)
    run("gcc", "-g", "-O1", *flags, "-o", folder / "busy", folder / "busy.c")
    return folder / "busy"


def leaves(*arguments):
    return {stack.split(";")[-1] for stack in folded(*arguments)}


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_file_of_perfs_has_the_names_that_perf_gives(build_id, tmp_path):
    program = compile_busy(tmp_path, f"-Wl,--build-id={build_id}")
    separate(program, tmp_path / ".debug/busy.debug", links=True)
    recording = recorded_by_perf(tmp_path / "perf.data", "-N", "-e", "cpu-clock", program)
    assert "busy" in leaves(recording)
    assert ("busy", "[.] busy") in PerfFile(recording).report("dso", "sym")


def test_a_debug_file_serves_without_its_binary(tmp_path):
    program = compile_busy(tmp_path, "-Wl,--build-id")
    recording = write_samples(tmp_path / "perf.data", program, code_addresses(program, 200))
    expected = folded(recording)
    separate(program, tmp_path / "busy.debug")
    program.unlink()
    assert folded(recording) == expected and "busy" in leaves(recording)


@pytest.fixture(scope="module", params=["--strip-all", "--discard-all"])
def stripped(request, tmp_path_factory):
    """A store with a stripped program that is gone, and its debug file as a server has it."""
    top = tmp_path_factory.mktemp("stripped")
    program = compile_busy(top, "-Wl,--build-id")
    debug_file = top / "served/buildid" / build_id_of(program) / "debuginfo"
    separate(program, debug_file, how=request.param)
    with closing(Cgroup()) as cgroup, closing(Daemon(top / "store", "-G", cgroup.path, "-F", 999)) as daemon:
        run(*cgroup.wrap(program))
        perfrec("rotate", "--store", daemon.store)
        daemon.stop()
    program.unlink()
    return SimpleNamespace(store=daemon.store, program=program, debug_file=debug_file, served=top / "served")


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "names"])
def test_a_debug_file_that_comes_later_names_the_same_samples(whole, stripped, tmp_path):
    store = shutil.copytree(stripped.store, tmp_path / "store")
    for entry in [] if whole else store.glob("symbols/.build-id/*/*/elf"):
        entry.unlink()
        for parked in entry.parent.glob("names"):
            parked.rename(entry.with_name("debug"))
    before = folded("--store", store)
    hottest = max(before, key=before.get)
    assert ";busy+0x" in hottest

    path = shutil.copy(stripped.debug_file, stripped.program.with_suffix(".debug"))
    after = folded("--store", store)
    path.unlink()
    assert [count for stack, count in after.items() if stack.endswith(";main;busy")] == [before[hottest]]


@contextmanager
def serving(folder, monkeypatch, cache):
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://user:secret@127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", asked=asked)
        finally:
            server.shutdown()


def test_debuginfod_is_named_once_and_can_be_refused(stripped, tmp_path, monkeypatch):
    store = ("--store", stripped.store)
    with serving(stripped.served, monkeypatch, tmp_path) as server:
        for verb in (["report"], ["flamegraph", "-o", "-"], ["export", "--format", "folded"]):
            assert "Asking" not in perfrec(*verb, *store, "--no-debuginfod").stderr
        perfrec("dump", *store, "--bundle", "-o", tmp_path / "all.tar.zst")
        assert server.asked == []

        result = perfrec("export", "--format", "folded", *store)
        assert ";main;busy " in result.stdout and server.asked
        assert result.stderr.count(server.url) == 1 and "secret" not in result.stderr
    monkeypatch.setenv("DEBUGINFOD_URLS", "")
    assert "busy" in leaves(*store)


def test_a_silent_server_is_waited_for_once(stripped, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name, value in dict(DEBUGINFOD_URLS=f"http://127.0.0.1:{server.getsockname()[1]}", no_proxy="127.0.0.1",
                                DEBUGINFOD_TIMEOUT="1", DEBUGINFOD_RETRY_LIMIT="0",
                                DEBUGINFOD_CACHE_PATH=str(tmp_path)).items():
            monkeypatch.setenv(name, value)
        result = perfrec("export", "--format", "folded", "--store", stripped.store)
        assert ";busy+0x" in result.stdout and result.stderr.count("no answer in time") == 1

        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()


def test_unwind_rules_may_be_compressed_with_zstd(daemon, cgroup, tmp_path):
    program, source = tmp_path / "secretive", Path(__file__).parents[1] / "workloads/secretive.c"
    run("gcc", "-O2", "-g", "-fno-asynchronous-unwind-tables", "-fno-optimize-sibling-calls", "-D_GNU_SOURCE",
        f"-I{source.parents[2]}/include", "-o", program, source)
    run("objcopy", "--dump-section", f".debug_frame={tmp_path}/padded", program)
    # A section stays as it is unless it shrinks.
    os.truncate(tmp_path / "padded", 4096)
    run("objcopy", "--update-section", f".debug_frame={tmp_path}/padded", program)
    run("objcopy", "--compress-debug-sections=zstd", program)
    assert re.search(r"\.debug_frame .* C ", run("readelf", "--sections", "--wide", program).stdout)
    recorder = daemon(*MARKS, "--call-graph", "unwind", "-G", cgroup.path)
    run(*cgroup.wrap(program, 9, 3, "x"))
    recorder.stop()

    assert {";main;descend;descend;descend;" in stack for stack in folded(recorder.store)} == {True}
