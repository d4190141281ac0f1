"""The control socket, and the verbs that use it."""

import json
import os
import re
import shutil
import socket
import sys
import threading
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import pytest

from judge import PLAIN, numbers_in
from support.cli import PERFREC, perfrec, perfrec_json
from support.machine import PATIENCE_S, run, wait_until
from support.mishap import prepare_mishap
from support.recorders import FRAME_POINTERS, PERFRECD
from support.workloads import MARKS

INTERFACE = Path(__file__).parents[2] / "daemon/control/io.perfrecd.varlink"
SECTION = "[recording {}]\nevent = syscalls:sys_enter_getsid\ncount = 1\n"


def request(method, parameters=None, **options):
    name = method if "." in method else f"io.perfrecd.{method}"
    return json.dumps({"method": name, "parameters": parameters, **options}).encode() + b"\0"


class Client:
    def __init__(self, store):
        self.socket = socket.socket(socket.AF_UNIX)
        folder = os.open(store, os.O_PATH)
        self.socket.connect(f"/proc/self/fd/{folder}/control")
        os.close(folder)
        self.socket.settimeout(PATIENCE_S)
        self.unread = b""

    def close(self):
        self.socket.close()

    def receive(self):
        while b"\0" not in self.unread:
            more = self.socket.recv(65536)
            assert more, "the daemon hung up"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message.decode())

    def call(self, method, **parameters):
        self.socket.sendall(request(method, parameters))
        return self.receive()


@pytest.fixture
def connect(own):
    return lambda recorder: own(Client(recorder.store))


@pytest.fixture
def marks(secluded):
    return lambda *flags, **options: secluded(*MARKS, *PLAIN, *flags, **options)


def ask(recorder, *words, status=0):
    return perfrec("--store", recorder.store, *words, status=status)


def states(recorder):
    result = run(PERFREC, "--store", recorder.store, "status", "--json", check=False)
    found = {one["name"]: one["state"] for one in json.loads(result.stdout)["recordings"]}
    assert result.returncode == (set(found.values()) != {"running"})
    return found


def test_flush_puts_everything_into_the_open_file(marks, emit, connect):
    recorder = marks()
    client = connect(recorder)
    for _ in range(4):
        pid = emit(100)
        assert client.call("Flush") == {"parameters": {}}
        assert len(numbers_in(recorder.open_files(), pid)) == 100


def test_rotate_returns_once_the_file_is_closed(marks, emit):
    recorder = marks()
    for turn in range(3):
        pid = emit(100)
        ask(recorder, "rotate")
        assert len(numbers_in([recorder.files()[turn]], pid)) == 100
    assert recorder.log().count("Request Rotate from uid 0") == 3


def test_status_tells_what_was_recorded_in_the_declared_fields(marks, emit, connect):
    recorder = marks()
    emit(500)
    ask(recorder, "rotate")
    wait_until(lambda: perfrec_json("--store", recorder.store, "status")["recordings"][0]["files"] == 2, "2 files")

    status = perfrec_json("--store", recorder.store, "status")
    [recording] = status["recordings"]
    assert (status["pid"], status["store"]) == (recorder.process.pid, str(recorder.store))
    assert status["cpu_time_ns"] > 0 and status["memory_bytes"] > 1 << 20
    assert recording["events"] == [{"name": "syscalls:sys_enter_getsid", "period": 1}]
    assert (recording["samples"], recording["lost"], recording["accounts"]["written"]) == (500, 0, 500)
    assert recording["disk_bytes"] >= recorder.files()[0].stat().st_size
    assert recorder.files()[0].name.startswith(re.sub("[-:]|000(?=Z)", "", recording["start"]))
    assert re.fullmatch(r".*\.\d{9}Z", recording["start"])
    assert datetime.fromisoformat(recording["end"]) < datetime.now(timezone.utc)
    assert re.search(r"default: running\n.*samples +500,.*in 2 files", ask(recorder, "status").stdout, re.S)

    for opening, fields in (("method GetStatus() -> (", status), ("type Recording (", recording),
                            ("type Accounts (", recording["accounts"])):
        declaration = INTERFACE.read_text().split(opening)[1].split("\n)")[0]
        # Only a recording that unwinds has stacks.
        assert re.findall(r"^  (?!stacks:)(\w+):", declaration, re.M) == list(fields)


def test_status_counts_loss_by_cause(marks, emit, connect):
    recorder = marks("-m", "16K")
    with recorder.frozen():
        emit(5000)
    connect(recorder).call("Flush")
    [recording] = perfrec_json("--store", recorder.store, "status")["recordings"]
    assert recording["lost"] == recording["accounts"]["lost_in_kernel"] == 5000 - recording["samples"] > 0


