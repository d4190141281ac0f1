"""perfrec flamegraph, as a browser shows it."""

import re
from bisect import bisect
from collections import Counter
from contextlib import closing
from datetime import datetime

import pytest

from support.browser import Browser
from support.cli import folded, now, page_data, perfrec, perfrec_json
from support.machine import run, wait_until
from support.made_night import write_night
from support.made_store import Load, MadeStore, Vital
from support.workloads import NEW_SHOP, OLD_SHOP, SPIN

pytestmark = pytest.mark.extended

ROW_PX = 18
LINE_PX = 22
# 2026-03-02 03:00 UTC
START_S = 1_772_420_400
# From the left, in hundredths: compile 0-10, parse 10-70 and write 70-100.
STACKS = b"""main;write;sys_write_[k] 30
main;parse;parse;lex_[i] 40
main;parse 20
main;compile_[j] 6
main;compile_[j];[unknown] 4
"""


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        browser.call("Emulation.setTimezoneOverride", timezoneId="Asia/Kolkata")
        yield browser


@pytest.fixture
def show(chromium, tmp_path):
    def show(*arguments, folded=None):
        if folded:
            (tmp_path / "stacks").write_bytes(folded)
            arguments += (tmp_path / "stacks",)
        perfrec("flamegraph", "-o", tmp_path / "page.html", *arguments)
        chromium.open(tmp_path / "page.html")
        return chromium

    chromium.problems.clear()
    chromium.resize(1280, 720)
    yield show
    assert chromium.problems == []


@pytest.fixture(scope="module")
def hour(tmp_path_factory):
    """A steady 1 CPU, with a burst of 2 s, a gap that ends within slices, and a step."""
    store = MadeStore(tmp_path_factory.mktemp("hour") / "store", START_S)
    store.write(3600, [
        Load("nginx", 100, cpus=0.4, stacks={"main;serve;parse;parse;lex": 2, "main;serve;log;vfs_write_[k]": 1,
                                             "main;serve;parse;eval;parse;log": 1}),
        Load("java", 101, cpus=0.5, threads=[f"pool-{i}" for i in range(10)]),
        Load("java", 101, cpus=0.1, threads=["C1 Compiler", "C2 Compiler"]),
        Load("gzip", 200, cpus=2, start_s=1001, end_s=1003, stacks={"main;deflate": 1}),
        Load("shop", 300, start_s=3000),
    ], gaps=[(1500, 1750)], rate_hz=50, file_s=600)
    return store


def frame(page, across, depth):
    """Graphs of callers hang from the top."""
    if re.search("mode=(inverted|callers)", page.evaluate("location.hash")):
        return page.place("frames", across, page.evaluate("graph.clientHeight") - (depth + 0.5) * ROW_PX)
    return page.place("frames", across, (depth + 0.5) * ROW_PX)


def tooltip(page, across, depth):
    page.hover(frame(page, across, depth))
    return page.text("tooltip").split("\n")


def colour(page, across, depth):
    return tuple(page.evaluate(f"""(c => [...c.getContext('2d').getImageData(
        c.width * {across}, c.height - {depth * ROW_PX + 3}, 1, 1).data])(document.getElementById('frames'))"""))


def search(page, query):
    page.press("/")
    page.type(query)
    page.press("ArrowDown")
    wait_until(lambda: page.text("matched") != "Searching…", "the pattern's result")
    return page.text("matched")


def table(page, list_id="functions"):
    """The lines in sight."""
    return page.evaluate(f"""Array.from(document.querySelectorAll('#{list_id} [aria-rowindex]'),
                                        line => Array.from(line.cells, cell => cell.textContent))""")


def line(page, list_id, index):
    height = page.evaluate(f"document.getElementById('{list_id}').clientHeight")
    return page.place(list_id, 0.7, height - (index + 1.5) * LINE_PX)


def at_second(page, second, up_px=9):
    return page.place("timeline", second / 3600, up_px)


def bar_colour(page, second, up_px):
    return tuple(page.evaluate(f"""[...timeline.getContext('2d').getImageData(
        timeline.width * {second / 3600}, timeline.height - {up_px}, 1, 1).data]"""))


def picked(page):
    """The range in the URL, as flags. The URL may lag behind a drag, but not behind the next action."""
    page.press("/", "x", "Escape")
    found = re.search(r"range=([\d.]+)-([\d.]+)", page.evaluate("location.hash"))
    return "--since", f"@{float(found[1]) / 1000:.6f}", "--until", f"@{float(found[2]) / 1000:.6f}"


