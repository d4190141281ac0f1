"""The guests. One runs at a time, and serves all the tests that ask for it."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.guest import Guest
from support.machine import BUILD
from support.service import Service
from support.workloads import EMIT, SPIN, WORKLOADS

ARM_BUILD = BUILD.with_name("build-arm64")
OTHER_GUESTS = ("large_guest", "arm_guest")
# The kernel's flags and the kernel, by the parameter of the fixture "guest".
KINDS = {
    "usual": ("", "default"),
    "6.12": ("", "6.12"),
    "tuned": ("isolcpus=2 nohz_full=3 systemd.unified_cgroup_hierarchy=0", "default"),
}


def spoils_guest(item: pytest.Item) -> bool:
    return item.get_closest_marker("spoils_guest") is not None


def kind_of(item: pytest.Item) -> str:
    callspec = getattr(item, "callspec", None)
    return str(callspec.params.get("guest", "usual")) if callspec else "usual"


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if set(OTHER_GUESTS) & set(item.fixturenames):
            item.add_marker("other_guest")
    items.sort(key=lambda item: ([name in item.fixturenames for name in OTHER_GUESTS],
                                 list(KINDS).index(kind_of(item)), spoils_guest(item)))


def install_package(guest: Guest) -> None:
    [package] = BUILD.with_name("build-deb").glob("perfrecd_*.deb")
    guest.put(SPIN, EMIT, WORKLOADS / "packets")
    guest.put(package, folder="/root")
    assert guest.ask("cat /proc/sys/kernel/perf_event_paranoid") == "3", "Service.reset() restores Debian's default"
    Service(guest).install()


def install_cross_build(guest: Guest) -> None:
    programs = [*ARM_BUILD.glob("perfrec*"), *ARM_BUILD.glob("tests/workloads/*")]
    guest.put(*(path for path in programs if path.is_file() and os.access(path, os.X_OK)))


class Guests:
    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self._folders = folders
        self._running: dict[tuple[str, int, str, str], Guest] = {}

    def get(self, arch: str, n_cpus: int, kernel_flags: str = "", kernel: str = "default") -> Guest:
        guest = self._running.get((arch, n_cpus, kernel_flags, kernel))
        if not guest or not guest.is_running:
            self.close()
            guest = Guest(Path(os.environ["PERFREC_GUESTS"]), arch, n_cpus, self._folders.mktemp("guest"),
                          kernel_flags, kernel)
            self._running[arch, n_cpus, kernel_flags, kernel] = guest
            try:
                (install_package if arch == "amd64" else install_cross_build)(guest)
            except BaseException:
                self.close()
                raise
        return guest

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].close()


@pytest.fixture(scope="session")
def guests(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Guests]:
    guests = Guests(tmp_path_factory)
    yield guests
    guests.close()


@pytest.fixture(autouse=True)
def empty_home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """The host's perf must find no symbols of its own."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DEBUGINFOD_URLS", "")


@pytest.fixture
def guest(guests: Guests, request: pytest.FixtureRequest) -> Iterator[Guest]:
    """x86-64 with 4 CPUs, systemd and the package. With the parameter "6.12" it has that kernel. With "tuned" it
    has CPU 2 isolated, CPU 3 nohz_full, and cgroup v1 beside an empty cgroup2."""
    yield guests.get("amd64", 4, *KINDS[kind_of(request.node)])
    if spoils_guest(request.node):
        guests.close()


@pytest.fixture
def large_guest(guests: Guests) -> Guest:
    """The usual one with 64 CPUs."""
    return guests.get("amd64", 64)


@pytest.fixture
def arm_guest(guests: Guests) -> Guest:
    """aarch64 with 2 CPUs, a PMU and busybox. The programs and the workloads are in /usr/local/bin."""
    return guests.get("arm64", 2)


@pytest.fixture
def service(guest: Guest) -> Iterator[Service]:
    """As installed, but stopped and with an empty store. A failed test shows its log."""
    service = Service(guest)
    service.reset()
    yield service
    if guest.is_running:
        print(guest.ask("journalctl --unit perfrecd --lines 25"))
