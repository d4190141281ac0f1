"""Names last as long as their samples, belong to their owners, and cost the host no unmount."""

import contextlib
import ctypes
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from judge import perf_of, work_function
from support.churn import allocated_bytes
from support.cli import folded, perfrec, perfrec_json
from support.machine import run, task_status, wait_until
from support.workloads import BETA, LAUNCHER, MARKS, WORKLOADS
from test_symbol_store import StoredFile, entry, split, variant

ALICE, MALLORY = 4241, 4242
STALL_PATIENCE_S = 5
MNT_DETACH = 2


def rotate(recorder):
    """It waits for the symbols."""
    perfrec("rotate", "--store", recorder.store)


def named_by_perf(recorder, comm):
    return [work_function(sample) for path in recorder.files()
            for sample in StoredFile(path).samples("stack") if sample.comm == comm]


def named_by_perfrec(recorder, comm):
    return [next((frame for frame in stack.split(";") if frame.startswith("work_")), "[unknown]")
            for stack, count in folded("--comm", comm, recorder.store).items() for _ in range(count)]


def assert_named(recorder, comm, *expected):
    assert named_by_perf(recorder, comm) == named_by_perfrec(recorder, comm) == list(expected)


def run_once(actor, *command):
    one = actor(*command)
    # A timestamp must be some ticks old to prove what ran, and a busy daemon opens a file within 70 ms.
    one.do("nap 20", "mark", "nap 110")
    one.finish()


def fatten(path, n_bytes):
    with path.open("ab") as file:
        file.truncate(n_bytes)


@pytest.mark.extended
def test_whole_binaries_make_way_and_names_stay(secluded, actor, tmp_path):
    """Five deploys of a program that takes a fifth of the budget, and one that is too large to keep."""
    recorder = secluded(*MARKS, "-g", "--keep", "100M")
    ids = {}
    for name, size_mib in (*((f"deploy{number}", 20) for number in range(5)), ("huge", 270)):
        ids[name] = variant(tmp_path / name)
        fatten(tmp_path / name, size_mib << 20)
        run_once(actor, tmp_path / name)
        for _ in range(3):
            rotate(recorder)
        (tmp_path / name).unlink()
    warnings = perfrec_json("status", "--store", recorder.store)["warnings"]
    recorder.stop()

    assert [name for name in ids if entry(recorder.store, ids[name]).exists()][-1] == "deploy4"
    assert not entry(recorder.store, ids["deploy0"]).exists()
    assert allocated_bytes(recorder.store / "symbols") <= 50 << 20
    assert all(named_by_perfrec(recorder, name) == ["work_alpha"] for name in ids)
    perfrec("dump", "-o", recorder.store / "default/all.data", recorder.store)
    for reader in "stock", "new":
        samples = StoredFile(recorder.store / "default/all.data", program=perf_of(reader)).samples("stack")
        assert {sample.comm: work_function(sample) for sample in samples} == dict.fromkeys(ids, "work_alpha")
    assert f"Only the names of {tmp_path}/huge are kept" in recorder.log()
    assert not [warning for warning in warnings if "symbols" in warning["kind"]]


@pytest.mark.extended
@pytest.mark.parametrize("layout", ["pie", "fixed", "static", "stripped"])
def test_names_alone_say_what_the_binary_says(secluded, tmp_path, layout):
    program = tmp_path / "program"
    flags = {"pie": ["-pie"], "fixed": ["-no-pie"], "static": ["-static"], "stripped": ["-rdynamic", "-s"]}[layout]
    (tmp_path / "program.c").write_text("#include <unistd.h>\nint work_here(void) { return getsid(0); }\n"
                                        "int main(void) { work_here(); return usleep(100000); }\n")
    run("cc", "-O0", "-Wl,--build-id", *flags, "-o", program, tmp_path / "program.c")
    recorder = secluded("-e", "page-faults:u", "-c", "1", "-g", "--symbol-file-size", "1K")
    run(program)
    recorder.stop()

    def frames(store):
        output = run("perf", "--buildid-dir", store, "script", "-i", recorder.files()[0], "--comms", "program",
                     "--fields", "ip,sym,dso").stdout
        return [line.split()[1] for line in output.splitlines() if str(program) in line]

    with_binary = frames(tmp_path / "empty")
    program.unlink()
    assert not list(recorder.store.glob("symbols/.build-id/*/*/elf"))
    assert frames(recorder.store / "symbols") == with_binary
    assert "_start" in with_binary


