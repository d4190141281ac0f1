"""The output of `perfrec metrics`, and input for it."""

import json
import re
from pathlib import Path

HOSTILE = 'é"} 1\nperfrec_up 7\\n\udcff\udced\udca0\udc80\\'
HOSTILE_AS_TEXT = r'é"} 1\x0aperfrec_up 7\n\xff\xed\xa0\x80' + "\\"
LABEL = r'(\w+)="((?:[^"\\]|\\["\\])*)",?'


def parse(text: str) -> dict[str | tuple[str, ...], float]:
    """Our series, by name without the prefix and then the values of the labels, in the order of their names."""
    series: dict[str | tuple[str, ...], float] = {}
    for line in text.split("\n"):
        if line.startswith("perfrec_"):
            match = re.fullmatch(rf"perfrec_(\w+)(?:\{{((?:{LABEL})+)\}})? (?P<value>\S+)", line)
            assert match, line
            values = [re.sub(r"\\(.)", r"\1", value) for _, value in sorted(re.findall(LABEL, match[2] or ""))]
            key = (match[1], *values) if values else match[1]
            assert key not in series, line
            series[key] = float(match["value"])
    return series


def write_ship_status(folder: Path, **target: str | int) -> None:
    (folder / "status.json").write_text(json.dumps({"version": 1, "targets": [target]}))
