"""Names of programs on overlayfs, btrfs and FUSE, and a store on NFS, with the packaged service."""

import re
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from support.cli import folded
from support.guest import CopiedPerfFile, Guest
from support.machine import Argument, run
from support.service import STORE, Service
from support.workloads import BETA, PLUGIN_ONE, WORKLOADS

# Unlike a timer's samples, marks can be counted. Emulation exceeds the CPU budget, which sheds the work under test.
MARKS = "[daemon]\ncpu-budget = none\n[recording default]\nevent = syscalls:sys_enter_getsid\ncount = 1\n"
# Emulated, the daemon needs about this long for what it does during a program of 100 ms. Actors mark last of all,
# so they have gone by the time that a sample needs their files.
SHORT_MS = 1000
TOP = "/srv/test"
# make_root DIR: what an actor needs to run there.
# contain DIR PROGRAM...: runs it with that as the root of a mount namespace.
# steps NAME LIBRARY MS: the actor takes the name, lives so long, and marks in the library and in itself.
# act NAME LIBRARY COMMAND...: runs a short one.
SHELL = f"""
cd {TOP}
make_root() {{ mkdir -p $1/old; cp -L --parents /lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/libc.so.6 $1; }}
contain() {{ unshare --mount sh -ec 'mount --bind $0 $0; cd $0; pivot_root . old; exec "$@"' "$@"; }}
steps() {{ printf 'name %s\\nfork\\nload %s\\nnap %s\\nmark\\nexit\\nmark\\n' "$@"; }}
act() {{ steps $1 $2 {SHORT_MS} | {{ shift 2; "$@"; }}; }}
"""

both_kernels = pytest.mark.parametrize("guest", ["usual", "6.12"], indirect=True)
on_6_12 = pytest.mark.parametrize("guest", ["6.12"], indirect=True)


class StoredFile(CopiedPerfFile):
    def execute(self, *command: Argument) -> CompletedProcess[str]:
        return super().execute(command[0], "--buildid-dir", self.path.parent.parent / "symbols", *command[1:])


class Scene:
    """Actors in the guest, and the truth about their marks."""

    def __init__(self, service: Service, folder: Path) -> None:
        self.service, self.guest, self._folder = service, service.guest, folder
        self.truth: Counter[tuple[str, str]] = Counter()  # by the process's name and the function
        self.guest.run(f"mkdir -p {TOP}")

    def start(self) -> None:
        """A rotation waits for the work of the start, such as storing the kernel's names."""
        self.service.configure(MARKS)
        self.guest.run("systemctl start perfrecd; perfrec rotate || :")

    def build(self, *names: str) -> None:
        """For each name of three letters, builds/NAME/app with work_NAMEa and builds/NAME/lib.so with work_NAME.
        Each fits the others' addresses, and has an id of its own."""
        for source, file, function, suffix in ((BETA, "app", b"work_beta", "a"),
                                               (PLUGIN_ONE, "lib.so", b"work_one", "")):
            [build_id] = re.findall(r"Build ID: (\w+)", run("readelf", "--notes", source).stdout)
            for name in names:
                path = self.guest.share / "builds" / name / file
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source.read_bytes().replace(bytes.fromhex(build_id), uuid.uuid4().bytes)
                                 .replace(function, f"work_{name}{suffix}".encode()))
                path.chmod(0o755)
        self.guest.run(f"cp -r /share/builds {TOP}")
        shutil.rmtree(self.guest.share / "builds")

    def run(self, script: str) -> None:
        self.truth.update(re.findall(r"^\d+ \d+ (\S+) (work_\w+)$", self.guest.ask(SHELL + script), re.M))

    def named(self) -> Counter[tuple[str, str]]:
        """Stops the service. Returns the marks that have a name in a copy of the store, which stock perf and
        perfrec must agree on, and of which none may be wrong."""
        self.service.systemctl("stop")
        self.guest.run(f"tar -cf /share/store.tar -C {STORE} .")
        run("tar", "-xf", self.guest.share / "store.tar", "--no-same-owner", "-C", self._folder)

        by_perf = Counter((sample.comm, name) for path in self._folder.glob("default/*.perf.data")
                          for sample in StoredFile(path).samples("stack")
                          for name in sample.symbols if name.startswith("work_"))
        by_perfrec: Counter[tuple[str, str]] = Counter()
        for stack, count in folded(self._folder).items():
            comm, *names = stack.split(";")
            by_perfrec.update({(comm, name): count for name in names if name.startswith("work_")})
        assert by_perf - self.truth == Counter(), "wrong names"
        assert by_perfrec == by_perf
        return by_perf

    def close(self) -> None:
        self.guest.run(f"systemctl stop perfrecd; findmnt -rn -o TARGET | grep ^{TOP}/ | tac | xargs -r umount -l; "
                       f"rm -rf {TOP}")


