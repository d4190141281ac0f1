"""What perfrec ship costs in all. The remote is a folder, which takes more runs of rclone than S3 does."""

import os
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

from support.cli import PERFREC
from support.machine import Argument, Cgroup, run
from support.recorders import Daemon
from support.servers import LOOPBACK, ClickHouse
from support.workloads import SPIN

from .dumping import record
from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS

SHARE, FIRST = "CPU, % of a core", "CPU of the first round, with symbols, s"
SMALL, LARGE, GROWTH = "CPU for 1,000 files, s", "CPU for 10,000 files, s", "CPU per file, 10,000 / 1,000"
ELAPSED = "elapsed for 10,000 files, s"
INTERVAL_MINUTES = 10
SCHEMA = Path(__file__).parents[2] / "conf/clickhouse/schema.sql"


def ship_cpu_s(folder: Path, *flags: Argument) -> float:
    with closing(Cgroup()) as cgroup:
        run(*cgroup.wrap(PERFREC, "ship", "--once", "--config", "/dev/null", "--store", folder / "store",
                         "--state", folder / "state", "--remote", folder / "bucket", *flags))
        return cgroup.cpu_s()


def record_interval(store: Path) -> None:
    """Each second has the samples of a minute of all CPUs."""
    with closing(Daemon(store, "--cpu-budget", "none", "-e", "cpu-clock", *FRAME_POINTERS,
                        "-F", 99 * 60)) as daemon:
        for minute in range(INTERVAL_MINUTES):
            if minute > 0:
                daemon.rotate()
            run("sh", "-c", 'for _ in $(seq "$1"); do timeout 1 "$0" 1000 & done; wait', SPIN, os.cpu_count() or 1)
        daemon.stop()


def measure_cost(_side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name, closing(ClickHouse(Path(name, "db"))) as db:
        folder, costs_s = Path(name), []
        run("clickhouse-client", "--host", LOOPBACK, "--port", db.tcp_port, "--multiquery",
            "--query", SCHEMA.read_text())
        for _ in range(2):
            record_interval(folder / "store")
            costs_s.append(ship_cpu_s(folder, "--pprof", "--clickhouse", db.url))
        assert db.rows("SELECT count() FROM perfrec.samples")[0][0] > 0
        for suffix in ("perf.data", "pb.gz"):
            assert len(list(folder.glob(f"bucket/date=*/*/default/*.{suffix}"))) == 2 * INTERVAL_MINUTES
        return {FIRST: costs_s[0], SHARE: 100 * costs_s[1] / (60 * INTERVAL_MINUTES)}


def clear_backlog(folder: Path, original: Path, n_files: int) -> tuple[float, float]:
    (folder / "store/default").mkdir(parents=True)
    for i in range(n_files):
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(1_700_000_000 + 60 * i))
        shutil.copy(original, folder / f"store/default/{stamp}.000000Z.perf.data")
    start = time.monotonic()
    cpu_s = ship_cpu_s(folder)
    elapsed_s = time.monotonic() - start
    assert len(list(folder.glob("bucket/date=*/*/default/*.perf.data"))) == n_files
    return cpu_s, elapsed_s


def measure_backlog(_side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        original = record(Path(name, "idle"), ["-e", "cpu-clock", "-F", 99], "true")
        small_s, _ = clear_backlog(Path(name, "small"), original, 1_000)
        large_s, elapsed_s = clear_backlog(Path(name, "large"), original, 10_000)
        return {SMALL: small_s, LARGE: large_s, ELAPSED: elapsed_s, GROWTH: large_s / small_s / 10}


BENCHMARKS = [
    Benchmark("ship", "one default interval of a busy machine: files, symbols, pprof and ClickHouse", measure_cost,
              [Figure(SHARE, at_most=0.5), Figure(FIRST)], runs=1, beside_perf=False),
    Benchmark("backlog", "a backlog of 10,000 files, beside one of 1,000", measure_backlog,
              [Figure(SMALL), Figure(LARGE), Figure(ELAPSED), Figure(GROWTH, at_most=1.2)], runs=1,
              beside_perf=False),
]
