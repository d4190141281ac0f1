"""What the service manager is told."""

import signal


def test_an_idle_recording_feeds_the_watchdog(daemon, cgroup):
    recorder = daemon("-G", cgroup.path, wrapper=["env", "WATCHDOG_USEC=1000000"], supervised=True)

    assert [recorder.next_notification() for _ in range(3)] == ["WATCHDOG=1"] * 3


def test_a_reload_is_bracketed_and_renews_the_status(daemon, config):
    config.write_text("[recording default]\nevent = cpu-clock\ncall-graph = fp\n")
    recorder = daemon("--config", config, supervised=True)
    config.write_text("[recording default]\nevent = cpu-clock\ncall-graph = fp\nfreq = 49\n")
    recorder.process.send_signal(signal.SIGHUP)

    assert recorder.next_notification().startswith("RELOADING=1\nMONOTONIC_USEC=")
    assert recorder.next_notification() == "READY=1\nSTATUS=Recording default (cpu-clock at 49 Hz)"
    recorder.stop()
    assert recorder.next_notification() == "STOPPING=1"
