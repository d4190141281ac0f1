"""One shop in three languages, started with no flags and loaded by wrk: gunicorn with Flask, Jetty, and Node.js."""

import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .machine import PATIENCE_S, Argument, Cgroup, run
from .programs import Program
from .runtimes import JAVA, NODE, PYTHON
from .servers import LOOPBACK, free_ports

SOURCES = Path(__file__).resolve().parents[1] / "workloads/services"
JETTY_PARTS = ("server", "servlet", "servlets", "security", "http", "io", "util", "util-ajax")
JARS = ":".join(["/usr/share/java/servlet-api.jar",
                 *(f"/usr/share/java/jetty9-{part}.jar" for part in JETTY_PARTS)])
# As a batch job, wrk does not take the CPU from a service that has just answered it. The judges sample by the wall
# clock, and would charge that wait to the function that sent the answer.
WRK = ("chrt", "--batch", 0, "wrk", "--threads", 1, "--timeout", "1m", "--script", SOURCES / "visit.lua")


def gunicorn(folder: Path, port: int) -> list[Argument]:
    shutil.copytree(SOURCES, folder, dirs_exist_ok=True)  # or Python would write into the source tree
    return ["/usr/bin/gunicorn", "--workers", 2, "--bind", f"{LOOPBACK}:{port}", "flask_shop:application"]


def jetty(folder: Path, port: int) -> list[Argument]:
    run("javac", "-J-XX:TieredStopAtLevel=1", "-source", 8, "-target", 8, "-cp", JARS, "-d", folder,
        *SOURCES.glob("*.java"))
    return ["-cp", f"{JARS}:{folder}", "Shop", port]


def node(_folder: Path, port: int) -> list[Argument]:
    return [SOURCES / "shop.js", port]


class Service(NamedTuple):
    runtime: Path
    prepare: Callable[[Path, int], list[Argument]]  # given a folder and a port, returns the runtime's arguments
    warm_up_s: int  # of CPU time
    n_connections: int


# py-spy takes a worker that has been woken for a running one, so gunicorn's always find a request waiting.
GUNICORN = Service(PYTHON, gunicorn, warm_up_s=1, n_connections=32)
JETTY = Service(JAVA, jetty, warm_up_s=8, n_connections=8)
NODE_SERVER = Service(NODE, node, warm_up_s=2, n_connections=32)
SERVICES = {"gunicorn": GUNICORN, "jetty": JETTY, "node": NODE_SERVER}


@dataclass
class Shop:
    program: Program
    pid: int
    url: str
    n_connections: int
    wrapper: Sequence[Argument]

    def load(self, pause_ms: int = 0) -> None:
        """Until it is closed."""
        self.program.repeat(*self.wrapper, *WRK, "--connections", 2 if pause_ms else self.n_connections,
                            "--duration", "1h", self.url, pause_ms)

    def work(self, cpu_s: float) -> None:
        """Waits until its cgroup has used so much more CPU time."""
        goal_s, deadline = self.program.cgroup.cpu_s() + cpu_s, time.monotonic() + PATIENCE_S + 20 * cpu_s
        while self.program.cgroup.cpu_s() < goal_s:
            self.program.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"the shop has not worked for {cpu_s} s")
            time.sleep(0.1)

    def visit(self, duration_s: int) -> int:
        """Returns the number of answers."""
        summary = run(*WRK, "--connections", self.n_connections, "--duration", duration_s, self.url).stdout
        if "Non-2xx" in summary:
            raise RuntimeError(summary + (self.program.folder / "log").read_text()[-4000:])
        return int(re.findall(r"(\d+) requests in", summary)[0])


@contextmanager
def serving(service: Service, cgroup: Cgroup, flags: Sequence[Argument] = (),
            wrapper: Sequence[Argument] = ()) -> Iterator[Shop]:
    """The flags are the runtime's. The wrapper is for the service and for its load."""
    with ExitStack() as stack:
        program, [port] = Program(cgroup, stack), free_ports(1)
        program.serve(port, *wrapper, service.runtime, *flags, *service.prepare(program.folder, port))
        shop = Shop(program, program.server_pid, f"http://{LOOPBACK}:{port}", service.n_connections, wrapper)
        shop.visit(1)  # a shop that only fails would be busy too
        yield shop
        program.check()
