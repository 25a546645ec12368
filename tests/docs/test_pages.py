"""The examples of the README and the manual print what the pages show, and the pages' links resolve."""

import re
from pathlib import Path

import pytest

from benchmarks.publish import PAGE as BENCHMARK_PAGE
from benchmarks.publish import build_page
from tests.docs.examples import EXAMPLE, is_same_output, run_examples

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDE_SECTIONS = ["When to use it", "The model", "Example", "Options", "What can go wrong", "References"]
# These pages are tables to look things up in.
UNSTRUCTURED_GUIDE_PAGES = {"index", "choosing", "coming-from", "limits"}


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


@parametrize_pages([page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))])
def test_examples_print_documented_output(page):
    for match, output in run_examples(page):
        assert is_same_output(output, match["output"] or "", bool(match["approximate"])), (
            f"{match['code']}\nprinted\n{output}"
        )


@pytest.mark.parametrize(
    ("actual", "expected", "is_same"),
    [
        ("df 4.1, score -1.50", "df 4.2,  score -1.51", True),
        ("[-0.  1.]", "[ 0.  1.]", True),
        ("2.4e-05", "2.5e-05", True),
        ("df 4.1", "df 4.3", False),
        ("2.4e-05", "2.6e-05", False),
        ("7 breaches", "8 breaches", False),
        ("True", "False", False),
        ("1.0", "", False),
    ],
)
def test_is_same_output_allows_last_digit_only(actual, expected, is_same):
    assert is_same_output(actual, expected) == is_same


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@parametrize_pages(PAGES)
def test_links_resolve_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", re.sub(r"`[^`]*`", "", read_prose(page)))
    assert [link for link in links if not is_valid_link(page, link)] == []


@parametrize_pages(
    [page for page in PAGES if page.parent.name == "guide" and page.stem not in UNSTRUCTURED_GUIDE_PAGES]
)
def test_guide_page_has_standard_sections_in_order(page):
    sections = re.findall(r"^## (.*)", read_prose(page), re.MULTILINE)
    assert sections == [section for section in GUIDE_SECTIONS if section in sections]
    assert {"When to use it", "Example", "What can go wrong"} <= set(sections)


def test_benchmark_tables_match_result_files():
    assert BENCHMARK_PAGE.read_text(encoding="utf-8") == build_page()