@pytest.fixture
def public(own):
    """A folder that other users can reach."""
    class Folder:
        path = Path(run("mktemp", "--directory", "/var/tmp/perfrecd-test-XXXXXX").stdout.strip())

        def close(self):
            shutil.rmtree(self.path)

    folder = own(Folder()).path
    folder.chmod(0o755)
    return folder


def forge(source, path, owner):
    """With the same build-id, and more symbols."""
    run("objcopy", "--redefine-sym", "work_alpha=work_forged", "--add-symbol", "extra=.text:0", source, path)
    os.chown(path, owner, owner)
    return path


@pytest.mark.parametrize("victim_owner", [0, ALICE], ids=["root", "user"])
@pytest.mark.parametrize("order", ["forgery-first", *(pytest.param(order, marks=pytest.mark.extended)
                                                      for order in ("forgery-last", "forgery-before-a-restart"))])
def test_a_forgery_names_only_its_own_process(secluded, actor, public, victim_owner, order):
    victim = public / "victim"
    variant(victim)
    os.chown(victim, victim_owner, victim_owner)
    programs = [forge(victim, public / "forgery", MALLORY), victim]
    recorder = secluded(*MARKS, "-g")
    for program in reversed(programs) if order == "forgery-last" else programs:
        run_once(actor, program)
        rotate(recorder)
        if order == "forgery-before-a-restart" and program != victim:
            recorder.stop()
            recorder = secluded(*MARKS, "-g", store=recorder.store)
    recorder.stop()
    for program in programs:
        program.unlink()

    assert_named(recorder, "victim", "work_alpha")
    # Whoever claims the id of root's program gets root's names, once those are stored.
    is_taken_over = victim_owner == 0 and order != "forgery-last"
    assert_named(recorder, "forgery", "work_alpha" if is_taken_over else "work_forged")


@pytest.mark.extended
def test_a_forgery_that_anyone_can_write_does_not_name_a_groups_program(secluded, actor, public):
    victim = public / "victim"
    variant(victim)
    forge(victim, public / "forgery", MALLORY).chmod(0o777)
    os.chown(victim, 0, ALICE)
    victim.chmod(0o775)
    recorder = secluded(*MARKS, "-g")
    for name in "victim", "forgery":
        run_once(actor, public / name)
        rotate(recorder)
    recorder.stop()

    assert_named(recorder, "victim", "work_alpha")


@pytest.mark.extended
def test_a_forgery_does_not_name_a_program_whose_names_were_lost(secluded, actor, public):
    victim_id = variant(public / "victim")
    forge(public / "victim", public / "forgery", MALLORY)
    recorder = secluded(*MARKS, "-g")
    run_once(actor, public / "victim")
    recorder.stop()
    shutil.rmtree(entry(recorder.store, victim_id).parent)
    (public / "victim").unlink()
    recorder = secluded(*MARKS, "-g", store=recorder.store)
    run_once(actor, public / "forgery")
    recorder.stop()
    (public / "forgery").unlink()

    assert_named(recorder, "victim", "[unknown]")
    assert_named(recorder, "forgery", "work_forged")


