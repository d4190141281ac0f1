"""The servers of a fleet: on loopback, with dummy keys, and with everything they keep in one folder."""

import json
import os
import random
import shutil
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from .machine import Argument, run, wait_until, words

LOOPBACK = "127.0.0.1"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
# Where ./dev test-fleet installs SeaweedFS unless it is on PATH.
WEED = os.environ.get("PERFREC_WEED") or shutil.which("weed") or Path.home() / ".cache/perfrecd/seaweedfs/bin/weed"
# The whole environment of a server or of rclone, so that they find no proxy and nobody's real keys.
ENVIRONMENT = {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}


def free_ports(count: int) -> list[int]:
    """They lie below the ephemeral range, so no client takes one while its server restarts."""
    ports: list[int] = []
    while len(ports) < count:
        port = random.SystemRandom().randrange(10000, 30000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            ports += [port] if port not in ports else []
    return ports


def http(url: str, body: bytes | None = None) -> bytes:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body, timeout=60) as reply:
            return bytes(reply.read())
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{url}: {error.code} {error.read().decode(errors='replace')}") from None


class Server:
    """Running once constructed. After kill(), start() brings it back with the same ports and data."""

    def __init__(self, folder: Path, port: int, command: Sequence[Argument]) -> None:
        self.folder = folder
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        self._command = words(command)
        self.start()

    def _probe(self) -> None:
        """Raises until the server does its job."""
        raise NotImplementedError

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} exited {self.process.returncode}:\n{self.log()[-4000:]}")
        try:
            socket.create_connection((LOOPBACK, self.port)).close()
            self._probe()
        except (OSError, RuntimeError):
            return False
        return True

    def start(self) -> None:
        with open(self.folder / "log", "a") as log:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                self._command, cwd=self.folder, env=ENVIRONMENT | {"HOME": str(self.folder)},
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_until(self._is_ready, f"{self._command[0]} to answer; its log is in {self.folder}", patience_s=120)
        except BaseException:
            self.kill()
            raise

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()


class S3(Server):
    """SeaweedFS. rclone reaches it as s3:BUCKET, given the file rclone_config."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = free_ports(len(names))
        (folder / "s3.json").write_text(json.dumps({"identities": [{
            "name": "test", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"]}]}))
        self.rclone_config = folder / "rclone.conf"
        self.rclone_config.write_text(
            f"[s3]\ntype = s3\nprovider = SeaweedFS\nenv_auth = false\naccess_key_id = {ACCESS_KEY}\n"
            f"secret_access_key = {SECRET_KEY}\nendpoint = http://{LOOPBACK}:{ports[0]}\n")
        super().__init__(folder, ports[0], [
            WEED, "server", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false",
            "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=200", "-volume.minFreeSpace=100MiB",
            "-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock",
            "-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in zip(names, ports))])

    def _probe(self) -> None:
        self.rclone("copyto", "--ignore-times", "--retries=1", "--low-level-retries=1", self.folder / "s3.json",
                    "s3:probe/probe")

    def rclone_command(self, *arguments: Argument) -> list[Argument]:
        return ["env", "-i", *(f"{key}={value}" for key, value in ENVIRONMENT.items()), f"HOME={self.folder}",
                "rclone", "--config", self.rclone_config, *arguments]

    def rclone(self, *arguments: Argument) -> str:
        return run(*self.rclone_command(*arguments)).stdout

    def objects(self, bucket: str) -> set[str]:
        return {entry["Path"] for entry in json.loads(self.rclone("lsjson", "-R", "--files-only", "--no-modtime",
                                                                  "--no-mimetype", f"s3:{bucket}"))}


class ClickHouse(Server):
    """One server, with the user `default` and no password. Its url is that of the HTTP interface."""

    CLUSTER = "perfrec"

    def __init__(self, folder: Path, tcp_port: int = 0, cluster_ports: Sequence[int] = ()) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        port, spare_port = free_ports(2)
        self.tcp_port = tcp_port or spare_port
        shards = "".join(f"<shard><replica><host>{LOOPBACK}</host><port>{shard}</port></replica></shard>"
                         for shard in cluster_ports or [self.tcp_port])
        (folder / "config.xml").write_text(f"""<yandex>
            <logger><level>warning</level><console>1</console></logger>
            <listen_host>{LOOPBACK}</listen_host><http_port>{port}</http_port><tcp_port>{self.tcp_port}</tcp_port>
            <path>{folder}/data/</path><tmp_path>{folder}/tmp/</tmp_path><timezone>UTC</timezone>
            <mark_cache_size>67108864</mark_cache_size><users_config>users.xml</users_config>
            <send_crash_reports><enabled>false</enabled></send_crash_reports>
            <remote_servers><{self.CLUSTER}>{shards}</{self.CLUSTER}></remote_servers>
            </yandex>""")
        (folder / "users.xml").write_text(f"""<yandex>
            <profiles><default/></profiles><quotas><default/></quotas>
            <users><default>
            <password/><networks><ip>{LOOPBACK}</ip></networks><profile>default</profile><quota>default</quota>
            </default></users>
            </yandex>""")
        (folder / "data").mkdir(exist_ok=True)
        program = shutil.which("clickhouse-server") or "/usr/sbin/clickhouse-server"
        super().__init__(folder, port, [program, f"--config-file={folder}/config.xml"])

    def _probe(self) -> None:
        self.execute("SELECT 1")

    def execute(self, sql: str, data: bytes | None = None) -> bytes:
        """One statement. An INSERT may come with data."""
        if data is None:
            return http(self.url, sql.encode())
        return http(f"{self.url}/?{urllib.parse.urlencode({'query': sql})}", data)

    def rows(self, sql: str) -> list[list[Any]]:
        """The result of a SELECT, with 64-bit numbers as numbers."""
        reply = http(f"{self.url}/?output_format_json_quote_64bit_integers=0",
                     f"{sql}\nFORMAT JSONCompact".encode())
        return list(json.loads(reply)["data"])


class ClickHouseCluster:
    """Servers that know each other as the shards of ClickHouse.CLUSTER."""

    def __init__(self, folder: Path, n_shards: int = 2) -> None:
        ports = free_ports(n_shards)
        with ExitStack() as stack:
            self.shards = [stack.enter_context(closing(ClickHouse(folder / f"shard{i}", port, ports)))
                           for i, port in enumerate(ports)]
            self.close = stack.pop_all().close


class NodeExporter(Server):
    """Serves only the files named *.prom in its folder."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        port, = free_ports(1)
        super().__init__(folder, port, [
            shutil.which("node_exporter") or "prometheus-node-exporter", f"--web.listen-address={LOOPBACK}:{port}",
            "--web.disable-exporter-metrics", "--collector.disable-defaults", "--collector.textfile",
            f"--collector.textfile.directory={folder}"])

    def _probe(self) -> None:
        self.scrape()

    def scrape(self) -> str:
        return http(f"{self.url}/metrics").decode()
