"""perfrec report's CPUs, groups, trees and lines, and how they fit a terminal."""

import fcntl
import os
import random
import re
import resource
import struct
import subprocess
import termios
import unicodedata
from collections import Counter

import pytest

from judge import recorded_by_perf
from support.cli import PERFREC, perfrec, perfrec_json
from support.machine import run
from support.made_store import Binary, Load, MadeStore
from support.perf import PerfFile
from test_language_frames import Library, Recording, Table

START = 1_700_000_000
LIBC = Binary("/usr/lib/libc.so.6")
SHOP = {"main;serve;parse;alloc": 4, "main;serve;walk;walk;walk;alloc": 2, "main;serve;walk;visit;walk": 1,
        ("main", "flush", (LIBC, "write")): 2, "main;serve": 1}
SOURCE = """\
#define SPIN(n) for (volatile int i = 0; i < n; i++)
static inline __attribute__((always_inline)) void inlined(void) {
    SPIN(9000000);
}
void leaf(void) {
    SPIN(4000000);
    SPIN(2000000);
}
void walk(int n) {
    if (n > 0) walk(n - 1); else leaf();
}
void direct(void) {
    inlined();
    leaf();
}
int main(void) { direct(); walk(5); walk(2); }
"""


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """100 s, of which 20 are not recorded. Pid 7 is first one program and then another."""
    made = MadeStore(tmp_path_factory.mktemp("views") / "store", START)
    made.write(100, [Load("shop", 100, cpus=2, stacks=SHOP, threads=["a", "b"]),
                     Load("shop", 101, cpus=0.5, start_s=60, stacks={"main;serve;render;alloc": 1}),
                     Load("cron", 7, cpus=0.25, end_s=40, cgroup="/system.slice/shop.service"),
                     Load("gzip", 7, cpus=1, start_s=60, cgroup="/other")], gaps=[(40, 60)], rate_hz=100)
    return made


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "a.c").write_text(SOURCE)
    run("gcc", "-g", "-O0", "-Wl,--build-id", "-o", folder / "program", folder / "a.c")
    return recorded_by_perf(folder / "perf.data", "--buildid-mmap", "-F", 4000, "-e", "cpu-clock:u",
                            folder / "program")


def event_of(*arguments):
    return perfrec_json("report", *arguments)["events"][0]


def text_of(*arguments):
    return perfrec("report", *arguments).stdout


def paths(rows, value=lambda row: row["total"]["samples"]):
    """A tree's rows by the names from its root."""
    found, path = {}, []
    for row in rows:
        assert row["depth"] <= len(path)
        path[row["depth"]:] = [row["name"] or f"{row['branches']} others"]
        assert ";".join(path) not in found
        found[";".join(path)] = value(row)
    return found


def cpus(row):
    return round(row["total"]["cpus"], 3)


def stacks_file(folder, stacks):
    (folder / "stacks").write_text("".join(f"{stack} {count}\n" for stack, count in stacks.items()))
    return folder / "stacks"


def on_terminal(n_columns, *arguments):
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, n_columns, 0, 0))
    with open(ours, "rb", buffering=0) as terminal, subprocess.Popen([PERFREC, "report", *arguments],
                                                                     stdout=theirs) as process:
        os.close(theirs)
        output = b""
        with pytest.raises(OSError):
            while True:
                output += terminal.read(65536)
        assert process.wait() == 0
    lines = output.decode().partition("Note:")[0].splitlines()
    assert [line for line in lines
            if sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in line) > n_columns] == []
    return lines


def test_cpus_are_over_the_recorded_time(store):
    event = event_of(store.folder)
    alloc = event["functions"][0]
    assert event["cpus"] == pytest.approx(2.875, abs=0.001)
    assert (alloc["name"], round(alloc["self"]["cpus"], 3), cpus(alloc)) == ("alloc", 1.45, 1.45)

    heading, _, titles, first, *_ = text_of(store.folder).splitlines()
    assert re.match(r"cpu-clock: 23000 samples \(3.8 min of CPU time, 2.875 CPUs\), ", heading)
    assert titles.split() == ["SELF", "CPUS", "TOTAL", "CPUS", "SAMPLES", "FUNCTION"]
    assert first.split() == ["50.43%", "1.450", "50.43%", "1.450", "11600", "alloc", "shop"]


