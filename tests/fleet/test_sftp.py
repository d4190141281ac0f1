"""perfrec ship to an SFTP server, where rclone writes in place."""

import os
import socket

from support.machine import run, wait_until
from support.servers import LOOPBACK, SECRET_KEY, Server, free_ports
from support.shipper import Site, name


class Sftp(Server):
    def _probe(self):
        socket.create_connection((LOOPBACK, self.port)).close()


def test_a_kill_leaves_no_half_object(tmp_path, own):
    site, [port] = Site(tmp_path), free_ports(1)
    site.bucket.mkdir()
    own(Sftp(tmp_path, port, ["rclone", "serve", "sftp", site.bucket, f"--addr={LOOPBACK}:{port}", "--user=test",
                              f"--pass={SECRET_KEY}", f"--cache-dir={tmp_path}/cache", "--config=/dev/null"]))
    (tmp_path / "rclone.conf").write_text(f"[far]\ntype = sftp\nhost = {LOOPBACK}\nport = {port}\nuser = test\n"
                                          f"pass = {run('rclone', 'obscure', SECRET_KEY).stdout}")
    site.command += ["--remote", "far:", "--rclone-config", tmp_path / "rclone.conf"]
    content = os.urandom(8 << 20)
    site.put(f"default/{name(0)}", content)

    shipper = own(site.start("--bandwidth", "256K"))
    wait_until(site.staged, "half a file")
    shipper.kill()
    assert site.arrived() == {}

    for jit in (b"jit", b"jit, and more"):
        site.put("symbols/.build-id/ab/ef/jit", jit)
        site.once()
        assert site.arrived() == {f"date=2026-12-25/default/{name(0)}": content, "symbols/.build-id/ab/ef/jit": jit}
    assert site.staged() == []
