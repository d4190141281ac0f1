"""Headless Chromium, driven over its debugging pipe with the input events that a person would cause."""

import base64
import json
import os
import select
import signal
import subprocess
from pathlib import Path
from typing import Any

from .machine import PATIENCE_S, wait_until

FLAGS = ("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--remote-debugging-pipe")
# Without its code, a key reaches the page's script but does not move the focus or press a button.
KEY_CODES = {"Backspace": 8, "Tab": 9, "Enter": 13, "Escape": 27, "PageUp": 33, "PageDown": 34, "End": 35,
             "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
Point = tuple[float, float]


class Browser:
    def __init__(self, folder: Path) -> None:
        # It wants the pipes as descriptors 3 and 4, and cannot have its sandbox as root.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *FLAGS,
             f"--user-data-dir={folder}", *(["--no-sandbox"] if os.geteuid() == 0 else []), "about:blank"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._unread, self._calls = b"", 0
        self._session: dict[str, str] = {}
        self.problems: list[Any] = []  # exceptions, and what the page's policy refused
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Runtime.enable")
        self.call("Log.enable")
        self.resize(1232, 700)

    def _receive(self) -> Any:
        while b"\0" not in self._unread:
            ready = select.select([self._output], [], [], 4 * PATIENCE_S)[0]
            if not ready or not (more := os.read(self._output.fileno(), 1 << 20)):
                raise RuntimeError("chromium does not answer; is it installed?")
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method: str, **parameters: Any) -> Any:
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self._input.write(json.dumps(request).encode() + b"\0")
        self._input.flush()
        while (message := self._receive()).get("id") != self._calls:
            if message.get("method") == "Runtime.exceptionThrown" or (
                    message.get("method") == "Log.entryAdded" and message["params"]["entry"]["level"] == "error"):
                self.problems.append(message["params"])
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def evaluate(self, expression: str) -> Any:
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in result:
            raise RuntimeError(f"{expression}: {result['exceptionDetails']}")
        return result["result"].get("value")

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1,
                  mobile=False)

    def _load(self, method: str, **parameters: Any) -> None:
        self.evaluate("window.isOld = true")
        self.call(method, **parameters)
        wait_until(lambda: self.evaluate("!window.isOld && document.readyState == 'complete'"), "the page to load")

    def open(self, path: Path, fragment: str = "") -> None:
        """Loads it anew, even if it is the page that is open."""
        if self.evaluate("location.href").startswith(path.as_uri()):
            self._load("Page.navigate", url="about:blank")
        self._load("Page.navigate", url=path.as_uri() + fragment)

    def reload(self) -> None:
        self._load("Page.reload")

    def go(self, steps: int) -> None:
        """As the buttons Back and Forward do."""
        history = self.call("Page.getNavigationHistory")
        entry = history["entries"][history["currentIndex"] + steps]
        self.call("Page.navigateToHistoryEntry", entryId=entry["id"])
        wait_until(lambda: self.evaluate("location.href") == entry["url"], "the history's entry")

    def text(self, element_id: str) -> str:
        return str(self.evaluate(f"document.getElementById('{element_id}').innerText"))

    def place(self, element_id: str, across: float = 0.5, up_px: float = 9) -> Point:
        """So far across the element, as a fraction, and so far above its lower edge."""
        box = self.evaluate(f"document.getElementById('{element_id}').getBoundingClientRect().toJSON()")
        return box["left"] + across * box["width"], box["bottom"] - up_px

    def _mouse(self, kind: str, point: Point, button: str, count: int = 1) -> None:
        self.call("Input.dispatchMouseEvent", type=kind, x=point[0], y=point[1], button=button,
                  clickCount=count, buttons=int(button == "left" and kind != "mouseReleased"))

    def hover(self, point: Point) -> None:
        self._mouse("mouseMoved", point, "none")

    def drag(self, start: Point, end: Point) -> None:
        self._mouse("mousePressed", start, "left")
        if end != start:
            self._mouse("mouseMoved", end, "left")
        self._mouse("mouseReleased", end, "left")

    def click(self, point: Point) -> None:
        self.drag(point, point)

    def double_click(self, point: Point) -> None:
        self.click(point)
        for kind in "mousePressed", "mouseReleased":
            self._mouse(kind, point, "left", 2)

    def press(self, *keys: str, shift: bool = False) -> None:
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, modifiers=8 if shift else 0,
                      text="\r" if key == "Enter" else key if len(key) == 1 else "",
                      windowsVirtualKeyCode=KEY_CODES.get(key, 0))

    def type(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._input.close()
        self._output.close()
