"""Joins the page's files into C: the text before its data, and the text after. Usage: OUTPUT HTML CSS JS..."""

import base64
import hashlib
import re
import sys
from pathlib import Path


def allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def main(output: str, *sources: str) -> None:
    page, style, *scripts = (Path(source).read_text(encoding="utf-8") for source in sources)
    # The scripts are modules, so that each says what it needs. Here they become one, in the order given.
    script = re.sub(r"^import .*\n|^export ", "", "\n".join(['"use strict";', *scripts]), flags=re.MULTILINE)
    # The worker runs a search's pattern. It inherits this policy, so it can load nothing either.
    policy = (f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {allowed(style)}; "
              f"script-src {allowed(script)}; worker-src blob:")
    page = page.replace("@POLICY@", policy).replace("@STYLE@", style).replace("@SCRIPT@", script)
    Path(output).write_text("".join(
        f"const unsigned char flame_page_{name}[] = {{ {', '.join(map(str, text.encode()))}, 0 }};\n"
        for name, text in zip(("head", "tail"), page.split("@DATA@"))))


if __name__ == "__main__":
    main(*sys.argv[1:])
