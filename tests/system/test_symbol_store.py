"""With the originals gone, stock perf names functions from the symbol store."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from judge import build_id, perf_of, work_function
from support import cli
from support.machine import Cgroup, run, wait_until
from support.perf import PerfFile
from support.recorders import Daemon
from support.workloads import ALPHA, BETA, DELTA, GAMMA, MARKS, Actor


class StoredFile(PerfFile):
    def execute(self, *command):
        return run(command[0], "--buildid-dir", self.path.parent.parent / "symbols", *command[1:])


def functions(path, comm, program="perf"):
    samples = StoredFile(path, program=program).samples("stack")
    return [work_function(sample) for sample in samples if sample.comm == comm]


def entry(store, binary_id, name="elf"):
    return store / "symbols/.build-id" / binary_id[:2] / binary_id[2:] / name


def perfrec(recorder, *words):
    return cli.perfrec(*words, "--store", recorder.store).stdout


def variant(path, source=ALPHA):
    """A copy with an id of its own, which is returned."""
    old = bytes.fromhex(build_id(source))
    new = f"{path.name:.<20}".encode()[:len(old)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(Path(source).read_bytes().replace(old, new))
    path.chmod(0o755)
    return new.hex()


def split(binary, debug_file, mode=0o644):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", binary, debug_file)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug_file}", binary)
    debug_file.chmod(mode)


def without_id(source, path):
    run("objcopy", "--remove-section", ".note.gnu.build-id", source, path)


def sections(path):
    return run("readelf", "--sections", "--wide", path).stdout


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """One recording of many fates. No binary of it is left."""
    top = tmp_path_factory.mktemp("scene")
    apps, ids = top / "bin", {}
    for name in ("early", "closed", "linked", "private", "escaping"):
        ids[name] = variant(apps / name)
    (apps / "closed").chmod(0o711)
    split(apps / "linked", apps / ".debug/linked.debug")
    split(apps / "private", apps / "private.debug", 0o600)
    split(apps / "escaping", top / "secret/escaping.debug")
    (top / "secret").chmod(0o700)
    (apps / "escaping.debug").symlink_to("../secret/escaping.debug")
    ids["packaged"] = variant(apps / "packaged")
    split(apps / "packaged", top / "debug/.build-id" / ids["packaged"][:2] / f"{ids['packaged'][2:]}.debug")
    (apps / "mount").mkdir()

    with closing(Cgroup()) as cgroup, ExitStack() as stack:
        def start(*command):
            return stack.enter_context(closing(Actor(*cgroup.wrap(*command))))

        early = start(apps / "early")
        (apps / "early").unlink()
        recorder = stack.enter_context(closing(Daemon(top / "store", *MARKS, "-G", cgroup.path,
                                                            "--symbols", "tables")))

        old = start(shutil.copy(ALPHA, apps / "replaced"))
        Path(shutil.copy(BETA, apps / "next")).rename(apps / "replaced")
        actors = [early, old, start(apps / "replaced")]
        for source in (ALPHA, BETA):
            without_id(source, apps / "next")
            actors.append(start((apps / "next").rename(apps / "nameless")))
        actors += [start(apps / name) for name in ("closed", "linked", "private", "escaping")]
        actors.append(start("unshare", "--mount", "sh", "-ec",
                            'mount -t tmpfs -o mode=755 none /usr/local; cp -a "$1" "$2" /usr/local; '
                            'mount -t overlay -o lowerdir=/usr/local:/usr/lib none /usr/lib; '
                            'chmod -R a+rX /usr/local; exec /usr/local/packaged',
                            "sh", top / "debug", apps / "packaged"))
        for one in actors:
            one.do("mark")

        brief = start("unshare", "--mount", "--pid", "--fork", "sh", "-ec",
                      'mount -t tmpfs none "$1"; cp "$2" "$1/brief"; exec "$1/brief"', "sh", apps / "mount", GAMMA)
        brief.do("mark", "nap 200")
        brief.finish()
        perfrec(recorder, "rotate")
        status = json.loads(perfrec(recorder, "status", "--json"))
        shutil.rmtree(apps)
        yield SimpleNamespace(store=recorder.store, file=recorder.stop()[0], ids=ids, counts=status["symbols"])


@pytest.mark.parametrize("reader", ["stock", "new"])
@pytest.mark.parametrize("comm, expected", [
    ("replaced", ["work_alpha", "work_beta"]),
    ("early", ["work_alpha"]),
    ("nameless", ["work_alpha", "work_beta"]),
    ("brief", ["work_gamma"]),
    ("linked", ["work_alpha"]),
    ("packaged", ["work_alpha"]),
])
@pytest.mark.extended
def test_perf_names_the_functions(scene, comm, expected, reader):
    assert functions(scene.file, comm, perf_of(reader)) == expected


def test_a_copy_is_exact_and_a_debug_file_has_no_dwarf(scene):
    assert entry(scene.store, build_id(ALPHA)).read_bytes() == ALPHA.read_bytes()
    kept = sections(entry(scene.store, scene.ids["linked"], "debug"))
    assert ".symtab" in kept and ".debug_info" not in kept


def test_what_a_user_cannot_read_is_not_stored(scene):
    assert not entry(scene.store, scene.ids["closed"]).exists()
    assert scene.counts["unreadable"] >= 1
    for name in ("private", "escaping"):
        assert entry(scene.store, scene.ids[name]).exists()
        assert not entry(scene.store, scene.ids[name], "debug").exists()


def test_report_reads_a_bundle_without_the_originals(scene, tmp_path):
    bundle = tmp_path / "scene.tar.zst"
    cli.perfrec("dump", "--bundle", "--comm", "nameless", "-o", bundle, scene.store)
    report = cli.perfrec("report", bundle).stdout
    assert "work_alpha" in report and "work_beta" in report


def test_an_absolute_link_stays_in_its_container(secluded, actor, tmp_path):
    recorder = secluded(*MARKS)
    # Everybody may read the target outside, so only the container's root keeps it out of the store.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        public, image, ids = Path(name), tmp_path / "image", {}
        for comm, holder in (("inward", image), ("outward", public)):
            ids[comm] = variant(image / comm)
            split(image / comm, holder / "targets" / f"{comm}.debug")
            (image / f"{comm}.debug").symlink_to(public / "targets" / f"{comm}.debug")
        run("chmod", "-R", "a+rX", public, image)
        for comm in ids:
            actor("unshare", "--mount", "sh", "-ec", 'mount --bind "$1" "$2"; exec "$2/$3"',
                  "sh", image, public, comm).do("mark")
        perfrec(recorder, "rotate")
        recorder.stop()

    assert entry(recorder.store, ids["inward"], "debug").exists()
    assert entry(recorder.store, ids["outward"]).exists()
    assert not entry(recorder.store, ids["outward"], "debug").exists()


def test_the_counts(scene):
    assert 10 <= scene.counts["stored"] <= len(list(scene.store.glob("symbols/.build-id/*/*/*")))


@pytest.mark.parametrize("side_band", ["needed", "all"])
def test_only_what_samples_touch_is_stored_and_again_once_removed(secluded, actor, tmp_path, side_band):
    recorder = secluded(*MARKS, "--side-band", side_band)
    quiet_id, busy_id = variant(tmp_path / "quiet"), variant(tmp_path / "busy")
    actor(tmp_path / "quiet")
    busy = actor(tmp_path / "busy")
    (tmp_path / "busy").unlink()
    # A sample waits only briefly for its binary's id, and one that goes without has nothing stored.
    wait_until(lambda: busy.do("mark", "nap 50") and entry(recorder.store, busy_id).exists(),
               "the copy at idle priority")
    perfrec(recorder, "rotate")
    shutil.rmtree(entry(recorder.store, busy_id).parent)
    busy.do("mark")

    assert functions(recorder.stop()[-1], "busy") == ["work_alpha"]
    assert not entry(recorder.store, quiet_id).exists()


def test_dwarf_the_size_limit_and_an_impostor(secluded, actor, tmp_path):
    recorder = secluded(*MARKS, "--symbols", "dwarf", "--symbol-file-size", "1M")
    ids = {name: variant(tmp_path / name) for name in ("linked", "fat", "huge")}
    split(tmp_path / "linked", tmp_path / "linked.debug")
    (tmp_path / "filling").write_bytes(bytes(1 << 20))
    run("objcopy", "--add-section", f".debug_macinfo={tmp_path / 'filling'}", tmp_path / "fat")
    run("objcopy", "--add-section", f".filling={tmp_path / 'filling'}", tmp_path / "huge")
    for binary in (*(tmp_path / name for name in ids), DELTA):
        actor(binary).do("mark")
    perfrec(recorder, "rotate")
    run("objcopy", "--redefine-sym", "work_delta=work_impostor", DELTA, tmp_path / "impostor")
    actor(tmp_path / "impostor").do("mark")
    assert json.loads(perfrec(recorder, "status", "--json"))["symbols"]["too_large"] >= 1
    (tmp_path / "fat").unlink()

    assert functions(recorder.stop()[0], "fat") == ["work_alpha"]
    assert entry(recorder.store, ids["linked"], "debug").read_bytes() == (tmp_path / "linked.debug").read_bytes()
    assert not entry(recorder.store, ids["huge"]).exists()
    assert entry(recorder.store, build_id(DELTA)).read_bytes() == DELTA.read_bytes()


def test_the_store_can_be_switched_off(daemon, actor):
    recorder = daemon(*MARKS, "--symbols", "none")
    actor(ALPHA).do("mark")
    recorder.stop()

    assert not entry(recorder.store, build_id(ALPHA)).exists()


def test_a_huge_file_in_the_place_of_a_debug_file_is_not_read(secluded, actor, tmp_path):
    variant(tmp_path / "app")
    split(tmp_path / "app", tmp_path / "link.debug")
    without_id(ALPHA, tmp_path / "link.debug")
    os.truncate(tmp_path / "link.debug", 2 << 30)
    (tmp_path / "app.debug").symlink_to("link.debug")
    recorder = secluded(*MARKS, "--call-graph", "unwind")
    actor(tmp_path / "app").do("mark")
    perfrec(recorder, "rotate")

    helpers = run("pgrep", "--parent", recorder.process.pid).stdout.split()
    assert 0 < sum(int(Path(f"/proc/{pid}/io").read_text().split()[1]) for pid in helpers) < 256 << 20
