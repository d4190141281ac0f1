"""The symbol store inside the disk budget."""

from support.bundle import stored_ids
from support.churn import allocated_bytes, churn, run_each, write_binaries
from support.machine import wait_until
from support.workloads import EMIT, MARKS


def test_ever_new_binaries_stay_within_the_budget_and_the_newest_is_kept(daemon, cgroup, tmp_path):
    count, budget_bytes = 80, 50 * max(EMIT.stat().st_size, 32768)
    binaries = write_binaries(tmp_path, count)
    *_, (last_path, last_id) = binaries.items()
    recorder = daemon(*MARKS, "-g", "-G", cgroup.path, "--keep", f"{budget_bytes // 1024}K")
    peak_bytes = churn(recorder, cgroup, list(binaries), per_file=4)

    def last_is_stored_or_runs_again():
        """Its only sample may have gone on without a build-id. No rotation frees any room meanwhile."""
        return last_id in stored_ids(recorder.store / "symbols") or run_each(cgroup, last_path)

    wait_until(last_is_stored_or_runs_again, "the last binary to be stored")
    recorder.stop()

    assert budget_bytes / 4 < peak_bytes <= budget_bytes
    assert allocated_bytes(recorder.store) <= budget_bytes
    ids = stored_ids(recorder.store / "symbols")
    assert last_id in ids and len(ids) < count / 2
