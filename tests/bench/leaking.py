"""What a capture of memory costs a service that mostly takes page faults, and how well it finds the leak."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from support.capture import Capture
from support.cli import folded
from support.leaks import Leak, bytes_below
from support.machine import Cgroup
from support.recorders import Daemon

from .figures import Benchmark, Figure, Values

ROUNDS = 200
SLOWDOWN, CPU = "CPU time of the service, as a multiple of that without", "daemon's CPU time, % of the service's"
MISSED, ERROR = "% of the bytes that are not the keeper's", "% by which the total is off"


def measure(way: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch, ExitStack() as stack:
        ours, theirs = (stack.enter_context(closing(Cgroup())) for _ in range(2))
        store, path = Path(scratch, "store"), Path(scratch, "perf.data")
        daemon = stack.enter_context(closing(Daemon(store, "-G", theirs.path, wrapper=ours.wrap())))
        leak = stack.enter_context(closing(Leak(way, wrapper=theirs.wrap())))
        start_s = theirs.cpu_s()
        leak.grow(ROUNDS)
        alone_s = theirs.cpu_s() - start_s

        start_s, our_start_s = theirs.cpu_s(), ours.cpu_s()
        capture = stack.enter_context(closing(Capture(daemon, path, "--memory", "-G", theirs.path)))
        grown_bytes = leak.grow(ROUNDS)
        capture.stop()
        captured_s, our_s = theirs.cpu_s() - start_s, ours.cpu_s() - our_start_s
        stacks = folded("--symbols", store / "symbols", path)
    total = sum(stacks.values())
    return {SLOWDOWN: captured_s / alone_s, CPU: 100 * our_s / captured_s,
            MISSED: 100 - 100 * bytes_below(stacks, "leak:keep") / total, ERROR: 100 * abs(total / grown_bytes - 1)}


def benchmark(way: str) -> Benchmark:
    return Benchmark(f"memory-{way}", f"capture --memory of Python that keeps 1 MiB of each 11, by {way}",
                     lambda _: measure(way),
                     [Figure(SLOWDOWN), Figure(CPU), Figure(MISSED, at_most=15), Figure(ERROR, at_most=15)],
                     beside_perf=False)


BENCHMARKS = [benchmark(way) for way in ("mmap", "huge", "bytearray", "objects")]
