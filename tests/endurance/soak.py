"""One daemon with several recordings under stress-ng, while it is asked for all that it can do."""

import os
import random
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from threading import Event

from support.machine import Argument, Cgroup
from support.recorders import Recorder
from support.workloads import EMIT

from .errands import ERRANDS, Operator
from .inspection import Counts, SymbolCheck, check_file, leftovers, read_numbers
from .subject import PATIENCE_S, Subject
from .watch import Watch

KIB, NOBODY = 1024, 65534
MARKS_PER_S = 2000
# The first is bounded by its age, and its size is room for the symbols.
KEEP_KIB = {"default": 24 * KIB, "unwound": 512, "sleeps": KIB, "counted": 4 * KIB, "passing": 256}
TRIGGER_KEEP_KIB = KIB
STRESSORS = ("--cpu", 1, "--cpu-load", 20, "--fork", 1, "--exec", 1, "--exec-max", 2,
             "--mmap", 1, "--mmap-bytes", "8M", "--pthread", 1, "--pthread-max", 16,
             "--switch", 1, "--switch-freq", 1000, "--hdd", 1, "--hdd-bytes", "1M")

CONFIG = f"""
[daemon]
cpu-budget = {{cpu_budget}}

[recording default]
cgroup = {{stressed}}
freq = {{freq}}
rotate = 5s
keep = {KEEP_KIB["default"]}K
keep = 45s

[recording unwound]
cgroup = {{stressed}}
call-graph = unwind
mmap-pages = {{ring}}
compress = {{compression}}
rotate = 7s
keep = {KEEP_KIB["unwound"]}K

[recording sleeps]
cgroup = {{stressed}}
off-cpu = {{shortest_sleep}}
rotate = 11s
keep = {KEEP_KIB["sleeps"]}K

[recording counted]
cgroup = {{counted}}
event = syscalls:sys_enter_getsid
call-graph = none
compress = {{compression}}
label = freq={{freq}}
rotate = 13s
keep = {KEEP_KIB["counted"]}K

[recording passing]
enabled = {{passing}}
cgroup = {{stressed}}
event = page-faults
count = 1000
rotate = 17s
keep = {KEEP_KIB["passing"]}K

[trigger incident]
before = 3s
after = 1s
freq = 499
cooldown = 0
keep = {TRIGGER_KEEP_KIB}K
"""


class Soak:
    def __init__(self, folder: Path, duration_s: int, seed: int, stack: ExitStack) -> None:
        self.folder, self.duration_s, self.chance, self.stack = folder, duration_s, random.Random(seed), stack
        self.stressed, self.counted, own = (stack.enter_context(closing(Cgroup())) for _ in range(3))
        self.daemon = stack.enter_context(closing(Subject(folder / "store", self.configure(), own)))
        stack.callback(lambda: (folder / "log").write_text(self.daemon.log()))
        self.watch = Watch(self.daemon, folder / "held", {name: kib * KIB for name, kib in KEEP_KIB.items()},
                           TRIGGER_KEEP_KIB * KIB)
        self.operator = Operator(self.daemon, folder, self.stressed, self.chance, self.configure)
        self.n_files = Counter[str]()
        self.marks: dict[str, tuple[Counts, list[int]]] = {}

    def configure(self, chance: random.Random | None = None) -> Path:
        pick = (chance or self.chance).choice
        (self.folder / "perfrecd.conf").write_text(CONFIG.format(
            stressed=self.stressed.path, counted=self.counted.path, cpu_budget=pick(("none", "none", "1%")),
            freq=pick((99, 199, 499)), ring=pick(("1M", "2M")), compression=pick(("none", 1, 3)),
            shortest_sleep=pick(("2ms", "10ms")), passing=pick(("yes", "no"))))
        return self.folder / "perfrecd.conf"

    def start(self, *command: Argument) -> Recorder:
        return self.stack.enter_context(closing(Recorder(command, {})))

    def start_stress(self) -> Recorder:
        """Not as root, so that it can change nothing on the machine."""
        scratch = self.folder / "stress"
        scratch.mkdir()
        shutil.chown(scratch, NOBODY, NOBODY)
        self.folder.chmod(0o711)
        return self.start(*self.stressed.wrap(
            "nice", "-n", 19, "setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups",
            "env", "--chdir", scratch, "stress-ng", "--timeout", self.duration_s, *STRESSORS))

    def check_held_files(self, at_most: int | None = None) -> None:
        for recording, path in islice(self.watch.take_held(), at_most):
            counts = check_file(path)
            if recording == "counted":
                self.marks[path.name] = counts, read_numbers(path, counts)
            self.n_files[recording] += 1
            path.unlink()

    def run_errands(self, end: float) -> None:
        while time.monotonic() < end:
            time.sleep(self.chance.expovariate(1))
            self.operator.run(self.chance.choice(ERRANDS))
            # On a slow machine the rest waits for the end, or there would be no time for errands.
            self.check_held_files(at_most=1)

    def rest(self) -> None:
        """With no stress, and the same configuration each time."""
        (self.stressed.folder / "cgroup.freeze").write_text("1")
        self.configure(random.Random(0))
        self.operator.ask("reload")
        self.watch.note_rest()
        (self.stressed.folder / "cgroup.freeze").write_text("0")

    def work(self) -> None:
        load = [self.start_stress(),
                self.start(*self.counted.wrap(EMIT, "getsid", self.duration_s * MARKS_PER_S, MARKS_PER_S))]
        start = time.monotonic()
        self.run_errands(start + self.duration_s / 3)
        self.rest()
        self.run_errands(start + self.duration_s)
        for program in load:
            assert program.process.wait(PATIENCE_S) == 0, program.log()
        self.rest()

    def check_marks(self) -> str:
        numbers = [number for _, (_, some) in sorted(self.marks.items()) for number in some]
        produced, lost = self.duration_s * MARKS_PER_S, sum(counts.lost for counts, _ in self.marks.values())
        account = f"{produced:,} marks produced, {len(numbers):,} written, {lost:,} lost"
        assert len(numbers) + lost == produced, account
        assert len(set(numbers)) == len(numbers) and max(numbers) < produced, "marks are doubled or made up"
        return account

    def run(self) -> str:
        assert self.daemon.survives_start(), self.daemon.log()
        ended = Event()
        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(self.watch.run, ended)
            try:
                self.work()
            finally:
                ended.set()
        watching.result()

        lines = [f"{self.duration_s} s, to load {os.getloadavg()[0]:.1f}; stress-ng took "
                 f"{self.stressed.cpu_s():.0f} s of CPU time, and the daemon {self.daemon.cgroup.cpu_s():.0f} s",
                 f"errands: {list_counts(self.operator.done)}", *self.watch.describe()]
        print(*(f"  {line}" for line in lines), sep="\n")

        self.daemon.process.send_signal(signal.SIGTERM)
        self.daemon.check_end(0)
        self.watch.hold_closed_files()
        self.check_held_files()
        SymbolCheck({}).check(self.daemon.store)
        assert not leftovers(self.daemon.store), f"it leaves {leftovers(self.daemon.store)}"
        account = self.check_marks()
        self.watch.judge()
        return f"  files checked: {list_counts(self.n_files)}\n  {account}"


def list_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def run_trial(folder: Path, duration_s: int, seed: int) -> str:
    with ExitStack() as stack:
        summary = Soak(folder, duration_s, seed, stack).run()
    return summary