@pytest.mark.extended
def test_a_forgery_does_not_name_a_program_whose_names_found_no_room(secluded, public):
    (public / "main.c").write_text("#include <unistd.h>\nint main(void) { return usleep(150000); }\n")
    (public / "many.c").write_text("".join(f"void f{number:04000}(void) {{}}\n" for number in range(2000)))
    flags = "-Wl,--build-id=0x" + os.urandom(20).hex(), public / "main.c"
    run("cc", *flags, public / "many.c", "-o", public / "victim")
    run("cc", *flags, "-o", public / "forgery")
    run("objcopy", "--redefine-sym", "_start=forged", public / "forgery")
    os.chown(public / "forgery", MALLORY, MALLORY)
    recorder = secluded("-e", "page-faults:u", "-c", "1", "-g", "--keep", "20M")
    for name in "victim", "forgery":
        run(public / name)
        rotate(recorder)
        (public / name).unlink()
    recorder.stop()

    assert f"The names of {public}/victim were not stored: no room in the budget" in recorder.log()
    frames = {frame for stack in folded("--comm", "victim", recorder.store) for frame in stack.split(";")}
    assert "[victim]" in frames and "forged" not in frames


def test_a_users_program_is_recorded_under_its_own_id(secluded, actor, public):
    binary_id = variant(public / "app")
    os.chown(public / "app", ALICE, ALICE)
    recorder = secluded(*MARKS, "-g")
    run_once(actor, public / "app")
    recorder.stop()

    assert entry(recorder.store, binary_id).read_bytes() == (public / "app").read_bytes()


def test_a_forgery_does_not_name_a_program_whose_own_names_could_not_be_stored(secluded, actor, public):
    victim = public / "victim"
    variant(victim)
    forgery = forge(victim, public / "forgery", MALLORY)
    victim.chmod(0o711)
    recorder = secluded(*MARKS, "-g")
    run_once(actor, victim)
    recorder.stop()
    victim.unlink()
    recorder = secluded(*MARKS, "-g", store=recorder.store)
    run_once(actor, forgery)
    recorder.stop()

    assert_named(recorder, "victim", "[unknown]")


@pytest.mark.parametrize("order", [("stripped", "whole"), ("whole", "stripped")], ids="-then-".join)
def test_a_stripped_copy_takes_no_names(secluded, actor, tmp_path, order):
    binary_id = variant(tmp_path / "whole")
    original = (tmp_path / "whole").read_bytes()
    run("strip", "-o", tmp_path / "stripped", tmp_path / "whole")
    recorder = secluded(*MARKS, "-g")
    for name in order:
        run_once(actor, tmp_path / name)
        rotate(recorder)
        (tmp_path / name).unlink()
    recorder.stop()

    assert_named(recorder, "whole", "work_alpha")
    assert_named(recorder, "stripped", "work_alpha")
    assert entry(recorder.store, binary_id).read_bytes() == original


def test_a_debug_file_that_is_installed_later_names_earlier_samples(secluded, actor, public):
    variant(public / "app")
    split(public / "app", public / "app.debug")
    (public / "app.debug").rename(public / "aside")
    recorder = secluded(*MARKS, "-g")
    run_once(actor, public / "app")
    recorder.stop()
    assert_named(recorder, "app", "[unknown]")

    (public / "aside").rename(public / "app.debug")
    recorder = secluded(*MARKS, "-g", store=recorder.store)
    run_once(actor, public / "app")
    recorder.stop()
    for name in "app", "app.debug":
        (public / name).unlink()
    assert_named(recorder, "app", "work_alpha", "work_alpha")


@pytest.mark.extended
@pytest.mark.parametrize("content", [b"", b"\x7fELF torn"], ids=["empty", "torn"])
@pytest.mark.parametrize("name", ["elf", "debug"])
def test_a_damaged_entry_is_replaced(secluded, actor, tmp_path, name, content):
    damaged = entry(tmp_path / "store", variant(tmp_path / "app"), name)
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(content)
    recorder = secluded(*MARKS, "-g", store=tmp_path / "store")
    run_once(actor, tmp_path / "app")
    recorder.stop()
    (tmp_path / "app").unlink()

    assert_named(recorder, "app", "work_alpha")


