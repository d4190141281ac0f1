"""perfrec waits: on PostgreSQL, on threads that no name gives away, and on planted vital signs."""

import gzip
import shutil
import time

import pytest

from judge import TIMER, recorded_by_perf
from support.capture import Capture
from support.cli import folded, now, page_data, perfrec, perfrec_json
from support.machine import run, wait_until
from support.made_store import Load, MadeStore, Vital
from support.programs import postgresql_programs
from support.runtimes import PYTHON
from support.table_lock import database
from support.workloads import SPIN, WORKLOADS

S = 10**9
STALLS_ONLY = "rests on stalls only"
PYTHON_WAITERS = """
import queue, threading
lock, jobs = threading.Lock(), queue.Queue()
def pay():
    for _ in range(20):
        lock.acquire(timeout=0.1)
def serve():
    while True:
        try:
            jobs.get(timeout=0.1)
        except queue.Empty:
            pass
threading.Thread(target=serve, daemon=True).start()
threading.Thread(target=pay).start()
"""


def blocked(answer):
    """A loaded machine may put waits for its CPUs first."""
    return [cause for cause in answer["causes"] if cause["name"] != "other-tasks"]


def check_sums(answer, *selection):
    """No second is hidden, or counted twice."""
    waits = [wait for cause in answer["causes"] for wait in cause["waits"]]
    apart = answer["set_apart"]
    assert answer["waited_ns"] == sum(cause["waited_ns"] for cause in answer["causes"])
    assert answer["waited_ns"] == sum(wait["waited_ns"] for wait in waits)
    assert apart["waited_ns"] == sum(wait["waited_ns"] for wait in apart["waits"])
    [event] = perfrec_json("report", "--time", "off-cpu", *selection)["events"]
    sampled_ns = sum(wait["waited_ns"] for wait in waits if wait["source"] == "samples")
    assert sampled_ns + apart["waited_ns"] == event["period"]


def check_lock(answer):
    cause = blocked(answer)[0]
    wait = cause["waits"][0]
    assert (cause["name"], wait["process"], wait["n_threads"]) == ("lock", "postgres", 4)
    assert wait["call"].startswith("LockAcquire")
    assert wait["functions"][0] == "LockRelationOid"
    return wait


def test_a_table_lock_comes_first(daemon, cgroup, own, tmp_path):
    recorder, path = daemon("-G", cgroup.path), tmp_path / "lock.data"

    def stalled_ns():
        answer = perfrec_json("waits", "--store", recorder.store)
        return sum(cause["waited_ns"] for cause in answer["causes"] if cause["name"] == "lock")

    with database(cgroup) as db:
        db.compute()
        start = now()
        with db.locked() as waited:
            capture = own(Capture(recorder, path, "--off-cpu", "-G", cgroup.path))
            time.sleep(3)  # the length of the incident
            capture.stop()
            # A stall counts up to the last look at it, which a starved daemon takes late.
            wait_until(lambda: stalled_ns() >= 0.85 * waited.so_far_ns(), "a recent look at the stalls")
        window = ("--store", recorder.store, "--since", start, "--until", now())

    stalls, sleeps = perfrec_json("waits", *window), perfrec_json("waits", "--store", recorder.store, path)
    assert (stalls["rests_on"], sleeps["rests_on"]) == ("stalls", "sleeps")
    assert 0.8 * waited.least_ns <= check_lock(stalls)["waited_ns"] <= 1.1 * waited.most_ns
    assert check_lock(sleeps)["waited_ns"] == pytest.approx(4 * sleeps["recorded_ns"], rel=0.1)
    check_sums(sleeps, "--store", recorder.store, path)
    apart = {function for wait in sleeps["set_apart"]["waits"] for function in wait["functions"]}
    assert {"CheckpointerMain", "WalWriterMain", "PostmasterMain", "pq_getbyte"} <= apart
    assert sum(cause["waited_ns"] for cause in blocked(sleeps)[1:]) < sleeps["recorded_ns"] / 2
    assert perfrec_json("waits", recorder.store / "default", path)["rests_on"] == "both"

    perfrec("dump", *window, "--bundle", "-o", tmp_path / "bundle.tar")
    bundled = perfrec_json("waits", "--store", tmp_path, tmp_path / "bundle.tar")
    assert check_lock(stalls)["waited_ns"] <= check_lock(bundled)["waited_ns"] <= 1.1 * waited.most_ns

    text = perfrec("waits", *window).stdout
    assert "from stalls only" in text.splitlines()[0] and "Names are missing" not in text
    assert "postgres (4 threads" in text and "< LockRelationOid <" in text and "capture --off-cpu" in text

    # The other verbs show stalls only when asked, and then say what those are.
    for kind in ("off-cpu", "wall"):
        assert STALLS_ONLY in perfrec("report", "--time", kind, *window).stdout
        assert STALLS_ONLY in str(page_data("--time", kind, *window)["notes"])
        assert STALLS_ONLY not in perfrec("report", "--time", kind, path).stdout
    for verb in (["report"], ["export", "--format", "rows"], ["export", "--format", "folded"]):
        result = perfrec(*verb, "--store", recorder.store)
        assert not [word for word in ("stall-time", "stalls", "off-cpu", "off the CPU", "[blocked]")
                    if word in result.stdout + result.stderr]
    perfrec("export", "--format", "pprof", "--store", recorder.store, "-o", tmp_path / "pprof")
    assert b"stall-time" not in gzip.decompress((tmp_path / "pprof").read_bytes())
    assert any("ProcSleep" in stack for stack in folded("--time", "off-cpu", *window))


