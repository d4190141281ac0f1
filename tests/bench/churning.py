"""Whether the store stays within its budget while ever new binaries run."""

import tempfile
from contextlib import closing
from pathlib import Path

from support.churn import allocated_bytes, churn, write_binaries
from support.machine import Cgroup
from support.recorders import Daemon
from support.workloads import MARKS

from .figures import Benchmark, Figure, Values

BINARIES, BINARIES_PER_FILE, BUDGET_MIB = 5000, 100, 50
PEAK, END, SYMBOLS = "store at its largest, MiB", "store at the end, MiB", "symbols at the end, MiB"


def measure(_side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch, closing(Cgroup()) as cgroup:
        store = Path(scratch, "store")
        with closing(Daemon(store, *MARKS, "-g", "-G", cgroup.path,
                            "--keep", f"{BUDGET_MIB}M")) as recorder:
            peak_bytes = churn(recorder, cgroup, list(write_binaries(Path(scratch), BINARIES)), BINARIES_PER_FILE)
            recorder.stop()
        return {PEAK: peak_bytes / 2**20, END: allocated_bytes(store) / 2**20,
                SYMBOLS: allocated_bytes(store / "symbols") / 2**20}


BENCHMARKS = [
    Benchmark("churn", f"{BINARIES:,} distinct binaries under a budget of {BUDGET_MIB} MiB", measure,
              [Figure(PEAK, at_most=BUDGET_MIB), Figure(END, at_most=BUDGET_MIB), Figure(SYMBOLS)],
              runs=1, beside_perf=False),
]
