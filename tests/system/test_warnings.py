"""The warnings of the status come and go with their causes. test_keep_free.py and test_crash.py have some more."""

import errno
import json
import shutil

import pytest

from support.cli import PERFREC, perfrec, perfrec_json
from support.machine import run
from support.metrics import parse
from support.mishap import prepare_mishap
from support.recorders import HELPERS, PERFRECD
from support.workloads import ALPHA, MARKS, SPIN


def warnings(recorder):
    """By kind. The exit code follows the recordings' states, and is not looked at here."""
    result = run(PERFREC, "status", "--json", "--socket", recorder.store / "control", check=False)
    return {one["kind"]: one for one in json.loads(result.stdout)["warnings"]}


def await_warning(recorder, kind):
    recorder.wait_until(lambda: kind in warnings(recorder), f"the warning {kind}")
    return warnings(recorder)[kind]


def await_end(recorder, kind):
    recorder.wait_until(lambda: kind not in warnings(recorder), f"the end of the warning {kind}")


@pytest.mark.parametrize("flags", [(), ("--symbols", "none")], ids=["shipped", "no-symbols"])
def test_a_sound_daemon_has_none(secluded, actor, flags):
    recorder = secluded(*MARKS, *flags)
    actor(ALPHA).do("mark")
    perfrec("rotate", "--store", recorder.store)

    assert perfrec_json("status", "--store", recorder.store)["warnings"] == []
    assert parse(perfrec("metrics", "--store", recorder.store).stdout)["warnings", "keep_free"] == 0


def test_failing_writes_and_the_samples_that_they_cost(secluded, emit, tmp_path):
    orders, wrapper = prepare_mishap(tmp_path / "orders")
    recorder = secluded(*MARKS, wrapper=wrapper)
    orders.error = errno.EIO
    emit(7)

    assert await_warning(recorder, "write_failing").items() >= {("recording", "default")}
    assert await_warning(recorder, "samples_lost")["message"].endswith("the disk did not take them")
    assert "\nwarning: default: cannot " in perfrec("status", "--store", recorder.store, status=1).stdout
    assert parse(perfrec("metrics", "--store", recorder.store).stdout)["warnings", "write_failing"] == 1
    orders.error = 0
    emit(1)
    await_end(recorder, "write_failing")


# Other tests' processes would cost more than these samples.
@pytest.mark.alone
@pytest.mark.extended
def test_a_lowered_rate(secluded, background, config):
    # No daemon can keep to this budget, and at this rate the samples are most of its cost.
    config.write_text("[daemon]\ncpu-budget = 0.0001%\n")
    recorder = secluded("--config", config, "-F", 4999)
    background(SPIN, 20000)

    assert "Hz instead of 4999, to stay within cpu-budget" in await_warning(recorder, "rate_lowered")["message"]
    assert "\n  note     cpu-clock is sampled at " in perfrec("status", "--store", recorder.store).stdout
    config.write_text("[daemon]\ncpu-budget = none\n")
    recorder.reload()
    await_end(recorder, "rate_lowered")


def test_a_binary_that_is_not_stored_is_named_with_the_cause(secluded, actor, tmp_path):
    program = tmp_path / "closed"
    shutil.copyfile(ALPHA, program)
    program.chmod(0o711)
    recorder = secluded(*MARKS)
    one = actor(program)
    one.do("mark")
    perfrec("rotate", "--store", recorder.store)  # this waits for the copies

    message = warnings(recorder)["symbols_not_stored"]["message"]
    assert message == f"the symbols of {program} were not stored: execute-only for some users"
    program.chmod(0o755)
    one.do("mark")
    perfrec("rotate", "--store", recorder.store)
    assert warnings(recorder) == {}


def test_hidden_kernel_addresses(secluded):
    # Without this capability they are hidden, unless the machine lets every user profile the kernel.
    wrapper = ["setpriv", "--bounding-set", "-syslog"]
    if int(run(*wrapper, "head", "-n1", "/proc/kallsyms").stdout.split()[0], 16) or "0" * 16 not in run(
            *wrapper, "grep", "-m1", " _stext", "/proc/kallsyms").stdout:
        pytest.skip("this machine shows kernel addresses to everyone")

    assert "CAP_SYSLOG" in await_warning(secluded(wrapper=wrapper), "kernel_symbols")["message"]


@pytest.mark.parametrize("name", ["perfrecd-elf", "perfrecd-frames"])
def test_a_helper_that_has_gone(secluded, tmp_path, name):
    for one in HELPERS:
        shutil.copy(PERFRECD.with_name(one), tmp_path)
    helper = tmp_path / name
    recorder = secluded(program=shutil.copy(PERFRECD, tmp_path))
    helper.rename(tmp_path / "elsewhere")

    assert f"cannot find {name}" in warnings(recorder)["helper_missing"]["message"]
    (tmp_path / "elsewhere").rename(helper)
    assert "helper_missing" not in warnings(recorder)


def test_a_trigger_that_could_not_save(secluded, config):
    config.write_text("[trigger alert]\nafter = 0\ncooldown = 0\n")
    recorder = secluded("--config", config)
    obstacle = recorder.store / "captures/alert"
    obstacle.parent.mkdir(exist_ok=True)
    obstacle.touch()
    perfrec("trigger", "alert", "--wait", "--store", recorder.store, status=1)

    assert "trigger alert saved nothing" in warnings(recorder)["trigger_failing"]["message"]
    obstacle.unlink()
    perfrec("trigger", "alert", "--wait", "--store", recorder.store)
    assert "trigger_failing" not in warnings(recorder)