def test_a_pause_outlasts_a_reload_and_spares_other_recordings(daemon, emit, config):
    config.write_text(SECTION.format("default") + SECTION.format("other"))
    recorder = daemon("--config", config)
    before = emit(10)
    assert "no recording named 'absent'" in ask(recorder, "pause", "other", "absent", status=1).stderr
    ask(recorder, "pause", "default")
    during = emit(10)
    config.write_text(SECTION.format("default") + "call-graph = none\n" + SECTION.format("other"))
    ask(recorder, "reload")
    reloaded = emit(10)
    assert states(recorder) == {"default": "paused", "other": "running"}
    ask(recorder, "resume")
    after = emit(10)
    assert states(recorder) == {"default": "running", "other": "running"}

    recorder.stop()
    for name, counts in ("default", [10, 0, 0, 10]), ("other", [10] * 4):
        assert [len(numbers_in(recorder.files(name), pid)) for pid in (before, during, reloaded, after)] == counts


def test_the_client_sees_why_a_reload_failed(daemon, config, tmp_path):
    config.write_text(SECTION.format("default"))
    recorder = daemon("--config", config)
    config.write_text(SECTION.format("default") + "frq = 9\n")
    assert f"{config}:4" in ask(recorder, "reload", status=2).stderr
    config.write_text(f"[daemon]\nsocket = {tmp_path}/elsewhere\n")
    assert "socket needs a restart" in ask(recorder, "reload", status=2).stderr
    assert states(recorder) == {"default": "running"}


