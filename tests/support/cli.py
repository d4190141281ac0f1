"""The command line, perfrec."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from .machine import BUILD, Argument, run

# The variable selects another build, such as a sanitized one.
PERFREC = Path(os.environ.get("PERFREC") or BUILD / "perfrec")


def perfrec(*arguments: Argument, status: int = 0) -> subprocess.CompletedProcess[str]:
    """Fails unless it exits with this status."""
    result = run(PERFREC, *arguments, check=False)
    if result.returncode != status:
        raise AssertionError(f"{result.args} exited {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def perfrec_json(*arguments: Argument, status: int = 0) -> Any:
    return json.loads(perfrec(*arguments, "--json", status=status).stdout)


def folded(*arguments: Argument) -> dict[str, int]:
    lines = perfrec("export", "--format", "folded", *arguments).stdout.splitlines()
    return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)}


def page_data(*arguments: Argument) -> Any:
    """What a flame graph's script is given."""
    page = perfrec("flamegraph", "-o", "-", *arguments).stdout
    return json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])


def now() -> str:
    return "@{}.{:09}".format(*divmod(time.time_ns(), 10**9))
