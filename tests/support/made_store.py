"""Stores of any past or present time, with planted load, written by the daemon's own task table, sink and writer.

    store = MadeStore(tmp_path / "store", start=time.time() - 600)
    store.write(600, [
        Load("nginx", 100, cpus=0.5, noisy=True, stacks={"main;serve;parse": 3, "main;serve;vfs_read_[k]": 1}),
        Load("shop", 200, cpus=2, start_s=300, end_s=302, threads=["worker"], stacks={("main", "operator;"): 1}),
        Load("shop", 201, start_s=400, binary=Binary("/usr/bin/shop", build=2)),
        Vital("throttled", 400_000, start_s=300, end_s=320, cgroup="/system.slice/nginx.service"),
        Vital("resident", 36 << 20, to=213 << 20, cgroup="/system.slice/shop.service", process="shop", pid=200),
    ], gaps=[(100, 130)])
    perfrec("report", store.folder, "--since", store.at(300), "--until", store.at(302))

    with store.live(loads, start_s=600):    # goes on in real time, with an open file
        ...

Times count in seconds from the store's start. perf finds the names with `--buildid-dir STORE/symbols`.
"""

import hashlib
import math
import os
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from .machine import BUILD, wait_until

PROGRAM = BUILD / "tests/workloads/made-store"
NS_PER_S = 10**9
FUNCTION_BYTES = 256
BINARY_BYTES = 1 << 28
USER_START, KERNEL_START = 0x550000000000, 0xffffffff81000000
CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512
KERNEL_PID = 2**32 - 1
FIRST_TID = 3_000_000
RECORD_COMM, RECORD_EXIT, RECORD_FORK, RECORD_MMAP2, RECORD_CGROUP = 3, 4, 7, 10, 19
MISC_KERNEL, MISC_USER, MISC_COMM_EXEC, MISC_BUILD_ID = 1, 2, 1 << 13, 1 << 14
FEATURE_HOSTNAME, FEATURE_NRCPUS = 3, 7
# As in made-store.c. Those of one instant are obeyed in this order, but for a file's end.
Command = IntEnum("Command", "NAMES FACT FEATURE RECORD STACKS RUN BEGIN END COMMIT VITALS", start=0)
# As in vitals.h.
VITALS = ("cpu_pressure memory_pressure io_pressure oom_kills steal swapped_in swapped_out throttled periods "
          "throttled_periods memory_available memory memory_limit resident").split()


@dataclass(frozen=True)
class Binary:
    path: str
    build: int = 1

    @property
    def id(self) -> bytes:
        return hashlib.sha1(repr(self).encode()).digest()


KERNEL = Binary("[kernel.kallsyms]_text")
# A function of the load's binary, one of the kernel with "_[k]" after its name, or one of a library.
Frame = str | tuple[Binary, str]
# Outermost first. In a text, semicolons part the frames.
Stack = str | tuple[Frame, ...]


@dataclass
class Load:
    """Loads with one pid, name and binary are one process, which lives from the first's start to the last's end."""

    name: str
    pid: int
    cpus: float = 1
    start_s: float = 0
    end_s: float = math.inf
    # With their weights. Unless the load is noisy, each thread's counts are exact after every sum of the weights.
    stacks: Mapping[Stack, int] = field(default_factory=lambda: {"main;work": 1})
    # They share the load evenly, and are repeated until none needs more than a CPU. By default, the process's name.
    threads: Sequence[str] = ()
    cgroup: str = ""  # by default /system.slice/NAME.service
    binary: Binary | None = None  # by default /usr/bin/NAME
    noisy: bool = False  # samples and stacks come by chance, as real ones do, and not evenly
    swing: float = 0  # makes it noisy, and each second's level is drawn from within this part above and below

    @property
    def program(self) -> Binary:
        return self.binary or Binary(f"/usr/bin/{self.name}")


@dataclass
class Vital:
    """A vital sign of the machine, a cgroup or a process. Those of one series should not overlap."""

    name: str  # one of VITALS
    value: float  # what a counter grows by in a second, with times in microseconds; or a level in bytes
    start_s: float = 0
    end_s: float = math.inf  # a level stays as it is then, but later files do not repeat it
    to: float | None = None  # the value goes there in a straight line
    cgroup: str = ""
    process: str = ""
    pid: int = 0
    swing: float = 0  # each reading is drawn from within this part above and below
    step_s: float = 0  # by default 1 for the machine, and else 5


