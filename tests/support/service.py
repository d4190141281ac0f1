"""perfrecd.service in a guest that has the package installed."""

import json
from pathlib import Path

from .guest import GUEST_PATIENCE_S, CopiedPerfFile, Guest, GuestPerfFile
from .perf import Sample

STORE = Path("/var/lib/perfrecd")
CONFIG = Path("/etc/perfrecd/conf.d/test.conf")
DROP_IN = Path("/run/systemd/system/perfrecd.service.d/test.conf")
AS_NOBODY = "setpriv --reuid nobody --regid nogroup"


class Service:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def install(self) -> None:
        """Installs the package that lies in /root, which must be all it takes to have the service run."""
        self.guest.run("""
            dpkg --install /root/perfrecd_*.deb
            systemctl is-enabled perfrecd
            systemctl is-active perfrecd || { journalctl --unit perfrecd; false; }""")

    def reset(self) -> None:
        """Stops it, and undoes what tests do to it and to the machine."""
        self.guest.run(f"""
            if mountpoint -q {STORE}; then fsfreeze --unfreeze {STORE} || :; fi
            systemctl stop perfrecd.socket perfrecd
            if mountpoint -q {STORE}; then umount {STORE}; fi
            if [ -e {DROP_IN} ]; then rm {DROP_IN}; systemctl daemon-reload; fi
            rm -rf {CONFIG} {STORE}
            systemctl reset-failed
            echo 3 >/proc/sys/kernel/perf_event_paranoid
            for online in /sys/devices/system/cpu/cpu*/online; do echo 1 >$online; done""")

    def configure(self, text: str) -> None:
        self.guest.write(CONFIG, text)

    def override(self, *settings: str) -> None:
        self.guest.write(DROP_IN, "\n".join(("[Service]", *settings, "")))
        self.guest.run("systemctl daemon-reload")

    def systemctl(self, verb: str) -> None:
        self.guest.run(f"systemctl {verb} perfrecd")

    def show(self) -> dict[str, str]:
        names = "ActiveState,MainPID,NRestarts,StatusText,InvocationID,WatchdogTimestampMonotonic"
        lines = self.guest.ask(f"systemctl show -p {names} perfrecd").splitlines()
        return dict(line.split("=", 1) for line in lines)

    def journal(self) -> list[dict[str, str]]:
        """What the daemon has logged since it last started."""
        invocation = self.show()["InvocationID"]
        lines = self.guest.ask(f"journalctl --sync; journalctl -q -o json _SYSTEMD_INVOCATION_ID={invocation}")
        return [json.loads(line) for line in lines.splitlines()]

    def wait_for_events(self, event: str, count: int = 1) -> list[str]:
        """Their messages. It does not poll, since all of a guest's CPUs share one of the host with the daemon."""
        match = f"_SYSTEMD_INVOCATION_ID={self.show()['InvocationID']} PERFRECD_EVENT={event}"
        messages = self.guest.ask(f"""
            cd "$(mktemp -d)"; mkfifo entries
            timeout {GUEST_PATIENCE_S // 2} journalctl --follow --lines all -q -o cat {match} >entries &
            head -n {count} entries; kill $! || :""").splitlines()
        if len(messages) < count:
            raise TimeoutError(f"waited in vain for {count} of {event}: {messages}")
        return messages

    def wait_until_stored(self, build_id: str, first: str = ":") -> None:
        """Waits for its names: emulation exceeds the CPU budget, which puts off whole binaries. Each look at the
        symbol store follows a run of the script, since an emulated daemon can miss a short process."""
        folder = f"{STORE}/symbols/.build-id/{build_id[:2]}/{build_id[2:]}"
        files = f"{folder}/debug {folder}/names '{STORE}/symbols/[kernel.kallsyms]/{build_id}/kallsyms'"
        script = f"{first}; for file in {files}; do if [ -e \"$file\" ]; then echo stored; fi; done"
        self.guest.wait_until(lambda: self.guest.ask(script), f"{build_id} to be stored")

    def files(self, recording: str = "default") -> list[GuestPerfFile]:
        """The closed files, for the guest's perf."""
        return [GuestPerfFile(self.guest, path) for path in self.guest.paths(f"{STORE}/{recording}/*.perf.data")]

    def copies(self, recording: str = "default") -> list[CopiedPerfFile]:
        """Every file so far, open or closed, for the host's perf."""
        return [CopiedPerfFile(path) for path in self.guest.get(f"{STORE}/{recording}/*.perf.data*")]

    def samples(self, *fields: str, recording: str = "default") -> list[Sample]:
        return [sample for copy in self.copies(recording) for sample in copy.samples(*fields)]
