"""The timer that keeps the textfile."""

from support.guest import Guest
from support.metrics import parse
from support.service import AS_NOBODY, Service

READ = f"{AS_NOBODY} --clear-groups cat /run/perfrec-metrics/perfrec.prom"


def test_the_textfile_is_readable_and_watching_starts_nothing(guest: Guest, service: Service) -> None:
    assert guest.ask("systemctl is-enabled perfrec-metrics.timer || :") == "disabled"
    service.systemctl("start")
    guest.run("systemctl start perfrec-metrics.timer")
    guest.wait_until(lambda: guest.ask(f"{READ} 2>/dev/null || :"), "the textfile")
    assert parse(guest.ask(READ))["up"] == 1

    guest.run("systemctl stop perfrec-metrics.timer perfrec-metrics.service perfrecd.service")
    guest.run("systemctl is-active perfrecd.socket && systemctl start perfrec-metrics.service")
    assert parse(guest.ask(READ))["up"] == 0
    assert service.show()["ActiveState"] == "inactive"
