"""A terminal to type into and to read: tmux, with a server of its own and a shell."""

import re
import shlex
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from .machine import Argument, run, wait_until, words

PROMPT = "ready$"
# Each look costs a process.
POLL_S = 0.05


class Terminal:
    def __init__(self, folder: Path, width: int = 80, height: int = 24) -> None:
        # A socket's path has to be short.
        self._home = tempfile.TemporaryDirectory()
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", width, "-y", height, "-c", folder,
                  "env", f"PS1={PROMPT} ", "HISTFILE=", "LC_ALL=C.UTF-8", "TZ=UTC", "bash", "--norc", "--noprofile",
                  ";", "set", "status", "off")
        self.resize(width, height)
        self.wait_for_prompt()

    def tmux(self, *arguments: Argument, check: bool = True) -> str:
        return run("tmux", "-u", "-S", Path(self._home.name, "socket"), *arguments, check=check).stdout

    def start(self, *command: Argument) -> None:
        """Has the shell run it, on an empty screen."""
        script = Path(self._home.name, "command")
        script.write_text(shlex.join(words(command)))
        self.type(f'clear; eval "$(cat {script})"')
        self.press("Enter")

    def press(self, *keys: str) -> None:
        """The keys have tmux's names."""
        self.tmux("send-keys", "--", *keys)

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-l", "--", text)

    def resize(self, width: int, height: int) -> None:
        """tmux tells the tty late, and a program that starts meanwhile draws for the old size."""
        self.tmux("resize-window", "-x", width, "-y", height)
        tty = self.variable("pane_tty")
        wait_until(lambda: run("stty", "size", "-F", tty).stdout.split() == words((height, width)), "the new size")

    def variable(self, name: str) -> str:
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def job_pid(self) -> int:
        return int(run("pgrep", "--parent", self.variable("pane_pid")).stdout)

    def screen(self, *flags: str) -> str:
        return self.tmux("capture-pane", "-p", *flags)

    def wait_until(self, condition: Callable[[str], object], what: str) -> str:
        """Returns the screen that met the condition."""
        screen = ""

        def holds() -> object:
            nonlocal screen
            time.sleep(POLL_S)
            screen = self.screen()
            # One that is being drawn changes.
            return condition(screen) and screen == self.screen()

        try:
            wait_until(holds, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{screen}") from None
        return screen

    def wait_for(self, *patterns: str) -> str:
        return self.wait_until(lambda screen: all(re.search(one, screen, re.M) for one in patterns), repr(patterns))

    def wait_for_prompt(self) -> str:
        return self.wait_until(lambda screen: screen.rstrip().endswith(PROMPT), "the shell's prompt")

    def close(self) -> None:
        self.tmux("kill-server", check=False)
        self._home.cleanup()
