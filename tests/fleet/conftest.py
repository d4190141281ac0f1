"""The fixtures of the system tests, and servers."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from support.servers import S3, ClickHouse, ClickHouseCluster, NodeExporter
from system.conftest import actor, background, cgroup, daemon, empty_home, isolated, own  # noqa: F401


@pytest.fixture(scope="session")
def s3(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3]:
    """It is slow to start, so tests share it, each with a bucket of its own."""
    with closing(S3(tmp_path_factory.mktemp("s3"))) as server:
        yield server


@pytest.fixture
def clickhouse(tmp_path: Path) -> Iterator[ClickHouse]:
    with closing(ClickHouse(tmp_path / "clickhouse")) as server:
        yield server


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[ClickHouseCluster]:
    with closing(ClickHouseCluster(tmp_path / "cluster")) as servers:
        yield servers


@pytest.fixture
def node_exporter(tmp_path: Path) -> Iterator[NodeExporter]:
    with closing(NodeExporter(tmp_path / "node-exporter")) as server:
        yield server
