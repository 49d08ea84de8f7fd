"""Reads entries from CSV, JSONL and XML files."""

import io
import re
from collections.abc import Iterator
from functools import cache

from nocrek.common.records import Source, Upload, read_text
from nocrek.common.rows import Row, is_json, object_rows, parse_any
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, TooLarge
from nocrek.knowledge.entry import TEXT_FIELDS, Entry, built_in_entry, built_in_words, identity
from nocrek.knowledge.exchange import layouts
from nocrek.knowledge.exchange.exports import unescaped
from nocrek.knowledge.exchange.records import Record, plain_record
from nocrek.knowledge.exchange.shops import feed_items, shop_records
from nocrek.knowledge.fields import checked_name

MAX_IMPORT_ROWS = 200_000
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml")

_MAX_BOUNDED = 64 << 20
_BATCH_BYTES = 8 << 20
_LONGEST_LINE = 256 << 20
_MOST_JSON_VALUES = 3_000_000  # Parsed at once. Each takes about 100 bytes.
_NAMED_COLUMNS = 20


class Table:
    """An import file. Iterating yields its records, and raises at the first bad row.

    If `bounded`, it is not unpacked, and only JSONL may be large. That bounds the server's memory.
    """

    def __init__(self, source: Source, bounded: bool = False) -> None:
        self.source, self.is_shop, self._bounded = source, False, bounded
        self.warnings: list[str] = []

    def __iter__(self) -> Iterator[Record]:
        count, ignored, shop_rows = 0, dict[str, None](), []
        for text in map(read_text, _batches(self.source, self._bounded)):
            rows = self._rows(text)
            if (count := count + len(rows)) > MAX_IMPORT_ROWS:
                break
            if self.is_shop:
                shop_rows += rows  # A product's rows may lie far apart.
            else:
                ignored |= dict.fromkeys(heading for row in rows for heading in row.ignored)
                yield from (plain_record(unescaped(row)) for row in rows)
        if not 0 < count <= MAX_IMPORT_ROWS:
            raise NocrekError(f"{self.source}: holds {count} entries; an import takes 1 to {MAX_IMPORT_ROWS}")
        yield from shop_records(shop_rows, self.warnings)
        self.warnings += [
            f"{self.source}: the column {name[:100]!r} is not read" for name in list(ignored)[:_NAMED_COLUMNS]
        ]

    def _rows(self, text: str) -> list[Row]:
        if re.match(r"\s*<(\?xml|rss|feed|rdf:)", text):
            self.is_shop = True
            return object_rows(feed_items(text, self.source), self.source, *layouts.FEED)
        if is_json(text, self.source) and sum(map(text.count, ":[{")) > _MOST_JSON_VALUES:
            raise TooLarge(f"{self.source}: holds over {_MOST_JSON_VALUES:,} values; save it as JSONL, an entry a line")
        place, rows = parse_any(text, self.source, [*layouts.SHOPS, layouts.PLAIN])
        self.is_shop = 0 <= place < len(layouts.SHOPS)
        return rows


def _is_large_jsonl(file: Location) -> bool:
    """Whether the file is read in batches of lines, because photos may make it larger than memory."""
    with file.open() as stream:
        return bool(stream.size() > _BATCH_BYTES and stream.read(2) == b'{"')


def _batches(source: Source, bounded: bool) -> Iterator[Source]:
    if isinstance(source, Upload) or source.is_folder() or not _is_large_jsonl(source):
        try:
            yield Upload(str(source), source.read(_MAX_BOUNDED)) if bounded and isinstance(source, Location) else source
        except NocrekError as error:
            raise TooLarge(f"{error}; only JSONL may be larger") from error
        return
    with source.open() as raw:
        stream, lines = io.BufferedReader(raw, 1 << 20), 0
        while data := stream.read(_BATCH_BYTES):
            if len(rest := stream.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                raise TooLarge(f"{source}: a line is longer than the limit of {_LONGEST_LINE >> 20} MB")
            yield Upload(str(source), b"\n" * lines + data + rest)  # Empty lines keep the numbers in messages right.
            lines += data.count(b"\n") + 1


def merged(earlier: Entry | None, record: Record) -> Entry:
    """Join two rows of one name, as a table with a row for each photo has them. They must not disagree."""
    if earlier is None:
        return record.entry
    pairs = {key: (getattr(earlier, key), getattr(record.entry, key)) for key in ("name", *TEXT_FIELDS)}
    if any(old and new and old != new for old, new in pairs.values()):
        raise NocrekError(f"{record.where}: {record.entry.name!r} stands in an earlier row too, with other values")
    return Entry(**{key: old or new for key, (old, new) in pairs.items()})


def read_entries(source: Source) -> list[Entry]:
    """The entries of an import file, without their photos."""
    entries: dict[str, Entry] = {}
    for record in Table(source):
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
