"""perfrec ship, with rclone's local back end."""

import os
import shutil
import signal

import pytest

from judge import TIMER, build_id
from support.bundle import stored_ids
from support.cli import perfrec, perfrec_json
from support.machine import run, wait_until
from support.recorders import PERFRECD
from support.shipper import Site, name
from support.workloads import SPIN

pytestmark = pytest.mark.extended

SECRET = "dummy-secret-4711"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_bucket_alone_gives_names(site, daemon, cgroup, tmp_path):
    program = shutil.copy(SPIN, tmp_path / "spin")
    rename = ["unshare", "--uts", "sh", "-c", 'printf %s "$0" >/proc/sys/kernel/hostname && exec "$@"', "a/b %é"]
    recorder = daemon(*TIMER, "-G", cgroup.path, store=site.store, wrapper=rename)
    run(*cgroup.wrap(program, 200))
    wait_until(lambda: build_id(SPIN) in stored_ids(site.store / "symbols"), "symbols")
    [original] = recorder.stop()
    content = original.read_bytes()
    report = perfrec("export", "--format", "folded", original).stdout
    os.remove(program)
    site.once("--pprof")
    shutil.rmtree(site.store)

    [copy] = site.bucket.glob("date=*/host=a%2Fb%20%25%C3%A9-*/default/*.perf.data")
    assert copy.read_bytes() == content
    assert sorted(perfrec("export", "--format", "folded", site.bucket).stdout.splitlines()) == sorted(
        report.splitlines())
    top = run("go", "tool", "pprof", "-symbolize=none", "-top", "-sample_index=0",
              copy.with_name(copy.name.replace(".perf.data", ".pb.gz"))).stdout
    assert f"Total samples = {perfrec_json('info', copy)['samples']}" in top
    assert "spin_" in top


def test_each_thing_goes_once_and_a_jit_entry_when_it_has_grown(site):
    sent = {"symbols/.build-id/ab/cd/elf": b"elf", "symbols/.build-id/ab/ef/jit": b"jit",
            "symbols/[kernel.kallsyms]/abcd/kallsyms": b"kernel"}
    for path, content in sent.items():
        site.put(path, content)
    for day, path in [(25, f"default/{name(0)}"), (26, f"captures/slow/{name(1, 26)}")]:
        site.put(path, path.encode())
        sent[f"date=2026-12-{day}/{path}"] = path.encode()
    for path in (f"default/{name(2)}.open", "default/notes", f".running-1/{name(3)}"):
        site.put(path, b"private")
    site.once()
    assert site.arrived() == sent

    shutil.rmtree(site.bucket)
    site.put("symbols/.build-id/ab/ef/jit", b"jit, and more")
    with (site.state / "rclone.ledger").open("a") as state:
        state.write("f 0 0 0 default/" + name(0))  # torn by a crash
    site.once()
    assert site.arrived() == {"symbols/.build-id/ab/ef/jit": b"jit, and more"}
    assert [site.status()[key] for key in ("sent_files", "sent_symbols", "backlog_files")] == [2, 4, 0]


def test_a_kill_leaves_no_half_object_and_no_target_waits_for_another(site, own):
    content = os.urandom(8 << 20)
    site.put(f"default/{name(0)}", content)
    shipper = own(site.start("--bandwidth", "16K", "--pprof"))
    wait_until(lambda: site.staged() and site.status("pprof").get("skipped_files") == 1, "half a file")
    assert "Another perfrec ship" in site.once(status=1).stderr
    shipper.kill()
    assert site.arrived() == {}

    site.once()
    assert site.arrived() == {f"date=2026-12-25/default/{name(0)}": content}
    assert (site.staged(), site.status("pprof")) == ([], {})


def test_an_outage_holds_files_behind_their_symbols_and_deletions_are_counted(site, own):
    site.put("symbols/.build-id/ab/cd/elf", b"elf")
    for second in range(2):
        site.put(f"default/{name(second)}", b"data")
    site.bucket.mkdir()
    (site.bucket / "symbols").touch()
    shipper = own(site.start())
    wait_until(lambda: site.status().get("failures"), "a failure")
    assert (site.arrived(), site.status()["backlog_files"], site.status()["backlog_bytes"]) == ({}, 2, 8)

    site.put(f"default/{name(2)}", b"brief")
    for second in (0, 2):
        (site.store / "default" / name(second)).unlink()
    (site.bucket / "symbols").unlink()
    wait_until(lambda: site.status()["success_wall_ns"] and site.status()["deleted_unsent_files"] >= 2, "success")
    shipper.process.send_signal(signal.SIGTERM)

    assert shipper.process.wait() == 0
    assert set(site.arrived()) == {"symbols/.build-id/ab/cd/elf", f"date=2026-12-25/default/{name(1)}"}
    assert [site.status()[key] for key in ("sent_files", "deleted_unsent_files", "error")] == [1, 2, ""]


def test_files_deleted_during_a_batch_count_by_whether_they_arrived(site, tmp_path, monkeypatch):
    for second in range(3):
        site.put(f"default/{name(second)}", b"data")
    (tmp_path / "rclone").write_text(f"""#!/bin/sh
        case $1 in copy) rm {site.store}/default/{name(0)};; move) rm {site.store}/default/{name(1)};; esac
        exec {shutil.which("rclone")} "$@"
        """)
    (tmp_path / "rclone").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    site.once()

    assert set(site.arrived()) == {f"date=2026-12-25/default/{name(second)}" for second in (1, 2)}
    assert (site.status()["sent_files"], site.status()["deleted_unsent_files"]) == (2, 1)


