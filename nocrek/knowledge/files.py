"""Entries as CSV and JSONL files."""

import base64
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nocrek.common.records import Row, Source, read_rows, read_text
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import PHOTO_FIELDS, TEXT_FIELDS, Entry, identity
from nocrek.knowledge.fields import checked_name

MAX_IMPORT_ROWS = 200_000

_COLUMNS = {
    "name": ("names", "word"),
    **{key: own.headings for key, own in TEXT_FIELDS.items()},
    **{key: () for own in PHOTO_FIELDS.values() for key in (own.count_key, own.base64_key)},
}
_FORMULA = re.compile(r"'*[=+\-@＝＋－＠]")


def read_edits(source: Source) -> list[Edit]:
    """The rows of a CSV or JSONL file. Any bad row refuses the whole file."""
    rows = read_rows(source, _COLUMNS, required=("name",))
    if not 0 < len(rows) <= MAX_IMPORT_ROWS:
        raise NocrekError(f"{source}: holds {len(rows)} entries; an import takes 1 to {MAX_IMPORT_ROWS}")
    edits: dict[str, Edit] = {}
    for row in map(_unescaped, rows):
        texts = {key: row.text(key) if own.shape == "text" else row.items(key) for key, own in TEXT_FIELDS.items()}
        name, encoded = row.text("name"), {key: row.texts(own.base64_key) for key, own in PHOTO_FIELDS.items()}
        try:
            photos = {key: [base64.b64decode(photo, validate=True) for photo in own] for key, own in encoded.items()}
            edit = Edit.of(Entry.checked(name, **texts), **photos)
        except (NocrekError, ValueError) as error:
            raise NocrekError(f"{row.where}: {error}") from error
        if edits.setdefault(identity(edit.entry.name), edit) != edit:
            raise NocrekError(f"{row.where}: {edit.entry.name!r} stands in an earlier row too, with other values")
    return list(edits.values())


def read_entries(source: Source) -> list[Entry]:
    return [edit.entry for edit in read_edits(source)]


def read_names(source: Source) -> list[str]:
    """The names of an import file, or of a plain list with one on each line."""
    if source.name.lower().endswith((".csv", ".tsv", ".json", ".jsonl", ".ndjson")):
        return [entry.name for entry in read_entries(source)]
    names = []
    for number, line in enumerate(read_text(source).splitlines(), 1):
        try:
            names += [checked_name(line)] if line.strip() else []
        except NocrekError as error:
            raise NocrekError(f"{source}, line {number}: {error}") from error
    return names


@cache
def default_entries() -> tuple[Entry, ...]:
    source = Location.parse(Path(__file__).with_name("default_vocabulary.csv"))
    return tuple(entry.over() for entry in read_entries(source))


def describe(entry: Entry) -> dict[str, Any]:
    """An entry as listings, replies and exports show it."""
    counts = {own.count_key: len(getattr(entry, key)) for key, own in PHOTO_FIELDS.items()}
    return {key: getattr(entry, key) for key in ("name", *TEXT_FIELDS)} | counts


def as_jsonl(rows: Iterable[tuple[Entry, Sequence[bytes] | Mapping[str, bytes]]]) -> Iterator[bytes]:
    """One line for each entry. Its photos are given by digest, or as a list of new examples."""
    for entry, photos in rows:
        if isinstance(photos, Mapping):
            lists = {key: [photos[photo] for photo in getattr(entry, key)] for key in PHOTO_FIELDS}
        else:
            lists = {"photos": list(photos)}
        encoded = {
            PHOTO_FIELDS[key].base64_key: [base64.b64encode(photo).decode() for photo in own]
            for key, own in lists.items()
            if own
        }
        yield json.dumps(describe(entry) | encoded, ensure_ascii=False).encode() + b"\n"


def as_csv(entries: Iterable[Entry]) -> Iterator[bytes]:
    yield "\ufeff".encode() + _csv_line(describe(Entry("")))  # Excel takes a file without the mark for Windows-1252.
    for entry in entries:
        plain = not any(re.search(r"[|;,\[]", synonym) for synonym in entry.synonyms)
        synonyms = "|".join(entry.synonyms) if plain else json.dumps(entry.synonyms, ensure_ascii=False)
        cells = map(str, (describe(entry) | {"synonyms": synonyms}).values())
        yield _csv_line("'" + cell if _FORMULA.match(cell) else cell for cell in cells)


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode()


def _unescaped(row: Row) -> Row:
    """Undo what `as_csv` did to a row. Only its rows have a photo_count that is text."""
    if not isinstance(row.values.get("photo_count"), str):
        return row
    values = {
        column: cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell
        for column, cell in row.values.items()
    }
    if str(values.get("synonyms")).startswith('["'):
        with suppress(ValueError, TypeError, RecursionError):
            values["synonyms"] = json.loads(values["synonyms"])
    return replace(row, values=values)