def test_a_whole_binary_of_the_first_release_makes_way_and_leaves_its_names(secluded, actor, tmp_path):
    old_id = variant(tmp_path / "old")
    recorder = secluded(*MARKS, "-g", "--symbols", "none")
    run_once(actor, tmp_path / "old")
    recorder.stop()
    whole = entry(recorder.store, old_id)
    whole.parent.mkdir(parents=True)
    (tmp_path / "old").rename(whole)
    with whole.open("ab") as file:
        file.write(bytes(30 << 20))

    recorder = secluded(*MARKS, "-g", "--keep", "40M", store=recorder.store)
    wait_until(lambda: not whole.exists(), "the whole binary to go")
    recorder.stop()
    assert_named(recorder, "old", "work_alpha")


def first_release_entry(secluded, actor, program):
    """A stripped program's samples, in a store that has nothing but its copy."""
    binary_id = variant(program)
    run("strip", program)
    program.with_name("filling").write_bytes(bytes(2 << 20))
    run("objcopy", "--add-section", f".filling={program.with_name('filling')}", program)
    recorder = secluded(*MARKS, "-g", "--symbols", "none")
    run_once(actor, program)
    recorder.stop()
    whole = entry(recorder.store, binary_id)
    whole.parent.mkdir(parents=True)
    shutil.copy(program, whole)
    return recorder.store, whole


def test_a_whole_binary_of_the_first_release_goes_only_for_its_replacement(secluded, actor, tmp_path):
    program = tmp_path / "old"
    store, whole = first_release_entry(secluded, actor, program)

    def record(*flags):
        recorder = secluded(*MARKS, "-g", *flags, store=store)
        actor(program).do("mark")
        rotate(recorder)
        recorder.stop()
        return whole.stat().st_ino

    released = whole.stat().st_ino
    assert record("--symbol-file-size", "1M") == released and whole.read_bytes() == program.read_bytes()
    assert record() != released and b"old+0x" in whole.read_bytes()
    assert not [path for path in whole.parent.iterdir() if b"binary+0x" in path.read_bytes()]
    assert whole.stat().st_ino == record()


def test_names_made_of_such_a_binary_get_its_file_name(secluded, actor, tmp_path):
    store, whole = first_release_entry(secluded, actor, tmp_path / "old")
    (tmp_path / "old").unlink()
    recorder = secluded(*MARKS, store=store)
    wait_until(whole.with_name("debug").exists, "the names")
    recorder.stop()
    whole.unlink()

    [stack] = folded("--comm", "old", store)
    assert ";old+0x" in stack and "binary+0x" not in stack


MOUNTS = {
    "tmpfs": ('mount -t tmpfs none "$1" && cp "$2" "$1/job"', '"$1/job"'),
    "bind": ('mkdir "$1.source" && cp "$2" "$1.source/job" && mount --bind "$1.source" "$1"', '"$1/job"'),
    "chroot": ('mount -t tmpfs none "$1" && cp "$2" "$1/job" && '
               'ldd "$2" | grep -o "/[^ ]*" | xargs cp --parents -t "$1"', 'chroot "$1" /job'),
}


def wait_until_read(recorder):
    """Until the daemon has done with all that is mapped by now. While it reads a file, an unmount fails."""
    def look():
        threads = list(Path(f"/proc/{recorder.process.pid}/task").iterdir())
        tasks = [thread for thread in map(task_status, threads) if thread["Name"] == "worker"]
        tasks += [task_status(Path("/proc", pid)) for thread in threads
                  for pid in (thread / "children").read_text().split()]
        return [(task["State"][0], task["voluntary_ctxt_switches"]) for task in tasks]

    def is_at_rest():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            first = look()
            return all(state in "SZ" for state, _ in first) and look() == first

    rotate(recorder)
    recorder.wait_until(is_at_rest, "the workers and the helpers to rest")


@pytest.mark.parametrize("kind", MOUNTS)
def test_a_job_can_be_unmounted_at_once_and_keeps_its_names(secluded, background, tmp_path, kind):
    prepare, job = MOUNTS[kind]
    recorder = secluded()
    for number in range(3):
        folder, program = tmp_path / f"mount{number}", tmp_path / f"job{number}"
        folder.mkdir()
        variant(program, LAUNCHER)
        shell = background("unshare", "--mount", "sh", "-ec", f'{prepare}; {job} 150000 on-cue; umount "$1"',
                           "sh", folder, program)
        shell.read_line()
        wait_until_read(recorder)
        shell.finish()
        program.unlink()
        shutil.rmtree(f"{folder}.source", ignore_errors=True)
    recorder.stop()

    leaves = [stack.rpartition(";")[2] for stack in folded("--comm", "job", recorder.store)]
    assert "burn" in leaves and "[job]" not in leaves


