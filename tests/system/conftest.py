"""Fixtures that start things and end them after the test."""

import itertools
import os
from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory

import pytest

from support import machine
from support.recorders import Daemon, PerfRecord
from support.stall_fs import StallFs
from support.workloads import EMIT, Actor, Workload

pytest.register_assert_rewrite("judge")

# What only ./dev test-all installs.
EXTENDED_PROGRAMS = ("aarch64-linux-gnu-gcc", "chromium", "go", "node", "qemu-aarch64", "qemu-s390x", "rclone",
                     "s390x-linux-gnu-gcc", "sample_merger")


def pytest_configure(config):
    """A run without the extended tests must pass without their programs, even where those are installed."""
    if "not extended" in config.option.markexpr:
        folder = TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        for name in EXTENDED_PROGRAMS:
            os.symlink("/bin/false", f"{folder.name}/{name}")
        os.environ.update(PATH=f"{folder.name}:{os.environ['PATH']}", PERFREC_READERS="")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    try:
        machine.isolate(tmp_path_factory.mktemp("home"))
    except PermissionError as error:
        pytest.exit(str(error), returncode=1)


@pytest.fixture(autouse=True)
def empty_home(tmp_path_factory, monkeypatch):
    """What one test puts into perf's build-id cache must not help the next."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def own():
    """Closes its argument after the test."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def daemon(own, tmp_path):
    """Starts perfrecd with these flags, by default on a new store. A failed test shows its log."""
    started = []

    def start(*flags, store=None, **options):
        started.append(own(Daemon(store or tmp_path / f"store{len(started)}", *flags, **options)))
        return started[-1]

    yield start
    for one in started:
        print(one.log(), end="")


@pytest.fixture
def secluded(daemon, cgroup):
    """The same, but it samples only the test's own processes."""
    with cgroup.entered():
        yield lambda *flags, **options: daemon(*flags, "-G", cgroup.path, **options)


@pytest.fixture
def perf_record(own, tmp_path):
    numbers = itertools.count()
    return lambda *flags: own(PerfRecord(tmp_path / f"perf{next(numbers)}", *flags, wrapper=machine.FAVOURED))


@pytest.fixture
def background(own):
    return lambda *command: own(Workload(*command))


@pytest.fixture
def emit(background):
    """Causes so many events from a new process, and returns its pid."""
    def emit(count, *wrapper, kind="getsid", per_second=0):
        emitter = background(*wrapper, EMIT, kind, count, per_second)
        emitter.finish()
        return emitter.pid

    return emit


@pytest.fixture
def actor(own):
    return lambda *command: own(Actor(*command))


@pytest.fixture
def config(tmp_path):
    return tmp_path / "perfrecd.conf"


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 4 MiB, which only this run can see."""
    folder = tmp_path / "disk"
    folder.mkdir()
    machine.run("mount", "-t", "tmpfs", "-o", "size=4M", "tmpfs", folder)
    yield folder
    machine.run("umount", "--lazy", folder)


@pytest.fixture
def stall_fs(own, tmp_path):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("this machine has no FUSE")
    return own(StallFs(tmp_path / "fuse"))


@pytest.fixture
def cgroup(own):
    return own(machine.Cgroup())