@pytest.fixture
def scene(service: Service, tmp_path: Path) -> Iterator[Scene]:
    (tmp_path / "store").mkdir()
    scene = Scene(service, tmp_path / "store")
    yield scene
    if scene.guest.is_running:
        scene.close()


@both_kernels
def test_programs_on_overlays_keep_their_names_and_block_no_unmount(scene: Scene) -> None:
    scene.build("old", "one", "two", "out", "job", "cpy", "new", "was", "now")
    scene.run("""
        overlay() {
            mkdir $1 $1.upper $1.work; mount -t overlay -o lowerdir=$2,upperdir=$1.upper,workdir=$1.work none $1
        }
        make_root base
        for name in old one out cpy was; do overlay $name builds/$name:base; done
        overlay twin builds/was:base; overlay new base
        for name in two job; do
            mkdir $name.lower; mount -t tmpfs none $name.lower; cp builds/$name/* $name.lower
            overlay $name $name.lower:base
        done
        mkfifo go; { echo name long; echo mark; echo load /lib.so; exec cat go; } | contain old /app >long &
        until grep -qs work_ long; do sleep 0.1; done""")
    scene.start()
    scene.run("""
        act one-fs /lib.so contain one /app; umount one
        act two-fs /lib.so contain two /app; umount two two.lower
        act no-root out/lib.so out/app; umount out
        act no-root-two-fs job/lib.so job/app; umount job job.lower
        touch cpy/app cpy/lib.so; act copied-up /lib.so contain cpy /app; umount cpy
        cp builds/new/* new; act fresh /lib.so contain new /app; umount new

        exec 4>go; echo mark >&4

        # One container overwrites the files of an image, which another goes on running.
        act image /lib.so contain was /app; cp builds/now/* was
        act same-image /lib.so contain twin /app
        act overwritten /lib.so contain was /app
        umount was twin; tail -n 1 long; rm -r builds""")

    assert scene.truth.total() == 19
    # The file that the daemon held for these two may be overwritten before their samples come.
    assert {comm for comm, _ in scene.truth - scene.named()} <= {"image", "same-image"}


@on_6_12
def test_short_processes_on_btrfs_have_their_own_names(scene: Scene) -> None:
    scene.build("mnt", "box", "one", "two")
    scene.run("""
        truncate -s 128M image; mkfs.btrfs -q image >/dev/null; mkdir btrfs; mount -o loop image btrfs
        cp builds/mnt/* btrfs
        btrfs -q subvolume create btrfs/box; make_root btrfs/box; cp builds/box/* /bin/sh btrfs/box
        btrfs -q subvolume create btrfs/one; make_root btrfs/one; cp builds/one/* btrfs/one
        btrfs -q subvolume snapshot btrfs/one btrfs/two; cp builds/two/* btrfs/two
        test $(stat -c %i btrfs/one/app) = $(stat -c %i btrfs/two/app)
        rm -r builds; printf 'name brief\\nmark\\n' | tee brief >btrfs/box/brief""")
    scene.start()
    scene.run(f"""
        loop='i=0; while [ $i -lt 32 ]; do $0 <brief; i=$((i + 1)); done'
        sh -c "$loop" btrfs/app
        contain btrfs/box /sh -c "$loop" /app

        act first /lib.so contain btrfs/one /app
        # The daemon gets to see this one only when it has gone.
        daemon={scene.service.show()["MainPID"]}
        kill -STOP $daemon; steps unseen /lib.so 0 | contain btrfs/two /app; kill -CONT $daemon
        sleep 1.5
        for name in one two; do steps long-$name /lib.so 3000 | contain btrfs/$name /app & done; wait
        for name in one two; do act short-$name /lib.so contain btrfs/$name /app; done""")

    unnamed = scene.truth - scene.named()
    print(f"marks without a name: {unnamed}")
    assert scene.truth["brief", "work_mnta"] == scene.truth["brief", "work_boxa"] == 32
    assert {comm for comm, _ in unnamed} <= {"unseen", "brief"}
    assert unnamed["brief", "work_mnta"] + unnamed["brief", "work_boxa"] <= 6


