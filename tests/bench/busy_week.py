"""A made-up week of a server, with a file for each minute. `python3 -m bench.busy_week STORE` writes it."""

import random
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from support.made_store import KERNEL, Binary, Frame, Load, MadeStore, Stack, Vital

FILES, SAMPLES = 10_000, 15_000_000
WEEK_S = 60 * FILES
SERVICES, JOBS_PER_MINUTE, BURSTS, BURST_S = 48, 5, 20, 3
IDLE_SERVICES = 40
LIBC = Binary("/usr/lib/x86_64-linux-gnu/libc.so.6")
# With how many functions each has.
PROGRAMS = {"postgres": 20_000, "shop": 40_000, "nginx": 2_000, "redis-server": 4_000, "envoy": 60_000,
            "prometheus": 30_000, "sshd": 1_500, "systemd": 3_000}
TOOLS = {"bash": 2_500, "gzip": 200, "git": 5_000, "rsync": 700}
LIBRARIES = {LIBC: 2_500, KERNEL: 100_000}
WORDS = ("read write parse flush lock scan hash merge queue index buffer table request session page cache node "
         "tree alloc free check update commit stream").split()


class Week:
    def __init__(self, path: Path, end: float) -> None:
        self.store = MadeStore(path, end - WEEK_S)
        self.random = random.Random(1)
        programs = {Binary(f"/usr/bin/{name}"): count for name, count in (PROGRAMS | TOOLS).items()}
        self.functions = {binary: self.make_functions(binary, count)
                          for binary, count in (programs | LIBRARIES).items()}
        self.stacks = {name: self.make_stacks(Binary(f"/usr/bin/{name}"), 5000 if name in PROGRAMS else 500)
                       for name in PROGRAMS | TOOLS}
        self.services = [self.make_service(number) for number in range(SERVICES)]
        # The last is within the last hour.
        self.bursts = [replace(self.random.choice(self.services), cpus=2, swing=0, start_s=start_s,
                               end_s=start_s + BURST_S, stacks={"main;collect_garbage;mark_objects": 1})
                       for start_s in range(WEEK_S - 1000, 0, -WEEK_S // BURSTS)]

    def make_functions(self, binary: Binary, count: int) -> list[str]:
        names = [f"{'_'.join(self.random.sample(WORDS, 3))}_{number}" for number in range(count)]
        for name in names:
            self.store.address(binary, name)
        return names

    def walk(self, binary: Binary, depth: int) -> list[Frame]:
        """Down a call graph in which a function has a few callees, and mostly calls the first."""
        functions, number = self.functions[binary], 0
        frames: list[Frame] = []
        for level in range(depth):
            number = (number * 31 + level + 7919 * int(self.random.expovariate(1.5))) % len(functions)
            frames.append((binary, functions[number]))
        return frames

    def make_stacks(self, program: Binary, count: int) -> dict[Stack, int]:
        """Of 10 to 40 frames. Half end in libc, and a third go on in the kernel."""
        stacks: dict[Stack, int] = {}
        while len(stacks) < count:
            depth, chance = self.random.randint(10, 40), self.random.random()
            ending = self.walk(LIBC, 2 * (chance < 1 / 2)) + self.walk(KERNEL, depth // 3 * (chance < 1 / 3))
            start: list[Frame] = [(LIBC, "__libc_start_main"), "main"]
            middle = self.walk(program, depth - len(start) - len(ending))
            stacks[tuple(start + middle + ending)] = 10**5 // (len(stacks) + 10)
        return stacks

    def make_service(self, number: int) -> Load:
        name = list(PROGRAMS)[number % len(PROGRAMS)]
        share = 1 / (number + 3) / sum(1 / (other + 3) for other in range(SERVICES))
        return Load(name, 1000 + number, 0.9 * share * SAMPLES / 99 / WEEK_S, stacks=self.stacks[name], swing=0.5,
                    threads=[name, "worker", "worker", "io"][:1 + number % 4],
                    cgroup=f"/system.slice/{name}@{number // 16}.service")

    def jobs(self) -> Iterator[Load]:
        """Short processes, which have a tenth of the samples."""
        count = JOBS_PER_MINUTE * FILES
        for number in range(count):
            name, start_s = self.random.choice(list(TOOLS)), self.random.uniform(0, WEEK_S)
            yield Load(name, 10_000 + number, 0.1 * SAMPLES / 99 / count, start_s, start_s + 1, self.stacks[name],
                       cgroup=f"/system.slice/job-{number % 12}.service", noisy=True)

    def vitals(self) -> Iterator[Vital]:
        """The machine always has some pressure, and each service some too. The busiest have memory that moves."""
        yield from (Vital(name, 30_000, swing=0.9) for name in ("cpu_pressure", "io_pressure", "steal"))
        yield Vital("memory_available", 20 << 30, swing=0.01, step_s=5)
        for number, cgroup in enumerate(dict.fromkeys(load.cgroup for load in self.services)):
            yield Vital("cpu_pressure", 30_000, swing=0.8, cgroup=cgroup)
            yield Vital("memory", 500 << 20, swing=0.05 * (number < 8), cgroup=cgroup)
        for number in range(IDLE_SERVICES):
            yield Vital("memory", 10 + number << 20, cgroup=f"/system.slice/idle-{number}.service", step_s=60)

    def write(self) -> None:
        self.store.write(WEEK_S, [*self.services, *self.bursts, *self.jobs(), *self.vitals()])


if __name__ == "__main__":
    Week(Path(sys.argv[1]), time.time()).write()
