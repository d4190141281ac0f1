"""Sound inputs for each fuzzer to start from. A maker gets an empty folder."""

import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from support.cli import perfrec
from support.machine import BUILD, Argument, Cgroup, run
from support.recorders import Daemon
from support.workloads import EMIT, MARKS, SPIN

from . import transcripts

SOURCE = BUILD.parent
EVENTS = ("cpu-clock", "cycles:uk,instructions:pp", "{cpu-clock,page-faults}:S", "sched:sched_switch", "r01c4",
          "sched:sched_wak*", "L1-dcache-load-misses", "software/config=2,period=1000,name=faults/u",
          "cpu-clock/freq=997/", "cpu/event=0x3c,umask=0/k", "mem:0x1000/8:rw",
          "task-clock/call-graph=dwarf,stack-size=4096/")
INSTANTS = ("03:12", "2026-12-25 03:12:00 UTC", "-5min", "+1h 30min", "@1798168320.5", "yesterday", "now",
            "2026-12-25T03:12:00.25+01:00", "2 days ago", "Fri 26-12-25 03:12",
            "2026-10-25 02:30 CEST", "today 12:00 Asia/Tokyo")


def record(store: Path, *flags: Argument) -> Iterator[Path]:
    """A few samples of our own programs, in an open file and in a closed one."""
    with closing(Cgroup()) as cgroup, closing(Daemon(store, "-G", cgroup.path, *flags)) as daemon:
        run(*cgroup.wrap("sh", "-c", '"$0" getsid 5 100; "$1" 30', EMIT, SPIN))
        perfrec("--store", store, "dump", "--output", store / "dump.data")
        yield from daemon.open_files()
        yield from daemon.stop()


def recordings(folder: Path) -> Iterator[bytes]:
    for number, flags in enumerate((MARKS, (*MARKS, "--compress", "none"), ("--off-cpu", "--compress", "none"),
                                    ("-e", "{cpu-clock,page-faults}:S"), ("--call-graph", "dwarf,256"))):
        yield from (path.read_bytes() for path in record(folder / str(number), *flags))
    for output in (str(folder / "perf.data"), "-"):
        run("sh", "-c", 'perf record -q -g -e cpu-clock -N -o "$0" "$1" 10 >"$2"', output, SPIN, folder / "piped")
    yield from ((folder / name).read_bytes() for name in ("perf.data", "piped"))
    summary = (b"\x05", b"\x07\x01\x00", b"/a\0sh\0sh\0", b"\x00\x02", b"\x03\x01", b"\x09\x00", b"\x01\x04")
    yield b"".join(bytes([number, len(section)]) + section for number, section in enumerate(summary))


def bundles(folder: Path) -> Iterator[bytes]:
    """With small members, which nothing looks into while it unpacks."""
    for name in ("perf.data", "open.sh", "symbols/.build-id/ab/cd/elf", "symbols/[kernel.kallsyms]/ab12/kallsyms"):
        (folder / "bundle" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "bundle" / name).write_text(name)
    (folder / "bundle/VERSION").write_text("perfrec bundle 1\n")
    (folder / "bundle/link").symlink_to("perf.data")
    for manner in ("--format=ustar", "--format=pax", "--zstd"):
        run("tar", "--create", manner, "--blocking-factor=1", "-C", folder, "--file", folder / "tar", "bundle")
        yield (folder / "tar").read_bytes()


def calls(_: Path) -> Iterator[bytes]:
    interface = (SOURCE / "daemon/control/io.perfrecd.varlink").read_text()
    methods = [f"io.perfrecd.{name}" for name in re.findall(r"^method (\w+)", interface, re.M)]
    manners: list[dict[str, object]] = [{}, {"oneway": True}, {"parameters": {"interface": "io.perfrecd"}},
                                        {"parameters": {"recordings": ["default", "é\\"]}, "more": True}]
    for method in [*methods, "org.varlink.service.GetInfo", "org.varlink.service.GetInterfaceDescription"]:
        for rest in manners:
            yield 2 * (json.dumps({"method": method, **rest}).encode() + b"\0")


def function_tables(_: Path) -> Iterator[bytes]:
    def entry(function: int, line: int, text: bytes = b"") -> bytes:
        return struct.pack("<3I", function, line, len(text)) + text

    yield (entry(0, 0, b"[unknown]\0\0") + entry(1, 7, b"app:main\0/srv/app.py\0") + entry(1, 9) + entry(0, 0) +
           entry(2, 1, b"Main.run\0\0") + entry(2, 0) + entry(1, 10) + entry(1, 300) + entry(3, 0, b"\0\0") +
           bytes(20))


def jit_files(_: Path) -> Iterator[bytes]:
    """A map, a jitdump in each byte order, and what the store makes of them."""
    def dump(order: str) -> bytes:
        return (struct.pack(f"{order}6I2Q", 0x4a695444, 1, 40, 62, 0, 1, 0, 0) +
                struct.pack(f"{order}2IQ2I4Q8s", 0, 64, 100, 1, 1, 0x1000, 0x1000, 0x40, 7, b"loaded") +
                struct.pack(f"{order}2IQ2I5Q", 1, 64, 200, 1, 1, 0x2000, 0x1000, 0x2000, 0x40, 7))

    def chunk(kind: int, offset: int, content: bytes, since_ns: int) -> bytes:
        return struct.pack("<4sI3Q", b"JIT1", kind, offset, len(content), since_ns) + content

    lines = b"1000 40 LazyCompile:*main a.js:1\n0x1020 0x40 long Main.run()\r\n"
    yield from (lines, dump("<"), dump(">"))
    yield (chunk(0, 0, lines[:20], 10) + chunk(1, 0, dump("<"), 20) + chunk(0, 20, lines[20:], 30) +
           chunk(0, 0, lines, 40) + chunk(2, 0, b"", 10**9))
    yield (chunk(3, 0, b"", 5) + chunk(4, 0, b"", 20) + chunk(0, 0, lines, 10) + chunk(3, 1, b"", 30) +
           chunk(4, 0, b"", 50) + chunk(0, 0, lines.replace(b"main", b"next"), 40))