def text(name: str) -> bytes:
    return os.fsencode(name) + b"\0"


def record(kind: int, misc: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 8)
    return struct.pack("IHH", kind, misc, 8 + len(body)) + body


def mapping(pid: int, binary: Binary, start: int) -> bytes:
    misc, offset = (MISC_KERNEL, start) if binary == KERNEL else (MISC_USER, 0)
    return record(RECORD_MMAP2, misc | MISC_BUILD_ID, struct.pack(
        "IIQQQB3x20sII", pid, pid, start, BINARY_BYTES, offset, 20, binary.id, 5, 2) + text(binary.path))


def naming(pid: int, tid: int, name: str, misc: int = 0) -> bytes:
    return record(RECORD_COMM, misc, struct.pack("II", pid, tid) + os.fsencode(name)[:15] + b"\0")


def task(kind: int, pid: int, tid: int) -> bytes:
    parent = 1 if tid == pid else pid
    return record(kind, 0, struct.pack("IIIIQ", pid, parent, tid, parent, 0))


def hashed(*values: object) -> int:
    return int.from_bytes(hashlib.sha1(repr(values).encode()).digest()[:7], "little") + 1


class MadeStore:
    """The start is in seconds since 1970, and is rounded down to a whole one."""

    def __init__(self, path: Path, start: float, *, recording: str = "default", host: str = "made-up",
                 n_cpus: int = 8, facts: Sequence[str] = (), seed: int = 1) -> None:
        self.path, self.folder, self.symbols = path, path / recording, path / "symbols"
        self.start, self.host, self.n_cpus, self.facts, self.seed = int(start), host, n_cpus, facts, seed
        self.functions: dict[Binary, dict[str, int]] = {KERNEL: {}}
        self.places = {KERNEL: KERNEL_START}

    def at(self, time_s: float) -> str:
        """As --since and --until take it."""
        return "@{}.{:09}".format(*divmod(self.start * NS_PER_S + round(time_s * NS_PER_S), NS_PER_S))

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("2*"))

    def write(self, end_s: float, loads: Sequence[Load | Vital], *, start_s: float = 0, rate_hz: int = 99,
              file_s: float = 60, gaps: Sequence[tuple[float, float]] = (), leave_open: bool = False,
              boot: int = 1) -> None:
        """A later call can go on with another rate, or after a reboot."""
        script = Script(self, start_s, end_s, f"{hashed(self.host, boot):032x}", 1000 * NS_PER_S)
        script.add_loads(loads)
        script.add_files(rate_hz, file_s, gaps, leave_open=leave_open)
        subprocess.run([PROGRAM, self.path, self.folder.name], input=script.finish(), check=True)

    @contextmanager
    def live(self, loads: Sequence[Load | Vital], *, start_s: float = 0, end_s: float | None = None,
             rate_hz: int = 99, file_s: float = 60,
             gaps: Sequence[tuple[float, float]] = ()) -> Iterator[subprocess.Popen[bytes]]:
        """Writes the past at once, and then each commit when it is due, by default for an hour. It has this
        machine's boot id and clock, if the store starts after the boot."""
        now_s = time.time() - self.start
        uptime_ns = time.monotonic_ns() - (time.time_ns() - self.start * NS_PER_S)
        boot = (Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", ""), uptime_ns) \
            if uptime_ns > NS_PER_S else (f"{hashed(self.host, 1):032x}", 1000 * NS_PER_S)
        script = Script(self, start_s, end_s or now_s + 3600, *boot)
        script.add_loads(loads)
        starts_s = script.add_files(rate_hz, file_s, gaps, is_live=True)
        current_s = self.start + max((begun_s for begun_s in starts_s if begun_s <= now_s), default=0)
        name = time.strftime("%Y%m%dT%H%M%S", time.gmtime(current_s))
        with tempfile.TemporaryFile() as commands:
            commands.write(script.finish())
            commands.seek(0)
            with subprocess.Popen([PROGRAM, self.path, self.folder.name], stdin=commands) as process:
                try:
                    wait_until(lambda: any(file.name >= name for file in self.files()), "the present file")
                    yield process
                finally:
                    process.kill()

    def address(self, binary: Binary, function: str) -> int:
        functions = self.functions.setdefault(binary, {})
        start = self.places.setdefault(binary, USER_START + len(self.places) * BINARY_BYTES)
        return start + FUNCTION_BYTES * functions.setdefault(function, len(functions) + 1)

    def write_kallsyms(self) -> None:
        names = ["_text", *self.functions[KERNEL], "_etext"]
        folder = self.symbols / "[kernel.kallsyms]" / KERNEL.id.hex()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kallsyms").write_bytes(os.fsencode("".join(
            f"{KERNEL_START + FUNCTION_BYTES * number:x} T {name}\n" for number, name in enumerate(names))))