def is_in_window(page, selector):
    return page.evaluate(f"""Array.from(document.querySelectorAll('{selector}')).every(element => {{
        const box = element.getBoundingClientRect();
        return box.left >= 0 && box.top >= 0 && box.right <= innerWidth && box.bottom <= innerHeight &&
               element.scrollHeight <= element.clientHeight + 1 && element.scrollWidth <= element.clientWidth + 1;
    }})""")


def test_frames_have_their_counts_and_kinds(show):
    page = show("--countname", "samples", folded=STACKS)
    assert tooltip(page, 0.4, 2) == ["parse", "User", "Total: 60 samples (60.00%)", "Self: 20 samples (20.00%)"]
    places = {"User": (0.4, 2), "Inlined": (0.4, 4), "Kernel": (0.9, 3), "JIT": (0.09, 2), "Unknown": (0.02, 3)}
    assert [tooltip(page, *place)[1] for place in places.values()] == list(places)
    light = {colour(page, *place) for place in places.values()}
    page.click(page.place("theme"))
    assert len(light | {colour(page, *place) for place in places.values()}) == 10


def test_zoom_by_mouse_and_by_keys(show):
    page = show(folded=STACKS)
    page.click(frame(page, 0.9, 2))
    assert tooltip(page, 0.01, 3)[0] == "sys_write"
    page.click(page.place("reset"))
    assert tooltip(page, 0.01, 3)[0] == "[unknown]"
    page.press("ArrowUp", "ArrowUp", "ArrowLeft", "Enter")
    assert page.text("status").startswith("compile · JIT · Total: 10 (10.00%)")
    assert tooltip(page, 0.9, 2)[0] == "compile"
    page.press("Escape")
    assert tooltip(page, 0.9, 2)[0] == "write"


def test_a_zoom_brings_the_callees_into_view(show):
    page = show(folded=f"{';'.join(f'f{i}' for i in range(1, 100))} 1\n".encode())
    top = page.evaluate("graph.clientHeight") // ROW_PX - 1
    page.click(frame(page, 0.5, top))
    for _ in range(2):
        assert [tooltip(page, 0.5, row)[0] for row in (2, top)] == [f"f{top}", f"f{2 * top - 2}"]
        page.reload()
    page.press("Escape")
    assert tooltip(page, 0.5, 0)[0] == "all"


def test_search_is_literal_and_counts_each_sample_once(show):
    page = show(folded=STACKS + b"A::operator() 11\nA::operator| 9\nA::operator[](int) 80\n")
    for query, count in [("parse", 60), ("operator()", 11), ("operator|", 9), ("[](", 80), ("[unknown]", 4),
                         ("a::", 100), ("Parse", 0), (".", 0), ("^(lex|write)$", 0)]:
        assert search(page, query) == f"Matched {count} of 200 ({count / 2:.2f}%)"
    page.click(page.place("pattern"))
    assert search(page, "^(lex|write)$") == "Matched 70 of 200 (35.00%)"
    assert search(page, r"^a\W") == "Matched 100 of 200 (50.00%)"
    assert search(page, "unknown") == "Matched 4 of 200 (2.00%)"
    page.click(frame(page, 0.52, 2))
    assert page.text("matched") == "Matched 4 of 10 (40.00%)"


def test_search_steps_through_its_matches(show):
    page = show(folded=b"main;a;log 3000\nmain;b;log;log_line 5000\nmain;c;log 1\nmain;d 1999\n")

    def place():
        name, total = re.match(r"(\w+) · User · \w+: (\S+)", page.text("status")).groups()
        return page.text("step"), name, total

    page.press("/", *"log", "Enter")
    assert place() == ("Frame 1 of 4", "log", "5,000")
    page.press("Enter")
    assert place() == ("Frame 2 of 4", "log_line", "5,000")
    page.click(page.place("next"))
    assert place() == ("Frame 3 of 4", "log", "3,000")
    page.press("n", "n", "N")
    assert place() == ("Frame 4 of 4", "log", "1")
    page.press("/", "ArrowDown", "Enter")
    assert tooltip(page, 0.5, 2)[0] == "c"
    page.press("2", "n")
    assert place() == ("Frame 1 of 3", "log_line", "5,000")


def test_a_bad_or_slow_pattern_says_so(show):
    page = show(folded=b"a" * 60 + b"! 1\nb 1\n")
    page.click(page.place("pattern"))
    assert search(page, "(") == "Bad pattern: Unterminated group"
    # It would run for years. The page answers all the same.
    page.press("/")
    page.type("^(a+)+$")
    assert tooltip(page, 0.9, 1)[0] == "b"
    wait_until(lambda: page.text("matched") == "This pattern is too slow", "the deadline")
    page.press("Escape")
    assert search(page, "^b") == "Matched 1 of 2 (50.00%)"