def test_other_events_have_rates_and_folded_stacks_have_none(tmp_path):
    path = recorded_by_perf(tmp_path / "perf.data", "-e", "page-faults", "-c", 1, "true")
    report = perfrec_json("report", path)
    [event] = report["events"]
    assert event["per_second"] == pytest.approx(event["period"] / report["recorded_ns"] * 1e9, rel=1e-5)
    assert "cpus" not in event and "CPU" not in text_of(path) and "events/s" in text_of(path)

    stacks = stacks_file(tmp_path, {"a;b": 3})
    assert event_of(stacks)["functions"][0]["self"].keys() == {"samples", "period", "percent"}
    assert not re.search("cpu|sample", text_of(stacks), re.I)


def test_a_host_counts_over_its_own_time_and_keeps_its_pids(tmp_path):
    folders = []
    for host, end_s in (("web1", 100), ("web2", 50)):
        made = MadeStore(tmp_path / host, START, host=host)
        made.write(end_s, [Load("shop", 100)], rate_hz=100)
        folders.append(made.folder)

    assert event_of(*folders)["cpus"] == pytest.approx(1.5, abs=0.001)
    for key in ("host", "pid"):
        groups = event_of(*folders, "--group-by", key, "--tree", *(f"--diff={path}" for path in folders))["groups"]
        assert {group["host"]: (cpus(group), cpus(group["tree"][-1]), round(group["change"]["total"]["before"], 3))
                for group in groups} == {"web1": (1, 1, 1), "web2": (1, 1, 1)}
    assert "100 shop on web2" in text_of(*folders, "--group-by", "pid")


def test_groups_by_pid_and_by_two_keys(store):
    def groups(*keys):
        return event_of(store.folder, "--no-functions", *(f"--group-by={key}" for key in keys))["groups"]

    assert [(group["pid"], group["process"], cpus(group)) for group in groups("pid")] == [
        (100, "shop", 2), (7, "gzip", 0.5), (101, "shop", 0.25), (7, "cron", 0.125)]
    assert groups("unit,process") == groups("unit", "process")
    assert [(group["name"], group["unit"], group["process"], cpus(group)) for group in groups("unit,process")] == [
        ("shop.service, shop", "shop.service", "shop", 2.25), ("(none), gzip", None, "gzip", 0.5),
        ("shop.service, cron", "shop.service", "cron", 0.125)]
    assert groups() == groups("process") and not any("functions" in group for group in groups())
    for keys in ("binary,pid", "pid,binary"):
        assert {group["binary"]: (round(group["self"]["cpus"], 3), cpus(group)) for group in groups(keys)
                if group["pid"] == 100} == {"shop": (1.6, 2), "libc.so.6": (0.4, 0.4)}

    lines = text_of(store.folder, "--no-functions", "--group-by", "unit,pid", "-n", 2).splitlines()
    assert [line.split() for line in lines[2:7]] == [
        ["TOTAL", "CPUS", "SAMPLES", "UNIT", "PID"], ["69.57%", "2.000", "16000", "shop.service", "100", "shop"],
        ["17.39%", "0.500", "4000", "(none)", "7", "gzip"], [], "2 more with --limit none".split()]
    assert " unit shop.service, pid 7 cron\n" in text_of(store.folder, "--group-by", "unit,pid")


def test_callers(store):
    assert paths(event_of(store.folder, "--callers", "alloc")["callers"], cpus) == {
        "alloc": 1.45, "alloc;parse": 0.8, "alloc;parse;serve": 0.8, "alloc;parse;serve;main": 0.8,
        "alloc;walk": 0.4, "alloc;walk;serve": 0.4, "alloc;walk;serve;main": 0.4,
        "alloc;render": 0.25, "alloc;render;serve": 0.25, "alloc;render;serve;main": 0.25}
    walk = paths(event_of(store.folder, "--callers", "w?lk")["callers"],
                 lambda row: (cpus(row), round(row["self"]["cpus"], 3)))
    assert (walk["walk"], walk["walk;serve"], walk["walk;visit;walk;serve"]) == ((0.6, 0.2), (0.4, 0), (0.2, 0.2))
    by_self = event_of(store.folder, "--callers", "walk", "--sort", "self", "-n", 1)["callers"]
    assert list(paths(by_self))[:3] == ["walk", "walk;1 others", "walk;visit"]

    groups = event_of(store.folder, "--callers", "alloc", "--group-by", "pid")["groups"]
    assert [(group["pid"], cpus(group), group["callers"][1]["name"]) for group in groups] == [
        (100, 1.2, "parse"), (101, 0.25, "render")]

    compared = event_of(store.folder, "--callers", "alloc", "--since", store.at(60), "--diff",
                        f"{store.at(0)}..{store.at(40)}")["callers"]
    assert [(row["name"], round(row["change"]["total"]["difference"], 3)) for row in compared[:2]] == [
        ("alloc", 0.5), ("render", 0.5)]
    for word, meant in (("aloc", "alloc"), ("lush", "flush"), ("rit", "write")):
        assert f"did you mean '{meant}'?" in perfrec("report", store.folder, "--callers", word, status=1).stderr


