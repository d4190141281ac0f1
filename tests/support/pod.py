"""The pod of units/kubernetes.yaml, arranged with unshare and setpriv as a container engine would."""

import shlex
import shutil
from pathlib import Path

import yaml

from .cli import PERFREC
from .machine import BUILD, Argument, Cgroup
from .recorders import HELPERS, PERFRECD

MANIFEST = {part["kind"]: part for part in yaml.safe_load_all((BUILD.parent / "units/kubernetes.yaml").read_text())}
SPEC = MANIFEST["DaemonSet"]["spec"]["template"]["spec"]
CONTAINERS = {container["name"]: container for container in SPEC["initContainers"] + SPEC["containers"]}


class Pod:
    """The image is this machine's /usr with our programs. What the kubelet would create is in the folder."""

    def __init__(self, folder: Path, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        # As docs/fleet.md advises.
        is_paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2
        self._extra = {"recorder": ["SYS_ADMIN"] if is_paranoid else []}
        self._root = folder / "root"
        for name in "opt", "usr", "proc", "sys", "dev", "etc":
            (self._root / name).mkdir(parents=True)
        for name in "bin", "sbin", "lib", "lib64":
            (self._root / name).symlink_to(f"usr/{name}")
        for program in PERFREC, PERFRECD, *map(PERFRECD.with_name, HELPERS):
            shutil.copy(program, self._root / "opt")
        self.volumes: dict[str, Path] = {}
        for volume in SPEC["volumes"]:
            if volume.get("hostPath", {}).get("type") in ("File", "Directory"):
                self.volumes[volume["name"]] = Path(volume["hostPath"]["path"])
            else:
                self.volumes[volume["name"]] = folder / volume["name"]
                (folder / volume["name"]).mkdir()
                (folder / volume["name"]).chmod(0o777 if "emptyDir" in volume else 0o755)
        # Not every machine that runs tests has one.
        self.volumes["machine-id"] = folder / "machine-id"
        self.volumes["machine-id"].write_text("0123456789abcdef" * 2 + "\n")
        for name, text in MANIFEST["ConfigMap"]["data"].items():
            (self.volumes["config"] / name).write_text(text)
            (self.volumes["config"] / name).chmod(0o644)
        # The host may be shared, so no stack is copied.
        self.configure("\n[recording default]\ncall-graph = fp\n")
        for mount in (mount for container in CONTAINERS.values() for mount in container["volumeMounts"]):
            point = self._root / mount["mountPath"][1:]
            if self.volumes[mount["name"]].is_dir():
                point.mkdir(parents=True, exist_ok=True)
            else:
                point.touch()
        for path in self._root, *self._root.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o755)

    def configure(self, text: str) -> None:
        """Amends the ConfigMap."""
        with open(self.volumes["config"] / "perfrecd.conf", "a") as config:
            config.write(text)

    def command(self, name: str, *words: Argument) -> list[Argument]:
        """Runs the words in the container, or else its own command."""
        container = CONTAINERS[name]
        context = SPEC["securityContext"] | container["securityContext"]
        assert SPEC["hostPID"] and SPEC["hostNetwork"] and not context.get("privileged")
        assert context["readOnlyRootFilesystem"] and not context["allowPrivilegeEscalation"]
        assert context["capabilities"]["drop"] == ["ALL"]

        steps = ['mount --bind "$0" "$0"', 'cd "$0"', "mount --rbind -o ro /usr usr", "mount --rbind /dev dev",
                 "mount -t proc proc proc", "mount --bind -o ro proc/sys proc/sys", "mount --bind -o ro /sys sys"]
        if all(mount["name"] != "cgroups" for mount in container["volumeMounts"]):
            steps += ["mount -t cgroup2 cgroup2 sys/fs/cgroup"]
        steps += [shlex.join(["mount", "--rbind", "-o", "ro" if mount.get("readOnly") else "rw",
                              str(self.volumes[mount["name"]]), mount["mountPath"][1:]])
                  for mount in container["volumeMounts"]]
        steps += ["pivot_root . .", "umount --lazy .", "cd /", "mount -o remount,bind,ro /", 'exec "$@"']
        granted = context["capabilities"].get("add", []) + self._extra.get(name, [])
        added = "".join(f",+{capability.lower()}" for capability in granted)
        return self._cgroup.wrap(
            "unshare", "--mount", "--cgroup", "--ipc", "sh", "-c", " && ".join(steps), self._root,
            "setpriv", f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}", "--clear-groups",
            "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{added}",
            "env", "-i", "PATH=/opt:/usr/bin", "HOME=/", *(words or container["command"]))
