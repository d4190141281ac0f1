"""The summary at the end of each closed file."""

import re
import struct
import subprocess
import time

import pytest

from judge import FORMATS, samples_in
from support.cli import perfrec, perfrec_json
from support.machine import run
from support.made_store import Load, MadeStore
from support.workloads import SPIN

END_FACTS_BYTES, OWN_HEAD_BYTES = 80, 24
SAMPLES = 4


def place_of(content):
    """Where the summary's records start and end."""
    end = sum(struct.unpack_from("QQ", content, 40)) - END_FACTS_BYTES
    return end - int(re.search(rb"summary_bytes=(\d+)", content[end:end + END_FACTS_BYTES])[1]), end


def take_number(data):
    size = next(i for i, byte in enumerate(data) if byte < 0x80) + 1
    return sum((byte & 0x7f) << 7 * i for i, byte in enumerate(data[:size])), data[size:]


def zstd(data, *flags):
    return subprocess.check_output(["zstd", "--quiet", "--stdout", *flags], input=data)


def content_of(path):
    content, frame = path.read_bytes(), b""
    offset, end = place_of(content)
    while offset < end:
        size, payload_bytes = struct.unpack_from("=6xH12xI", content, offset)
        frame += content[offset + OWN_HEAD_BYTES:][:payload_bytes]
        offset += size
    return zstd(frame, "--decompress")


def count_samples(path):
    """As docs/format.md tells it."""
    rest, count = content_of(path), 0
    while rest:
        number, rest = take_number(rest)
        size, rest = take_number(rest)
        section, rest = rest[:size], rest[size:]
        while section and number == SAMPLES:
            samples, section = take_number(section)
            count += samples
    return count


def forge(path, summary):
    """The new summary must fit into the old one's record."""
    content = bytearray(path.read_bytes())
    start, end = place_of(content)
    frame = zstd(summary, "-19", "--no-check", f"--stream-size={len(summary)}")
    assert OWN_HEAD_BYTES + len(frame) <= end - start
    struct.pack_into(f"I{len(frame)}s", content, start + OWN_HEAD_BYTES - 4, len(frame), frame)
    path.write_bytes(content)


@pytest.mark.parametrize("compression", FORMATS)
def test_files_and_dumps_have_one(secluded, tmp_path, compression):
    recorder = secluded(*FORMATS[compression])
    run(SPIN, 150)
    recorder.rotate()
    run("sh", "-c", '"$0" 50 & "$0" 50; wait', SPIN)
    files = recorder.stop()
    perfrec("dump", *files, "-o", tmp_path / "dump.data")

    perfrec("verify", *files, tmp_path / "dump.data")
    assert 0 < sum(map(count_samples, files)) == count_samples(tmp_path / "dump.data") == len(samples_in(files))
    assert [count_samples(path) for path in files] == [perfrec_json("info", path)["samples"] for path in files]


def test_verify_holds_it_against_the_samples(tmp_path):
    store = MadeStore(tmp_path / "store", start=time.time() - 600)
    store.write(10, [Load("shop", 100)])
    [path] = store.files()
    summary = content_of(path)

    for forged, verdict in ((summary + b"\x7f\x00", "OK"),  # a later version's section
                            (summary.replace(b"shop", b"ship"), "the summary does not match the samples"),
                            (summary[:-1], "the summary is damaged")):
        forge(path, forged)
        assert verdict in perfrec("verify", path, status=int(verdict != "OK")).stdout


def test_many_files_are_all_found(tmp_path):
    """Their heads are read on several threads."""
    store = MadeStore(tmp_path / "store", start=time.time() - 6000)
    store.write(500, [Load("shop", 100)], rate_hz=2, file_s=1, leave_open=True)
    store.files()[300].write_bytes(b"no recording, but long enough for a header" * 3)

    result = perfrec("export", "--format", "folded", store.folder, status=1)
    assert result.stdout == "shop;main;work 998\n"
    assert f"{store.files()[300]}: not a perf.data file" in result.stderr


def test_a_timeline_is_the_same_by_every_way(tmp_path):
    store = MadeStore(tmp_path / "store", start=time.time() - 600)
    store.write(40, [Load("shop", 100, 1.5, threads=["a", "b"], noisy=True), Load("db", 200, start_s=9, end_s=12)],
                file_s=7.5, gaps=[(20, 23)])

    def series(*flags):
        return perfrec_json("timeline", store.path, "--since", store.at(2.5), *flags)["series"]

    expected = series()
    assert [one["name"] for one in expected] == ["shop", "db"]
    assert series("--event", "cpu-clock") == series("--focus", "work") == expected
    for path in store.files():
        forge(path, b"no summary")
    assert series() == expected
