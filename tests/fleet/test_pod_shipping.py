"""The shipper of the DaemonSet, with its own command, user and mounts."""

import shutil
from contextlib import closing

from support.machine import Cgroup, run
from support.pod import CONTAINERS, Pod
from support.servers import S3


def test_what_the_pod_records_reaches_the_bucket(tmp_path):
    with closing(Cgroup()) as cgroup, closing(S3(tmp_path / "s3")) as s3:
        pod = Pod(tmp_path, cgroup)
        pod.configure("")
        secret = pod.volumes["rclone"] / "rclone.conf"
        secret.write_text(s3.rclone_config.read_text().replace("[s3]", "[store]"))
        shutil.chown(secret, group=64124)
        secret.chmod(0o440)
        s3.rclone("mkdir", "s3:perfrec")

        run(*pod.command("folders"))
        run(*pod.command("recorder", *CONTAINERS["recorder"]["command"], "--duration", "1s"))
        run(*pod.command("shipper", "AWS_EC2_METADATA_DISABLED=true", *CONTAINERS["shipper"]["command"], "--once"))
        s3.rclone("copy", "s3:perfrec", tmp_path / "bucket")
        metrics = run(*pod.command("metrics", "perfrec", "metrics", "--store", "/var/lib/perfrecd",
                                   "--ship-state", "/var/lib/perfrec-ship")).stdout

    recorded = {file.name: file.read_bytes() for file in pod.volumes["store"].glob("default/*.perf.data")}
    assert recorded
    assert recorded == {file.name: file.read_bytes() for file in tmp_path.glob("bucket/**/*.perf.data")}
    assert f'perfrec_ship_sent_files_total{{target="rclone"}} {len(recorded)}\n' in metrics
