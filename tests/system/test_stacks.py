"""--call-graph unwind: whole stacks without frame pointers, and no byte of them in the store."""

import os
import shutil
import signal
import struct
import subprocess
import time
from contextlib import suppress

import pytest

from judge import samples_in
from support.capture import Capture
from support.cli import perfrec, perfrec_json
from support.machine import run
from support.perf import PerfFile
from support.workloads import ALPHA, BETA, MARKS, SECRETIVE, UNWOUND

RECORD_COMPRESSED = 81
SECRET = "correct-horse-battery-staple"
# Debian's programs have no symbol tables, but the C library names the function that _start calls.
ENTRY = "__libc_start_main"


def unwinding(daemon, cgroup, *flags, mode="unwind"):
    return daemon(*(flags or MARKS), "--call-graph", mode, "-G", cgroup.path)


def stacks_of(recorder):
    perfrec("--store", recorder.store, "rotate")
    [recording] = perfrec_json("--store", recorder.store, "status")["recordings"]
    return {outcome: count for outcome, count in recording["stacks"].items() if count}


def first_file(recorder):
    return PerfFile(recorder.stop()[0])


def reaches_entry(sample):
    """In the dynamic linker, before the program runs, the entry point is the linker's own."""
    last = sample.stack[-2:]
    return last[0].symbol.startswith(ENTRY) or (len(last) == 2 and all("/ld-" in frame.dso for frame in last))


def test_stacks_are_whole_and_the_attr_tells_what_is_stored(daemon, cgroup):
    recorder = unwinding(daemon, cgroup)
    run(*cgroup.wrap(SECRETIVE, 150, 3, SECRET))
    for program in UNWOUND.values():
        run(*cgroup.wrap(program))

    assert stacks_of(recorder) == {"complete": 154}
    assert "stacks   100.0% of 154 complete\n" in perfrec("--store", recorder.store, "status").stdout
    file = first_file(recorder)
    attr = file.events()["syscalls:sys_enter_getsid"]
    assert "CALLCHAIN" in attr["sample_type"] and "_USER" not in attr["sample_type"]
    assert not {"sample_stack_user", "sample_regs_user", "exclude_callchain_user"} & set(attr)
    samples = file.samples("stack")
    assert len(samples) == 154
    for sample in samples:
        assert sample.symbols[-1] == "_start" and "compare" in sample.symbols
        callers = "descend descend descend main" if sample.comm == "secretive" else "sort_pair main"
        assert callers in " ".join(sample.symbols)
    payloads = [sample.payload for sample in file.samples("trace") if sample.comm == "secretive"]
    assert sum("pid: 0x00000000" in payload for payload in payloads) == 150


def inflate(content):
    offset, size = struct.unpack_from("QQ", content, 40)
    end, frames = offset + size, b""
    while offset < end:
        kind, _, size = struct.unpack_from("IHH", content, offset)
        if kind == RECORD_COMPRESSED:
            frames += content[offset + 8:offset + size]
        offset += size
    return subprocess.run(["zstd", "-dc"], input=frames, capture_output=True, check=False).stdout


def stored_bytes(recorder):
    contents = [path.read_bytes() for path in recorder.store.rglob("*") if path.is_file()]
    return b"".join(contents + [inflate(path.read_bytes()) for path in recorder.files()])


@pytest.mark.parametrize("compress", ["1", "none"])
@pytest.mark.parametrize("mode", ["unwind", "dwarf"])
def test_only_dwarf_stores_a_secret_from_the_stack(daemon, cgroup, mode, compress):
    recorder = unwinding(daemon, cgroup, *MARKS, "--compress", compress, mode=mode)
    run(*cgroup.wrap(SECRETIVE, 20, 3, SECRET))

    assert len(first_file(recorder).samples()) == 20
    found = SECRET[:8].encode() in stored_bytes(recorder)
    assert found == (mode == "dwarf")


def test_a_stack_deeper_than_the_copy_is_counted_and_has_no_false_frame(daemon, cgroup):
    recorder = unwinding(daemon, cgroup, mode="unwind,4096")
    run(*cgroup.wrap(SECRETIVE, 5, 20, SECRET))

    assert stacks_of(recorder) == {"truncated": 5}
    samples = first_file(recorder).samples("stack")
    assert [sample.symbols[sample.symbols.index("descend"):] for sample in samples] == [["descend"] * 4] * 5


def test_a_full_queue_shortens_stacks_and_keeps_the_samples(daemon, cgroup):
    recorder = unwinding(daemon, cgroup, *MARKS, "-m", "16M", "--memory-limit", "16M", mode="unwind,16K")
    with recorder.frozen():
        run(*cgroup.wrap("taskset", "-c", min(os.sched_getaffinity(0)), SECRETIVE, 900, 8, SECRET))

    stacks = stacks_of(recorder)
    assert set(stacks) == {"complete", "shortened"} and sum(stacks.values()) == 900
    assert len(first_file(recorder).samples()) == 900


def test_a_binary_that_is_gone_before_its_table_is_made(daemon, cgroup, actor, tmp_path):
    recorder = unwinding(daemon, cgroup, *MARKS)
    program = shutil.copy(ALPHA, tmp_path / "brief")
    one = actor(*cgroup.wrap(program))
    os.unlink(program)
    one.do("mark")

    assert stacks_of(recorder) == {"complete": 1}


def test_a_capture_is_unwound(daemon, cgroup, own, tmp_path):
    capture = own(Capture(daemon(), tmp_path / "capture.data", *MARKS, "--call-graph", "unwind", "-G", cgroup.path))
    run(*cgroup.wrap(SECRETIVE, 10, 2, SECRET))

    samples = PerfFile(*capture.stop()).samples("stack")
    assert [sample.symbols[-1] for sample in samples] == ["_start"] * 10


@pytest.mark.alone
def test_a_table_that_does_not_come_keeps_no_sample_from_the_disk(daemon, cgroup, actor, config):
    def section(name, call_graph):
        return (f"[recording {name}]\nevent = {MARKS[1]}\ncount = 1\n"
                f"cgroup = {cgroup.path}\ncall-graph = {call_graph}\n")

    # The first mark has the build-ids looked up, and the second has a helper started for tables.
    config.write_text(section("default", "dwarf"))
    recorder = daemon("--config", config)
    one, other = (actor(*cgroup.wrap(program)) for program in (ALPHA, BETA))
    one.do("mark")
    recorder.rotate()
    config.write_text(section("default", "fp") + section("unwound", "unwind"))
    recorder.reload()
    other.do("mark")
    perfrec("--store", recorder.store, "rotate")

    with recorder.frozen_with_helpers() as helpers:
        pidfds = [os.pidfd_open(int(helper.name)) for helper in helpers]
        for fd in pidfds:
            signal.pidfd_send_signal(fd, signal.SIGSTOP)
    try:
        one.do("mark")
        time.sleep(1.2)  # what a kill may cost, and some time for the disk
        status = perfrec_json("--store", recorder.store, "status")
        recorder.kill()
    finally:
        for fd in pidfds:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(fd, signal.SIGKILL)
            os.close(fd)

    for name in "default", "unwound":
        assert [sample.pid for sample in samples_in(recorder.store.glob(f"{name}/*.perf.data.open"))] == [one.pid]
    assert [each["stacks"]["table_late"] for each in status["recordings"] if each["name"] == "unwound"] == [1]
