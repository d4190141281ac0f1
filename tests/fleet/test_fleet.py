"""Three hosts ship through an outage and a kill. Then only the servers are left to say what was recorded."""

import json
import os
import re
import shutil
import signal
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote_to_bytes

import pytest

from support.cli import PERFREC, perfrec, perfrec_json
from support.hosts import Host
from support.machine import Cgroup, run, wait_until
from support.perf import PerfFile
from support.recorders import Daemon, Recorder
from support.servers import ENVIRONMENT, ClickHouseCluster, NodeExporter
from support.workloads import SPIN
from system.judge import build_id

TOP = Path(__file__).resolve().parents[2]
TARGETS = {"rclone", "pprof", "clickhouse"}
# It fits into a process name, and this is how rows, reports and metrics spell it.
HOSTILE, SHOWN = b"'\"\\q\n\xff`)--", "'\"\\q\\x0a\\xff`)--"


def shown(text):
    return text.replace(HOSTILE, SHOWN.encode()).decode()


class Member:
    """A host with its recorder, its shipper, and a build of the workload in which one function has its own name."""

    def __init__(self, stack, folder, word):
        self.stack, self.folder = stack, folder
        self.raw_name = b"../h/" + word if word == HOSTILE else b"h-" + word
        self.host = Host(folder, self.raw_name)
        self.name, self.process, self.function, self.label = (
            shown(text) for text in (self.raw_name, b"p" + word, b"f_" + word, b"role=" + word))

        self.program = folder / os.fsdecode(b"p" + word)
        run("objcopy", "--strip-debug", "--redefine-sym", os.fsdecode(b"shuffle=f_" + word), SPIN, self.program)
        old_id = bytes.fromhex(build_id(SPIN))
        self.program.write_bytes(self.program.read_bytes().replace(old_id, word.ljust(len(old_id), b".")))

        self.cgroup, self.shipper_cgroup = self.own(Cgroup()), self.own(Cgroup())
        self.daemon = self.own(Daemon(
            folder / "store", "-e", "cpu-clock", "-F", 999, "-G", self.cgroup.path,
            "--label", os.fsdecode(b"role=" + word), wrapper=self.host.wrapper))

    def own(self, thing):
        return self.stack.enter_context(closing(thing))

    def record_file(self):
        run(*self.cgroup.wrap(self.program, 150))
        self.daemon.rotate()

    def start_shipper(self, s3, cluster):
        self.shipper = self.own(Recorder(self.shipper_cgroup.wrap(
            "env", "-i", *(f"{key}={value}" for key, value in ENVIRONMENT.items()), f"HOME={self.folder}",
            PERFREC, "ship", "--config", os.devnull, "--store", self.daemon.store, "--state", self.folder / "state",
            "--interval", "1s", "--remote", "s3:fleet", "--rclone-config", s3.rclone_config, "--pprof",
            "--clickhouse", cluster.shards[0].url), {}))

    def status(self):
        assert self.shipper.process.poll() is None, self.shipper.log()
        path = self.folder / "state/status.json"
        targets = json.loads(path.read_text())["targets"] if path.exists() else []
        return {target["name"]: target for target in targets}

    def wait_until_shipped(self):
        def done():
            files = len(self.daemon.files())
            return {name for name, target in self.status().items()
                    if target["sent_files"] >= files and target["backlog_files"] == 0} == TARGETS

        try:
            wait_until(done, f"{self.name} to ship everything", patience_s=180)
        except TimeoutError:
            pytest.fail(f"{self.status()}\n{self.shipper.log()}")

    def has_unread_request(self, server):
        """Whether the frozen server has something of this shipper's in its queue."""
        table = run("ss", "--no-header", "--tcp", "--numeric", "--processes", "state", "established").stdout
        ports = [port for port, pid in re.findall(rf":(\d+) +\S+:{server.port} +users:.*?pid=(\d+)", table)
                 if int(pid) in self.shipper_cgroup.pids()]
        return any(re.search(rf"^[1-9]\d* +\d+ +\S+:{server.port} +\S+:{port}\b", table, re.M) for port in ports)


