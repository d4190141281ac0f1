"""A bundle leaves the machine, and its symbols with it."""

from pathlib import Path

from support.bundle import Bundle, stored_ids
from support.cli import perfrec
from support.guest import Guest
from support.perf import cpu_s_below
from support.service import AS_NOBODY, STORE, Service


def test_a_bundle_shows_the_guests_symbols_on_the_host(guest: Guest, service: Service, tmp_path: Path) -> None:
    guest.run("install -d -o nobody -m 700 /srv/own; install -o nobody -m 700 /usr/local/bin/spin /srv/own/spin")
    spin_id, kernel_id = guest.ask("perf buildid-list -i /srv/own/spin; perf buildid-list --kernel").split()
    # perf names only the modules that a file has from its start.
    guest.run("modprobe brd rd_nr=1 rd_size=65536")
    service.systemctl("start")
    service.wait_until_stored(spin_id, first=f"{AS_NOBODY} --clear-groups /srv/own/spin 300")
    service.wait_until_stored(kernel_id)
    guest.run(f"""
        {AS_NOBODY} --clear-groups sh -c '/srv/own/spin 1000; /srv/own/spin 1000 kernel'
        for pass in $(seq 12); do dd if=/dev/zero of=/dev/ram0 bs=1M count=64 oflag=direct; done""")
    service.systemctl("stop")
    guest.run(f"rmmod brd; rm -r /srv/own; perfrec dump --bundle -o /tmp/guest.tar.zst {STORE}")

    [path] = guest.get("/tmp/guest.tar.zst")
    bundle = Bundle(path, tmp_path / "unpacked")
    bundle.lossy = True  # a busy host keeps the guest from draining its rings
    assert {spin_id, kernel_id} <= stored_ids(bundle.folder / "symbols")
    samples = bundle.samples("period", "stack")
    assert cpu_s_below(samples, "descend", "main") >= 0.1
    assert cpu_s_below(samples, "read_zero", "vfs_read") >= 0.1
    assert cpu_s_below(samples, "brd_submit_bio") > 0
    folded = perfrec("export", "--format", "folded", "-o", "-", path).stdout
    assert all(name in folded for name in ("descend", "read_zero", "brd_submit_bio"))
