"""perfrec flamegraph, as a browser shows it."""

import re
from contextlib import closing

import pytest

from support.browser import Browser
from support.cli import now, perfrec, perfrec_json
from support.machine import run, wait_until
from support.workloads import NEW_SHOP, OLD_SHOP, SPIN

pytestmark = pytest.mark.extended

ROW_PX = 18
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
    yield show
    assert chromium.problems == []


def frame(page, across, depth):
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
    page.press("Enter")
    return page.text("matched")


def test_frames_have_their_counts_and_kinds(show):
    page = show(folded=STACKS)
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
    assert page.text("status").startswith("compile · JIT · Total: 10 samples")
    assert tooltip(page, 0.9, 2)[0] == "compile"
    page.press("Escape")
    assert tooltip(page, 0.9, 2)[0] == "write"


def test_search_counts_each_sample_once(show):
    page = show(folded=STACKS + b"operator[](int) 100\n")
    assert search(page, "parse") == "Matched 60 of 200 (30.00%)"
    assert search(page, "^(lex|write)$") == "Matched 70 of 200 (35.00%)"
    assert search(page, "[](") == "Matched 100 of 200 (50.00%)"
    assert search(page, "[unknown]") == "Matched 4 of 200 (2.00%)"
    page.click(frame(page, 0.02, 2))
    assert page.text("matched") == "Matched 4 of 10 (40.00%)"


def test_names_stay_text_and_nothing_can_be_loaded(show):
    names = [b"</script><img src=x onerror=alert(1)>", b"<!--<script>", b"\"'\\&lt", b"@DATA@",
             b"\xff\x1b[m\xc3\xa9"]
    page = show("--title", "</title><b>", folded=b";".join(names) + b" 1\n")
    assert [tooltip(page, 0.5, 1 + i)[0] for i in range(5)] == [*map(bytes.decode, names[:4]), r"\xff\x1b[mé"]
    assert page.text("title") == "</title><b>"
    assert page.evaluate("document.querySelectorAll('img, b').length") == 0
    assert page.problems == []
    assert page.evaluate("fetch('data:,x').then(() => 'loaded', () => 'refused')") == "refused"
    wait_until(lambda: page.text("title") and page.problems, "the browser to report the refusal")
    page.problems.clear()


def test_a_narrow_language_frame_keeps_the_end_of_its_name(show):
    page = show(folded=STACKS)
    for name, kind, label in [("org.shop.Cart.total", "language", "Cart.total"),
                              ("shop.cart:Cart.recalculate", "language", "recalculate"),
                              ("shop/lib/cart:(anonymous):120", "language", "(anonymous)…"),
                              ("cart:total", "language", "cart:total"),
                              ("shop::Cart::total", "user", "shop::Cart:…")]:
        assert page.evaluate(f"fitName({{ name: '{name}', kind: '{kind}' }}, 12)") == label


def test_folded_stacks_are_compared_by_share(show, tmp_path):
    (tmp_path / "before").write_text("main;parse 40\nmain;write 100\nmain;gone 60\n")
    page = show("--diff", tmp_path / "before", folded=STACKS)
    assert tooltip(page, 0.4, 2)[2:] == ["Before: 40 samples (20.00%)", "After: 60 samples (60.00%)",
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

    timeline = page.evaluate("JSON.parse(document.getElementById('data').textContent).timeline")
    page.click(page.place("timeline", 1.5 / timeline["slices"]))
    assert_status_agrees_with_report(
        page, *(f"@{(timeline['start_ms'] + i * timeline['slice_ms']) / 1000:.3f}" for i in (1, 2)))


def test_a_huge_graph_loses_detail_but_no_samples(show, tmp_path):
    wide = "".join(f"main;a{i % 500};b{i // 500} 1\n" for i in range(210_000))
    page = show(folded=f"{wide}{';'.join(['z'] * 300)} 90000\n".encode())
    assert (tmp_path / "page.html").stat().st_size < 3 << 20
    assert page.text("summary").startswith("300,000 samples · the 10802 narrowest frames are merged")
    assert search(page, "^a7$") == "Matched 420 of 300,000 (0.14%)"
    page.press("ArrowUp", "ArrowRight", *["ArrowUp"] * 40)
    assert page.evaluate("(g => g.scrollTop + g.clientHeight < g.scrollHeight)(document.getElementById('graph'))")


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
    assert not search(page, "^spin_in_kernel$").startswith("Matched 0 ")

    timeline = page.evaluate("JSON.parse(document.getElementById('data').textContent).timeline")

    def in_slices(first, end):
        since, until = (f"@{(timeline['start_ms'] + i * timeline['slice_ms']) / 1000:.3f}" for i in (first, end))
        return f": {count('--since', since, '--until', until):,} samples"

    page.drag(page.place("timeline", 2.5 / timeline["slices"]), page.place("timeline", 0.001))
    assert page.text("range").endswith(in_slices(0, 3))
    assert page.text("matched").startswith("Matched 0 ")
    page.press("ArrowRight")
    page.press("ArrowRight", shift=True)
    assert page.text("range").endswith(in_slices(1, 5))
    page.press("Escape")
    assert page.text("status").startswith(f"all · Total: {count():,} samples")