def test_commits_wait_for_fdatasync(daemon, cgroup, own, tmp_path):
    recorder, script = daemon("-G", cgroup.path), tmp_path / "script.sql"
    insert, update = "INSERT INTO orders VALUES (1)", "UPDATE stock SET n = n + 1"

    def capture_load(name, n_clients, statement):
        script.write_text(statement)
        capture = own(Capture(recorder, tmp_path / name, "--off-cpu", "-G", cgroup.path))
        run(*cgroup.wrap(postgresql_programs() / "pgbench", "--no-vacuum", "--client", n_clients, "--time", 2,
                         "--file", script, db.address))
        capture.stop()
        return "waits", "--store", recorder.store, tmp_path / name

    with database(cgroup, fsync=True) as db:
        if run("stat", "--file-system", "--format=%T", db.program.folder).stdout.strip() == "tmpfs":
            pytest.skip("the temporary folder is on no disk")
        holder, waiter = db.connect(), db.connect()
        holder.ask("CREATE TABLE stock AS SELECT 0 AS n; SELECT 1")
        for name, n_clients, statement, queue in [("one", 1, insert, None),
                                                  ("log", 4, insert, ["LWLockAcquireOrWait"]),
                                                  ("row", 4, update, ["XactLockTableWait", "LockTuple"])]:
            command = capture_load(name, n_clients, statement)
            for selection in ([], ["--comm", "postgres"]):
                cause = blocked(perfrec_json(*command, *selection))[0]
                wait = cause["waits"][0]
                assert (cause["name"], wait["call"]) == ("disk", "fdatasync")
                assert "XLogFlush" in wait["functions"]
                assert not queue or wait["queue"]["call"] in queue

        # Others' commits do not explain the wait for a transaction that was left open.
        holder.ask(f"BEGIN; {update}; SELECT 1")
        waiter.send(f"{update}; SELECT 1")
        wait_until(lambda: holder.ask("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1", "the row's lock")
        answer = perfrec_json(*capture_load("open", 1, insert))
        [lock] = [cause["waits"][0] for cause in answer["causes"] if cause["name"] == "lock"]
        assert lock["call"] == "XactLockTableWait"
        assert lock["waited_ns"] == pytest.approx(answer["recorded_ns"], rel=0.1)
        holder.ask("COMMIT; SELECT 1")


def check_verdicts(answer, expected):
    """A place is the functions from its thread's start, and the last word of its call."""
    waits = [(wait, cause["name"]) for cause in blocked(answer) for wait in cause["waits"]]
    waits += [(wait, wait["reason"]) for wait in answer["set_apart"]["waits"]]
    found = {";".join([*reversed(wait["functions"]), wait["call"].strip("_").split("_")[-1]]): verdict
             for wait, verdict in sorted(waits, key=lambda pair: pair[0]["waited_ns"]) if wait["call"]}
    assert {place: found.get(place) for place in expected} == expected


def test_waits_for_work_are_told_from_waits_in_it(secluded, background):
    recorder = secluded("--off-cpu")
    clerks, times = background(WORKLOADS / "clerks"), []
    clerks.read_line()
    for _ in range(2):
        times.append(now())
        clerks.write_line()
        clerks.read_line()
    end, files = now(), recorder.stop()
    selection = ("--store", recorder.store, "--pid", clerks.pid, "--since", times[1], "--until", end)

    alone = perfrec_json("waits", *selection, *files)
    expected = {
        "server;take_job;get;recv": "main-loop",
        "server;do_job;ask_upstream;get;recv": "network",
        "clerk;wait": "no-sign-of-work",
        "clerk;borrow;wait": "lock",
        "event_loop;wait": "idle",
        "event_loop;doze;usleep": "timer",
        "ticker;doze;usleep": "no-sign-of-work",
        "pacer;doze;usleep": "timer",
        "builder;run_tool;wait4": "child",
        "main;wait4": "no-sign-of-work",
        "subscriber;get;recv": "network",
        "latecomer;get_stuck;borrow;wait": "no-sign-of-work",
    }
    check_verdicts(alone, expected)
    [stuck] = [wait for wait in alone["set_apart"]["waits"] if wait["functions"] == ["clerk"]]
    assert stuck["waited_ns"] == pytest.approx(alone["recorded_ns"], rel=0.001)
    knockers = [(cause.get("name"), wait["call"]) for cause in (*blocked(alone), alone["set_apart"])
                for wait in cause["waits"] if wait["functions"] == ["knocker"]]
    # Only its debug symbols name the function in which glibc waits for a mutex with a timeout.
    assert knockers and all(cause == "lock" or call.startswith("libc.so") for cause, call in knockers)
    assert any("may be usual" in note for note in alone["notes"])

    # The time before decides only what is still in doubt.
    del expected["pacer;doze;usleep"], expected["builder;run_tool;wait4"]  # their shares follow the machine's load
    expected |= dict.fromkeys(["clerk;wait", "ticker;doze;usleep", "main;wait4", "subscriber;get;recv"],
                              "as-before")
    expected["latecomer;get_stuck;borrow;wait"] = "lock"
    compared = perfrec_json("waits", *selection, *files, "--diff", f"{times[0]}..{times[1]}")
    check_verdicts(compared, expected)
    for folders in ([], [recorder.store / "default"]):
        check_verdicts(perfrec_json("waits", *selection, *folders), expected)
    assert not any("may be usual" in note for note in compared["notes"])
    grown = blocked(compared)[0]["waits"][0]
    assert (grown["functions"][1], grown["baseline"]["waited_ns"]) == ("get_stuck", 0)

    # Over both rounds, what began midway says when, and leads the doubtful.
    both = perfrec_json("waits", *selection[:4], "--since", times[0], "--until", end, *files)
    [late] = [wait for wait in both["set_apart"]["waits"] if "get_stuck" in wait["functions"]]
    [steady] = [wait for wait in both["set_apart"]["waits"] if wait["functions"] == ["clerk"]]
    assert steady["since"] < late["since"] < late["until"] == steady["until"]
    threads = [wait["functions"][-1] for wait in both["set_apart"]["waits"] if wait["functions"]]
    assert threads.index("latecomer") < threads.index("clerk")

    listed = perfrec("waits", *selection, "--limit", "none").stdout
    assert "doze < ticker" in listed.partition("Set apart")[2] and "more with" not in listed
    assert "more with --limit none" in perfrec("waits", *selection, "--limit", 1).stdout.partition("Set apart")[2]


def test_vital_signs_tell_a_quota_from_other_tasks(tmp_path):
    store, pod = MadeStore(tmp_path / "store", start=time.time() - 600), "/pods.slice"
    web, shop, batch = f"{pod}/web.service", "/system.slice/shop.service", "/system.slice/batch.service"
    store.write(120, [
        Load("web", 100, cpus=0.2, cgroup=web), Load("shop", 200, cpus=0.5), Load("batch", 300),
        *(Vital(name, value, start_s=60, cgroup=cgroup) for cgroup, name, value in [
            (pod, "throttled", 700_000), (pod, "periods", 10), (pod, "throttled_periods", 9),
            (pod, "cpu_pressure", 800_000), (web, "cpu_pressure", 800_000), (shop, "cpu_pressure", 500_000),
            (batch, "io_pressure", 400_000)]),
        Vital("cpu_pressure", 50_000, cgroup=batch), Vital("io_pressure", 80_000, cgroup=web),
        Vital("io_pressure", 500_000, start_s=20, end_s=25, cgroup=shop),
    ], file_s=5)  # of so many files, only some CPU samples are read

    def seconds(*selection):
        answer = perfrec_json("waits", store.folder, *selection)
        return [(cause["name"], wait["cgroup"], round(wait["waited_ns"] / S))
                for cause in answer["causes"] for wait in cause["waits"]]

    throttled = [("cpu-quota", pod, 42), ("other-tasks", web, 6)]
    assert seconds() == [throttled[0], ("other-tasks", shop, 30), throttled[1]]
    assert seconds("-u", "web") == seconds("--pid", 100) == throttled
    assert seconds("--comm", "shop", "--since", store.at(90)) == [("other-tasks", shop, 15)]
    assert seconds("--until", store.at(60)) == []
    [slight] = perfrec_json("waits", store.folder)["set_apart"]["waits"]
    assert (slight["reason"], slight["cgroup"], round(slight["waited_ns"] / S)) == ("slight", batch, 6)
    assert seconds("-u", "batch") == []

    text = perfrec("waits", store.folder, "-u", "web").stdout
    assert "throttled in 540 of 600 periods" in text and "web.service (its CPU pressure)" in text
    assert "I/O pressure" not in text
    assert "24.000s of I/O pressure" in perfrec("waits", store.folder, "-u", "batch").stdout
    assert "2.500s of I/O pressure" in perfrec("waits", store.folder, "-u", "shop").stdout
    compared = perfrec_json("waits", store.folder, "--since", store.at(60), "--diff", f"..{store.at(60)}")
    assert compared["causes"][0]["change"]["difference"] == pytest.approx(0.7, rel=0.01)
    assert "did you mean web.service" in perfrec("waits", store.folder, "-u", "webb", status=1).stderr


def test_a_file_of_perf_has_no_waits_and_says_so(tmp_path):
    path = recorded_by_perf(tmp_path / "clock", *TIMER, SPIN, 100)
    assert "do not tell what threads waited for" in perfrec("waits", path).stdout
    answer = perfrec_json("waits", path)
    assert (answer["rests_on"], answer["causes"]) == ("nothing", [])
    assert "capture --off-cpu" in answer["notes"][0]
    faults = recorded_by_perf(tmp_path / "faults", "-e", "page-faults", "-c", 1, SPIN, 1)
    assert "capture --off-cpu" in perfrec("waits", faults, status=1).stderr


def test_a_selection_without_stalls_is_told_so(secluded, background):
    recorder = secluded()
    spinner = background(SPIN, 300)
    spinner.finish()
    selection = ("--store", recorder.store, "--pid", spinner.pid)

    assert perfrec_json("waits", *selection)["rests_on"] == "stalls"
    assert "No selected thread stalled" in perfrec("report", "--time", "off-cpu", *selection, status=1).stderr


def test_pythons_lock_is_told_from_its_queue_only_by_names(secluded, background, tmp_path):
    recorder = secluded("--off-cpu")
    program = background(PYTHON, "-c", PYTHON_WAITERS)
    program.finish()
    files = recorder.stop()

    def locks(store, *paths):
        answer = perfrec_json("waits", "--store", store, *paths, "--pid", program.pid)
        return [wait["functions"] for cause in answer["causes"] for wait in cause["waits"]
                if cause["name"] == "lock" and wait["waited_ns"] > S / 2]

    assert locks(recorder.store, *files) == [["<string>:pay"]]
    # Away from the symbol store, an idle pool must not become a deadlock.
    (tmp_path / "away/from/it").mkdir(parents=True)
    assert locks(tmp_path / "away", *(shutil.copy(file, tmp_path / "away/from/it") for file in files)) == []
