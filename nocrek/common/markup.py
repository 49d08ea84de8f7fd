"""Markup that gets into users' tables: a Markdown fence around one, or HTML or a program's list in a cell."""

import ast
import json
import re
from itertools import islice

from bs4 import BeautifulSoup

from nocrek.errors import NocrekError

_FENCE = re.compile(r"(?<![^\r\n]) {0,3}(?:`{3,}|~{3,})[\w+-]*[ \t,;]*(?![^\r\n])")
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|“[^”]*+”"""
_ITEM = rf"(?:u?(?:{_STRING})|np\.str_\((?:{_STRING})\)|None|null|nan|NaN)"
# NumPy prints no commas between the items.
_ITEMS = rf"\s*+(?:{_ITEM}(?:\s*+,\s*+|\s++|(?=[\])}}])))*+"
_LIST = re.compile(rf"\[{_ITEMS}\]|c\({_ITEMS}\)|(?=.*,)(?:\({_ITEMS}\)|\{{{_ITEMS}\}})", re.DOTALL)
_HTML = re.compile(r"</[a-z]\w*>|<(?:br|p|li|img)\b[^<>]*>", re.IGNORECASE)
_BLOCKS = re.compile(r"^(?:p|div|br|hr|h\d|[uod]l|li|d[dt]|t[rdh]|table|section|article|blockquote|figcaption)$")


def without_fence(text: str, source: object) -> str:
    """Blank a Markdown code fence and the prose around it. Lines keep their numbers."""
    fences = list(islice(_FENCE.finditer(text), 3)) if "```" in text or "~~~" in text else []
    if not fences or text.count('"', 0, fences[0].start()) % 2:  # In a quoted cell, a fence is text.
        return text
    if len(fences) > 2:
        raise NocrekError(f"{source}: holds several Markdown code blocks; keep one")
    if len(fences) == 1:
        return text[: fences[0].start()] + text[fences[0].end() :]
    return re.sub(r"[^\r\n]+", "", text[: fences[0].end()]) + text[fences[0].end() : fences[1].start()]


def is_html(text: str) -> bool:
    return bool(_HTML.search(text))


def plain_text(html: str) -> str:
    """Return the text of some HTML on one line. Paragraphs and list items are parted by a space."""
    page = BeautifulSoup(f"<p>{html}", "lxml")
    for block in page(_BLOCKS):
        block.insert(0, " ")
        block.append(" ")
    return " ".join(page.get_text().split())  # Without scripts, styles and comments.


def list_in(cell: str) -> list[str] | None:
    """Return the strings of a list as JSON, Python, NumPy or R prints it, or None if the cell is plain text.

    Raises ValueError for a list that is cut short or misquoted.
    """
    if _LIST.fullmatch(cell):
        return [_unquoted(item) for item in re.findall(_STRING, cell, re.DOTALL)]
    if re.match(rf"\[\s*(?:{_STRING})\s*,|\[\s*[\"'][^\]]*\]?\Z", cell, re.DOTALL):
        raise ValueError("starts as a list, but is cut short or misquoted")
    return None


def _unquoted(item: str) -> str:
    if "\\" not in item or item.startswith("“"):
        return item[1:-1]
    try:
        return str(json.loads(item, strict=False))
    except ValueError:
        try:
            return str(ast.literal_eval(item))
        except SyntaxError as error:
            raise ValueError(f"is a list with a bad escape in {item[:60]}") from error
