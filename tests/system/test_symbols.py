"""Timer samples in user code, the kernel, the vdso and BPF."""

import re

import pytest

from judge import TIMER, samples_in
from support.machine import run
from support.perf import PerfFile
from support.workloads import SPIN


def record_spin(recorder, spinner):
    """Lets the spinner finish, and returns the last file and its samples in there."""
    spinner.finish()
    file = PerfFile(recorder.stop()[-1])
    return file, [sample for sample in file.samples("stack") if sample.pid == spinner.pid]


def test_defaults_give_a_profile_with_call_graphs(daemon, background):
    recorder = daemon()
    file, samples = record_spin(recorder, background(SPIN, 500))

    assert len(samples) > 20
    stacks = [sample.symbols for sample in samples if sample.symbols[0] in ("shuffle", "checksum")]
    assert len(stacks) > len(samples) / 2
    assert all(stack.count("descend") >= 10 and "main" in stack for stack in stacks if stack[1] == "descend")
    assert file.report("comm", "symbol")["spin", "[.] shuffle"] > 0
    assert {attr["rate"] for name, attr in file.events().items() if name == "cpu-clock"} == {"99"}
    assert "COMPRESSED" not in file.missing_features()


@pytest.mark.alone
def test_idle_cpus_are_not_sampled(daemon):
    files = daemon(*TIMER, "--call-graph", "fp", "--duration", "500ms").wait()

    stacks = [" ".join(sample.symbols) for sample in samples_in(files, "stack") if sample.pid == 0]
    assert [stack for stack in stacks if not re.search("irq|interrupt|sysvec", stack)] == []


def test_kernel_symbols(secluded, perf_record, background):
    # perf comes first, since its start at the highest priority would keep a drain from its CPU.
    reference = perf_record(*TIMER)
    recorder = secluded(*TIMER)
    recorder.rotate()
    file, samples = record_spin(recorder, background(SPIN, 200, "kernel"))

    frames = [frame for sample in samples for frame in sample.stack if frame.dso == "[kernel.kallsyms]"]
    assert "vfs_read" in {frame.symbol for frame in frames}
    assert "[unknown]" not in {frame.symbol for frame in frames}
    [kernel] = [entry for entry in PerfFile(*reference.stop()).build_ids() if entry[1] == "[kernel.kallsyms]"]
    assert kernel in file.build_ids()


def test_vdso_symbols(secluded, background, tmp_path):
    recorder = secluded(*TIMER)
    recorder.rotate()
    # Once a file gives the vdso's id, perf looks for the image in its cache alone. perf record puts it there.
    run("perf", "record", *TIMER, "--output", tmp_path / "perf.data", SPIN, 100, "vdso")
    file, samples = record_spin(recorder, background(SPIN, 200, "vdso"))

    assert any("time" in sample.symbols[0] and sample.stack[0].dso == "[vdso]" for sample in samples)
    [vdso] = [entry for entry in PerfFile(tmp_path / "perf.data").build_ids() if entry[1] == "[vdso]"]
    assert vdso in file.build_ids()


@pytest.mark.parametrize("loaded", ["before-the-start", "while-recording"])
def test_bpf_symbols_outlive_the_program(secluded, background, loaded):
    recorder = secluded(*TIMER) if loaded == "while-recording" else None
    spinner = background(SPIN, 200, "bpf")
    assert spinner.read_line() == "ready"
    recorder = recorder or secluded(*TIMER)
    recorder.rotate()
    _, samples = record_spin(recorder, spinner)

    assert sum(sample.symbols[0].endswith("_spin_filter") for sample in samples) > len(samples) / 4
