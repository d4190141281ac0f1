"""A machine emulated by QEMU, with no network, in which a test may do what it must not do to the host."""

import itertools
import re
import shlex
import shutil
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from .machine import Argument, run, words
from .perf import PerfFile

# Emulation is slow, and the host may be busy. Only a failing run waits this out.
GUEST_PATIENCE_S = 300
SHARE = Path("/share")
QEMU = {
    "amd64": ("qemu-system-x86_64", "-machine", "q35", "-cpu", "qemu64"),
    "arm64": ("qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a57"),
}
# These spare the kernel work that is slow, or fails, without real hardware.
EMULATION_FLAGS = "no_timer_check cryptomgr.notests mitigations=off"
CONSOLE = {"amd64": "ttyS0", "arm64": "ttyAMA0"}


class Guest:
    """Boots an image of tests/vm/make-image, which it leaves unchanged. /dev/vdb holds an empty file system."""

    def __init__(self, images: Path, arch: str, n_cpus: int, folder: Path, kernel_flags: str = "",
                 kernel: str = "default") -> None:
        image, spare = images / arch, folder / "spare.img"
        self._spare = spare
        self.n_cpus = n_cpus
        self.share = folder / "share"  # the guest's /share
        self.share.mkdir()
        self._console = folder / "console"
        self._numbers = itertools.count()
        run("mke2fs", "-q", "-t", "ext4", spare, "256M")

        ours, theirs = socket.socketpair()
        ours.settimeout(GUEST_PATIENCE_S)
        with ours, theirs, self._console.open("w") as console:
            self._port = ours.makefile("rw")
            self._qemu = subprocess.Popen(words([
                "setpriv", "--pdeathsig", "KILL", *QEMU[arch], "-nodefaults", "-no-reboot", "-display", "none",
                # With a thread for each CPU, QEMU 7.2 can hang a kernel that patches its own code, as it does for a
                # tracepoint. A guest with more CPUs than the host also spins on its locks.
                "-accel", "tcg,thread=single",
                "-smp", n_cpus, "-m", "2G" if n_cpus > 8 else "1G",
                "-kernel", image / kernel / "kernel", "-initrd", image / kernel / "initrd", "-serial", "stdio",
                "-append", f"console={CONSOLE[arch]} quiet panic=-1 {EMULATION_FLAGS} {kernel_flags}",
                "-drive", f"file={image}/root.img,format=raw,if=virtio,snapshot=on",
                "-drive", f"file={spare},format=raw,if=virtio,cache=unsafe",
                "-virtfs", f"local,path={self.share},mount_tag=share,security_model=none",
                "-chardev", f"socket,id=agent,fd={theirs.fileno()}",
                "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent,nr=1",
            ]), stdin=subprocess.DEVNULL, stdout=console, stderr=console, pass_fds=[theirs.fileno()])
        self._read_answer("its boot")

    def _read_answer(self, what: str) -> str:
        try:
            answer = self._port.readline()
        except OSError:
            answer = ""
        if not answer:
            self.close()
            console = self._console.read_text(errors="replace")
            raise RuntimeError(f"the guest did not finish {what}:\n{console[-4000:]}")
        return answer

    @property
    def is_running(self) -> bool:
        return self._qemu.returncode is None

    def run(self, script: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs it as root under sh -e. What it puts in the background goes on."""
        job = self.share / f"job{next(self._numbers)}"
        job.write_text(script)
        print(SHARE / job.name, file=self._port, flush=True)
        status = int(self._read_answer(repr(script)))
        out, err = (job.with_suffix(suffix).read_text(errors="replace") for suffix in (".out", ".err"))
        if check and status != 0:
            raise RuntimeError(f"in the guest, {script!r} exited {status}:\n{out[-2000:]}{err[-4000:]}")
        return subprocess.CompletedProcess(script, status, out, err)

    def ask(self, script: str) -> str:
        return self.run(script).stdout.strip()

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + GUEST_PATIENCE_S / 2
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited in vain for {what}")
            time.sleep(0.25)  # each question costs the guest a few processes

    def folded(self, arguments: str) -> Counter[str]:
        """The weights of the stacks that perfrec exports."""
        lines = self.ask(f"perfrec export --format folded {arguments}").splitlines()
        return Counter({stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)})

    def paths(self, pattern: Argument) -> list[Path]:
        return [Path(line) for line in self.ask(f"ls -d {pattern}").splitlines()]

    def write(self, path: Argument, text: str) -> None:
        self.run(f"mkdir -p {Path(str(path)).parent}; printf %s {shlex.quote(text)} >{path}")

    def put(self, *files: Path, folder: str = "/usr/local/bin") -> None:
        """Copies files of the host onto the guest's disk."""
        for file in files:
            shutil.copy(file, self.share)
        self.run(f"mkdir -p {folder}; cd {SHARE}; cp {shlex.join(file.name for file in files)} {folder}")

    def get(self, pattern: Argument) -> list[Path]:
        """Copies what matches to the host, and returns the copies in order of name."""
        name = f"copies{next(self._numbers)}"
        # The first file comes a little after the start, and a rotation may rename one that the pattern has matched.
        self.run(f"""
            mkdir {SHARE / name}; tries=0
            until cp -r {pattern} {SHARE / name}; do
                rm -rf {SHARE / name}/*; tries=$((tries + 1)); test $tries -lt 60; sleep 0.5
            done""")
        return sorted((self.share / name).iterdir())

    def cut_power(self) -> Path:
        """Kills QEMU, so that the guest's page cache is lost. Returns a copy of what is left on /dev/vdb."""
        self.close()
        # 1 says that it has changed the file system, here by replaying the journal.
        check = run("e2fsck", "-p", self._spare, check=False)
        if check.returncode > 1:
            raise RuntimeError(f"the guest's file system is damaged:\n{check.stdout}{check.stderr}")
        folder = self._spare.with_suffix("")
        folder.mkdir()
        run("debugfs", "-R", f"rdump / {folder}", self._spare)
        return folder

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._port.close()


class GuestPerfFile(PerfFile):
    """A file in a guest, read by the perf there: slow, but it has that kernel's and those programs' symbols.
    Emulated CPUs stand still for longer than the default ring lasts, so a guest's files may tell of losses."""

    def __init__(self, guest: Guest, path: Path) -> None:
        super().__init__(path, lossy=True)
        self.guest = guest

    def execute(self, *command: Argument) -> subprocess.CompletedProcess[str]:
        # Even for root, perf refuses a file that the service's user owns.
        return self.guest.run(shlex.join(words([*command, "--force"])))


class CopiedPerfFile(PerfFile):
    """A guest's file, read by the host's perf: quick, but with no symbols unless given the guest's kallsyms."""

    def __init__(self, path: Path, kallsyms: Path | None = None) -> None:
        super().__init__(path, lossy=True)
        self.kallsyms = kallsyms

    def execute(self, *command: Argument) -> subprocess.CompletedProcess[str]:
        result = run(*command, *([f"--kallsyms={self.kallsyms}"] if self.kallsyms else []))
        result.stderr = re.sub(r"No kallsyms or vmlinux with build-id \w+ was found", "", result.stderr)
        return result