def test_keys_may_be_typed_with_blanks_and_capitals(store):
    expected = event_of(store.folder, "--group-by", "unit,pid")
    for keys in "unit, pid", "unit pid", " UNIT , Pid ":
        assert event_of(store.folder, "--group-by", keys) == expected


def test_callers_takes_names_as_focus_does(store, tmp_path):
    path = stacks_file(tmp_path, {"a;V::operator*": 1, "b;V::operator+": 2, "c;[ab]": 4})
    assert paths(event_of(path, "--callers", "V::operator*", "--callers", "[ab]")["callers"]) == {
        "[ab]": 4, "[ab];c": 4, "V::operator*": 1, "V::operator*;a": 1}

    event = event_of(store.folder, "--focus", "walk", "--ignore", "visit", "--callers", "alloc")
    assert (event["samples"], event["selected_samples"]) == (3200, 23000)
    assert [(row["name"], row["total"]["percent"], cpus(row)) for row in event["callers"]] == [
        (name, 100, 0.4) for name in ("alloc", "walk", "serve", "main")]


def test_a_long_name_is_not_near_a_short_one(tmp_path):
    assert "did you mean" not in perfrec("report", stacks_file(tmp_path, {"x" * 600: 1}), "--callers", "parse",
                                         status=1).stderr


def test_a_tree_as_text(tmp_path):
    path = stacks_file(tmp_path, {"main;run;a;x": 400, "main;run;a;y;z": 200, "main;run;b;b;b": 297,
                                  "main;run": 100, "main;tiny;x": 2, "main;wee": 1})
    assert text_of(path, "--tree").splitlines()[2:] == [
        "   SELF   TOTAL  FUNCTION AND CALLEES",
        "  0.00% 100.00%  main",
        "  0.30%   0.30%  |- [2 others]",
        " 10.00%  99.70%  run",
        "  0.00%  60.00%  |- a",
        " 40.00%  40.00%  |  |- x",
        "  0.00%  20.00%  |  `- y",
        " 20.00%  20.00%  |     z",
        " 29.70%  29.70%  `- b",
        "",
        "Small branches are summed as [N others]; --limit none shows them"]
    assert paths(event_of(path, "--tree", "--limit", "none")["tree"])["main;tiny;x"] == 2


def without_repeats(names):
    return [name for index, name in enumerate(names) if index == 0 or names[index - 1] != name]


def prefixes(stacks):
    counts = Counter()
    for names, count in stacks:
        names = without_repeats(names)
        counts.update({";".join(names[:length + 1]): count for length in range(len(names))})
    return counts


def test_random_trees_add_up_on_both_sides(tmp_path):
    chance = random.Random(1)
    stacks = {";".join(chance.choices("abcd", k=chance.randint(1, 9))): (chance.randint(0, 8), chance.randint(1, 8))
              for _ in range(400)}
    path = stacks_file(tmp_path, {stack: f"{before} {after}" for stack, (before, after) in stacks.items()})
    down, up = (event_of(path, *flags, "--limit", "none") for flags in (["--tree"], ["--callers", "c"]))
    for side, weights in enumerate((lambda row: row["baseline"], lambda row: row)):
        def total(row):
            return weights(row)["total"]["samples"]

        assert +Counter(paths(down["tree"], total)) == +prefixes(
            (stack.split(";"), counts[side]) for stack, counts in stacks.items())
        assert +Counter(paths(up["callers"], total)) == +prefixes(
            (stack[stack.rindex("c")::-1].split(";"), counts[side])
            for stack, counts in stacks.items() if "c" in stack)
        for flags in ([], ["-n", 2]):
            assert sum(weights(row)["self"]["samples"] for row in event_of(path, "--tree", *flags)["tree"]) == sum(
                counts[side] for counts in stacks.values())


