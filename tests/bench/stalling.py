"""What looking for stalls costs, and how much of a stall it finds.

Two daemons record one cgroup at the same time, one of them with --stalls no, so that the machine's other load falls
on both."""

import random
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection

from support.cli import folded
from support.machine import Argument, Cgroup
from support.programs import Program, nginx, postgresql, redis
from support.recorders import Daemon
from support.servers import LOOPBACK, free_ports
from support.services import GUNICORN, JETTY, NODE_SERVER, SOURCES, WRK, serving
from support.table_lock import Connection, database
from support.workloads import CROWD, WAITS, Workload

from .figures import Benchmark, Figure, Values
from .measure import Subject, recording

CPU, BYTES = "% of a core for stalls", "KiB a minute for stalls"
OTHER_CPU, OTHER_BYTES = "% of a core without stalls", "KiB a minute without stalls"
NEW_MISSED, POOLED_MISSED = "% missed of new connections' waits", "% missed of pooled connections' waits"
N_IDLE, SETTLE_S, WATCH_S, LOCKED_S = 5000, 15, 60, 6
UNSEEN, MISSED_OF = "waits without a stall", "% missed of waits of {} s"
WAITS_S, N_LANES = (1.1, 1.5, 2, 2.5, 4), 8
BLOCKED = SOURCES.with_name("blocked")


@contextmanager
def both(side: str, cgroup: Cgroup) -> Iterator[tuple[Subject, Subject]]:
    with recording(side, ["-G", cgroup.path]) as subject:
        with recording(side, ["-G", cgroup.path, "--stalls", "no"]) as control:
            yield subject, control


def last_file_kib(subject: Subject) -> float:
    assert isinstance(subject.recorder, Daemon)
    subject.recorder.rotate()
    return subject.recorder.files()[-1].stat().st_size / 1024


def cost(subject: Subject, control: Subject, settle_s: int = SETTLE_S) -> dict[str, float]:
    time.sleep(settle_s)
    for one in (subject, control):
        one.await_copies()
    for one in (subject, control):
        last_file_kib(one)
    start_s, before = time.monotonic(), [one.cgroup.cpu_s() for one in (subject, control)]
    time.sleep(WATCH_S - 2)
    kib, other_kib = (last_file_kib(one) * 60 / (time.monotonic() - start_s) for one in (subject, control))
    percent, other_percent = (100 * (one.cgroup.cpu_s() - cpu_s) / (time.monotonic() - start_s)
                              for one, cpu_s in zip((subject, control), before))
    return {CPU: percent - other_percent, BYTES: kib - other_kib, OTHER_CPU: other_percent, OTHER_BYTES: other_kib}


def beside_crowd(n_processes: int, n_threads: int, side: str) -> Values:
    with closing(Cgroup()) as cgroup, both(side, cgroup) as (subject, control), database(cgroup) as server:
        pool = [server.connect() for _ in range(4)]
        with closing(Workload(*cgroup.wrap(CROWD, n_processes, n_threads))) as crowd:
            crowd.read_line()
            values, waits = cost(subject, control), {}
            for name, connections in ((NEW_MISSED, list[Connection]()), (POOLED_MISSED, pool)):
                with server.locked(connections) as waits[name]:
                    time.sleep(LOCKED_S)
            time.sleep(1)
            files = subject.recorder.stop()
        assert isinstance(subject.recorder, Daemon)
        for name, waited in waits.items():
            stacks = folded(*files, "--time", "off-cpu", *(f"--pid={pid}" for pid in waited.pids))
            found_us = sum(weight for stack, weight in stacks.items() if "LockAcquire" in stack)
            values[name] = 100 - 1e5 * found_us / waited.least_ns
        return values


def beside_switches(side: str) -> Values:
    command: list[Argument] = [WAITS, "pingpong", 10**12]
    with closing(Cgroup()) as cgroup, both(side, cgroup) as subjects, closing(Workload(*cgroup.wrap(*command))):
        return cost(*subjects)