def test_names_stay_text_and_nothing_can_be_loaded(show):
    names = [b"</script><img src=x onerror=alert(1)>", b"<!--<script>", b"\"'\\&lt", b"@DATA@",
             b"\xff\x1b[m\xc3\xa9"]
    page = show("--title", "</title><b>", folded=b";".join(names) + b" 1\n")
    assert [tooltip(page, 0.5, 1 + i)[0] for i in range(5)] == [*map(bytes.decode, names[:4]), r"\xff\x1b[mé"]
    page.press("3", "End")
    assert {row[-2] for row in table(page)} >= {name.decode() for name in names[:4]}
    page.press("Enter")
    assert page.text("title") == "</title><b>"
    assert page.evaluate("document.querySelectorAll('img, b').length") == 0
    assert page.problems == []
    assert page.evaluate("fetch('data:,x').then(() => 'loaded', () => 'refused')") == "refused"
    wait_until(lambda: page.text("title") and page.problems, "the browser to report the refusal")
    page.problems.clear()


def test_a_narrow_frame_keeps_the_method(show):
    page = show(folded=STACKS)
    for name, kind, label in [("org.shop.Cart.total", "language", "Cart.total"),
                              ("shop.cart:Cart.recalculate", "language", "recalculate"),
                              ("shop/lib/cart:(anonymous):120", "language", "(anonymous)…"),
                              ("cart:total", "language", "cart:total"),
                              ("shop::Cart::total", "user", "Cart::total"),
                              ("std::map<a::b, std::less<a::b> >::at", "user", "map<…>::at"),
                              ("ns::Sum<a::b>::operator<<", "user", "operator<<"),
                              ("a::operator>(b::c const&)", "user", "operator>(…)"),
                              ("(anonymous namespace)::run<void (*)(a::b)>", "inlined", "run<…>"),
                              ("f::{lambda(a::b)#1}::operator()", "user", "operator()"),
                              ("<a::B as core::ops::Drop>::drop", "user", "<…>::drop"),
                              ("net/http.(*conn).serve", "user", "serve"),
                              ("handle (app/views.py:12)", "user", "handle (…)"),
                              ("finish_task_switch.isra.0", "kernel", "finish_task…"),
                              ("libcrypto.so.3+0x1a2b0", "user", "lib…+0x1a2b0"),
                              ("kworker/u8:1-events", "group", "kworker/u8:…")]:
        assert page.evaluate(f"fitName({{ name: '{name}', kind: '{kind}' }}, 12)") == label


@pytest.mark.parametrize("size", [(1280, 720), (400, 700)])
def test_a_long_name_leaves_the_numbers_in_sight(show, chromium, size):
    name = "::".join(["space"] * 400) + f"::Table<{', '.join(['std::string'] * 2000)}>::lookup"
    chromium.resize(*size)
    page = show(folded=f"{name} 123456 654321\nb 500000 100000\n".encode())
    page.press("ArrowUp")
    lines = tooltip(page, 0.5, 1)
    assert lines[0].endswith("::Table<…>::lookup") and lines[-1].startswith("Change: +66.94 points")
    assert re.search("Table<…>::lookup · User · Before: 123,456 .* points", page.text("status"))
    assert is_in_window(page, "#status, #tooltip, nav button, header button")
    page.press("3")
    assert table(page)[0][-2].endswith("::lookup") and page.text("chosen").strip() == name


def test_large_figures_fit_their_columns(show):
    page = show(folded=b"a 123456789012345\nb 1\n")
    page.press("3")
    assert table(page)[0][:2] == ["100.00%", "123T"] and is_in_window(page, "td, th")


def test_folded_counts_are_called_what_they_are(show, hour):
    page = show(folded=b"sh;read;[blocked] 1500000\nsh;work 500000\n")
    assert page.text("summary") == "2 s"
    assert tooltip(page, 0.9, 2)[2] == "Total: 500 ms (25.00%)"

    # Nothing tells that these are microseconds.
    stacks = perfrec("export", "--format", "folded", "--time", "on-cpu", "--comm", "gzip", hour.folder).stdout
    page = show(folded=stacks.encode())
    page.press("3")
    assert page.text("summary") == "4,000,000 in all"
    assert "sample" not in page.evaluate("document.body.innerText").lower()
    assert show("--countname", "us", folded=stacks.encode()).text("summary") == "4 s"
    assert "is for folded stacks" in perfrec("flamegraph", "--countname", "us", hour.folder, status=2).stderr