def test_trees_agree_with_perf(program):
    table = PerfFile(program).ask("report", "--stdio", "--no-children", "--no-inline", "--sort", "sym",
                                  "--call-graph", "folded,0,caller,count")
    stacks = [(stack.split(";"), int(count)) for count, stack in re.findall(r"(?m)^(\d+) .*;(main;.*)", table)]

    def down_from_main(rows):
        return {match[1]: count for path, count in paths(rows).items() if (match := re.search(";(main;.*)", path))}

    theirs = prefixes(stacks)
    del theirs["main"]
    assert down_from_main(event_of(program, "--tree", "--limit", "none")["tree"]) == theirs
    callers = paths(event_of(program, "--callers", "leaf", "--limit", "none")["callers"])
    assert callers["leaf;walk;main"] == theirs["main;walk;leaf"] > 0
    assert callers["leaf;direct;main"] == theirs["main;direct;leaf"] > 0

    assert "add --inline" in perfrec("report", program, "--callers", "inlined", status=1).stderr
    inlined = paths(event_of(program, "--callers", "inlined", "--inline")["callers"])["inlined;direct;main"]
    assert down_from_main(event_of(program, "--tree", "--inline")["tree"])["main;direct;inlined"] == inlined


def test_lines_agree_with_perf(program, store):
    def own(*flags):
        return {(row["name"], f"{os.path.basename(row['file'])}:{row['line']}"): row["self"]["samples"]
                for row in event_of(program, "--lines", *flags)["functions"]
                if row["binary"] == "program" and row["file"] and row["self"]["samples"]}

    theirs = {line: count for (line,), count in PerfFile(program).report("srcline").items()
              if line.startswith("a.c:")}
    assert {line: count for (_, line), count in own().items()} == theirs
    assert own().keys() >= {("inlined", "a.c:3"), ("leaf", "a.c:6"), ("leaf", "a.c:7")}
    assert own("--no-inline")["direct", "a.c:13"] >= theirs["a.c:3"]
    callers = event_of(program, "--lines", "--callers", "leaf")["callers"]
    assert {(row["name"], row["line"]) for row in callers if row["depth"] < 2} >= {
        ("leaf", None), ("walk", 10), ("direct", 14)}
    assert f"{program.parent}/a.c:6\n" in text_of(program, "--lines")
    assert any(re.search(r" leaf +a\.c:6$", line) for line in on_terminal(80, program, "--lines"))
    assert not any("no lines for" in note and "program" in note
                   for note in perfrec_json("report", program, "--lines")["notes"])
    assert "There are no lines for shop, gzip, libc.so.6, cron," in text_of(store.folder, "--lines")


def test_lines_of_languages(tmp_path):
    recording, expected = Recording(Library(tmp_path)), {}
    for key, (binary, file) in enumerate((("[python]", "a.py"), ("[java]", "A.java"), ("[javascript]", "a.js"))):
        table = recording.use(Table(tmp_path, key, binary))
        for line in (5, 5, 9):
            recording.sample("main", table("outer", 2, file), table("inner", line, file))
        expected |= {(binary, file, "inner", 5): 2, (binary, file, "inner", 9): 1, (binary, file, "outer", 2): 3}
    rows = event_of(recording.write(tmp_path / "perf.data"), "--lines")["functions"]

    assert {(row["binary"], row["file"], row["name"], row["line"]): row["total"]["samples"]
            for row in rows if row["name"] != "main"} == expected


@pytest.mark.parametrize("name, shown", [
    ("std::map<int, std::vector<std::pair<long, long> > >::operator<<", "std::map<..>::operator<<"),
    ("a_namespace::another_one::and_a_third::Cart<int, long>::total", "..and_a_third::Cart<..>::total"),
    ("a_namespace::one_that_is_cut::Shop::Cart::total", "..Shop::Cart::total"),
    ("shop::AClassWhoseNameIsTooLongToFit::sum", "..WhoseNameIsTooLongToFit::sum"),
    ("<alloc::vec::Vec<T, A> as core::ops::drop::Drop>::drop", "..vec::Vec<..> as ..>::drop"),
    ("org.springframework.web.servlet.DispatcherServlet.doDispatch", "..DispatcherServlet.doDispatch"),
    ("shop::a_method_whose_own_name_is_too_long_to_fit", "a_method_whose_own_name_is_t.."),
    ("a_function_with_a_long_name_in_c.constprop.0", "a_function_with_a_long_name_.."),
    ("关" * 40, "关" * 14 + ".."),
    ("<" * 5000 + "\x1b", "<" * 28 + ".."),
], ids=["operator", "template", "namespace", "class", "rust", "java", "method", "clone", "wide", "brackets"])
def test_a_long_name_keeps_its_method(tmp_path, name, shown):
    assert on_terminal(57, stacks_file(tmp_path, {name: 1}))[-1][27:] == shown


