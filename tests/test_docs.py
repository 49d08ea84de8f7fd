"""The manual: its links lead somewhere, its reference is current, and its tutorial works."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import nocrek

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "nocrek/starter/README.md", *sorted(ROOT.glob("docs/*.md"))]


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them from headings."""
    tokens = tokens_of(page)
    titles = (tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def dead_links(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    for link in filter(None, (child.attrs.get("href") or child.attrs.get("src") for child in inline)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors_of(target))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_no_link_is_dead(page):
    assert list(dead_links(page)) == []


def test_dead_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top`\n\n[a](#the-top) [b](#bottom) [c](page.md#the-top) ![d](gone.png)\n")
    assert list(dead_links(page)) == ["#bottom", "gone.png"]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`((?:\w+/)+\w+\.py)`", page.read_text(encoding="utf-8"))
    assert [name for name in named if not any((folder / name).exists() for folder in (ROOT, ROOT / "nocrek"))] == []


def test_the_reference_is_what_the_docstrings_say():
    written = runpy.run_path(str(ROOT / "docs/reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == written, "run python docs/reference.py"
    assert [name for name in nocrek.__all__ if f"\n## {name}\n" not in written] == []


@pytest.mark.slow
def test_the_tutorial_names_ones_own_cat_in_a_library(cli, shared, tmp_path, monkeypatch):
    luna, stranger = (sorted((shared / "cats" / cat).iterdir()) for cat in ("cat00", "cat04"))
    files = {f"luna/{number}.jpg": photo for number, photo in enumerate(luna[:3])}
    files |= {"photos/home.jpg": luna[4], "photos/visit.jpg": stranger[0]}
    for name, photo in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(photo.read_bytes())
    monkeypatch.chdir(tmp_path)
    blocks = [token.content for token in tokens_of(ROOT / "docs/tutorial.md") if token.info == "sh"]
    runs = [cli(*shlex.split(line)[1:]) for block in blocks for line in block.splitlines()]
    assert [(status, messages) for status, _, messages in runs if status] == []
    before, *_, found = (output for _, output, _ in runs)
    assert ("cat" in before.split(), "Luna" in before) == (True, False)
    assert [line.split("\t")[0] for line in found.splitlines()] == ["photos/home.jpg"]
    assert "Luna" in Path("photos/home.jpg.xmp").read_text()
    assert sorted(path.name for path in Path("boxes").iterdir()) == ["home.jpg.boxes.jpg", "visit.jpg.boxes.jpg"]