def test_the_table_and_the_calls_agree_with_report(show, hour):
    def figures(weight):
        return [pytest.approx(weight["percent"], abs=0.006), pytest.approx(weight["cpus"], abs=0.0006),
                weight["samples"]]

    def numbers(cells):
        return [float(cell.rstrip("%").replace(",", "")) for cell in cells]

    def assert_agrees(*window):
        [event] = perfrec_json("report", hour.folder, *window)["events"]
        assert {tuple(row[6:]): numbers(row[:6]) for row in table(page)} == {
            (row["name"], row["binary"]): figures(row["self"]) + figures(row["total"])
            for row in event["functions"]}

        [tree] = perfrec_json("report", hour.folder, *window, "--callers", "parse")["events"]
        assert {row[2]: numbers(row[:2]) for row in table(page, "callers")} == {
            row["name"]: figures(row["total"])[:2] for row in tree["callers"] if row["depth"] == 1}
        stacks = folded(hour.folder, *window)
        for share, _, name in table(page, "callees"):
            samples = sum(count for stack, count in stacks.items() if f";parse;{name}" in stack)
            assert numbers([share]) == pytest.approx([100 * samples / event["samples"]], abs=0.006)

    def names(list_id="functions"):
        return [row[-2 if list_id == "functions" else -1] for row in table(page, list_id)]

    page = show(hour.folder)
    page.click(page.place("mode-table"))
    page.click(line(page, "functions", names().index("parse")))
    assert (names("callers"), names("callees")) == (["serve", "eval"], ["lex", "eval", "log"])
    assert_agrees()
    page.drag(at_second(page, 900), at_second(page, 2000))
    page.click(page.place("sort-total"))
    assert_agrees(*picked(page))

    totals = [float(row[4]) for row in table(page)]
    assert totals == sorted(totals, reverse=True)
    page.click(page.place("sort-name"))
    assert names() == sorted(names())
    page.press("Enter")
    assert names() == sorted(names(), reverse=True)

    page.click(line(page, "callees", 2))
    assert page.text("chosen") == "log nginx"
    page.press("Tab", shift=True)
    page.press("ArrowDown", "Enter")
    assert page.text("chosen") == "parse nginx"
    page.double_click(line(page, "functions", names().index("parse")))
    [tree] = perfrec_json("report", hour.folder, "--callers", "parse", *picked(page))["events"]
    samples = tree["callers"][0]["total"]["samples"]
    assert page.text("status").startswith(f"parse · User, in nginx · Total: {samples:,} samples")


def test_the_other_views_keep_to_the_zoomed_process(show, hour):
    def cpus():
        return {row[6]: [float(row[1]), float(row[4])] for row in table(page)}

    def reported(*flags):
        [event] = perfrec_json("report", hour.folder, *flags)["events"]
        return {row["name"]: pytest.approx([row["self"]["cpus"], row["total"]["cpus"]], abs=0.0006)
                for row in event["functions"]}

    page = show(hour.folder)
    assert tooltip(page, 0.7, 3)[0] == "serve"
    page.click(frame(page, 0.7, 3))
    graph = page.text("status")
    page.press("3")
    page.reload()
    assert page.text("only") == "Only nginx ×" and cpus() == reported("--comm", "nginx")
    assert bar_colour(page, 500, 2) != bar_colour(page, 500, 15) == bar_colour(page, 3300, 30)
    page.press("5")
    assert page.text("status") == graph
    page.press("1")
    assert page.text("status").startswith("nginx · Process") and page.evaluate("only.hidden")

    page.press("2")
    page.click(page.evaluate("""(box => [box.x + 5, box.y + 5])(
        [...series.children].find(entry => entry.textContent == 'gzip').getBoundingClientRect())"""))
    assert tooltip(page, 0.99, 1)[0] == "deflate"
    page.press("3")
    page.click(page.place("only"))
    assert {row[7] for row in table(page)} > {"nginx", "java", "gzip", "shop"}


def test_the_inverted_graph_and_those_of_a_function(show):
    page = show(folded=b"main;a;log;write 30\nmain;b;log;log;write 20\nmain;b;log 10\nmain;write 15\nmain;a 25\n")

    def shown(*places):
        return [(lines[0], lines[2]) for lines in (tooltip(page, *place) for place in places)]

    page.press("2")
    assert shown((0.1, 1), (0.1, 2), (0.6, 2), (0.8, 1)) == [
        ("write", "Self: 65 (65.00%)"), ("log", "On this path: 50 (50.00%)"), ("main", "On this path: 15 (15.00%)"),
        ("a", "Self: 25 (25.00%)")]
    page.press("ArrowDown", "ArrowDown", "Enter")
    assert search(page, "b") == "Matched 20 of 50 (40.00%)"
    page.click(page.place("mode-callers"))
    assert shown((0.5, 0)) == [("log", "Total: 60 (60.00%)")]
    assert sorted(shown((0.1, 1), (0.9, 1))) == [(name, "On this path: 30 (30.00%)") for name in "ab"]
    page.press("5")
    assert shown((0.5, 0), (0.1, 1), (0.1, 2), (0.5, 1)) == [
        ("log", "Total: 60 (60.00%)"), ("log", "Total: 20 (20.00%)"), ("write", "Total: 20 (20.00%)"),
        ("write", "Total: 30 (30.00%)")]
    page.press("2")
    assert page.text("status").startswith("log · User · On this path: 50")