def unwind_inputs(_: Path) -> Iterator[bytes]:
    """A table with one rule of each kind, as in common/unwind/format.h, and then registers and a stack."""
    for arch, stack_pointer in ((1, 7), (2, 31)):
        kinds = range(4)
        # The CFA is an expression, the return address lies below it, and so does one more register.
        rules = [struct.pack("=2BH" + "H2Bi" * 4, kind, 0, 1, 6, 0, 0, 0, 2, 0, 0, -8, 0, 0, 0, 0, 2, 0, 3, -16)
                 for kind in kinds]
        table = (struct.pack("=I2H5I", 0x57555250, 2, arch, 2, len(kinds), len(kinds) * len(rules[0]), 1, 12) +
                 struct.pack("=2Hi2Hi", 0x103, stack_pointer, 16, 0x100, 0, 0) +
                 struct.pack("=4I", *(kind * len(rules[0]) for kind in kinds)) + b"".join(rules) +
                 struct.pack("=2I", 0, 0) + b"".join(bytes((0x80, 2, kind)) for kind in kinds))
        for kind in kinds:
            yield table + struct.pack("=Q", 0x100 * kind + 8) * (33 + 4 + 80)


def elf_files(folder: Path) -> Iterator[bytes]:
    """A small library with its symbols, stripped, and with MiniDebugInfo; and names to demangle."""
    (folder / "a.c").write_text('int puts(const char *); static void a(void) { puts(""); }\n'
                                'void b(void) __asm__("_RNvCs1234_5crate3new"); void b(void) { a(); }\n')
    run("gcc", "-shared", "-fPIC", "-nostartfiles", "-Wl,-z,noseparate-code,-z,norelro,--build-id,-soname,libc.so",
        "-o", folder / "full", folder / "a.c")
    run("strip", "-o", folder / "stripped", folder / "full")
    run("xz", "--keep", folder / "full")
    run("objcopy", "--add-section", f".gnu_debugdata={folder}/full.xz", folder / "stripped", folder / "mini")
    yield from ((folder / name).read_bytes() for name in ("full", "stripped", "mini"))
    yield from (b"_Z1fIJ" + b"1aIiE" * 300 + b"EEvv", b"_RINvCs1234_5crate4workAhj4_EB2_.llvm.123",
                b"_ZN5crate16_$LT$a..$ue9$$C$17h0123456789abcdefE.cold")


def debug_files(folder: Path) -> Iterator[bytes]:
    """Small programs at the fuzzer's addresses: plain, compressed, and with their split unit in the same file."""
    (folder / "a.c").write_text("static inline int twice(volatile int *n) { return *n ? *n * 2 : 0; }\n"
                                "int _start(volatile int *n) { while (twice(n)) --*n; return twice(n); }")
    for version in (4, 5):
        command: list[Argument] = ["env", "-C", folder, "gcc", "-O2", f"-gdwarf-{version}", "-nostdlib", "-static",
                                   "-Wl,-n,-Ttext=0x1000", "a.c", "-o", "a"]
        run(*command)
        for packing in ("none", "zlib", "zlib-gnu", "zstd"):
            run("objcopy", f"--compress-debug-sections={packing}", folder / "a", folder / "packed")
            yield (folder / "packed").read_bytes()

        run(*command, "-gsplit-dwarf")
        [split] = folder.glob("*.dwo")
        for name in re.findall(r"\.debug_\w+\.dwo", run("readelf", "-SW", split).stdout):
            run("objcopy", f"--dump-section={name}={folder / 'section'}", split, folder / "unused")
            run("objcopy", f"--add-section={name}={folder / 'section'}", folder / "a")
        yield (folder / "a").read_bytes()


def texts(*lines: str) -> Callable[[Path], Iterable[bytes]]:
    return lambda _: map(str.encode, lines)


MAKERS: dict[str, Callable[[Path], Iterable[bytes]]] = {
    "bundle": bundles,
    "config": lambda _: map(Path.read_bytes, SOURCE.glob("conf/**/*.conf")),
    "control": calls,
    "dwarf": debug_files,
    "events": texts(*EVENTS),
    "folded": texts("main;run;read_[k] 12\nmain;run 3\r\n# remark\n\ufeffmain;[unknown];a b_[j];c_[i] 1\n",
                    "a;</script><!--;[blocked] 9007199254740991\n;; 1"),
    "functions": function_tables,
    "go": lambda _: [bytes(2048)],
    "hotspot": transcripts.of_hotspot,
    "jit": jit_files,
    "names": elf_files,
    "python": transcripts.of_python,
    "reader": recordings,
    "unwind": unwind_inputs,
    "unwind-table": elf_files,
    "v8": transcripts.of_v8,
    "vitals": lambda _: [b"\2\x80\1\xe8\7\3\x64\0\0/a.service\0\0\x0e\x7f"
                         b"\2\0\x88\x27\x0a\5\x0e\0\0\7/a\0b\0\x10\1\1\0\6\1"],
    "when": texts(*INSTANTS),
}
