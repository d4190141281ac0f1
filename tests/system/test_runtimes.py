"""What holds for every runtime: who is read, by what, and what is said of those that are not."""

import ctypes
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from support import plain
from support.cli import perfrec, perfrec_json
from support.machine import run, task_status, wait_until
from support.metrics import parse
from support.perf import PerfFile
from support.plain import is_named
from support.runtimes import JAVA, NODE, PYTHON, matching, stacks_of, wait_for_samples
from support.workloads import WORKLOADS
from test_privileges import as_user, home, needed, programs  # noqa: F401

pytestmark = pytest.mark.extended

PROGRAMS = {"CPython": PYTHON, "HotSpot": JAVA, "V8": NODE}
ENOUGH = 20
IN_OPEN, PTRACE_SEIZE = 0x20, 0x4206
LIBC = ctypes.CDLL(None, use_errno=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain")
    plain.prepare(path)
    return path


@pytest.fixture
def record(daemon, cgroup):
    """Unlike secluded, it leaves out the test's own process, which is a CPython too."""
    return lambda *flags, **options: daemon("-G", cgroup.path, *flags, **options)


@pytest.fixture
def spin(background, cgroup):
    def start(runtime="CPython", folder=plain.SOURCES, wrap=cgroup.wrap):
        workload = background(*wrap("env", "-C", folder, PROGRAMS[runtime], *plain.ARGUMENTS[runtime]))
        workload.read_line()
        return workload.pid

    return start


@pytest.fixture
def hostile(background, cgroup):
    def start(*arguments):
        workload = background(*cgroup.wrap(PYTHON, plain.SOURCES / "hostile.py", *arguments))
        workload.read_line()
        return workload

    return start


def said(recorder, verb):
    return perfrec(verb, "--store", recorder.store).stdout


def status(recorder):
    return perfrec_json("status", "--store", recorder.store)


def unread(recorder):
    """The warnings, by pid."""
    return {one["process"]["pid"]: one for one in status(recorder)["warnings"] if one["kind"] == "language_frames"}


def await_unread(recorder, pid):
    found = {}
    recorder.wait_until(lambda: found.update(unread(recorder)) or pid in found, f"a warning of process {pid}")
    return found[pid]


def assert_told(recorder, warning):
    message, remedy = re.escape(warning["message"]), re.escape(warning["remedy"])
    for verb, start in ("status", "warning:"), ("doctor", "warn +runtimes"):
        assert re.search(rf"\n{start} +{message}\n +To mend: {remedy}\n", said(recorder, verb))


def wait_for_more(recorder, pid, condition=is_named):
    """Returns the samples that have been added, once enough of them satisfy the condition."""
    before = wait_for_samples(recorder, 1, pid=pid)
    return wait_for_samples(recorder, matching(before, condition).total() + ENOUGH, condition, pid=pid) - before


def is_native(stack):
    return not stack.language_frames and "_PyEval_EvalFrameDefault" in stack.names


def helpers_of(recorder):
    pids = run("pgrep", "--parent", recorder.process.pid, "--exact", "perfrecd-frames", check=False).stdout
    return [Path("/proc", pid) for pid in pids.split()]


def descriptors(process):
    found = {}
    for link in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            found[link.name] = os.readlink(link)
    return found


def bpf_links(recorder):
    return [text for text in descriptors(Path(f"/proc/{recorder.process.pid}")).values() if "bpf_link" in text]


class MemoryWatch:
    """Notices each opening of a process's memory, however brief."""

    def __init__(self, pid):
        paths = f"/proc/{pid}/mem", f"/proc/{pid}/task/{pid}/mem"
        # /proc keeps an inode only while it is in use.
        pins = [os.open(path, os.O_PATH) for path in paths]
        self._fds = [LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), *pins]
        assert all(LIBC.inotify_add_watch(self._fds[0], path.encode(), IN_OPEN) > 0 for path in paths)

    def was_opened(self):
        with suppress(BlockingIOError):
            return bool(os.read(self._fds[0], 4096))
        return False

    def close(self):
        for fd in self._fds:
            os.close(fd)