def kill_shipper_in_mid_request(member, s3, cluster):
    """The servers get the requests afterwards, and their replies reach nobody."""
    servers = (s3, cluster.shards[0])
    try:
        for server in servers:
            server.process.send_signal(signal.SIGSTOP)
        member.record_file()
        for server in servers:
            wait_until(lambda: member.has_unread_request(server), "a request to be under way")
        member.shipper.kill()
        wait_until(lambda: not member.shipper_cgroup.pids(), "the shipper's children to end with it")
    finally:
        for server in servers:
            server.process.send_signal(signal.SIGCONT)
    member.start_shipper(s3, cluster)


def restart_servers(members, s3, cluster):
    servers = (s3, *cluster.shards)
    for server in servers:
        server.kill()
    before = [member.status() for member in members]
    for member in members:
        member.record_file()
    for member, status in zip(members, before):
        wait_until(lambda: all(member.status()[name]["failures"] > status[name]["failures"] for name in TARGETS),
                   "every target to notice the outage", patience_s=180)
    for server in servers:
        server.start()


def scrape(member, folder):
    with closing(NodeExporter(folder)) as exporter:
        perfrec("metrics", "--store", member.daemon.store, "--ship-state", member.folder / "state", "-o",
                folder / "perfrec.prom")
        return exporter.scrape()


def take_stock(member):
    """What perf finds, while the program is still there."""
    files = member.daemon.files()
    counts = {file.name: PerfFile(file).record_counts()["SAMPLE"] for file in files}
    leaves = "".join(PerfFile(file).ask("script", "--hide-call-graph", "-F", "ip,sym") for file in files)
    return SimpleNamespace(
        name=member.name, raw_name=member.raw_name, process=member.process, function=member.function,
        label=member.label, host=member.host, files={file.name: file.read_bytes() for file in files},
        counts=counts, n_samples=sum(counts.values()),
        n_in_function=len(re.findall(r"^ *[0-9a-f]+ f_", leaves, re.M)))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, s3):
    top = tmp_path_factory.mktemp("fleet")
    with closing(ClickHouseCluster(top / "cluster")) as cluster:
        for shard in cluster.shards:
            for statement in (TOP / "conf/clickhouse/schema.sql").read_text().split(";\n")[:-1]:
                shard.execute(statement)
        s3.rclone("mkdir", "s3:fleet")

        with ExitStack() as stack:
            members = [Member(stack, top / f"hosts/{i}", word) for i, word in enumerate((b"web", b"db", HOSTILE))]
            for member in members:
                member.start_shipper(s3, cluster)
                for _ in range(3):
                    member.record_file()
            for member in members:
                member.wait_until_shipped()
            kill_shipper_in_mid_request(members[2], s3, cluster)
            restart_servers(members, s3, cluster)
            for member in members:
                member.wait_until_shipped()
            metrics = scrape(members[2], top / "exporter")
            for member in members:
                member.daemon.stop()
            for member in members:
                member.wait_until_shipped()
            hosts = [take_stock(member) for member in members]

        shutil.rmtree(top / "hosts")
        s3.rclone("copy", "s3:fleet", top / "bucket")
        assert all(host.n_in_function > 100 for host in hosts)
        yield SimpleNamespace(hosts=hosts, bucket=top / "bucket", cluster=cluster, metrics=metrics,
                              objects=s3.objects("fleet"))


def documented_query(title):
    return re.search(rf"### {title}\n.*?```sql\n(.*?)```", (TOP / "docs/queries.md").read_text(), re.S)[1]


def by_function(folded):
    counts = Counter()
    for line in folded.splitlines():
        stack, count = line.rsplit(" ", 1)
        frames = stack.split(";")
        counts[frames[0], frames[-1]] += int(count)
    return counts


def test_every_closed_file_arrives_byte_for_byte_and_nothing_else(fleet):
    expected = set()
    for host in fleet.hosts:
        for name, content in host.files.items():
            path, = fleet.bucket.glob(f"date={name[:4]}-{name[4:6]}-{name[6:8]}/host=*/default/{name}")
            assert path.read_bytes() == content
            assert unquote_to_bytes(path.parents[1].name).startswith(b"host=" + host.raw_name)
            stem = str(path.relative_to(fleet.bucket)).removesuffix(".perf.data")
            expected |= {f"{stem}.perf.data", f"{stem}.pb.gz"} if host.counts[name] else {f"{stem}.perf.data"}
    assert {name for name in fleet.objects if not name.startswith("symbols/")} == expected


