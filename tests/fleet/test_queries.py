"""The schema, the queries of docs/queries.md as they are printed, and the shipper's inserts."""

import base64
import gzip
import json
import os
import re
import shutil
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.cli import PERFREC, perfrec
from support.machine import Cgroup, run
from support.perf import PerfFile
from support.recorders import Daemon
from support.servers import LOOPBACK, ClickHouseCluster, http
from support.workloads import SPIN

ROOT = Path(__file__).parents[2]
QUERIES = dict(re.findall(r"^### (.*?)\n.*?```sql\n(.*?)```", (ROOT / "docs/queries.md").read_text(), re.S | re.M))
SCHEMA = (ROOT / "conf/clickhouse/schema.sql").read_text()
NAMES = {b"q'\"`;--": "q'\"`;--", b"b\\": "b\\", b"n\n\t": r"n\x0a\x09", b"u\xff": r"u\xff", rb"u\xff": r"u\x5cxff"}
LABEL = "team=a'b\"c\\"
PASSWORD = "dummy pass:word"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with closing(ClickHouseCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        for shard in cluster.shards:
            run("clickhouse-client", "--host", LOOPBACK, "--port", shard.tcp_port, "--multiquery",
                "--query", SCHEMA)
        yield cluster.shards


@pytest.fixture
def server(servers):
    for shard in servers:
        shard.execute("TRUNCATE TABLE perfrec.samples_local")
    return servers[0]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    with closing(Cgroup(suffix=".service")) as cgroup, closing(Daemon(
            folder / "store", "-e", "cpu-clock", "-F", 999, "-g", "-G", cgroup.path, "--label", LABEL)) as daemon:
        for name in NAMES:
            run(*cgroup.wrap(shutil.copy(SPIN, folder / os.fsdecode(name)), 60))
            daemon.rotate()
        files = daemon.stop()
    n_samples = sum(PerfFile(file).record_counts()["SAMPLE"] for file in files)
    assert n_samples > 100
    text = perfrec("export", "--format", "rows", *files).stdout
    return SimpleNamespace(folder=folder, store=folder / "store", files=files, n_samples=n_samples, text=text,
                           rows=[json.loads(line) for line in text.splitlines()], unit=cgroup.folder.name)


def insert(server, text):
    http(f"{server.url}/?insert_distributed_sync=1&query=INSERT+INTO+perfrec.samples+FORMAT+JSONEachRow",
         text.encode())


def total(server):
    return sum(samples for samples, in server.rows("SELECT samples FROM perfrec.samples FINAL"))


def test_rows_come_back_as_they_went_in_and_count_once(servers, server, recorded):
    for shard in servers * 2:
        insert(shard, recorded.text)
    assert total(server) == recorded.n_samples

    fields = list(recorded.rows[0])
    columns = ", ".join("toUInt32(time)" if field == "time" else field for field in fields)
    stored = server.rows(f"SELECT {columns} FROM perfrec.samples FINAL")
    assert sorted(stored) == sorted(list(row.values()) for row in recorded.rows)
    assert {row["process"] for row in recorded.rows} >= set(NAMES.values())
    assert {(*row["labels"], row["unit"]) for row in recorded.rows} == {(LABEL, recorded.unit)}


def test_top_functions(server, recorded):
    insert(server, recorded.text * 2)
    own, including = Counter(), Counter()
    for row in recorded.rows:
        own[row["function"]] += row["period"]
        including.update(dict.fromkeys(row["stack"], row["period"]))
    top = server.rows(QUERIES["The top functions"])
    assert own[top[0][0]] == max(own.values())
    for name, *figures in top:
        assert figures == pytest.approx([own[name] / 1e9, including[name] / 1e9, 1])


def test_folded_stacks_are_those_of_export(server, recorded, tmp_path):
    insert(server, recorded.text)
    folded = server.execute(QUERIES["Folded stacks"]).decode()
    expected = perfrec("export", "--format", "folded", "--no-inline", "--time", "on-cpu", *recorded.files).stdout
    theirs, ours = ({stack: int(us) for stack, us in (line.rsplit(" ", 1) for line in text.splitlines())}
                    for text in (folded, expected))
    assert theirs == pytest.approx(ours, abs=1)
    (tmp_path / "folded").write_text(folded)
    perfrec("flamegraph", "--folded", "-o", tmp_path / "page.html", tmp_path / "folded")
    assert max(recorded.rows, key=lambda row: row["samples"])["function"] in (tmp_path / "page.html").read_text()


@pytest.fixture
def shop(server, recorded):
    """Host c has a new build, with a function that the others lack. Seconds by host, build and function."""
    spent = [("a", "OLD", "parse", 1), ("a", "OLD", "serve", 3), ("b", "OLD", "parse", 2), ("b", "OLD", "serve", 6),
             ("c", "NEW", "parse", 1), ("c", "NEW", "serve", 3), ("c", "NEW", "retry", 6)]
    text = "".join(json.dumps(recorded.rows[0] | {
        "time": int(time.time()) - 60, "source": f"{i:032}", "host": host, "unit": "shop.service", "function": name,
        "binaries": ["/bin/shop", "/lib/c"], "build_ids": [build, ""], "period": seconds * 10**9}) + "\n"
        for i, (host, build, name, seconds) in enumerate(spent))
    insert(server, text + recorded.text)
    insert(server, text)
    return server


def test_builds_and_what_they_changed(servers, shop):
    assert all(shard.rows("SELECT 1 FROM perfrec.samples_local WHERE unit = 'shop.service'") for shard in servers)
    builds = shop.rows(QUERIES["The builds of a service"])
    assert sorted((*row[:2], row[4]) for row in builds) == [("/bin/shop", "NEW", 10), ("/bin/shop", "OLD", 12)]
    assert shop.rows(QUERIES["Before and after a build"]) == [
        ["retry", 0, 60, 60], ["serve", 75, 30, -45], ["parse", 25, 10, -15]]


def test_hosts_that_differ(shop):
    first, *others = shop.rows(QUERIES["Hosts that differ from their peers"])
    assert first == ["c", "retry", 60, 0, 10]
    assert sorted(others) == [["a", "parse", 25, 17.5, 4], ["a", "serve", 75, 52.5, 4],
                              ["b", "parse", 25, 17.5, 8], ["b", "serve", 75, 52.5, 8]]


@contextmanager
def mock(answer):
    """A server whose answer(request, body) gives a status and a text, or None to hang up."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            requests.append(self)
            if reply := answer(self, body):
                self.send_response(reply[0])
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(reply[1].encode())

        do_GET = do_POST

    with HTTPServer((LOOPBACK, 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield SimpleNamespace(url=f"http://{LOOPBACK}:{listener.server_port}", requests=requests)
        finally:
            listener.shutdown()


def ship(store, state, url, *flags, **environment):
    return subprocess.run([PERFREC, "ship", "--once", "--config", os.devnull, "--store", store, "--state", state,
                           "--clickhouse", url, *flags], env=os.environ | environment, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120)


def test_a_lost_reply_counts_once_even_if_the_symbols_change(server, recorded, tmp_path):
    with mock(lambda request, body: insert(server, gzip.decompress(body).decode())) as relay:
        assert ship(recorded.store, tmp_path, relay.url).returncode == 1
    assert total(server) == recorded.n_samples

    binaries = [recorded.folder / os.fsdecode(name) for name in NAMES]
    for binary in binaries:
        binary.unlink()
    aside = (recorded.store / "symbols").rename(tmp_path / "symbols")
    try:
        assert perfrec("export", "--format", "rows", *recorded.files).stdout != recorded.text
        result = ship(recorded.store, tmp_path, server.url)
    finally:
        aside.rename(recorded.store / "symbols")
        for binary in binaries:
            shutil.copy(SPIN, binary)
    assert result.returncode == 0, result.stdout
    assert total(server) == recorded.n_samples


def test_shipped_rows_are_those_of_export(server, recorded, tmp_path):
    result = ship(recorded.store, tmp_path, server.url)
    assert result.returncode == 0, result.stdout
    assert total(server) == recorded.n_samples
    insert(server, recorded.text)
    assert total(server) == recorded.n_samples


def test_a_kill_after_the_insert_counts_once_and_saved_rows_go(server, recorded, tmp_path):
    store, state = shutil.copytree(recorded.store, tmp_path / "store"), tmp_path / "state"
    late = min(store.glob("default/*.perf.data"))
    late.rename(tmp_path / "late")
    inserted, killed = threading.Event(), threading.Event()

    def hold_back(request, body):
        insert(server, gzip.decompress(body).decode())
        inserted.set()
        killed.wait(120)

    with mock(hold_back) as relay, subprocess.Popen([PERFREC, "ship", "--config", os.devnull, "--store", store,
                                                     "--state", state, "--clickhouse", relay.url]) as shipper:
        inserted.wait(120)
        shipper.kill()
        killed.set()
    assert 0 < total(server) < recorded.n_samples

    assert ship(store, state, server.url).returncode == 0
    (tmp_path / "late").rename(late)
    assert ship(store, state, server.url).returncode == 0
    assert total(server) == recorded.n_samples
    [saved] = (state / "clickhouse-rows").glob("default*")
    assert late.name in saved.name


def test_the_server_takes_only_the_right_password(clickhouse, recorded, tmp_path):
    run("clickhouse-client", "--host", LOOPBACK, "--port", clickhouse.tcp_port, "--multiquery", "--query", SCHEMA)
    clickhouse.kill()
    users = clickhouse.folder / "users.xml"
    users.write_text(users.read_text().replace("</users>", f"""<writer><password>{PASSWORD}</password>
        <networks><ip>{LOOPBACK}</ip></networks>
        <profile>default</profile><quota>default</quota></writer></users>"""))
    clickhouse.start()
    for password, status, n_samples in ("mistyped", 1, 0), (PASSWORD, 0, recorded.n_samples):
        (tmp_path / "password").write_text(f"{password}\n")
        result = ship(recorded.store, tmp_path / "state", clickhouse.url, "--clickhouse-user", "writer",
                      "--clickhouse-password-file", tmp_path / "password")
        assert (result.returncode, total(clickhouse)) == (status, n_samples) and password not in result.stdout


def test_a_missing_table_is_named(server, recorded, tmp_path):
    result = ship(recorded.store, tmp_path, server.url, "--clickhouse-table", "perfrec.absent")
    assert result.returncode == 1 and "perfrec.absent doesn't exist" in result.stdout


@pytest.mark.parametrize("status, text, message", [
    (307, "", "redirects"), (200, "<html>Welcome", "did not confirm"), (403, f"not {PASSWORD}", "HTTP 403")])
def test_the_password_goes_only_to_the_server(recorded, tmp_path, status, text, message):
    (tmp_path / "clickhouse-password").write_text(f"\ufeff{PASSWORD}\r\n")
    with mock(lambda *_: (status, text)) as target, mock(lambda *_: (200, "")) as proxy:
        result = ship(recorded.store, tmp_path / "state", target.url, "--clickhouse-user", "writer",
                      CREDENTIALS_DIRECTORY=str(tmp_path), http_proxy=proxy.url, ALL_PROXY=proxy.url, no_proxy="",
                      NO_PROXY="")
    assert result.returncode == 1 and message in result.stdout and PASSWORD not in result.stdout
    assert not proxy.requests
    [request] = target.requests
    assert base64.b64decode(request.headers["Authorization"].split()[1]).decode() == f"writer:{PASSWORD}"
    assert "dummy" not in request.path
    assert not any(b"dummy" in path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())


@pytest.mark.parametrize("form", ["http://writer:dummy@{}", "http://{}/?password=dummy"])
def test_a_url_with_a_secret_is_refused_unquoted(recorded, tmp_path, form):
    with mock(lambda *_: (200, "")) as target:
        result = ship(recorded.store, tmp_path, form.format(target.url.removeprefix("http://")))
    assert result.returncode != 0 and "is refused" in result.stdout and "dummy" not in result.stdout
    assert not target.requests
