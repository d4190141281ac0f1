"""The symbol store inside the disk budget."""

import pytest

from support.bundle import stored_ids
from support.churn import allocated_bytes, churn, write_binaries
from support.cli import perfrec_json
from support.workloads import EMIT, MARKS

PER_FILE = 4


@pytest.mark.extended
def test_ever_new_binaries_stay_within_the_budget_and_the_newest_are_kept(daemon, cgroup, tmp_path):
    count, budget_bytes = 80, 50 * max(EMIT.stat().st_size, 32768)
    binaries = write_binaries(tmp_path, count)
    recorder = daemon(*MARKS, "-g", "-G", cgroup.path, "--keep", f"{budget_bytes // 1024}K")
    paths, peak_bytes = list(binaries), 0
    for first in range(0, count, PER_FILE):
        newest = paths[first:first + PER_FILE]
        peak_bytes = max(peak_bytes, churn(recorder, cgroup, newest, PER_FILE))
        assert {binaries[path] for path in newest} <= stored_ids(recorder.store / "symbols"), first
    warnings = perfrec_json("status", "--store", recorder.store)["warnings"]
    recorder.stop()

    assert budget_bytes / 4 < peak_bytes <= budget_bytes
    assert allocated_bytes(recorder.store) <= budget_bytes
    assert len(stored_ids(recorder.store / "symbols")) < count / 2
    assert "symbols_evicted" in {warning["kind"] for warning in warnings}
