"""The symbol store inside the disk budget."""

from support.bundle import stored_ids
from support.churn import allocated_bytes, churn, write_binaries
from support.workloads import EMIT, MARKS


def test_ever_new_binaries_stay_within_the_budget_and_the_newest_is_kept(daemon, cgroup, tmp_path):
    count, budget_bytes = 80, 50 * max(EMIT.stat().st_size, 32768)
    binaries = write_binaries(tmp_path, count)
    *_, last_id = binaries.values()
    recorder = daemon(*MARKS, "-g", "-G", cgroup.path, "--keep", f"{budget_bytes // 1024}K")
    peak_bytes = churn(recorder, cgroup, list(binaries), per_file=4)
    recorder.stop()

    assert budget_bytes / 4 < peak_bytes <= budget_bytes
    assert allocated_bytes(recorder.store) <= budget_bytes
    ids = stored_ids(recorder.store / "symbols")
    assert last_id in ids and len(ids) < count / 2
