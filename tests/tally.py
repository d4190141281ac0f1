"""Print "PASSED FAILED SKIPPED" for a JUnit report, as meson and pytest write it."""

import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


if __name__ == "__main__":
    counts = Counter(map(outcome, ElementTree.parse(sys.argv[1]).iter("testcase")))
    print(counts["passed"], counts["failed"], counts["skipped"])
