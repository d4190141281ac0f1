"""The manual's links, and the references to it from the rest of the tree."""
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https://)(.*?)\)", prose(page))

    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", prose(ROOT / "README.md"))

    assert {ROOT / path for path in listed} == set(PAGES[1:])


def test_the_sources_name_pages_that_exist():
    files = [path for folder in ("cli", "common", "conf", "daemon", "include", "units")
             for path in (ROOT / folder).rglob("*") if path.is_file()]
    named = {name.decode() for path in files for name in re.findall(rb"docs/[\w-]+\.md", path.read_bytes())}

    assert "docs/format.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []
