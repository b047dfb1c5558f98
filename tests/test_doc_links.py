"""Every relative link in the project's Markdown leads to a file, and to a heading of it where it names one."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
FOLDERS = ("backends", "cases", "difftest", "docs", "examples", "scripts", "tests")
PAGES = [*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))]


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives a page's headings. It numbers the repeats of a heading from 1."""
    counts = Counter()
    for opening, heading in pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            title = "".join(part.content for part in heading.children)
            counts[re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")] += 1
    return {f"{name}-{index}" if index else name for name, count in counts.items() for index in range(count)}


def links_of(page):
    """Each relative link or image of a page: its address, the file that it leads to, and its anchor."""
    for token in tokens_of(page):
        for part in token.children or ():
            address = part.attrs.get("href") or part.attrs.get("src")
            if address and not (url := urlsplit(address)).scheme:
                path = page.parent / unquote(url.path) if url.path else page
                yield address, path.resolve(), unquote(url.fragment)


def broken_links(page):
    return [
        address
        for address, path, anchor in links_of(page)
        if not path.exists() or (anchor and path.suffix == ".md" and anchor not in anchors_of(path))
    ]


def test_no_link_is_broken():
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").resolve()
    listed = {path for _, path, _ in links_of(index)}
    assert set(index.parent.rglob("*.md")) - listed == {index}


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# The run's `run.json`\n## Twice\n## Twice\n```\n# Comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Here\n"
        "[a](#here) [b](other.md#the-runs-runjson) [c](other.md#twice-1) [d](https://example.com) `[e](code.md)`\n\n"
        "| Table |\n|---|\n| [f](gone.md) |\n\n"
        "[g](#gone) [h](other.md#comment) [i](other.md#twice-2) ![j](gone.png)\n"
    )
    assert broken_links(page) == ["gone.md", "#gone", "other.md#comment", "other.md#twice-2", "gone.png"]