def test_growth_that_is_spread_over_many_callers_comes_first(show, tmp_path):
    def load(pid, log_weight, render_weight, **when):
        stacks = {f"main;page{i};log": log_weight for i in range(50)} | {"main;render": render_weight}
        return Load("shop", pid, sum(stacks.values()) / 500, stacks=stacks, threads=[f"worker-{pid}"], **when)

    store = MadeStore(tmp_path / "store", START_S)
    store.write(60, [load(1, 1, 200, end_s=20), load(2, 3, 230, start_s=20)])
    flags = store.folder, "--since", store.at(20), "--diff", f"{store.at(0)}..{store.at(20)}"
    page = show(*flags)
    assert tooltip(page, 0.5, 2)[:2] == ["worker-*", "Thread"]
    assert page.text("growth").startswith("Grew most: log, +0.2")
    page.click(page.place("growth"))

    def figures(change):
        return [f"{change['after']:.3f}", f"{change['difference']:+.3f}" + "~" * change["within_noise"],
                f"{change['ratio']:.2f}×"]

    assert [row[:7] for row in table(page)[:2]] == [
        [*figures(row["change"]["self"]), *figures(row["change"]["total"]), row["name"]]
        for row in perfrec_json("report", *flags)["events"][0]["functions"][:2]]
    assert [row[6] for row in table(page)[:2]] == ["log", "render"]
    changes = [float(row[1].rstrip("~")) for row in table(page, "callers")[:5]]
    assert changes == pytest.approx([0.004] * 5, abs=0.002)


def test_the_timeline_has_an_axis_processes_and_gaps(show, hour):
    page = show(hour.folder)
    assert page.text("day") == "2026-03-02 UTC+0530"
    assert page.text("axis").split() == ["08:30", "08:40", "08:50", "09:00", "09:10", "09:20"]
    assert page.evaluate("axis.children[3].offsetLeft / axis.clientWidth") == pytest.approx(0.5, abs=0.002)

    legend = dict(page.evaluate("""Array.from(series.children,
        entry => [entry.textContent, getComputedStyle(entry, '::before').backgroundColor])"""))
    assert list(legend) == ["java", "nginx", "shop", "gzip", "not recorded"]
    # The peak is 3 CPUs, and so a CPU has 20 pixels.
    for name, place in {"java": (500, 6), "nginx": (500, 16), "shop": (3300, 30), "gzip": (1002, 50)}.items():
        assert legend[name] == "rgb({}, {}, {})".format(*bar_colour(page, *place))

    def tip(second):
        page.hover(at_second(page, second))
        return page.text("tooltip").split("\n")

    assert tip(1600) == ["08:55:00 to 08:59:10", "Not recorded"]
    for second in 500, 1493, 1755:
        assert float(tip(second)[1].removesuffix(" CPUs")) == pytest.approx(1, abs=0.05)
    page.click(at_second(page, 1600))
    assert page.text("range").endswith(": not recorded")
    page.double_click(at_second(page, 1600))
    assert page.text("range") == "Drag to pick a range"


def test_the_spikes_are_those_of_perfrec_timeline(show, hour):
    spikes = perfrec_json("timeline", hour.folder, "--since", hour.at(0), "--until", hour.at(3600))["spikes"]
    page = show(hour.folder)
    assert [spike["process"] for spike in spikes] == ["shop", "gzip"]
    assert page.text("spikes").split() == ["1", "2"]
    for spike in spikes:
        page.press("s")
        assert f"{spike['process']} (pid {spike['pid']}, {spike['unit']}) grew by {spike['cpus']:.2f} CPUs in " \
               f"{spike['function']}" in page.text("range")
        report = perfrec_json("report", hour.folder, "--since", spike["start"], "--until", spike["end"])
        assert f": {report['events'][0]['samples']:,} samples" in page.text("range")

    # The burst is less than a pixel long, and an eighth of a slice.
    for place in page.place("spike-2"), at_second(page, 1015):
        page.click(page.place("reset"))
        page.click(place)
        assert page.text("range").startswith("08:46:41 to 08:46:43")
        name, _, total, _ = tooltip(page, 0.3, 3)
        assert name == "deflate" and total.endswith(", 2 CPUs")


def strips(page):
    return dict(page.evaluate("Array.from(vitals.children, one => [1, 2].map(i => one.children[i].textContent))"))