def beside_services(is_busy: bool, side: str) -> Values:
    """Idle ones have had visitors, so that their pools have worked."""
    starts: list[Callable[[Program], None]] = [nginx, redis, postgresql] if is_busy else []
    with closing(Cgroup()) as cgroup, both(side, cgroup) as subjects, ExitStack() as stack:
        for shop in [stack.enter_context(serving(service, cgroup)) for service in (GUNICORN, JETTY, NODE_SERVER)]:
            if is_busy:
                shop.load(pause_ms=20)
        for start in starts:
            start(Program(cgroup, stack))
        if not is_busy:
            server = stack.enter_context(database(cgroup))
            for _ in range(10):
                server.connect()
        values = cost(*subjects, settle_s=SETTLE_S if is_busy else 120)
    return values


def short_waits(flags: list[Argument], side: str) -> Values:
    """Each wait has a function of its own, and the server has other requests meanwhile."""
    def plant(lane: int) -> None:
        for i, wait_s in enumerate(WAITS_S):
            time.sleep(random.random() * 0.5)
            with closing(HTTPConnection(LOOPBACK, port)) as client:
                client.request("GET", f"/wait_{i}_{lane}/{wait_s}")
                client.getresponse().read()

    with closing(Cgroup()) as cgroup, recording(side, ["-G", cgroup.path]) as subject, ExitStack() as stack:
        program, [port] = Program(cgroup, stack), free_ports(1)
        shutil.copy(BLOCKED / "slow_site.py", program.folder)
        program.serve(port, "gunicorn", *flags, "--bind", f"{LOOPBACK}:{port}", "slow_site")
        program.repeat(*WRK, "--connections", 2, "--duration", "1h", f"http://{LOOPBACK}:{port}", 20)
        with ThreadPoolExecutor(N_LANES) as lanes:
            list(lanes.map(plant, range(N_LANES)))
        time.sleep(1)
        stacks = folded(*subject.recorder.stop(), "--time", "off-cpu")

    found_s = [[sum(us for stack, us in stacks.items() if f"slow_site:wait_{i}_{lane}" in stack) / 1e6
                for lane in range(N_LANES)] for i in range(len(WAITS_S))]
    return {UNSEEN: sum(lanes_s.count(0) for lanes_s in found_s),
            **{MISSED_OF.format(wait_s): 100 - 100 * sum(lanes_s) / (N_LANES * wait_s)
               for wait_s, lanes_s in zip(WAITS_S, found_s)}}


COSTS = [Figure(BYTES), Figure(OTHER_CPU), Figure(OTHER_BYTES)]
BENCHMARKS = [
    *(Benchmark(f"stalls-{name}", f"PostgreSQL's table lock, beside {N_IDLE:,} idle {name}",
                partial(beside_crowd, *sizes),
                [Figure(CPU, at_most=0.1), *COSTS, Figure(NEW_MISSED, at_most=20),
                 Figure(POOLED_MISSED, at_most=20)], runs=1, beside_perf=False)
      for name, sizes in (("threads", (0, N_IDLE)), ("processes", (N_IDLE, 0)))),
    Benchmark("stalls-switches", "beside two threads that wake each other", beside_switches,
              [Figure(CPU, at_most=0.1), *COSTS], runs=1, beside_perf=False),
    *(Benchmark(f"stalls-{name}", summary, partial(beside_services, name == "busy"), [Figure(CPU), *COSTS], runs=1,
                beside_perf=False)
      for name, summary in (("idle", "beside three shops and PostgreSQL with 10 connections, all idle"),
                            ("busy", "beside three shops, nginx, Redis and PostgreSQL, all under load"))),
    *(Benchmark(f"stalls-short-{name}", f"short waits in gunicorn with {name}",
                partial(short_waits, [f"--{name}", N_LANES + 2]),
                [Figure(UNSEEN, at_most=0), *(Figure(MISSED_OF.format(wait_s)) for wait_s in WAITS_S)], runs=1,
                beside_perf=False) for name in ("workers", "threads")),
]
