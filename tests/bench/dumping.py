"""What perfrec dump costs: to find a minute in a large store, and to copy samples."""

import struct
import tempfile
import time
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

from support.cli import PERFREC, perfrec_json
from support.machine import Argument, run
from support.recorders import Daemon
from support.workloads import EMIT, SPIN

from .figures import Benchmark, Figure, Values
from .measure import FRAME_POINTERS, OURS

ELAPSED, CPU, MEMORY, GROWTH = "elapsed, s", "CPU, s", "peak memory, MiB", "memory, whole / a tenth"
FILES, MINUTE_NS, EVENTS = 10_000, 60 * 10**9, 1_000_000


def cost(scratch: Path, *command: Argument) -> dict[str, float]:
    start = time.monotonic()
    run("time", "--format", "%U %S %M", "--output", scratch / "cost", *command, timeout_s=3600)
    elapsed_s = time.monotonic() - start
    user_s, system_s, peak_kib = map(float, (scratch / "cost").read_text().split())
    return {ELAPSED: elapsed_s, CPU: user_s + system_s, MEMORY: peak_kib / 1024}


def record(store: Path, flags: list[Argument], *workload: Argument) -> Path:
    with closing(Daemon(store, "--cpu-budget", "none", *FRAME_POINTERS, *flags)) as recorder:
        run(*workload)
        files = recorder.stop()
        assert len(files) == 1, recorder.log()
    return files[0]


def wall_clock_bytes(path: Path) -> bytes:
    start = datetime.strptime(path.name, "%Y%m%dT%H%M%S.%fZ.perf.data").replace(tzinfo=timezone.utc)
    content = path.read_bytes()
    offset = content.rindex(struct.pack("=Q", perfrec_json("info", path)["start_ns"])) - 8
    while abs(struct.unpack_from("=Q", content, offset)[0] / 1e9 - start.timestamp()) > 1:
        offset = content.rindex(content[offset + 8:offset + 16], 0, offset + 8) - 8
    return content[offset:offset + 8]


def measure_window(_side: str) -> Values:
    """The store is of copies, set a minute apart. The wanted one has the samples of a busy CPU's minute."""
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        scratch = Path(name)
        idle = record(scratch / "idle", ["-e", "cpu-clock", "-F", 99], "true")
        busy = record(scratch / "busy", ["-e", "cpu-clock", "-F", 99 * 60], SPIN, 1000)
        originals = {path: (path.read_bytes(), wall_clock_bytes(path)) for path in (idle, busy)}
        (scratch / "store/default").mkdir(parents=True)
        first_s, wanted = 1_700_000_000, FILES // 2
        for i in range(FILES):
            content, clock = originals[busy if i == wanted else idle]
            stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(first_s + 60 * i))
            (scratch / f"store/default/{stamp}.000000Z.perf.data").write_bytes(
                content.replace(clock, struct.pack("=Q", first_s * 10**9 + i * MINUTE_NS)))

        since_s = first_s + 60 * wanted
        values = cost(scratch, PERFREC, "--store", scratch / "store", "dump", "--since", f"@{since_s}",
                      "--until", f"@{since_s + 60}", "-o", scratch / "out")
        assert perfrec_json("info", scratch / "out")["samples"] == perfrec_json("info", busy)["samples"]
        return values


def record_getppid(store: Path, *workload: Argument) -> Path:
    return record(store, ["-e", "syscalls:sys_enter_getppid", "-c", 1, "--compress", "none", "--rotate", "1G",
                          "--keep", "8G", "-m", "16M"], *workload)


def record_many(store: Path) -> Path:
    return record_getppid(store, EMIT, "getppid", EVENTS, EVENTS // 2)


def measure_whole(side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        path, out = record_many(Path(name, "store")), Path(name, "out")
        command: list[Argument] = [PERFREC, "dump"] if side == OURS else ["perf", "inject", "-b", "-i"]
        values = cost(Path(name), *command, path, "-o", out)
        assert perfrec_json("info", out)["samples"] == perfrec_json("info", path)["samples"]
        return values


def measure_growth(_side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        path, out = record_many(Path(name, "store")), Path(name, "out")
        info = perfrec_json("info", path)
        start_s, end_s = (datetime.fromisoformat(info[key]).timestamp() for key in ("start", "end"))
        tenth_s = start_s + (end_s - start_s) / 10
        tenth = cost(Path(name), PERFREC, "dump", path, "--until", f"@{tenth_s:.6f}", "-o", out)
        whole = cost(Path(name), PERFREC, "dump", path, "-o", out)
        return whole | {GROWTH: whole[MEMORY] / tenth[MEMORY]}


BENCHMARKS = [
    Benchmark("dump-minute", f"one minute out of a store of {FILES:,} files", measure_window,
              [Figure(ELAPSED, at_most=0.5), Figure(CPU), Figure(MEMORY)], runs=1, beside_perf=False),
    Benchmark("dump-whole", f"a plain file of {EVENTS:,} samples with call chains, beside perf inject -b",
              measure_whole, [Figure(ELAPSED, times_less=1), Figure(CPU), Figure(MEMORY)], runs=1),
    Benchmark("dump-memory", "the same file, beside a tenth of it", measure_growth,
              [Figure(MEMORY), Figure(GROWTH, at_most=1.2)], runs=1, beside_perf=False),
]
