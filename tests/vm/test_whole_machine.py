"""The default call graph on a whole machine, which only a guest may record."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

from support.guest import Guest, GuestPerfFile
from support.machine import Argument, run
from support.perf import Sample
from support.service import AS_NOBODY, STORE, Service

GO_SOURCE = Path(__file__).parent.parent / "workloads/goroutines/main.go"


class WithStore(GuestPerfFile):
    def execute(self, *command: Argument) -> subprocess.CompletedProcess[str]:
        return super().execute(command[0], "--buildid-dir", STORE / "symbols", *command[1:])


def in_program(samples: list[Sample], comm: str) -> list[list[str]]:
    """The names of the user frames, but for samples of the start and the exit."""
    stacks = [[frame for frame in sample.stack if "kernel" not in frame.dso] for sample in samples
              if sample.comm == comm]
    return [[frame.symbol for frame in stack] for stack in stacks
            if len(stack) > 1 and not any("/ld-" in frame.dso for frame in stack[-2:])]


def assert_whole_and_named(stacks: list[list[str]]) -> None:
    frames = Counter(name for stack in stacks for name in stack)
    assert len(stacks) >= 10 and frames["[unknown]"] <= 0.01 * frames.total(), frames
    assert sum("__libc_start_main" in stack[-2] for stack in stacks) >= 0.95 * len(stacks), stacks


def test_the_package_unwinds_debians_programs(guest: Guest, service: Service) -> None:
    service.systemctl("start")
    script = AS_NOBODY + " --clear-groups perl -e 'while ((times)[0] < 2) { @a = sort map { rand } 1..500 }'"
    # Emulation is too slow for the first samples to wait for the ids and the tables.
    service.wait_until_stored(guest.ask("perf buildid-list -i /usr/bin/perl"), first=script)
    guest.run("perfrec rotate")
    n_earlier = len(service.files())
    guest.run(script)

    [recording] = json.loads(guest.ask("perfrec status --json || :"))["recordings"]
    priorities = guest.ask(f"cat /proc/{service.show()['MainPID']}/task/*/stat")
    assert guest.ask("cat /sys/fs/cgroup/system.slice/perfrecd.service/memory.swap.max") == "0"
    service.systemctl("stop")

    assert recording["stacks"]["complete"] > 0
    assert {(name.startswith("drain/"), int(rest.split()[16]))
            for name, rest in re.findall(r"\((.*)\) (.*)", priorities)} == {(True, -15), (False, 0)}
    samples = [sample for file in service.files()[n_earlier:]
               for sample in WithStore(guest, file.path).samples("stack")]
    stacks = in_program(samples, "perl")
    assert_whole_and_named(stacks)
    assert any(name.startswith("perl+0x") for stack in stacks for name in stack)


def test_aarch64_unwinds_by_default(arm_guest: Guest, tmp_path: Path) -> None:
    run("env", f"GOCACHE={tmp_path}/cache", "GOARCH=arm64", "go", "build", "-ldflags=-s -w", "-o",
        tmp_path / "goroutines", GO_SOURCE)
    arm_guest.put(tmp_path / "goroutines")
    programs = "timeout 3 perf bench syscall basic -l 999999999 || :; leaves 1500; goroutines panic 1500"
    arm_guest.write("/tmp/unlimited.conf", "[daemon]\ncpu-budget = none\n")  # which emulation exceeds
    arm_guest.run(f"""
        perfrecd --config /tmp/unlimited.conf --output /tmp/stacks & daemon=$!
        until perfrec --store /tmp/stacks status; do kill -0 $daemon; done
        {programs}
        perfrec --store /tmp/stacks rotate
        {programs}
        kill $daemon; wait $daemon""")

    path = arm_guest.paths("/tmp/stacks/default/*.perf.data")[-1]
    lines = arm_guest.ask(f"perfrec export --format folded {path}").splitlines()
    stacks = Counter({stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)})

    def count(comm: str, pattern: str = "") -> int:
        return sum(n for stack, n in stacks.items() if stack.startswith(f"{comm};") and re.search(pattern, stack))

    # Debian's perf is stripped.
    whole = r"^syscall-basic;[^;]+;__libc_start_main;.*;perf\+0x\w+;"
    assert count("syscall-basic", whole) >= 0.9 * count("syscall-basic") > 20, stacks
    assert count("leaves", r";_start;.*;main;branch;leaf\b") == count("leaves", r";leaf\b") > 20, stacks
    way = r";runtime.goexit;.*;main.panics;main.touch;runtime.sigpanic;.*;main.leaves;main.leaf\b"
    assert (count("goroutines", way) >= 0.98 * count("goroutines", r";main.leaf\b") > 20), stacks
    leaves = in_program(GuestPerfFile(arm_guest, path).samples("stack"), "leaves")
    assert sum(stack[:3] == ["leaf", "branch", "main"] for stack in leaves) > 20
