"""Reads entries from CSV and JSONL files."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from nocrek.common.records import Row, Source, Upload, read_rows, read_text
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, TooLarge
from nocrek.knowledge.entry import PHOTO_FIELDS, TEXT_FIELDS, Entry, built_in_entry, built_in_words, identity
from nocrek.knowledge.exchange.exports import unescaped
from nocrek.knowledge.fields import checked_name

MAX_IMPORT_ROWS = 200_000
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")

_BATCH_BYTES = 8 << 20
_LONGEST_LINE = 256 << 20
_PATH_COLUMNS = {key: (key, *own.headings) for key, own in PHOTO_FIELDS.items()}
_COLUMNS = {
    "name": ("names", "word", "product name"),
    **{key: own.headings for key, own in TEXT_FIELDS.items()},
    # A table may have several columns of photos, so each heading is a column of its own.
    **{heading: () for headings in _PATH_COLUMNS.values() for heading in headings},
    **{key: () for own in PHOTO_FIELDS.values() for key in (own.count_key, own.base64_key)},
}


@dataclass(frozen=True)
class Record:
    """One row of an import file. Both mappings are by photo field."""

    row: Row
    entry: Entry
    """Without photos."""
    embedded: dict[str, list[bytes]]
    paths: dict[str, list[str]]
    """The cells that name photos. One may hold several paths."""


def read_records(source: Source) -> Iterator[Record]:
    """Yield the rows of a CSV or JSONL file. Raises at the first bad row."""
    count = 0
    for batch in _batches(source):
        rows = read_rows(batch, _COLUMNS, required=("name",))
        if (count := count + len(rows)) > MAX_IMPORT_ROWS:
            break
        yield from (_record(unescaped(row)) for row in rows)
    if not 0 < count <= MAX_IMPORT_ROWS:
        raise NocrekError(f"{source}: holds {count} entries; an import takes 1 to {MAX_IMPORT_ROWS}")


def is_large_jsonl(file: Location) -> bool:
    """Whether the file is read in batches of lines, because photos may make it larger than memory."""
    with file.naming_errors(), file.filesystem.open_input_file(file.path) as stream:
        return bool(stream.size() > _BATCH_BYTES and stream.read(2) == b'{"')


def _batches(source: Source) -> Iterator[Source]:
    if isinstance(source, Upload) or source.is_folder() or not is_large_jsonl(source):
        yield source
        return
    with source.naming_errors(), source.filesystem.open_input_file(source.path) as raw:
        stream, lines = io.BufferedReader(raw, 1 << 20), 0
        while data := stream.read(_BATCH_BYTES):
            if len(rest := stream.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                raise TooLarge(f"{source}: a line is longer than the limit of {_LONGEST_LINE >> 20} MB")
            yield Upload(str(source), b"\n" * lines + data + rest)  # Empty lines keep the numbers in messages right.
            lines += data.count(b"\n") + 1


def _record(row: Row) -> Record:
    texts = {key: row.text(key) if own.shape == "text" else row.items(key) for key, own in TEXT_FIELDS.items()}
    if not row.text("kind").strip("-–—?"):  # How spreadsheets say "none".
        texts["kind"] = ""
    name, encoded = row.text("name"), {key: row.texts(own.base64_key) for key, own in PHOTO_FIELDS.items()}
    paths = {key: [cell for column in columns for cell in row.texts(column)] for key, columns in _PATH_COLUMNS.items()}
    try:
        embedded = {key: [base64.b64decode(photo, validate=True) for photo in own] for key, own in encoded.items()}
        return Record(row, Entry.checked(name, **texts), embedded, paths)
    except (NocrekError, ValueError) as error:
        raise NocrekError(f"{row.where}: {error}") from error


def merged(earlier: Entry | None, record: Record) -> Entry:
    """Join two rows of one name, as a table with a row for each photo has them. They must not disagree."""
    if earlier is None:
        return record.entry
    pairs = {key: (getattr(earlier, key), getattr(record.entry, key)) for key in ("name", *TEXT_FIELDS)}
    if any(old and new and old != new for old, new in pairs.values()):
        raise NocrekError(f"{record.row.where}: {record.entry.name!r} stands in an earlier row too, with other values")
    return Entry(**{key: old or new for key, (old, new) in pairs.items()})


def read_entries(source: Source) -> list[Entry]:
    """The entries of an import file, without their photos."""
    entries: dict[str, Entry] = {}
    for record in read_records(source):
        key = identity(record.entry.name)
        entries[key] = merged(entries.get(key), record)
    return list(entries.values())


def read_names(source: Source) -> list[str]:
    """The names of an import file, or of a plain list with one on each line."""
    if source.name.lower().endswith(TABLE_SUFFIXES):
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
    """The entries that a new store starts with."""
    return tuple(map(built_in_entry, built_in_words()))