def test_vital_signs_lie_under_the_timeline_and_share_its_range(show, hour, tmp_path):
    assert not show(hour.folder).evaluate("vitals.offsetHeight")
    night = write_night(tmp_path / "store", START_S)
    page = show(night.folder)
    leak, quota = r"memory · <b>py\x1b[31m</b> (pid 200, shop.service)", "throttled · nginx.service"
    assert strips(page).items() >= {"I/O pressure": "up to 45%", leak: "up to 3.0 GiB", quota: "up to 50%",
                                    "OOM kill · shop.service": "1"}.items()
    assert page.evaluate("document.querySelector('#time b')") is None

    def drawn(second):
        return page.evaluate(f"""(c => [...c.getContext('2d').getImageData(
            c.width * {second / 3600}, c.height - 2, 1, 1).data])(
            vitals.children[{list(strips(page)).index(quota)}].firstChild)""")

    light = drawn(630)
    assert light[3] == 255 and drawn(560)[3] == drawn(700)[3] == 0
    page.click(page.place("theme"))
    assert drawn(630)[3] == 255 and drawn(630) != light

    page.hover(page.place("vitals", 630 / 3600))
    assert {f"{quota}: 50%", f"{leak}: 100 MiB"} <= set(page.text("tooltip").split("\n"))
    page.drag(page.place("vitals", 1100 / 3600), page.place("vitals", 1400 / 3600))
    assert strips(page)["I/O pressure"] == "up to 45%" and strips(page)["OOM kill · shop.service"] == "0"
    page.click(page.place("vitals", 3050 / 3600))
    assert set(strips(page).values()) == {"not recorded"}
    page.press("Escape", "ArrowRight")
    assert strips(page)[leak] == "100 MiB"

    page.resize(360, 720)
    assert page.text("spikes").split() == ["1", "2", "3", "4"]
    texts = []
    for _ in range(4):
        page.press("s")
        texts.append(page.text("range"))
        assert page.evaluate("""range.scrollWidth <= range.clientWidth &&
            document.documentElement.scrollWidth <= innerWidth""")
    assert re.search(r"shop.service had 1 OOM kill.*\(pid 200, shop.service\) grew from 100 MiB", texts[0])
    for words in "nginx.service was throttled", "db.service waited for I/O", "container c0ffeec0ffee was throttled":
        assert sum(words in text for text in texts) == 1


def test_a_unit_that_grows_while_idle_has_all_of_its_time_on_a_small_page(tmp_path):
    store = MadeStore(tmp_path / "store", START_S)
    store.write(6 * 3600, [Load("shop", 200, end_s=2), *(
        Vital("memory", 1 << 26, to=1 << 32, cgroup=f"/system.slice/shop{number}.service", step_s=60)
        for number in range(200))], file_s=3600)
    timeline = page_data(store.folder)["timeline"]
    assert timeline["edges_ms"][-1] - timeline["edges_ms"][0] == 6 * 3600_000
    assert [row["subject"] for row in timeline["vitals"]] == ["shop0.service", "shop1.service"]
    assert len(perfrec("flamegraph", store.folder, "-o", "-").stdout) < 400_000


def test_threads_have_their_names_and_a_pool_has_one(show, hour):
    page = show(hour.folder, "--until", hour.at(100))
    assert [tooltip(page, across, 2)[:2] for across in (0.02, 0.07, 0.3, 0.9)] == [
        ["C1 Compiler", "Thread"], ["C2 Compiler", "Thread"], ["pool-*", "Thread"], ["main", "User, in nginx"]]


def test_a_drag_keeps_the_zoom(show, hour):
    page = show(hour.folder)
    page.click(frame(page, 0.95, 1))
    page.drag(at_second(page, 100), at_second(page, 600))
    assert page.text("status").startswith("shop · Process · Total: 0 samples")
    page.drag(at_second(page, 100), at_second(page, 3500))
    assert tooltip(page, 0.01, 1)[0] == "shop"