def test_a_symbol_that_missed_its_turn_goes_when_it_is_back(site, tmp_path, monkeypatch):
    stays, leaves = "symbols/.build-id/ab/cd/elf", "symbols/.build-id/ab/ef/elf"
    for path in (stays, leaves):
        site.put(path, b"elf")
    (tmp_path / "rclone").write_text(
        f'#!/bin/sh\nrm -f {site.store / leaves}\nexec {shutil.which("rclone")} "$@"\n')
    (tmp_path / "rclone").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        site.once()
    assert set(site.arrived()) == {stays}

    site.put(leaves, b"elf")
    site.once()
    assert set(site.arrived()) == {stays, leaves}


def test_the_larger_copy_of_a_symbol_stays(site):
    theirs = {"symbols/.build-id/ab/cd/elf": b"elf with DWARF", "symbols/.build-id/ab/ef/elf": b"e"}
    for path, content in theirs.items():
        (site.bucket / path).parent.mkdir(parents=True)
        (site.bucket / path).write_bytes(content)
        site.put(path, b"elf")
    site.once()
    assert site.arrived() == theirs | {"symbols/.build-id/ab/ef/elf": b"elf"}


@pytest.mark.parametrize("refused", ["symbols/.build-id/aa/aa/elf", f"default/{name(0)}"])
def test_what_the_remote_always_refuses_holds_up_nothing_else(site, tmp_path, monkeypatch, refused):
    symbol, file = "symbols/.build-id/ab/cd/elf", f"default/{name(1)}"
    for path in (refused, symbol, file):
        site.put(path, b"data")
        os.utime(site.store / path, (1, 1))
    (tmp_path / "rclone").write_text(f"""#!/bin/sh
        [ $1 = copy ] && grep -qF {refused.removeprefix("symbols/")} "$5" && exit 1
        exec {shutil.which("rclone")} "$@"
        """)
    (tmp_path / "rclone").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        for _ in range(5):
            site.once(status=1)
    assert set(site.arrived()) == {symbol, f"date=2026-12-25/{file}"}

    site.once()
    assert len(site.arrived()) == 3


def test_a_credential_is_used_and_never_shown(site, tmp_path, monkeypatch):
    site.put(f"default/{name(0)}", b"data")
    # rclone quotes a type that it does not know.
    (tmp_path / "rclone.conf").write_text(f"[far]\ntype = {SECRET}\nsecret_access_key = {SECRET}\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    message = site.once("--remote", "far:x", status=1).stderr

    assert "*" * len(SECRET) in message
    assert SECRET not in message + "".join(path.read_text() for path in site.state.iterdir())


@pytest.mark.parametrize("line, complaint", [
    ("remot = a:b", ":2: unknown key 'remot' in [ship]; did you mean 'remote'?"),
    (f"remote = :s3,secret_access_key={SECRET}:b", ":2: remote: parameters and URLs are refused"),
    (f"remote = a,pass={SECRET}:b", ":2: remote: parameters and URLs are refused"),
    (f"remote = sftp://me:{SECRET}@localhost/b", ":2: remote: parameters and URLs are refused"),
    (f"secret-key = {SECRET}", "secrets belong in"),
    ("remote = bucket", "neither NAME:PATH"),
    ("bandwidth = 100", ":2: bandwidth: '100'"),
    ("state = here", "not an absolute path"),
    ("pprof = yes", "set remote"),
    ("", "nowhere to ship to"),
])
def test_wrong_settings_are_explained(tmp_path, line, complaint):
    (tmp_path / "conf").write_text(f"[ship]\n{line}\n")
    message = perfrec("ship", "--check", "--config", tmp_path / "conf", status=2).stderr

    assert complaint in message and SECRET not in message


def test_one_file_serves_the_daemon_and_the_shipper(tmp_path):
    (tmp_path / "conf").write_bytes(b"\xef\xbb\xbf[daemon]\r\noutput = /srv/x\r\n[recording a]\r\nfreq = 9\r\n"
                                    b"[ship]\r\nremote = \"s3:b\" # ours\r\nbandwidth = 2 MB/s\r\npprof = yes\r\n")
    run(PERFRECD, "--check", "--config", tmp_path / "conf")

    assert perfrec("ship", "--check", "--config", tmp_path / "conf", "--pprof=no").stdout == "rclone: from /srv/x\n"


@pytest.mark.parametrize("better", [b"more names", b"other", b"few"], ids=["larger", "equal", "smaller"])
def test_a_replaced_entry_and_a_later_binary_are_sent(site, better):
    debug, elf = "symbols/.build-id/ab/cd/debug", "symbols/.build-id/ab/cd/elf"
    site.put(debug, b"names")
    for path, content in ("symbols/.draft-1", b"half"), ("symbols/.build-id/ab/cd/names", b"parked"), (elf, b""):
        site.put(path, content)
    site.once()
    assert site.arrived() == {debug: b"names"}

    site.put(debug, better)
    site.put(elf, b"elf")
    site.once("--rclone-config", site.store, status=1)  # what is to be replaced must outlast a failure
    site.once()
    assert site.arrived() == {debug: better, elf: b"elf"}
    site.once()
    assert site.status()["sent_symbols"] == 3


def test_poorer_names_replace_neither_another_hosts_nor_an_evicted_debug_file(site):
    shared, evicted = "symbols/.build-id/ab/cd/debug", "symbols/.build-id/ab/ef/debug"
    site.put(evicted.replace("debug", "names"), b"names")
    os.utime(site.store / evicted.replace("debug", "names"), (1, 1))
    site.put(evicted, b"names and DWARF")
    site.put(shared, b"few")
    site.once()

    (site.bucket / shared).write_bytes(b"all the names, from another host")
    site.put(shared, b"some more")
    (site.store / evicted).with_name("names").rename(site.store / evicted)
    site.once()
    assert site.arrived() == {shared: b"all the names, from another host", evicted: b"names and DWARF"}