def test_the_service_user_reads_other_users_in_containers(record, background, cgroup, folder,
                                                          home, needed, programs):  # noqa: F811
    recorder = record(store=home, wrapper=as_user(needed))
    pids = {}
    for runtime, program in PROGRAMS.items():
        # No path to the script, nor to CPython itself, leads anywhere outside.
        script = 'mount -t tmpfs tmpfs /mnt && cp "$0"/* "$1" /mnt && cd /mnt && shift && exec "$@"'
        container = background(*cgroup.wrap(
            "unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script, folder, PYTHON,
            "setpriv", "--reuid=64200", "--regid=64200", "--clear-groups",
            f"/mnt/{PYTHON.name}" if program == PYTHON else program, *plain.ARGUMENTS[runtime]))
        container.read_line()
        pids[runtime] = int(run("pgrep", "--parent", container.pid).stdout)
        assert task_status(Path(f"/proc/{pids[runtime]}"))["NSpid"].split()[-1] == "1"

    for pid in pids.values():
        wait_for_samples(recorder, ENOUGH, is_named, pid=pid)
    assert (status(recorder)["runtimes"], unread(recorder)) == (dict.fromkeys(PROGRAMS, 1), {})
    assert "\n  runtimes reading 1 CPython process, 1 HotSpot process, 1 V8 process\n" in said(recorder, "status")
    assert "reads the language frames of 3 processes" in said(recorder, "doctor")
    assert parse(said(recorder, "metrics"))["runtime_processes", "HotSpot"] == 1


def test_without_bpf_java_keeps_its_frames_and_the_others_are_named(record, spin, folder, needed):  # noqa: F811
    if "sys_admin" in needed:
        pytest.skip("events need CAP_SYS_ADMIN here, which allows BPF too")
    pids = {runtime: spin(runtime, folder) for runtime in PROGRAMS}
    recorder = record(wrapper=["setpriv", "--bounding-set=-bpf"])

    wait_for_samples(recorder, ENOUGH, is_named, pid=pids["HotSpot"])
    wait_for_samples(recorder, ENOUGH, lambda one: is_native(one) and not one.is_truncated, pid=pids["CPython"])
    for runtime in "CPython", "V8":
        warning = await_unread(recorder, pids[runtime])
        assert warning["process"].items() >= {("runtime", runtime), ("cause", "no_bpf")}
        assert "CAP_BPF" in warning["remedy"]
        assert_told(recorder, warning)
    assert run(PYTHON, "--version").stdout == f"Python {unread(recorder)[pids['CPython']]['process']['version']}\n"
    assert status(recorder)["runtimes"] == {"CPython": 0, "HotSpot": 1, "V8": 0}


def test_an_unknown_version_is_named_for_as_long_as_it_runs(record, background, cgroup):
    recorder = record()
    impostor = background(*cgroup.wrap(WORKLOADS / "impostor"))
    wait_for_samples(recorder, ENOUGH, lambda stack: is_native(stack) and "main" in stack.names, pid=impostor.pid)
    warning = await_unread(recorder, impostor.pid)

    assert warning["process"] == {"pid": impostor.pid, "name": r"\x1b[2J\x0aodd", "runtime": "CPython",
                                  "version": "4.1.7", "cause": "unknown_version"}
    assert warning["message"].startswith(rf"\x1b[2J\x0aodd (pid {impostor.pid}, CPython 4.1.7) has only native")
    assert_told(recorder, warning)
    impostor.close()
    recorder.wait_until(lambda: not unread(recorder), "the end of the warning")


def test_memory_that_may_not_be_read(record, spin):
    recorder = record(wrapper=["setpriv", "--bounding-set=-sys_ptrace"])
    # It has a capability that the daemon lacks.
    warning = await_unread(recorder, spin())

    assert warning["process"]["cause"] == "unreadable" and "CAP_SYS_PTRACE" in warning["remedy"]


