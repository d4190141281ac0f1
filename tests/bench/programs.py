"""How whole, how right and how well named the stacks of real programs are, at the defaults."""

import tempfile
from functools import partial
from pathlib import Path

from support.programs import PROGRAMS
from support.stack_judges import judge_program

from .figures import Benchmark, Figure, Values

N_STACKS = 1500
STACKS, COMPARED = "user stacks", "frames compared with libdw's or Go's"
BROKEN, BROKEN_BY_STATUS = "stacks that are not whole, %", "the same by perfrec status, %"
DIFFERENT, UNCONFIRMED = "frames that differ or are missing, %", "frames that the judge does not have, %"
UNNAMED = {"perfrec": "frames without a name or bounds, %", "perf": "the same in perf, %"}
DEPTHS = {0.5: "median depth, KiB", 0.99: "99th percentile of depth, KiB", 1: "greatest depth, KiB"}


def measure(name: str, _side: str) -> Values:
    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as scratch:
        verdict = judge_program(name, Path(scratch), N_STACKS, N_STACKS)
    print(verdict.list_faults(), end="")
    depths = verdict.depths_bytes
    return {STACKS: verdict.stacks, BROKEN: 100 * (1 - verdict.whole / verdict.stacks),
            BROKEN_BY_STATUS: 100 * (1 - verdict.status["complete"] / verdict.status.total()),
            COMPARED: verdict.compared_frames,
            DIFFERENT: 100 * (1 - verdict.equal_frames / verdict.compared_frames),
            UNCONFIRMED: 100 * verdict.unconfirmed_frames / verdict.compared_frames,
            **{title: 100 * verdict.unnamed[reader] / verdict.frames for reader, title in UNNAMED.items()},
            **{title: depths[round(share * (len(depths) - 1))] / 1024 for share, title in DEPTHS.items() if depths}}


FIGURES = [Figure(STACKS), Figure(BROKEN, at_most=1), Figure(BROKEN_BY_STATUS), Figure(COMPARED),
           Figure(DIFFERENT, at_most=0.1), Figure(UNCONFIRMED),
           *(Figure(title, at_most=1) for title in UNNAMED.values()), *map(Figure, DEPTHS.values())]
BENCHMARKS = [
    Benchmark(f"real-{name}", f"the stacks of Debian's {name} under load, at the defaults", partial(measure, name),
              FIGURES, runs=1, beside_perf=False)
    for name in PROGRAMS
]
