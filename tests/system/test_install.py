"""What `meson install` leaves, judged by systemd's own tools."""

import json
import re
import shutil

import pytest

from judge import assert_build_ids
from support import recorders
from support.machine import BUILD, run
from support.perf import PerfFile
from support.recorders import PERFRECD
from support.workloads import ALPHA, MARKS

CHECKOUT = BUILD.parent


def covering(folder):
    """A wrapper under which the folder is empty."""
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && cd / && exec "$@"', folder]


def install(root):
    """Returns the prefix inside the root."""
    # The log must not become root's.
    run(*covering(BUILD / "meson-logs"), "meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return root / next(option["value"] for option in options if option["name"] == "prefix").lstrip("/")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def prefix(root):
    return install(root)


def test_it_runs_with_the_checkout_gone(daemon, actor, prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(recorders, "PERFRECD", prefix / "sbin/perfrecd")
    recorder = daemon(*MARKS, wrapper=covering(CHECKOUT))
    app = shutil.copy(ALPHA, tmp_path / "app")
    actor(app).do("mark")

    assert_build_ids(PerfFile(*recorder.stop()), app, ALPHA)


def test_installing_again_keeps_an_edited_configuration(root, prefix):
    [config] = root.glob("**/etc/perfrecd/perfrecd.conf")
    assert config.read_text() == (CHECKOUT / "conf/perfrecd.conf").read_text()
    assert config.with_name("conf.d").is_dir()
    config.write_text("# edited\n")
    install(root)

    assert config.read_text() == "# edited\n"


@pytest.mark.parametrize("drop_ins", [[], ["debian/10-paranoid.conf"]])
def test_the_service_is_hardened(prefix, drop_ins):
    service = prefix / "lib/systemd/system/perfrecd.service"
    service.with_suffix(".service.d").mkdir()
    for drop_in in drop_ins:
        shutil.copy(CHECKOUT / drop_in, service.with_suffix(".service.d"))
    verdict = run("systemd-analyze", "security", "--offline=yes", service).stdout

    assert ("Service has administrator privileges" in verdict) == bool(drop_ins)
    assert float(re.search(r"Overall exposure level for perfrecd.service: ([\d.]+)", verdict)[1]) <= 3.5


def test_systemd_accepts_the_units(root, prefix):
    units = sorted(prefix.glob("lib/systemd/system/*.*"))
    for unit in units:
        unit.write_text(re.sub(rf"(?m)^(Exec\w+=\W?)/{prefix.relative_to(root)}", rf"\1{prefix}", unit.read_text()))
    result = run("systemd-analyze", "verify", "--man=no", *units)

    assert {"perfrecd.service", "perfrecd.socket"} <= {unit.name for unit in units}
    assert "perfrec" not in result.stdout + result.stderr


def test_the_user_belongs_to_the_operators(root, prefix):
    (root / "etc").mkdir(exist_ok=True)
    run("systemd-sysusers", "--root", root, prefix / "lib/sysusers.d/perfrecd.conf")
    user, shipper = [line.split(":") for line in (root / "etc/passwd").read_text().splitlines()]
    [group] = [line.split(":") for line in (root / "etc/group").read_text().splitlines()]

    assert (user[0], group[0], user[3]) == ("perfrecd", "perfrec", group[2])
    assert (shipper[0], shipper[3]) == ("perfrec-ship", group[2])


def test_the_shipper_is_hardened(prefix):
    service = prefix / "lib/systemd/system/perfrec-ship.service"
    verdict = run("systemd-analyze", "security", "--offline=yes", service).stdout

    assert float(re.search(r"Overall exposure level for perfrec-ship.service: ([\d.]+)", verdict)[1]) <= 2


def test_the_manual_has_every_flag(prefix):
    page = (prefix / "share/man/man8/perfrecd.8").read_text().replace("\\-", "-")
    flags = set(re.findall(r"--[a-z][a-z-]+", run(PERFRECD, "--help").stdout))

    assert "--rotate" in flags
    assert flags <= set(re.findall(r"--[a-z][a-z-]+", page))