def test_the_key_switches_it_off_and_on(own, record, spin, config):
    def reload(value):
        config.write_text(f"[daemon]\nruntimes = {value}\n")
        recorder.reload()

    pid = spin()
    watch = own(MemoryWatch(pid))
    config.write_text("[daemon]\nruntimes = no\n")
    recorder = record("--config", config)
    assert all(not stack.language_frames for stack in wait_for_samples(recorder, ENOUGH, is_native, pid=pid))
    assert not watch.was_opened() and not helpers_of(recorder) and "runtimes" not in status(recorder)
    assert not any("bpf" in text for text in descriptors(Path(f"/proc/{recorder.process.pid}")).values())
    assert "switched off" in said(recorder, "doctor")

    for _ in range(2):
        reload("yes")
        wait_for_more(recorder, pid)
        assert watch.was_opened() and bpf_links(recorder) and status(recorder)["runtimes"]["CPython"] == 1

        reload("no")
        recorder.wait_until(lambda: not helpers_of(recorder), "the helper to end")
        perfrec("rotate", "--store", recorder.store)
        watch.was_opened()
        assert all(not stack.language_frames for stack in wait_for_more(recorder, pid, is_native))
        assert not watch.was_opened() and not bpf_links(recorder)


def test_frame_pointers_open_no_memory(own, record, spin):
    pid = spin()
    watch = own(MemoryWatch(pid))
    recorder = record("--call-graph", "fp")

    assert all(not stack.language_frames for stack in wait_for_samples(recorder, ENOUGH, pid=pid))
    assert not watch.was_opened() and not helpers_of(recorder) and not bpf_links(recorder)


def test_a_confined_helper_reads_only_the_cgroup_and_disturbs_nothing(own, record, spin):
    inside, outside = spin(), spin(wrap=lambda *command: command)
    watches = [own(MemoryWatch(pid)) for pid in (inside, outside)]
    # Nobody else can trace it now, and we hear of any signal.
    assert LIBC.ptrace(PTRACE_SEIZE, inside, None, None) == 0
    recorder = record()
    wait_for_samples(recorder, ENOUGH, is_named, pid=inside)

    assert [watch.was_opened() for watch in watches] == [True, False]
    [helper] = helpers_of(recorder)
    fields, daemon_fields = task_status(helper), task_status(Path(f"/proc/{recorder.process.pid}"))
    assert [int(fields[key], 16) for key in ("CapPrm", "CapEff", "CapInh", "CapAmb")] == [0] * 4
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
    assert int(fields["Seccomp_filters"]) > int(daemon_fields["Seccomp_filters"])
    # It is not dumpable, so its own user cannot look into it.
    assert run("setpriv", "--bounding-set=-all", "readlink", helper / "fd/0", check=False).returncode == 1

    held = {fd: text for fd, text in descriptors(helper).items() if int(fd) > 2 and not text.startswith("/memfd:")}
    [(fd, path)] = held.items()
    assert re.fullmatch(rf"/proc/{inside}(/task/{inside})?/mem", path)
    flags = re.search(r"flags:\s+(\d+)", (helper / "fdinfo" / fd).read_text())[1]
    assert int(flags, 8) & os.O_ACCMODE == os.O_RDONLY
    recorder.stop()
    assert os.waitpid(inside, os.WNOHANG | os.WUNTRACED | os.WCONTINUED) == (0, 0)


def test_a_process_that_has_got_a_sampled_ones_pid_is_not_read(own, record, spin, hostile, background):
    recorder = record()
    wait_for_samples(recorder, ENOUGH, is_named, pid=spin())
    with recorder.frozen():
        brief = hostile("pass_by")
        brief.write_line()
        brief.process.wait()
        background(PYTHON, plain.SOURCES / "hostile.py", "inherit", brief.pid).read_line()
        watch = own(MemoryWatch(brief.pid))

    wait_for_samples(recorder, 1, is_native, pid=brief.pid)
    assert not watch.was_opened()