@pytest.mark.extended
def test_a_stalled_disk_bounds_a_flush_and_shows_in_the_status(marks, emit, connect, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    recorder = marks(wrapper=wrapper)
    client, quitter = connect(recorder), connect(recorder)
    client.call("Flush")
    orders.stalled = True
    pid = emit(100)
    quitter.socket.sendall(request("Flush"))
    quitter.close()
    assert client.call("Flush")["error"] == "io.perfrecd.TimedOut"
    wait_until(lambda: states(recorder) == {"default": "failing"}, "the stall to show")
    orders.stalled = False
    assert "error" not in client.call("Flush")
    assert len(numbers_in(recorder.stop(), pid)) == 100


def test_odd_and_long_names_stay_text(daemon, tmp_path):
    store = tmp_path / ("long" * 40) / os.fsdecode(b"a\x1b[2J\xff\\x41\n")
    recorder = daemon("-G", "absent\x1b[2J", store=store)
    through_socket = ("--socket", store / "control")
    perfrec(*through_socket, "rotate")
    assert states(recorder) == {"default": "waiting"}
    for shown in (perfrec(*through_socket, "status", status=1), perfrec(*through_socket, "list")):
        assert r"a\x1b[2J\xff" in shown.stdout and "\x1b" not in shown.stdout
    wait_until(recorder.open_files, "an open file")
    assert [file["open"] for file in perfrec_json(*through_socket, "list")["files"]] == [False, True]


def test_list_needs_no_daemon(daemon):
    recorder = daemon()
    recorder.rotate()
    files = recorder.stop()
    (recorder.store / "default/notes.txt").touch()
    assert not (recorder.store / "control").exists()
    listed = perfrec_json("--store", recorder.store, "list")["files"]
    assert [(one["path"], one["bytes"]) for one in listed] == [(str(path), path.stat().st_size) for path in files]
    assert "not running" in ask(recorder, "status", status=1).stderr
    assert "no recording named 'absent'" in ask(recorder, "list", "absent", status=1).stderr


def test_only_an_abandoned_socket_is_replaced(daemon, tmp_path):
    path, precious = tmp_path / "run/control", tmp_path / "precious"
    precious.write_text("mine")
    first = daemon("--socket", path)
    for taken in path, precious:
        second = run(PERFRECD, *FRAME_POINTERS, "--output", tmp_path / "second", "--socket", taken, "--duration",
                     "1s", check=False)
        assert second.returncode == 1 and f"Cannot listen on {taken}" in second.stderr
    assert precious.read_text() == "mine"
    perfrec("--socket", path, "status")
    first.kill()
    assert "not running" in perfrec("--socket", path, "status", status=1).stderr
    daemon("--socket", path)
    perfrec("--socket", path, "status")


def test_a_daemon_removes_no_socket_but_its_own(daemon, tmp_path):
    path = tmp_path / "control"
    first, second = daemon("--socket", path), daemon("--socket", tmp_path / "other")
    os.link(tmp_path / "other", tmp_path / "link")
    (tmp_path / "link").rename(path)
    first.stop()
    assert perfrec_json("--socket", path, "status")["pid"] == second.process.pid
    second.stop()
    assert not (tmp_path / "other").exists()


def test_the_socket_comes_back_with_a_removed_store(daemon, connect, tmp_path):
    recorder = daemon()
    earlier = connect(recorder)
    recorder.store.rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved", ignore_errors=True)
    recorder.wait_for_log("control was removed")
    assert (recorder.store / "control").stat().st_mode & 0o777 == 0o660
    for client in earlier, connect(recorder):
        assert client.call("org.varlink.service.GetInfo")["parameters"]["interfaces"]


def test_a_passed_socket_is_used_and_left(daemon, tmp_path):
    script = ("import os, socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen();"
              "s.set_inheritable(True); os.environ.update(LISTEN_FDS='1', LISTEN_PID=str(os.getpid()));"
              "os.execv(sys.argv[2], sys.argv[2:])")
    recorder = daemon(wrapper=[sys.executable, "-c", script, tmp_path / "passed"])
    assert perfrec_json("--socket", tmp_path / "passed", "status")["pid"] == recorder.process.pid
    assert not (recorder.store / "control").exists()
    recorder.stop()
    assert (tmp_path / "passed").is_socket()


def test_a_looser_mode_lets_others_look_but_not_change(daemon):
    def as_nobody(verb, groups):
        return run("sh", "-c", 'cd "$0" && exec 5<"$1" && shift && exec "$@"', recorder.store, PERFREC, "setpriv",
                   "--reuid=65534", "--regid=65534", groups, "/proc/self/fd/5", "--socket=control", verb,
                   check=False)

    recorder = daemon()
    recorder.store.chmod(0o755)
    assert "Permission denied" in as_nobody("status", "--clear-groups").stderr
    assert as_nobody("rotate", f"--groups={os.getegid()}").returncode == 0
    (recorder.store / "control").chmod(0o666)
    assert as_nobody("status", "--clear-groups").returncode == 0
    assert "Only root" in as_nobody("pause", "--clear-groups").stderr
    assert states(recorder) == {"default": "running"}
    assert "Request Rotate from uid 65534" in recorder.log()
    assert "Denied request Pause from uid 65534" in recorder.log()


def test_introspection_and_wrong_requests(daemon, connect):
    client = connect(daemon())
    assert "io.perfrecd" in client.call("org.varlink.service.GetInfo")["parameters"]["interfaces"]
    reply = client.call("org.varlink.service.GetInterfaceDescription", interface="io.perfrecd")
    assert reply["parameters"]["description"] == INTERFACE.read_text()
    for method in re.findall(r"^method (\w+)", INTERFACE.read_text(), re.M):
        assert client.call(method, odd=1) == {"error": "org.varlink.service.InvalidParameter",
                                              "parameters": {"parameter": "odd"}}
    assert client.call("Odd")["error"] == "org.varlink.service.MethodNotFound"
    assert client.call("odd.Flush")["error"] == "org.varlink.service.InterfaceNotFound"
    for wrong in "default", [1], [None], ["default\0"]:
        assert client.call("Pause", recordings=wrong)["error"] == "io.perfrecd.InvalidRequest"

    client.socket.sendall(request("Flush", oneway=True) + request("GetStore") + request("Odd"))
    client.socket.shutdown(socket.SHUT_WR)
    assert "path" in client.receive()["parameters"]
    assert "error" in client.receive()


def test_limits_are_named_in_refusals(daemon, connect):
    recorder = daemon()
    for message, reason in ((b" " * 70000, "64 KiB"), (b'{"a":' * 17 + b"\0", "16 deep"), (b"hello\0", "not JSON"),
                            (b"\0", "not JSON"), (b"{}{}\0", "not JSON"), (b"[]\0", "not a JSON object"),
                            (b"{}\0", "no method")):
        client = connect(recorder)
        client.socket.sendall(message)
        assert reason in client.receive()["parameters"]["message"]

    client = connect(recorder)
    wait_until(lambda: any("120 changes" in str(client.call("Resume")) for _ in range(130)), "a refusal")
    assert states(recorder) == {"default": "running"}


def test_silent_slow_deaf_and_babbling_clients_harm_nobody(marks, emit, connect):
    def babble(client, message):
        with suppress(OSError):
            while True:
                client.socket.sendall(message * 100)

    recorder = marks()
    silent = [connect(recorder) for _ in range(140)]
    assert "128 clients" in silent[0].receive()["parameters"]["message"]
    slow, deaf, babbler = (connect(recorder) for _ in range(3))
    threads = [threading.Thread(target=babble, args=arguments)
               for arguments in ((deaf, request("GetStatus")), (babbler, request("Flush", oneway=True)))]
    for thread in threads:
        thread.start()
    try:
        slow.socket.sendall(request("GetStore")[:10])
        pid = emit(1000)
        ask(recorder, "rotate")
        assert states(recorder) == {"default": "running"}
        slow.socket.sendall(request("GetStore")[10:])
        assert slow.receive()["parameters"]["path"] == str(recorder.store)
        assert len(numbers_in(recorder.stop(), pid)) == 1000
    finally:
        recorder.kill()
        for thread in threads:
            thread.join()
