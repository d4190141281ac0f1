"""Runs each fuzzer from a corpus that is made on the spot."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.machine import BUILD

from .corpus import MAKERS
from .subject import run_to_end

FUZZERS = BUILD.with_name("build-fuzz") / "tests/fuzz"
NAMES = sorted(path.stem.removeprefix("fuzz-") for path in BUILD.parent.glob("tests/fuzz/fuzz-*.c"))
# No input should take a second, but the machine may be overloaded.
HANG_S = 120
# A runtime's reader calls this once it has decoded a name. If no input gets that far, the seeds are at fault.
MUST_REACH = dict.fromkeys(("hotspot", "python", "v8"), "chain_function")


def fuzz(folder: Path, name: str, duration_s: int, seed: int) -> str:
    corpus, scratch = folder / name, folder / f"{name}-scratch"
    corpus.mkdir()
    scratch.mkdir()
    for number, content in enumerate(MAKERS[name](scratch)):
        (corpus / f"seed-{number}").write_bytes(content)

    result = run_to_end("setarch", "-R", "env", "UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1",
                        f"TMPDIR={scratch}", FUZZERS / f"fuzz-{name}", f"-max_total_time={duration_s}",
                        f"-timeout={HANG_S}", f"-seed={seed}", f"-artifact_prefix={folder}/{name}-",
                        f"-print_coverage={int(name in MUST_REACH)}", corpus)
    (folder / f"{name}.log").write_text(result.stderr)
    done = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", result.stderr, re.M)
    if result.returncode != 0 or not done:
        return f"  {name}: FAILED\n{result.stderr[-4000:]}"
    if name in MUST_REACH and not re.search(rf"^COVERED_FUNC: .* {MUST_REACH[name]} ", result.stderr, re.M):
        return f"  {name}: FAILED\nno input has reached {MUST_REACH[name]}()"
    return f"  {name}: {int(done[1]):,} inputs in {duration_s} s, {int(done[2]):,} edges"


def run_trial(folder: Path, names: list[str], duration_s: int, seed: int) -> str:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        lines = pool.map(lambda name: fuzz(folder, name, duration_s, seed), sorted(set(names or NAMES)))
    summary = "\n".join(lines)
    assert ": FAILED" not in summary, summary
    return summary