def test_the_totals_of_the_fleet_are_perfs(fleet):
    for shard in fleet.cluster.shards:
        rows = shard.rows("SELECT host, machine_id, boot_id, labels, sum(samples) FROM perfrec.samples FINAL "
                          "GROUP BY host, machine_id, boot_id, labels")
        assert sorted(rows) == sorted([host.name, host.host.machine_id, host.host.boot_id, [host.label],
                                       host.n_samples] for host in fleet.hosts)


def test_the_documented_query_finds_the_top_functions(fleet):
    rows = fleet.cluster.shards[1].rows(documented_query("The top functions"))
    seconds = {name: (own, n_hosts) for name, own, _, n_hosts in rows}
    for host in fleet.hosts:
        assert seconds[host.function] == (pytest.approx(host.n_in_function / 999, rel=1e-4), 1)


def test_the_bucket_alone_gives_a_flame_graph(fleet, tmp_path):
    counts = by_function(perfrec("export", "--format", "folded", fleet.bucket).stdout)
    assert counts.total() == sum(host.n_samples for host in fleet.hosts)
    for host in fleet.hosts:
        assert counts[host.process, host.function] == host.n_in_function

    perfrec("flamegraph", "--store", fleet.bucket, "-o", tmp_path / "graph.html")
    page = (tmp_path / "graph.html").read_text()
    assert all(name in page for name in ("f_web", "f_db", "spin_in_stack", "descend"))

    from_sql = by_function(fleet.cluster.shards[0].execute(documented_query("Folded stacks")).decode())
    for host in fleet.hosts:
        assert from_sql[host.process, host.function] == pytest.approx(host.n_in_function * 1e6 / 999, rel=1e-4)


@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="this machine has no FUSE")
def test_a_mounted_bucket_reads_like_a_copy(fleet, s3, background, tmp_path):
    background(*s3.rclone_command("mount", "--read-only", "s3:fleet", tmp_path))
    wait_until(tmp_path.is_mount, "the bucket to be mounted")
    try:
        mounted, copied = (perfrec("export", "--format", "folded", "--since", "-1h", "--store", folder).stdout
                           for folder in (tmp_path, fleet.bucket))
    finally:
        run("umount", "--lazy", tmp_path)
    assert by_function(mounted) == by_function(copied)


def test_hosts_are_selected_in_the_bucket(fleet):
    for host in fleet.hosts:
        for flags in (("--host", host.host.name), ("--host", host.host.machine_id)):
            event, = perfrec_json("report", "--group-by", "host", *flags, fleet.bucket)["events"]
            assert [(group["name"], group["total"]["samples"]) for group in event["groups"]] == [
                (host.name, host.n_samples)]


def test_a_shipped_host_folder_rules_its_files_out_unopened(fleet, tmp_path):
    bucket = shutil.copytree(fleet.bucket, tmp_path / "bucket")
    for name in fleet.hosts[0].files:
        next(bucket.glob(f"*/*/default/{name}")).write_text("damaged")
    perfrec("report", bucket, status=1)
    perfrec("report", bucket, "--host", fleet.hosts[1].name)
    perfrec("report", bucket, "--host", fleet.hosts[2].host.machine_id)


def test_hostile_names_stay_data(fleet):
    host = fleet.hosts[2]

    def literal(text):
        return f"unhex('{text.encode().hex()}')"

    assert fleet.cluster.shards[0].rows(
        f"SELECT sum(samples) FROM perfrec.samples FINAL WHERE process = {literal(host.process)} AND "
        f"function = {literal(host.function)} AND has(labels, {literal(host.label)})") == [[host.n_in_function]]
    assert all(re.fullmatch(r"[!#-&(-\[\]-_a-~]+", name) and ".." not in name.split("/") for name in fleet.objects)

    assert "\nnode_textfile_scrape_error 0\n" in fleet.metrics
    value, = re.findall(r'^perfrec_label_info\{.*value=("(?:[^"\\]|\\.)*")\} 1$', fleet.metrics, re.M)
    assert json.loads(value) == SHOWN
