"""Runs the trials. Each returns a summary, or raises and leaves its folder behind as evidence."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

from support.machine import isolate

from . import fuzzing, kills, seeds, soak

TRIALS: dict[str, Callable[[Path, argparse.Namespace], str]] = {
    "seeds": lambda _, options: seeds.run_trial(options.seeds),
    "kills": lambda folder, options: kills.run_trial(folder, options.kills, options.daemons, options.seed),
    "soak": lambda folder, options: soak.run_trial(folder, options.soak_seconds, options.seed),
    "fuzz": lambda folder, options: fuzzing.run_trial(folder, options.fuzzer, options.fuzz_seconds, options.seed),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev endure", allow_abbrev=False,
                                     epilog="PERFRECD=PATH selects another daemon, such as a sanitized one.")
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"{', '.join(TRIALS)}; default: all")
    for flag, default, meaning in (("--seeds", 100_000, "of the simulation"),
                                   ("--kills", 1000, "in all"),
                                   ("--daemons", 8, "that are killed side by side"),
                                   ("--soak-seconds", 1800, "under stress-ng"),
                                   ("--fuzz-seconds", 600, "for each fuzzer")):
        parser.add_argument(flag, type=positive, default=default, metavar="N",
                            help=f"{meaning}; default: {default}")
    parser.add_argument("--fuzzer", action="append", default=[], choices=fuzzing.NAMES, help="default: all")
    parser.add_argument("--seed", type=positive, default=random.randrange(1, 2**31), metavar="N",
                        help="repeats the choices of an earlier run")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.trials if name not in TRIALS]:
        parser.error(f"no trial is named {unknown[0]}; there are {', '.join(TRIALS)}")
    return options


def passes(name: str, options: argparse.Namespace) -> bool:
    folder = Path(tempfile.mkdtemp(prefix=f"perfrecd-{name}-"))
    print(f"{name}: in {folder}, with --seed {options.seed}, at load {os.getloadavg()[0]:.1f}", flush=True)
    try:
        print(f"{name}: PASSED\n{TRIALS[name](folder, options)}", flush=True)
    except Exception:
        print(f"{traceback.format_exc()}{name}: FAILED; its files stay in {folder}", flush=True)
        return False
    shutil.rmtree(folder)
    return True


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="perfrecd-endure-") as home:
        isolate(Path(home))
        sys.exit(not all([passes(name, options) for name in options.trials or TRIALS]))


if __name__ == "__main__":
    main()
