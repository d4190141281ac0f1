"""A symbol is right or unknown, never wrong."""

import shutil

import pytest

from judge import assert_build_ids, build_id, full_build_id, marks_in, work_function
from support.machine import run
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, DELTA, GAMMA, MARKS, PLUGIN_ONE


@pytest.fixture
def app(tmp_path):
    """A copy of an actor, which no recorder has met."""
    (tmp_path / "bin").mkdir()
    return shutil.copy(ALPHA, tmp_path / "bin/app")


def functions(file, comm="app"):
    return [work_function(sample) for sample in file.samples("stack") if sample.comm == comm]


def add_to_cache(binary):
    run("perf", "buildid-cache", "--add", binary)


@pytest.mark.parametrize("n_bytes", [8, 16, 20, 32])
@pytest.mark.extended
def test_ids_of_every_length(secluded, actor, n_bytes):
    binary = {8: GAMMA, 16: BETA, 20: ALPHA, 32: DELTA}[n_bytes]
    assert len(full_build_id(binary)) == 2 * n_bytes
    recorder = secluded(*MARKS)
    one = actor(binary)
    one.do("mark")
    [path] = recorder.stop()

    assert_build_ids(PerfFile(path), binary, binary)
    assert marks_in([path], one.pids) == one.marks


def test_every_mapped_file_has_its_id(secluded, actor):
    recorder = secluded(*MARKS)
    one = actor(ALPHA)
    one.do(f"load {PLUGIN_ONE}", "mark")
    file = PerfFile(*recorder.stop())

    mapped = {(m.build_id, m.path) for m in file.mappings() if m.pid == one.pid and m.path.startswith("/")}
    assert {str(ALPHA), str(PLUGIN_ONE)} < {path for _, path in mapped}
    assert mapped == {(build_id(path), path) for _, path in mapped}
    assert mapped <= file.build_ids()


@pytest.mark.parametrize("when", ["before-the-start", "while-recording"])
def test_a_deleted_binary(secluded, actor, app, when):
    recorder = secluded(*MARKS) if when == "while-recording" else None
    one = actor(app)
    app.unlink()
    recorder = recorder or secluded(*MARKS)
    one.do("mark")
    file = PerfFile(*recorder.stop())

    assert_build_ids(file, app, ALPHA)
    add_to_cache(ALPHA)
    assert functions(file) == ["work_alpha"]


def test_a_process_that_lives_50_ms(secluded, actor, app):
    recorder = secluded(*MARKS)
    one = actor(app)
    one.do("mark", "nap 50")
    one.finish()
    app.unlink()

    assert_build_ids(PerfFile(*recorder.stop()), app, ALPHA)


@pytest.mark.parametrize("in_place", [False, True], ids=["new-inode", "same-inode"])
def test_a_binary_replaced_by_a_deploy(secluded, actor, app, in_place):
    recorder = secluded(*MARKS)
    old = actor(app)
    old.do("mark", "nap 50")
    old.finish()
    if not in_place:
        app.rename(app.with_name("old"))
    shutil.copy(BETA, app)
    actor(app).do("mark")
    file = PerfFile(*recorder.stop())

    assert_build_ids(file, app, ALPHA, BETA)
    assert functions(file) == ["[unknown]", "work_beta"]
    add_to_cache(ALPHA)
    assert functions(file) == ["work_alpha", "work_beta"]


CONTAINERS = {
    "tmpfs": 'mount -t tmpfs none "$1" && cp "$2" "$1/app"',
    "overlay": 'mount -t tmpfs none "$1" && cd "$1" && mkdir lower upper work && cp "$2" lower/app && '
               'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none "$1"',
}


@pytest.mark.parametrize("file_system", CONTAINERS)
def test_a_container_with_another_binary_at_the_hosts_path(secluded, actor, app, file_system):
    recorder = secluded(*MARKS)
    one = actor("unshare", "--mount", "--pid", "--fork",
                "sh", "-c", f'{CONTAINERS[file_system]} && exec "$1/app"', "sh", app.parent, BETA)
    one.do("mark", "nap 50")
    one.finish()
    file = PerfFile(*recorder.stop())

    assert_build_ids(file, app, BETA)
    assert functions(file) == ["[unknown]"]
    add_to_cache(BETA)
    assert functions(file) == ["work_beta"]


def test_a_binary_gone_before_it_could_be_read_gets_no_other_files_symbols(secluded, actor, app):
    recorder = secluded(*MARKS)
    with recorder.frozen():
        one = actor(app)
        one.do("mark")
        one.finish()
        shutil.copy(BETA, app)
    file = PerfFile(*recorder.stop())

    assert functions(file) == ["[unknown]"]
    assert build_id(BETA) not in {listed for listed, path in file.build_ids() if path == str(app)}


def test_a_binary_without_an_id_is_not_taken_for_its_successor(secluded, actor, app):
    run("objcopy", "--remove-section", ".note.gnu.build-id", app)
    recorder = secluded(*MARKS)
    one = actor(app)
    one.do("mark")
    one.finish()
    run("objcopy", "--remove-section", ".note.gnu.build-id", BETA, app)

    assert functions(PerfFile(*recorder.stop())) == ["[unknown]"]