class Script:
    """The commands for one run of made-store."""

    def __init__(self, store: MadeStore, start_s: float, end_s: float, boot_id: str, uptime_ns: int) -> None:
        self.store, self.start_s, self.end_s, self.uptime_ns = store, start_s, end_s, uptime_ns
        self.commands: list[tuple[int, Command, bytes]] = []
        self.stack_sets: dict[tuple[int, Binary], tuple[int, list[Binary]]] = {}
        self.n_runs = 0
        for fact in (f"recording={store.folder.name}", f"machine_id={hashed(store.host):032x}",
                     f"boot_id={boot_id}", *store.facts):
            self.add(start_s, Command.FACT, text(fact))
        self.add(start_s, Command.FEATURE, struct.pack("=QI128s", FEATURE_HOSTNAME, 128, text(store.host)))
        self.add(start_s, Command.FEATURE, struct.pack("QII", FEATURE_NRCPUS, store.n_cpus, store.n_cpus))
        self.add(start_s, Command.RECORD, mapping(KERNEL_PID, KERNEL, KERNEL_START))

    def clock_ns(self, time_s: float) -> int:
        return self.uptime_ns + round(min(max(time_s, self.start_s), self.end_s) * NS_PER_S)

    def add(self, time_s: float, command: Command, payload: bytes = b"") -> None:
        self.commands.append((self.clock_ns(time_s), command, payload))

    def add_stacks(self, load: Load) -> tuple[int, list[Binary]]:
        """Returns the number of the set, and the binaries that it needs."""
        program = load.program
        key = (id(load.stacks), program)
        if key in self.stack_sets:
            return self.stack_sets[key]
        total = sum(load.stacks.values())
        words = [next(stride for stride in range(int(total * 0.618), total + 2) if math.gcd(stride, total) == 1)]
        binaries = {program: None}
        for stack, weight in load.stacks.items():
            chain: list[int] = []
            context = callee = 0
            for frame in reversed(stack.split(";") if isinstance(stack, str) else stack):
                binary, function = frame if isinstance(frame, tuple) else \
                    (KERNEL, frame[:-4]) if frame.endswith("_[k]") else (program, frame)
                binaries[binary] = None
                if context != (context := CONTEXT_KERNEL if binary == KERNEL else CONTEXT_USER):
                    chain.append(context)
                # Each callee is called from a place of its own.
                callee = self.store.address(binary, function) + 8 + callee // FUNCTION_BYTES % 60 * 4
                chain.append(callee)
            words += [weight, len(chain), *chain]
        self.add(self.start_s, Command.STACKS, struct.pack(f"{len(words)}Q", *words))
        self.store.places.setdefault(program, USER_START + len(self.store.places) * BINARY_BYTES)
        self.stack_sets[key] = len(self.stack_sets), [binary for binary in binaries if binary != KERNEL]
        return self.stack_sets[key]

    def add_cgroup(self, load: Load) -> int:
        path = load.cgroup or f"/system.slice/{load.name}.service"
        body = struct.pack("Q", hashed(path)) + text(path)
        self.add(load.start_s, Command.RECORD, record(RECORD_CGROUP, 0, body))
        return hashed(path)

    def add_process(self, loads: Sequence[Load]) -> None:
        pid, name = loads[0].pid, loads[0].name
        start_s, end_s = min(load.start_s for load in loads), max(load.end_s for load in loads)
        slide = hashed(pid) % (1 << 28) << 12
        binaries = dict.fromkeys(binary for load in loads for binary in self.add_stacks(load)[1])
        for side_band in (task(RECORD_FORK, pid, pid), naming(pid, pid, name, MISC_COMM_EXEC),
                          *(mapping(pid, binary, self.store.places[binary] + slide) for binary in binaries)):
            self.add(start_s, Command.RECORD, side_band)

        tids = {(name, 0): pid}
        for load in loads:
            threads = list(load.threads or [name])
            threads *= math.ceil(load.cpus * (1 + load.swing) / len(threads))
            seed = hashed(self.store.seed, self.start_s, self.n_runs) if load.noisy or load.swing else 0
            cgroup_id = self.add_cgroup(load)
            for number, thread in enumerate(threads):
                self.n_runs += 1
                if (key := (thread, threads[:number].count(thread))) not in tids:
                    tids[key] = FIRST_TID + self.n_runs
                    self.add(start_s, Command.RECORD, task(RECORD_FORK, pid, tids[key]))
                    self.add(start_s, Command.RECORD, naming(pid, tids[key], thread))
                self.add(load.start_s, Command.RUN, struct.pack(
                    "IIIIQQQQdd", pid, tids[key], self.n_runs % self.store.n_cpus, self.add_stacks(load)[0],
                    cgroup_id, self.clock_ns(load.end_s), slide, seed, load.cpus / len(threads), load.swing))
        for tid in tids.values():
            self.add(end_s, Command.RECORD, task(RECORD_EXIT, pid, tid))

    def add_vital(self, vital: Vital) -> None:
        self.add(vital.start_s, Command.VITALS, struct.pack(
            "QQQQdddII", self.clock_ns(vital.start_s), self.clock_ns(vital.end_s),
            round((vital.step_s or (5 if vital.cgroup else 1)) * NS_PER_S), hashed(self.store.seed, vital),
            vital.value, vital.value if vital.to is None else vital.to, vital.swing, VITALS.index(vital.name),
            vital.pid) + text(vital.cgroup) + text(vital.process))

    def add_loads(self, loads: Sequence[Load | Vital]) -> None:
        processes: dict[tuple[int, str, Binary], list[Load]] = {}
        for load in sorted(loads, key=lambda load: load.start_s):
            if load.start_s >= self.end_s or load.end_s <= self.start_s:
                continue
            if isinstance(load, Vital):
                self.add_vital(load)
            else:
                processes.setdefault((load.pid, load.name, load.program), []).append(load)
        for process in processes.values():
            self.add_process(process)

    def add_files(self, rate_hz: int, file_s: float, gaps: Sequence[tuple[float, float]], *,
                  leave_open: bool = False, is_live: bool = False) -> list[float]:
        """Returns their starts."""
        starts_s = []
        edges_s = [self.start_s, *(edge_s for gap in sorted(gaps) for edge_s in gap), self.end_s]
        for start_s, last_s in zip(edges_s[::2], edges_s[1::2]):
            while start_s < last_s:
                end_s = min(start_s + file_s, last_s)
                wall_ns = self.store.start * NS_PER_S + round(start_s * NS_PER_S)
                self.add(start_s, Command.BEGIN, struct.pack("QQQQ", wall_ns, rate_hz, self.store.n_cpus, is_live))
                self.add(end_s, Command.COMMIT if leave_open and end_s == self.end_s else Command.END)
                starts_s.append(start_s)
                start_s = end_s
        return starts_s

    def finish(self) -> bytes:
        self.store.write_kallsyms()
        for binary, functions in self.store.functions.items():
            if binary != KERNEL:
                self.add(self.start_s, Command.NAMES, binary.id + b"".join(map(text, functions)))
        self.commands.sort(key=lambda command: (command[0], -1 if command[1] == Command.END else command[1]))
        return b"".join(struct.pack("QII", time_ns, kind, len(payload)) + payload
                        for time_ns, kind, payload in self.commands)