def test_the_view_is_in_the_url(show, hour, tmp_path):
    page = show(hour.folder)

    def shown():
        wait_until(lambda: page.text("matched") != "Searching…", "the pattern's result")
        return page.evaluate("""[search.value, pattern.ariaPressed, matched.innerText, range.innerText,
                                 document.querySelector('nav [aria-pressed=true]').id, work.innerText,
                                 document.querySelector('[aria-sort]:not([hidden] *)')?.innerText,
                                 document.getElementById('status').innerText]""")

    def type_search():
        page.press("/", *"parse|lex", "ArrowDown")
        wait_until(lambda: "search=parse%7Clex" in page.evaluate("location.hash"), "the URL to follow")

    views = [shown()]
    for action in (lambda: page.click(frame(page, 0.7, 3)),
                   lambda: page.drag(at_second(page, 9), at_second(page, 900)),
                   type_search, lambda: page.click(page.place("pattern")), lambda: page.press("2"),
                   lambda: page.click(frame(page, 0.1, 1)), lambda: page.press("3"),
                   lambda: page.click(page.place("sort-name")), lambda: page.click(line(page, "functions", 1)),
                   lambda: page.press("4")):
        action()
        assert shown() not in views
        views.append(shown())
    link = page.evaluate("location.hash")

    # Each action made one entry.
    for view in reversed(views[:-1]):
        page.go(-1)
        assert shown() == view
    for view in views[1:]:
        page.go(1)
        page.reload()
        assert shown() == view

    page.open(tmp_path / "page.html", link)
    assert shown() == views[-1]
    for fragment in ("top", "%ff%&&==", "mode=constructor&zoom=..x&range=9-1&sort=__proto__&side=before",
                     "range=NaN-Infinity&function=%3Cb%3E&zoom=" + "a." * 5000, "range=1-2&pattern=7"):
        page.evaluate(f"location.hash = '{fragment}'")
        assert shown() == views[0]
    page.evaluate("location.hash = 'mode=callers&function=nothing&sort=-'")
    assert page.text("status").startswith("work · User, in java")


def test_folded_stacks_are_compared_by_share(show, tmp_path):
    (tmp_path / "before").write_text("main;parse 40\nmain;write 100\nmain;gone 60\n")
    page = show("--diff", tmp_path / "before", folded=STACKS)
    assert tooltip(page, 0.4, 2)[2:] == ["Before: 40 (20.00%)", "After: 60 (60.00%)",
                                         "Change: +40.00 points (3.00×)"]
    grown, shrunk = colour(page, 0.4, 2), colour(page, 0.9, 2)
    assert grown[0] > grown[2] and shrunk[0] < shrunk[2]
    page.click(page.place("side"))
    assert tooltip(page, 0.1, 2)[::4] == ["gone", "Change: -30.00 points (gone)"]


def test_a_change_within_noise_has_no_colour(show):
    page = show(folded=b"a 220 250\nb 100 200\nc 680 550\n")
    assert tooltip(page, 0.1, 1)[-1] == "Change: +3.00 points (1.14×), within sampling noise"
    assert colour(page, 0.1, 1) == colour(page, 0.99, 0) != colour(page, 0.44, 1)
    assert page.text("notes").startswith("Each line has two counts")


def test_recordings_are_compared_by_cpus(show, daemon, cgroup):
    recorder = daemon("-F", "499", "-G", cgroup.path)
    times = [now()]
    for command in ((OLD_SHOP, 200, 100), (NEW_SHOP, 500, 100)):
        run(*cgroup.wrap(*command))
        times.append(now())
    recorder.stop()

    def flags(since, until):
        return recorder.store, "--comm", "shop*", "-S", since, "-U", until, "--diff", "..".join(times[:2])

    def assert_status_agrees_with_report(page, since, until):
        change = perfrec_json("report", *flags(since, until))["events"][0]["change"]
        shown = re.search(r"Before: (\S+) CPUs.*After: (\S+) CPUs.*Change: \S+ CPUs \((\S+)×", page.text("status"))
        assert list(map(float, shown.groups())) == pytest.approx(
            [change[key] for key in ("before", "after", "ratio")], rel=0.01, abs=0.006)
        assert page.text("status").endswith("within sampling noise") == change["within_noise"]

    page = show(*flags(*times[1:]))
    assert "The build changed from shop-1.2" in page.text("notes")
    assert_status_agrees_with_report(page, *times[1:])

    page.click(page.place("timeline"))
    assert_status_agrees_with_report(page, *picked(page)[1::2])


def test_many_narrow_frames_are_all_kept(show, tmp_path):
    wide = "".join(f"main;a{i % 500};b{i // 500} 1\n" for i in range(210_000))
    page = show(folded=f"{wide}{';'.join(['z'] * 300)} 90000\n".encode())
    assert (tmp_path / "page.html").stat().st_size < 3 << 20
    assert page.text("summary") == "300,000 in all"
    assert search(page, "b41") == "Matched 5,500 of 300,000 (1.83%)"
    page.press("ArrowUp", "ArrowRight", *["ArrowUp"] * 40)
    assert page.evaluate("graph.scrollTop + graph.clientHeight < graph.scrollHeight")
    page.press("/", "Escape", "3", "End")
    assert page.text("status") == "922 functions" and table(page)[-1][-2] == page.text("chosen").strip() == "a99"