@pytest.fixture
def nfs_store(guest: Guest, scene: Scene) -> Iterator[None]:
    scene.run(f"""
        mkdir export {STORE}; chown perfrecd:perfrec export
        systemctl start nfs-server; exportfs -o rw,fsid=0,no_subtree_check,no_root_squash 127.0.0.1:{TOP}/export
        echo Y >/proc/fs/lockd/nlm_end_grace # or it grants no lock for 90 s
        mount -t nfs4 127.0.0.1:/ {STORE}""")
    yield
    guest.run(f"systemctl stop perfrecd; umount {STORE}; systemctl stop nfs-server")


@on_6_12
def test_a_store_on_nfs(guest: Guest, scene: Scene, nfs_store: None) -> None:
    scene.build("one", "two")
    scene.start()
    scene.run("act killed builds/one/lib.so builds/one/app")
    guest.wait_until(lambda: guest.ask(f"cat {STORE}/symbols/.build-id/*/*/elf | grep -ao 'work_onea*' | sort -u")
                     .split() == ["work_one", "work_onea"], "the whole binaries")
    assert "another perfrecd" in guest.run(f"perfrecd --output {STORE} --duration 1s", check=False).stderr
    # The next start has to recover the open file.
    guest.run("systemctl kill --signal KILL perfrecd; systemctl restart perfrecd")
    scene.run("act later builds/two/lib.so builds/two/app")

    assert scene.truth.total() == 4
    assert scene.named() == scene.truth
    assert guest.ask(f"find {STORE} -name '.draft*' -o -name '.nfs*' -o -name '*.open'") == ""
    assert guest.paths(f"{STORE}/symbols/*kallsyms*/*/kallsyms")


@on_6_12
def test_stop_and_restart_do_not_wait_for_a_fuse_mount(guest: Guest, scene: Scene) -> None:
    def waiting() -> set[str]:
        """Those in the service's cgroup whose request the server has kept."""
        return set(guest.ask(f"""
            for tid in $(sed -n 's/^held //p' {TOP}/log); do
                if grep -qs perfrecd.service /proc/$tid/cgroup; then echo $tid; fi
            done""").split())

    guest.put(WORKLOADS / "stall-fs")
    scene.run("""
        mkdir source fuse; for i in 1 2 3; do cp /usr/local/bin/emit source/emit$i; done
        systemd-run -q --unit stall-fs -p StandardOutput=file:$PWD/log stall-fs $PWD/source $PWD/fuse
        until grep -qs ready log; do sleep 0.1; done
        for i in 1 2 3; do fuse/emit$i getsid 1 0; fuse/emit$i getsid 100000 200 & echo $! >>pids; done
        for pid in $(cat pids); do until grep -q emit /proc/$pid/comm; do sleep 0.1; done; done""")
    stuck: set[str] = set()
    try:
        guest.run("systemctl kill --signal USR1 stall-fs")
        scene.start()
        for verb in "restart", "stop":
            guest.wait_until(lambda: waiting() - stuck, "the daemon to ask the server")
            stuck = waiting()
            # This puts off the server's end, which would free them all, by 40 s.
            guest.run("systemctl kill --signal USR1 stall-fs")
            start_s = time.monotonic()
            scene.service.systemctl(verb)
            print(f"{verb} took {time.monotonic() - start_s:.1f} s")
            assert stuck <= waiting(), "it has waited for the server's end"
        assert guest.ask("systemctl show -p Result --value perfrecd") == "success"
    finally:
        guest.run(f"kill $(cat {TOP}/pids); systemctl stop stall-fs")

    guest.wait_until(lambda: guest.run("pgrep -u perfrecd", check=False).returncode == 1, "the helpers to end")
