"""Programs as Debian ships them, under load. Each runs in the given cgroup, and its clients outside it."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from .machine import PATIENCE_S, Argument, Cgroup, run, wait_until, words
from .servers import ENVIRONMENT, LOOPBACK, free_ports
from .workloads import INTERPRETER

# PostgreSQL refuses to run as root.
AS_NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
ENDS_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")
PAGE = "".join(f"<tr><td>{number}</td><td>{number ** 3:x}</td></tr>\n" for number in range(300))


class Program:
    """Running and loaded until it is closed."""

    def __init__(self, cgroup: Cgroup, stack: ExitStack) -> None:
        self.cgroup = cgroup
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="perfrecd-program-")))
        self.folder.chmod(0o755)
        self._log = stack.enter_context((self.folder / "log").open("a"))
        self._processes: list[subprocess.Popen[bytes]] = []
        # Where a Go program serves its own profiles.
        self.pprof_url = ""
        self.server_pid = 0
        stack.callback(self._end)
        self._clients = stack.enter_context(closing(Cgroup("clients")))

    def _start(self, *command: Argument) -> None:
        environment = ENVIRONMENT | {"PATH": "/usr/sbin:/usr/bin:/bin", "HOME": str(self.folder)}
        self._processes.append(subprocess.Popen(words(command), cwd=self.folder, env=environment,
                                                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                                stderr=self._log))

    def serve(self, address: int | Path, *command: Argument) -> None:
        """Returns once it listens on this port or socket."""
        def listens() -> bool:
            self.check()
            with socket.socket(socket.AF_INET if isinstance(address, int) else socket.AF_UNIX) as probe:
                return probe.connect_ex((LOOPBACK, address) if isinstance(address, int) else str(address)) == 0

        self._start(*self.cgroup.wrap(*command))
        self.server_pid = self._processes[-1].pid
        wait_until(listens, f"{command[0]} to listen")

    def repeat(self, *command: Argument) -> None:
        """A client, or with cgroup.wrap() the program itself."""
        self._start(*self._clients.wrap("sh", "-ec", 'while :; do "$@"; done', "sh", *ENDS_WITH_PARENT, *command))

    def check(self) -> None:
        for process in self._processes:
            if process.poll() is not None:
                raise RuntimeError(f"{process.args!r} exited {process.returncode}:\n"
                                   f"{(self.folder / 'log').read_text(errors='replace')[-4000:]}")

    def _end(self) -> None:
        """In good order, or PostgreSQL would leave shared memory behind."""
        for process in self._processes:
            process.terminate()
            process.wait(PATIENCE_S)


def make_site(program: Program) -> None:
    (program.folder / "site").mkdir()
    (program.folder / "site/index.html").write_text(PAGE)
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={LOOPBACK}",
        "-keyout", program.folder / "key.pem", "-out", program.folder / "cert.pem")


def visit(program: Program, port: int) -> None:
    """Over TLS: plain, compressed, and with a handshake for each request."""
    for header in ("Accept: */*", "Accept-Encoding: gzip", "Connection: close"):
        program.repeat("wrk", "--threads", 1, "--connections", 2, "--duration", "1h", "--header", header,
                       f"https://{LOOPBACK}:{port}/index.html")


def nginx(program: Program) -> None:
    [port] = free_ports(1)
    make_site(program)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (program.folder / "nginx.conf").write_text(f"""
        daemon off; pid pid; error_log stderr; events {{}}
        http {{
            {temporary} access_log access.log; gzip on; sendfile on;
            server {{
                listen {LOOPBACK}:{port} ssl; root site; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                ssl_session_tickets off;
            }}
        }}""")
    program.serve(port, "nginx", "-p", program.folder, "-c", "nginx.conf", "-e", "stderr")
    visit(program, port)


def caddy(program: Program) -> None:
    port, admin_port = free_ports(2)
    make_site(program)
    (program.folder / "Caddyfile").write_text(f"""{{
            admin {LOOPBACK}:{admin_port}
            auto_https off
            ocsp_stapling off
            default_sni {LOOPBACK}
            servers {{
                protocols h1 h2
            }}
        }}
        https://:{port} {{
            bind {LOOPBACK}
            tls cert.pem key.pem
            root * site
            encode gzip
            file_server
        }}""")
    program.serve(port, "caddy", "run")
    program.pprof_url = f"http://{LOOPBACK}:{admin_port}/debug/pprof/profile"
    visit(program, port)


def postgresql_programs() -> Path:
    return max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent


def serve_postgresql(program: Program, fsync: bool = False) -> str:
    """Starts a server without tables or load, and returns the database's connection string."""
    programs, data = postgresql_programs(), program.folder / "data"
    data.mkdir()
    shutil.chown(data, "nobody")
    run("env", "--chdir", data, *AS_NOBODY, programs / "initdb", "--no-sync", "-U", "postgres", "-A", "trust", data)
    program.serve(data / ".s.PGSQL.5432", *AS_NOBODY, programs / "postgres", "-D", data, "-k", data, "-p", 5432,
                  "-c", "listen_addresses=", "-c", f"fsync={fsync}", "-c", "shared_memory_type=mmap",
                  "-c", "dynamic_shared_memory_type=mmap")
    database = f"host={data} port=5432 user=postgres dbname=postgres"
    wait_until(lambda: run(programs / "pg_isready", "-d", database, check=False).returncode == 0, "PostgreSQL")
    return database


def postgresql(program: Program) -> None:
    """pgbench's transactions, and among them a report that joins, groups and sorts."""
    programs, database = postgresql_programs(), serve_postgresql(program)
    run(programs / "pgbench", "--initialize", database)
    (program.folder / "report.sql").write_text(
        "SELECT md5((aid % 50)::text), avg(abalance), count(*) FROM pgbench_accounts JOIN pgbench_branches "
        "USING (bid) WHERE aid < 2000 GROUP BY 1 ORDER BY 2;")
    program.repeat(programs / "pgbench", "--no-vacuum", "--client", 2, "--time", 3600,
                   "--builtin", "tpcb-like@9", "--file", "report.sql@1", database)


def redis(program: Program) -> None:
    path = program.folder / "redis.sock"
    program.serve(path, "redis-server", "--port", 0, "--unixsocket", path, "--save", "")
    program.repeat("redis-benchmark", "-s", path, "-q", "-P", 16, "-n", 20000, "-r", 100000,
                   "-t", "set,get,incr,lpush,lpop,sadd,hset,zadd,lrange_100,mset")


def python3(program: Program) -> None:
    program.repeat(*program.cgroup.wrap(*INTERPRETER, 3600))


def xz(program: Program) -> None:
    program.repeat(*program.cgroup.wrap("xz", "--stdout", "--threads=2", "--block-size=4MiB",
                                        *[Path("/usr/bin/python3").resolve()] * 100))


def ripgrep(program: Program) -> None:
    program.repeat(*program.cgroup.wrap("rg", "--threads=2", "--ignore-case", r"\w+_(init|free)\w*\(",
                                        *["/usr/include"] * 1000))


PROGRAMS: dict[str, Callable[[Program], None]] = {
    start.__name__: start for start in (nginx, postgresql, redis, python3, xz, caddy, ripgrep)}


@contextmanager
def running(cgroup: Cgroup, *starts: Callable[[Program], None]) -> Iterator[list[Program]]:
    with ExitStack() as stack:
        programs = [Program(cgroup, stack) for _ in starts]
        for start, program in zip(starts, programs):
            start(program)
        yield programs
        for program in programs:
            program.check()