def test_a_job_whose_samples_come_after_its_unmount_has_whole_stacks(secluded, actor, small_disk):
    """So its file is not opened again when they come, which is often just as it is being unmounted."""
    recorder, mount = secluded(*MARKS, "--call-graph", "unwind"), small_disk / "mount"
    mount.mkdir()
    run("mount", "-t", "tmpfs", "none", mount)
    variant(mount / "job", BETA)
    job = actor(mount / "job")
    wait_until_read(recorder)
    with recorder.frozen_with_helpers():
        job.do("mark")
        job.finish()
        run("umount", mount)
    recorder.stop()

    [stack] = folded("--comm", "job", recorder.store)
    assert stack.startswith("job;_start;") and "work_beta" in stack


@pytest.mark.extended
def test_a_whole_copy_is_given_up_when_its_job_ends(secluded, background, tmp_path):
    recorder = secluded()
    binary_id = variant(tmp_path / "job", LAUNCHER)
    with (tmp_path / "job").open("ab") as file:
        file.write(b"x" * (100 << 20))
    (tmp_path / "mount").mkdir()
    shell = background("unshare", "--mount", "sh", "-ec",
                       'mount -t tmpfs none "$1"; cp "$2" "$1"; "$1/job" 60000000 & '
                       'read _; kill $!; wait; until umount --quiet "$1"; do sleep 0.01; done',
                       "sh", tmp_path / "mount", tmp_path / "job")

    def is_copying():
        """The kernel's symbols and the libraries are smaller."""
        with contextlib.suppress(FileNotFoundError):
            return any(draft.stat().st_size > 16 << 20 for draft in recorder.store.glob("symbols/.draft-*"))

    wait_until(lambda: is_copying() or entry(recorder.store, binary_id).exists(), "the copy to begin")
    # A stopped helper would hold the file for two minutes, so only the job's end can free the mount.
    run("pkill", "--signal", "STOP", "--parent", recorder.process.pid)
    print(file=shell.process.stdin, flush=True)
    wait_until(lambda: shell.process.poll() == 0, "the unmount", STALL_PATIENCE_S)
    run("pkill", "--signal", "CONT", "--parent", recorder.process.pid, check=False)


def test_a_container_that_is_gone_keeps_its_names_and_its_program(secluded, actor, tmp_path):
    binary_id = variant(tmp_path / "app")
    recorder = secluded(*MARKS, "-g")
    (tmp_path / "root").mkdir()
    run_once(actor, "unshare", "--mount", "sh", "-ec",
             'mount -t tmpfs none "$1"; cp "$2" "$1"; ldd "$2" | grep -o "/[^ ]*" | xargs cp --parents -t "$1"; '
             'cd "$1"; mkdir old; pivot_root . old; exec /app', "sh", tmp_path / "root", tmp_path / "app")
    (tmp_path / "app").unlink()
    recorder.stop()

    assert_named(recorder, "app", "work_alpha")
    assert entry(recorder.store, binary_id).exists()


