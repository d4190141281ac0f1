"""The DaemonSet's containers do their jobs with what its manifest grants them."""


import shutil
from pathlib import Path

from judge import build_id, work_function
from support import machine
from support.cli import PERFREC, perfrec
from support.machine import run, task_status, wait_until
from support.metrics import parse
from support.pod import CONTAINERS, Pod
from support.recorders import Recorder
from support.workloads import ALPHA, BETA
from test_privileges import mask
from test_symbol_store import StoredFile, entry


def test_a_pod_names_what_runs_outside_it(own, actor, cgroup, tmp_path):
    pod = Pod(tmp_path, own(machine.Cgroup()))
    store = pod.volumes["store"]
    pod.configure("[recording default]\nevent = syscalls:sys_enter_getsid\ncount = 1\n")

    def start(source, name):
        """As another user and in another cgroup, from a file that the pod's mounts do not show."""
        Path(shutil.copy(source, tmp_path / name)).chmod(0o755)
        return actor(*cgroup.wrap("env", "-C", tmp_path, "setpriv", "--reuid=64200", "--regid=64200",
                                  "--clear-groups", f"./{name}"))

    tmp_path.chmod(0o755)
    early = start(ALPHA, "early")
    (tmp_path / "early").unlink()
    run(*pod.command("folders"))
    recorder = own(Recorder(pod.command("recorder"), {}))
    recorder.wait_until(lambda: run(PERFREC, "status", "--store", store, check=False).returncode == 0, "an answer")
    late = start(BETA, "late")
    marks = {"early": early.do("mark", "mark"), "late": late.do("mark", "mark")}
    perfrec("rotate", "--store", store)
    wait_until(lambda: all(entry(store, build_id(one)).exists() for one in (ALPHA, BETA)), "the binaries")
    (tmp_path / "late").unlink()

    task = Path(f"/proc/{recorder.process.pid}")
    granted = [name.lower() for name in CONTAINERS["recorder"]["securityContext"]["capabilities"]["add"]]
    assert int(task_status(task)["CapEff"], 16) & ~mask(["sys_admin"]) == mask(granted)
    assert int(task_status(task)["NoNewPrivs"]) == 1
    assert not (task / "root" / tmp_path.relative_to("/")).exists()
    assert "Without" not in recorder.log()
    [file] = store.glob("default/*.perf.data")
    samples = StoredFile(file).samples("stack")
    for name, mark in marks.items():
        found = [(sample.comm, work_function(sample)) for sample in samples if sample.pid == mark.pid]
        assert found == [(name, mark.function)] * 2
    assert cgroup.path in perfrec("report", "--group-by", "cgroup", "--comm", "early", file).stdout

    own(Recorder(pod.command("metrics"), {}))
    textfile = pod.volumes["metrics"] / "perfrec.prom"
    wait_until(textfile.exists, "the textfile")
    assert parse(textfile.read_text())["samples_total", "default"] >= 4

    listed = run(*pod.command("shipper", "perfrec", "list", "--json", "--store", "/var/lib/perfrecd")).stdout
    assert file.name in listed
    # No file is to be renamed under cp.
    recorder.kill()
    run(*pod.command("shipper", "sh", "-c", "cp -r /var/lib/perfrecd/default /var/lib/perfrecd/symbols "
                                            "/var/lib/perfrec-ship"))
