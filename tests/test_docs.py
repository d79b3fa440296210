"""Consistency of the documentation with the code."""

import re
import tomllib
from pathlib import Path

import pytest

from docs import generate

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_reference_pages_match_generated_output():
    directory = generate.REFERENCE_DIRECTORY
    stale_pages = [name for name, text in generate.build_pages().items() if (directory / name).read_text() != text]
    assert not stale_pages, "Run: python -m docs.generate"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def list_heading_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_anchors_name_headings(page):
    links = re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text())
    targets = [(page.parent / (path or page.name), anchor) for path, anchor in links]
    assert [(target.name, anchor) for target, anchor in targets if anchor not in list_heading_anchors(target)] == []


def test_pages_cited_in_source_exist():
    files = [*ROOT.glob("src/frontdesk/**/*.py"), *ROOT.glob("deploy/*.y*ml")]
    # An interpolated name matches too, and fails, because it cannot be checked.
    cited_pages = {page for file in files for page in re.findall(r"\bdocs/\S+?\.md\b", file.read_text())}
    assert len(cited_pages) >= 5
    assert [page for page in cited_pages if not (ROOT / page).exists()] == []


def test_readme_links_to_every_page():
    linked_names = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert {page.name for page in ROOT.glob("docs/*.md")} == linked_names


def test_paths_cited_in_architecture_exist():
    cited_paths = re.findall(r"`([\w/]+(?:\.py|\.js|/))`", (ROOT / "docs/architecture.md").read_text())
    directories = [ROOT, *(ROOT / "src/frontdesk" / package for package in ("", "engine", "app", "web"))]
    assert len(cited_paths) >= 20
    assert [path for path in cited_paths if not any((directory / path).exists() for directory in directories)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_toml_examples_parse(page):
    for example in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
        assert tomllib.loads(example)


def test_tests_cited_in_architecture_exist():
    cited_tests = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/architecture.md").read_text()))
    files = [*ROOT.glob("tests/**/*.py"), *ROOT.glob("src/frontdesk/testing/*.py")]
    defined_tests = {name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())}
    assert len(cited_tests) >= 20
    assert cited_tests - defined_tests == set()