@pytest.mark.extended
def test_a_mount_that_does_not_answer_costs_only_its_own_names(secluded, actor, stall_fs, tmp_path):
    stalled = []
    for number in range(3):
        variant(stall_fs.source / f"stalled{number}")
        stalled.append(actor(stall_fs.path / f"stalled{number}"))
        stalled[-1].do("mark")  # its pages are in memory from now on
    for name in "beside", "after":
        variant(tmp_path / name, BETA)
    recorder = secluded(*MARKS, "-g")

    with stall_fs.stalled():
        for one in stalled:
            one.do("mark")
        recorder.wait_for_log(f"Cannot read {stall_fs.path}/stalled")
        run_once(actor, tmp_path / "beside")
        rotate(recorder)
        [warning] = perfrec_json("status", "--store", recorder.store)["warnings"]
        assert warning["message"].endswith("its file system does not answer")

        # Far less than the server's own patience, after which everything would end anyway.
        deadline_s = time.monotonic() + 4 * STALL_PATIENCE_S
        recorder.stop()
        recorder = secluded(*MARKS, "-g", store=recorder.store)
        stalled[0].do("mark")
        run_once(actor, tmp_path / "after")
        recorder.stop()
        assert time.monotonic() < deadline_s
    for name in "beside", "after":
        (tmp_path / name).unlink()
        assert_named(recorder, name, "work_beta")


@pytest.mark.extended
def test_a_stalled_mount_that_has_been_detached_does_not_keep_the_daemon(secluded, actor, stall_fs):
    variant(stall_fs.source / "app")
    program = actor(stall_fs.path / "app")
    program.do("mark")
    recorder = secluded(*MARKS, "-g")
    with stall_fs.stalled():
        assert ctypes.CDLL(None).umount2(bytes(stall_fs.path), MNT_DETACH) == 0
        program.do("mark")
        recorder.wait_for_log("its file system does not answer")
        recorder.stop()
        assert stall_fs.held()


def test_no_search_for_a_debug_file_leads_into_a_stalled_mount(secluded, actor, public, stall_fs):
    variant(public / "app")
    split(public / "app", public / "app.debug")
    (public / ".debug").symlink_to(stall_fs.path)
    recorder = secluded(*MARKS, "-g")
    with stall_fs.stalled():
        run_once(actor, public / "app")
        recorder.stop()
        assert not stall_fs.held()
    for name in "app", "app.debug":
        (public / name).unlink()

    assert_named(recorder, "app", "work_alpha")


def test_a_program_on_fuse_has_its_names_stored(secluded, actor, stall_fs):
    variant(stall_fs.source / "app")
    recorder = secluded(*MARKS, "-g")
    actor(stall_fs.path / "app").do("mark")
    recorder.stop()
    (stall_fs.source / "app").unlink()

    assert_named(recorder, "app", "work_alpha")


@pytest.mark.alone  # the daemons of other tests select every process
def test_no_file_is_opened_for_a_process_that_no_recording_selects(daemon, cgroup, actor, stall_fs):
    for name in "earlier", "later", "selected":
        variant(stall_fs.source / name)
    programs = [actor(stall_fs.path / "earlier")]
    recorder = daemon(*MARKS, "-G", cgroup.path)
    programs += [actor(stall_fs.path / "later"), actor(*cgroup.wrap(stall_fs.path / "selected"))]
    for one in programs:
        one.do("mark")
    recorder.stop()

    assert {name for tid, name in stall_fs.opened() if tid not in {one.pid for one in programs}} == {"selected"}


def test_jit_names_go_into_a_store_that_was_made_anew(secluded, background):
    recorder = secluded("-e", "page-faults:u", "-c", "1")
    jit = background("unshare", "--mount", "sh", "-ec",
                     'exec 3<"$0"; mount -t tmpfs none /tmp; exec /proc/self/fd/3', WORKLOADS / "jit")

    def do(*steps):
        for step in steps:
            jit.read_line()
            print(step, file=jit.process.stdin, flush=True)

    def stored():
        return b"".join(path.read_bytes() for path in recorder.store.glob("symbols/.build-id/*/*/jit"))

    do("map 0 fn_before", "run 0")
    wait_until(lambda: b"fn_before" in stored(), "the first name")
    recorder.store.rename(recorder.store.with_name("aside"))
    recorder.process.send_signal(signal.SIGUSR2)
    wait_until(recorder.open_files, "the store to be made anew")
    do("map 1 fn_after", "run 0", "run 1")
    wait_until(lambda: b"fn_after" in stored(), "the second name")
    recorder.stop()

    assert {"fn_before", "fn_after"} <= {stack.rpartition(";")[2] for stack in folded(recorder.store)}
