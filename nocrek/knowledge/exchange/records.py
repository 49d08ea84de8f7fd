"""Turns one row of a table into an entry and the photos that it names."""

import base64
import html
import re
import textwrap
from dataclasses import dataclass, field

from nocrek.common.markup import is_html, plain_text
from nocrek.common.rows import Row
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import MAX_DEFINITION, PHOTO_FIELDS, TEXT_FIELDS, Entry
from nocrek.knowledge.exchange.layouts import PATH_COLUMNS
from nocrek.language.categories import kind_from

# WooCommerce writes a line break as \n, and WordPress leaves its [shortcodes] in the text.
_NOT_TEXT = re.compile(r"\\+n|\[/\w+\]|\[(?:[a-z]+_\w+|\w+ \w+=|caption|gallery)[^][]{0,1000}\]|[\0-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Record:
    """An entry as a table gives it. Both mappings are by photo field."""

    where: str
    entry: Entry
    """Without photos."""
    paths: dict[str, list[str]]
    """The cells that name photos. One may hold several paths."""
    embedded: dict[str, list[bytes]] = field(default_factory=dict)


def record_of(row: Row, **texts: str) -> Record:
    """Check a row. `texts` replace the values of its columns."""
    values = {
        key: row.text(key) if spec.shape == "text" else row.items(key)
        for key, spec in TEXT_FIELDS.items()
        if key not in texts
    }
    name = texts.pop("name") if "name" in texts else row.text("name")
    encoded = {key: row.texts(spec.base64_key) for key, spec in PHOTO_FIELDS.items()}
    paths = {key: cells_of(row, key) for key in PHOTO_FIELDS}
    try:
        embedded = {key: [base64.b64decode(text, validate=True) for text in encoded[key]] for key in encoded}
        return Record(row.where, Entry.checked(name, **values | texts), paths, embedded)
    except (NocrekError, ValueError) as error:
        raise NocrekError(f"{row.where}: {error}") from error


def plain_record(row: Row) -> Record:
    """Read a row of the plain layout. A `definition` or `kind` stays as typed; a shop's words for them are tidied."""
    texts, kind = {}, row.text("kind")
    is_path_or_number = (">" in kind or kind.isdecimal()) and "photo_count" not in row.given  # An export is exact.
    if row.headings.get("kind") == "category" or is_path_or_number or not kind.strip("-–—?"):
        texts["kind"] = kind_from([html.unescape(kind)], row.text("name")) if kind else ""
    if row.headings.get("definition") == "description" and is_html(row.text("definition")):
        texts["definition"] = definition_from(row.text("definition"))
    return record_of(row, **texts)


def cells_of(row: Row, photo_field: str) -> list[str]:
    return [cell for column in PATH_COLUMNS[photo_field] for cell in row.texts(column)]


def definition_from(description: str) -> str:
    """Return a shop's description as plain text that is short enough for a definition."""
    text = plain_text(_NOT_TEXT.sub(" ", description))
    text = plain_text(text) if is_html(text) else text  # Feeds often escape their HTML.
    return shortened(_NOT_TEXT.sub(" ", text), MAX_DEFINITION)


def shortened(text: str, limit: int) -> str:
    """Cut a text at the end of a word."""
    return text if len(text) <= limit else textwrap.shorten(text[: limit + 1], limit, placeholder="") or text[:limit]