def test_merged_frames_leave_totals_exact_or_say_so(show, tmp_path):
    """The limit of a page's names is reached sooner than that of its frames."""
    stacks = {f"main;{i:03}{'x' * 30000};alloc;grow;alloc": 1 for i in range(400)}
    stacks |= {"main;alloc": 50, "main;rest": 550}
    store = MadeStore(tmp_path / "store", START_S)
    store.write(20, [Load("shop", 1, stacks=stacks)], rate_hz=100)
    page = show(store.folder)
    assert "narrowest frames are merged" in page.text("summary")
    assert search(page, "alloc") == "Matched 900 of 2,000 (45.00%)"
    assert search(page, "rest") == "Matched 1,100 of 2,000 (55.00%)"
    assert search(page, "xxx").startswith("Matched at least ")
    page.press("/", "Escape", "2")
    assert tooltip(page, 0.6, 1)[2].startswith("Self: at least ")

    page.press("3")
    counts = {row[6]: (row[2], row[5]) for row in table(page)}
    assert [counts[name] for name in ("alloc", "grow", "main")] == [("900", "900"), ("0", "800"), ("0", "2,000")]
    page.drag(page.place("timeline", 0.1), page.place("timeline", 0.9))
    bounds = {row[6]: Counter(cell[0] for cell in row)["≥"] for row in table(page)}
    assert [bounds[name] for name in ("alloc", "grow", "main", "rest")] == [6, 3, 0, 0]
    assert search(page, "alloc").startswith("Matched at least ")


def test_a_page_is_bounded_and_keeps_every_sum(tmp_path):
    lines = (f"s{i};{'a;b;' * 260}leaf {1 + i % 3} {1 + i % 2}\n" for i in range(2000))
    (tmp_path / "deep").write_text("".join(lines))
    data = page_data(tmp_path / "deep")
    names = [name for name, _, _ in data["frames"]]
    assert 1_000_000 < len(data["nodes"]) < 1_002_000
    [merged] = [sums for frame, *sums in data["merged"] if names[frame] == "leaf"]
    leaves = [node for node, frame in enumerate(data["nodes"]) if names[frame] == "leaf"]
    assert merged[0] + sum(sum(data["cells"][node][1::2]) for node in leaves) == 3000
    assert merged[2] + sum(data["before"][node] for node in leaves) == sum(data["before"]) == 3999

    (tmp_path / "long").write_text("".join(f"{i:03}{'x' * (1 << 17)} {1 + i}\n" for i in range(150)))
    data = page_data(tmp_path / "long")
    listed = sorted(int(name[:3]) for name, _, _ in data["frames"] if name.endswith("x"))
    assert listed == list(range(data["unnamed"], 150))
    assert data["summary"][-1] == f"{data['unnamed']} functions in them are not listed"


def test_a_range_of_the_timeline_has_the_samples_of_that_time(show, daemon, cgroup, tmp_path):
    recorder = daemon("-F", "499")
    run(*cgroup.wrap(SPIN, 400))
    run(*cgroup.wrap(SPIN, 400, "kernel"))
    recorder.stop()
    selection = (recorder.store, "--cgroup", cgroup.path)

    def count(*window):
        perfrec("dump", *selection, *window, "-o", tmp_path / "cut")
        return perfrec_json("info", tmp_path / "cut")["samples"]

    page = show(*selection)
    assert page.text("summary").startswith(f"{count():,} samples")
    assert re.fullmatch(r"Peak: (0\.\d+|1(\.\d+)?) CPUs", page.text("peak"))
    assert not search(page, "spin_in_kernel").startswith("Matched 0 ")

    edges_ms = page.evaluate("JSON.parse(data.textContent).timeline.edges_ms")

    def in_slices(first, end):
        since, until = (f"@{edges_ms[i] / 1000:.6f}" for i in (first, end))
        return quantity(count("--since", since, "--until", until))

    def in_range():
        return page.text("range").split(" · ")[0].rpartition(": ")[2]

    def quantity(samples):
        return f"{samples:,} sample{'s' * (samples != 1)}"

    # The slices begin with the recording, which may be long before the load.
    first_ms = datetime.fromisoformat(perfrec_json("report", *selection)["first_sample"]).timestamp() * 1000
    end = bisect(edges_ms, first_ms) + 2
    across = [(ms - edges_ms[0]) / (edges_ms[-1] - edges_ms[0]) for ms in edges_ms]
    page.drag(page.place("timeline", (across[end - 1] + across[end]) / 2), page.place("timeline", -0.005))
    assert in_range() == in_slices(0, end)
    assert page.text("matched").startswith("Matched 0 ")
    page.press("ArrowRight")
    page.press("ArrowRight", shift=True)
    assert in_range() == in_slices(1, end + 2)
    page.press("Escape")
    assert page.text("status").startswith(f"all · Total: {count():,} samples")
