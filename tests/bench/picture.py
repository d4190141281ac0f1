"""Makes the README's picture: real programs at the defaults, in the page of perfrec flamegraph."""

import argparse
import base64
import tempfile
from contextlib import closing
from pathlib import Path

from support.browser import Browser
from support.cli import perfrec
from support.machine import Cgroup, isolate
from support.programs import caddy, nginx, postgresql, redis, running
from support.recorders import Daemon

RECORDING_S = 40
WIDTH_PX, HEIGHT_PX = 1232, 800
# Above the timeline, there is a line that belongs to it.
CAPTION_PX = 24


def record(store: Path) -> None:
    with closing(Cgroup()) as cgroup, running(cgroup, postgresql, redis, nginx, caddy):
        with closing(Daemon(store, "-G", cgroup.path, "--duration", f"{RECORDING_S}s")) as daemon:
            daemon.process.wait()
            daemon.wait()


def photograph(browser: Browser, page: Path) -> bytes:
    """From the timeline down. The notes above it name paths of the machine."""
    browser.resize(WIDTH_PX, HEIGHT_PX)
    browser.open(page)
    browser.drag(browser.place("timeline", 0.15), browser.place("timeline", 0.9))
    browser.hover((0, 0))
    top_px = browser.evaluate("document.getElementById('timeline').getBoundingClientRect().top") - CAPTION_PX
    clip = {"x": 0, "y": top_px, "width": WIDTH_PX, "height": HEIGHT_PX - top_px, "scale": 1}
    return base64.b64decode(browser.call("Page.captureScreenshot", clip=clip)["data"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.picture", description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output

    with tempfile.TemporaryDirectory(prefix="perfrecd-bench-") as name:
        scratch = Path(name)
        isolate(scratch)
        record(scratch / "store")
        perfrec("flamegraph", scratch / "store", "--output", scratch / "page.html")
        with closing(Browser(scratch / "chromium")) as browser:
            output.write_bytes(photograph(browser, scratch / "page.html"))


if __name__ == "__main__":
    main()