def test_every_view_fits_a_terminal(tmp_path):
    long = "company::product::" * 6 + "Widget<std::basic_string<char> >::"
    made = MadeStore(tmp_path / "store", START)
    stacks = {(*(f"{long}call{i}" for i in range(depth)), f"{long}leaf"): 1 for depth in range(40)}
    made.write(20, [Load("shop", 1234567, cgroup=f"/system.slice/{'long-' * 30}name.service", stacks=stacks)])
    for view in ([], ["--tree"], ["--callers", "*leaf"], ["--no-functions"], ["--time", "on-cpu"]):
        for more in ([], ["--group-by", "cgroup,unit"], ["--group-by", "pid", "--diff", made.folder]):
            lines = on_terminal(80, made.folder, *view, *more)
            assert any(re.search(r"\bleaf\b", line) for line in lines) or view == ["--no-functions"]


def test_deep_and_many_stacks_cost_no_more_than_their_size(tmp_path):
    def cpu_s(*arguments):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        text = text_of(*arguments)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, text

    path = stacks_file(tmp_path, {";".join(f"f{i}" for i in range(60_000)): 60_000} |
                       {f"g{i};f59999": 1 for i in range(60_000)})
    flat_s, _ = cpu_s(path)
    for flags in (["--tree"], ["--callers", "f*"]):
        tree_s, text = cpu_s(path, *flags)
        assert re.search(r"\[599\d\d more frames\]", text) and "[60000 others]" in text
        assert " f0\n" in text and len(text.splitlines()) < 50 and tree_s < 20 * flat_s


@pytest.mark.parametrize("flags, message", [
    ("--group-by unit,pid,host", "a third key"),
    ("--group-by unit,", "'' is not one of process, pid"),
    ("--tree --callers a", "--tree --focus"),
    ("--no-functions --lines", "--lines shows functions"),
    ("--tree --group-by unit,binary", "cannot group by binary"),
    ("--callers=", "empty"),
    ("--lines", "Folded stacks have no lines"),
    ("--no-functions", "to group by"),
])
def test_what_has_no_meaning_is_refused(tmp_path, flags, message):
    assert message in perfrec("report", stacks_file(tmp_path, {"a": 1}), *flags.split(), status=2).stderr


TABLE = "shop::Table<std::map<int, std::pair<long, char> >, (Kind)2>"
TYPED = {
    "sum": {"sum", "sum.isra.0", f"{TABLE}::sum", "app.cart:Cart.sum", "net/shop.(*Cart).sum", "std::sum<int>"},
    "::sum": {"sum", "sum.isra.0"},
    "Cart.sum()": {"app.cart:Cart.sum"},
    "shop.(*Cart).sum": {"net/shop.(*Cart).sum"},
    "sum<int>": {"std::sum<int>"},
    "Table::sum(int, char)": {f"{TABLE}::sum"},
    "Table<…>::sum": {f"{TABLE}::sum"},
    "..ble<..>::sum": {f"{TABLE}::sum"},
    "operator()": {f"{TABLE}::operator()", "shop::sum()::{lambda(int)#1}::operator()"},
    "operator<": {"shop::operator< <int>"},
    "operator<<": {"shop::operator<<"},
    "checksum": {"checksum", "checksum.cold"},
    "sum_all": {"sum_all"},
    "sort": {"std::sort<shop::sum>"},
}


def test_a_function_may_be_named_without_its_scopes_and_arguments(tmp_path):
    path = stacks_file(tmp_path, dict.fromkeys(set().union(*TYPED.values()), 1))
    assert {word: {row["name"] for row in event_of(path, "--callers", word)["callers"]} for word in TYPED} == TYPED
    assert event_of(path, "--focus", "sum", "--ignore", "::sum")["samples"] == 4
    path = stacks_file(tmp_path, {f"shop::Table<{TABLE * 9}>::total": 1})
    assert "mean 'shop::Table<..>::total'?" in perfrec("report", path, "--callers", "tota", status=1).stderr


def test_a_sleep_in_folded_stacks_is_no_unknown_code(tmp_path):
    path = stacks_file(tmp_path, {"a;[blocked]": 1, "a;[preempted]": 2, "a;[libc.so.6]": 4})
    assert event_of(path)["unknown_samples"] == 4


def test_groups_alone_lack_no_names(store, tmp_path):
    perfrec("dump", store.folder, "-o", tmp_path / "bare.data")
    assert "Names are missing" in perfrec("report", tmp_path / "bare.data").stdout
    assert "Names are missing" not in perfrec("report", tmp_path / "bare.data", "--no-functions").stdout
