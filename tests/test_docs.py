"""The manual keeps up with the code: its links and paths, a page for each provider, and the settings."""

import re
from pathlib import Path

import pytest

from core.provision.registry import PROVIDERS
from skytui.config.field_docs import setting_docs
from tests.support import settings_tables

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_relative_links_and_their_anchors_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)] == []


def test_the_source_files_that_pages_name_exist():
    source_path = r"`((?:core|skytui|tui|tests|examples|benchmarks)/[a-z0-9_/.]+)`"
    paths = {path for page in PAGES for path in re.findall(source_path, prose(page))}
    assert paths
    assert [path for path in paths if "acme" not in path and not (ROOT / path).exists()] == []  # The guide's example.


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_provider_has_a_page_with_the_same_sections(provider):
    sections = re.findall(r"(?m)^## (.*)", prose(ROOT / f"docs/providers/{provider}.md"))
    assert sections[:3] == ["Set-up", "Permissions", "What it supports"]
    assert f"](providers/{provider}.md) |" in (ROOT / "docs/testing.md").read_text()


def test_the_tables_of_settings_are_current():
    stale = [page.name for page, text in settings_tables.rewritten().items() if text != page.read_text()]
    assert stale == [], "Run `make docs`."


def test_every_setting_has_a_meaning_and_one_row_in_the_docs():
    assert [key for key, meaning in setting_docs().items() if not meaning] == []
    tables = [match[0] for page in PAGES for match in settings_tables.TABLE.finditer(page.read_text())]
    assert sorted(re.findall(r"(?m)^\| `(.*?)`", "".join(tables))) == sorted(setting_docs())