def test_a_failed_helper_is_replaced(record, spin):
    pid, recorder = spin(), record()
    wait_for_samples(recorder, ENOUGH, is_named, pid=pid)
    for number in signal.SIGKILL, signal.SIGSTOP:
        [helper] = helpers_of(recorder)
        os.kill(int(helper.name), number)
        wait_until(lambda: not helper.exists(), "the helper to be reaped")
        wait_for_more(recorder, pid)

    assert "perfrecd-frames has failed; starting another" in recorder.log()
    assert unread(recorder) == {} and status(recorder)["recordings"][0]["lost"] == 0
    # Each helper has numbered the functions anew.
    names = {frame.name.partition(":")[2] for stack in stacks_of(*recorder.stop(), pid=pid)
             for frame in stack.language_frames}
    assert names == {"<module>", "outer", "inner"}


def assert_is_read_well(recorder, pid):
    added = wait_for_more(recorder, pid)
    assert matching(added, is_named).total() >= 0.9 * added.total()


def test_memory_that_stalls_starves_no_other_process(record, spin, hostile, stall_fs):
    (stall_fs.source / "page").write_bytes(bytes(4096))
    pid, staller, recorder = spin(), hostile("stall", stall_fs.path / "page"), record()
    wait_for_samples(recorder, ENOUGH, is_named, pid=pid)
    perfrec("rotate", "--store", recorder.store)

    with stall_fs.stalled():
        staller.write_line()
        assert await_unread(recorder, staller.pid)["process"]["cause"] == "stalled"
        assert stall_fs.held()
        assert_is_read_well(recorder, pid)
        wait_for_samples(recorder, ENOUGH, is_native, pid=staller.pid)
        assert list(unread(recorder)) == [staller.pid]
        recorder.stop()


def test_endless_chains_of_new_functions_starve_no_other_process(record, spin, hostile):
    pid, greedy, recorder = spin(), hostile("endless"), record()
    wait_for_samples(recorder, ENOUGH, is_named, pid=pid)
    greedy.write_line()

    wait_for_samples(recorder, 3 * ENOUGH, lambda one: one.is_truncated and one.language_frames, pid=greedy.pid)
    assert_is_read_well(recorder, pid)
    assert unread(recorder) == {} and status(recorder)["recordings"][0]["lost"] == 0


@pytest.mark.alone
def test_processes_beyond_the_limit_are_told_of(record, hostile):
    parent = hostile("multiply", 1100)
    recorder = record("-e", "context-switches", "-c", 1, "--call-graph", "unwind,1024")
    parent.write_line()

    recorder.wait_until(lambda: unread(recorder), "a warning")
    assert {one["process"]["cause"] for one in unread(recorder).values()} == {"too_many"}
    assert status(recorder)["runtimes"]["CPython"] == 1024


def test_a_full_ring_counts_each_sample_once(record, hostile):
    def count_faults():
        wait_until(lambda: task_status(task)["State"][0] == "S", "it to wait for an order")
        return int((task / "stat").read_text().rpartition(")")[2].split()[7])

    def touch():
        toucher.write_line()
        toucher.read_line()

    def has_frames():
        touch()
        perfrec("rotate", "--store", recorder.store)
        return any("hostile:fault.<locals>.touch" in stack.names for stack in stacks_of("--store", recorder.store))

    toucher = hostile("fault", 3000)
    task = Path(f"/proc/{toucher.pid}")
    before = count_faults()
    # With so small a copy of the stack, either of a sample's two records can be the first that does not fit.
    recorder = record("-e", "minor-faults", "-c", 1, "--call-graph", "unwind,512", "-m", "16K")
    recorder.wait_until(has_frames, "language frames")
    for _ in range(10):
        with recorder.frozen():
            touch()
        touch()
    with recorder.frozen():
        touch()
        recorder.process.terminate()
    files = [PerfFile(path, lossy=True) for path in recorder.wait()]

    produced, written = count_faults() - before, sum(file.record_counts()["SAMPLE"] for file in files)
    assert 0 < written < produced
    assert written + sum(file.lost() for file in files) == produced
    assert written + sum(file.lost_samples() for file in files) == produced
