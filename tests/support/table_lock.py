"""PostgreSQL's backends, waiting for a table that another has locked."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from .machine import PATIENCE_S, Cgroup, wait_until, words
from .programs import Program, postgresql_programs, serve_postgresql


class Connection:
    """psql, and with it one backend."""

    def __init__(self, database: str) -> None:
        self._psql = subprocess.Popen(
            words([postgresql_programs() / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", database]),
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.pid = int(self.ask("SELECT pg_backend_pid()"))

    def send(self, query: str) -> None:
        """The query must give one row, which receive() returns."""
        print(f"{query};", file=self._psql.stdin, flush=True)

    def receive(self) -> str:
        assert self._psql.stdout
        return str(self._psql.stdout.readline().strip())

    def ask(self, query: str) -> str:
        self.send(query)
        return self.receive()

    def close(self) -> None:
        self._psql.kill()
        self._psql.communicate(timeout=PATIENCE_S)


@dataclass
class Waited:
    """The sums over the backends, between which the truth lies. They are known once the lock is released."""
    pids: list[int]
    blocked_ns: int  # by when all of them were waiting
    least_ns: int = 0
    most_ns: int = 0

    def so_far_ns(self) -> int:
        return len(self.pids) * (time.monotonic_ns() - self.blocked_ns)


class Database:
    def __init__(self, program: Program, stack: ExitStack, fsync: bool) -> None:
        self.program, self._stack = program, stack
        self.address = serve_postgresql(program, fsync)
        self._holder = self.connect()
        self._holder.ask("CREATE TABLE orders (id int); SELECT 1")

    def connect(self) -> Connection:
        return self._stack.enter_context(closing(Connection(self.address)))

    def compute(self) -> None:
        """For long enough to be sampled, which its other work need not be."""
        self._holder.ask("SELECT count(*) FROM generate_series(1, 500000)")

    @contextmanager
    def locked(self, pool: Sequence[Connection] = ()) -> Iterator[Waited]:
        """Meanwhile these connections wait for the lock, or else four new ones."""
        self._holder.ask("BEGIN; LOCK TABLE orders; SELECT 1")
        start_ns, waiters = time.monotonic_ns(), pool or [self.connect() for _ in range(4)]
        for waiter in waiters:
            waiter.send("SELECT count(*) FROM orders")
        wait_until(lambda: int(self._holder.ask("SELECT count(*) FROM pg_locks WHERE NOT granted")) >= len(waiters),
                   "the backends to wait")
        waited = Waited([waiter.pid for waiter in waiters], time.monotonic_ns())
        yield waited
        waited.least_ns = waited.so_far_ns()
        self._holder.ask("COMMIT; SELECT 1")
        for waiter in waiters:
            waiter.receive()
        waited.most_ns = len(waiters) * (time.monotonic_ns() - start_ns)


@contextmanager
def database(cgroup: Cgroup, fsync: bool = False) -> Iterator[Database]:
    """The server runs in the cgroup, and its clients where the caller does."""
    with ExitStack() as stack:
        yield Database(Program(cgroup, stack), stack, fsync)
