"""The rows of a table or of JSON objects, with their values under the names of known columns."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from nocrek.common.delimited import Header, find_header, rows_below
from nocrek.common.markup import list_in, without_fence
from nocrek.errors import NocrekError, TooLarge

MAX_COLUMNS = 2000
_SHOWN_KEYS = 20
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
# A number keeps its digits, since 3.10 may be a name. NaN is how pandas writes an empty cell.
_DECODER = json.JSONDecoder(parse_float=str, parse_constant=lambda name: None if name == "NaN" else name)

Columns = Mapping[str, Sequence[str]]
"""Each column's name, with the other headings that mean the same. Of those in a file, the first is read."""
Layout = tuple[Columns, Sequence[str]]
"""The columns of one kind of table, and those that it must have."""


class UnknownLayout(NocrekError):
    """The file lacks a required column."""


@dataclass(frozen=True)
class Row:
    where: str
    """File and line, for messages."""
    values: dict[str, Any]
    """By column, without the empty cells."""
    given: frozenset[str] = frozenset()
    """The columns that the row has, even if empty. In JSON, null and NaN count as absent."""
    ignored: tuple[str, ...] = ()
    """The headings of the row's filled cells that no column is read from."""
    headings: Mapping[str, str] = field(default_factory=dict)
    """For each column, the heading that it is read from, in lower case and without spaces."""

    def text(self, column: str) -> str:
        """Return the column's one value, or "" if it has none."""
        found = self._values(column)
        if len(found) > 1:
            raise NocrekError(f"{self.where}: {column} has more than one value")
        return found[0] if found else ""

    def texts(self, column: str) -> list[str]:
        """Return the values of a JSON list, of a list that was printed into a cell, or of numbered columns."""
        listed = self._listed(column)
        return self._values(column) if listed is None else listed

    def items(self, column: str) -> list[str]:
        """Like `texts`, but a cell of plain text is split at bars, semicolons and commas."""
        parts = self.texts(column)
        if isinstance(self.values.get(column), str) and self._listed(column) is None:
            parts = re.split(r"[|;,]", re.sub(r"^\[([^][]*,[^][]*)\]$", r"\1", parts[0]))
        return [part.strip() for part in parts if part.strip()]

    def _values(self, column: str) -> list[str]:
        value = self.values.get(column, [])
        values = [item for item in value if item is not None] if isinstance(value, list) else [value]
        if any(type(item) not in (str, int, float) for item in values):
            raise NocrekError(f"{self.where}: {column} must be text, not {json.dumps(value, default=str)[:60]}")
        return [str(item).strip() for item in values]

    def _listed(self, column: str) -> list[str] | None:
        cell = self.values.get(column)
        try:
            listed = list_in(cell.strip()) if isinstance(cell, str) else None
        except ValueError as error:
            raise NocrekError(f"{self.where}: {column} {error}") from error
        return None if listed is None else [item.strip() for item in listed]


def parse_rows(text: str, source: object, columns: Columns, required: Sequence[str]) -> list[Row]:
    """Parse CSV, TSV, JSONL or a JSON list. The text tells which."""
    return parse_any(text, source, [(columns, required)])[1]


def parse_any(text: str, source: object, layouts: Sequence[Layout]) -> tuple[int, list[Row]]:
    """Parse a table in the first layout that it fits, and return that one's place too. Errors speak of the last."""

    def fitting(headings: Sequence[str]) -> int:
        fits = (_choose(headings, columns).keys() >= set(required) for columns, required in layouts)
        return next((place for place, fit in enumerate(fits) if fit), -1)

    def score(cells: Sequence[str]) -> tuple[int, ...]:
        place = fitting(cells[:MAX_COLUMNS])
        known = _choose(cells[:MAX_COLUMNS], layouts[place][0])
        return place >= 0, len(known), 0 if known else len(cells)

    text = without_fence(text, source)
    if is_json(text, source):
        items = json_items(text, source)
        first = [_limited(list(item), where) for where, item in items[:1] if isinstance(item, dict)]
        place = fitting(first[0] if first else ())
        return place, object_rows(items, source, *layouts[place])
    header = find_header(text, score)
    found = _limited(header.cells, source) if header else []
    if header is None or (place := fitting(found)) < 0:
        columns, required = layouts[-1]
        cause = f"no header row with the column(s) {', '.join(required)}"
        raise UnknownLayout(f"{source}: {cause}; {_compare(found, columns, required)}")
    return place, table_rows(text, header, source, layouts[place][0])


def is_json(text: str, source: object) -> bool:
    return bool(str(source).lower().endswith((".jsonl", ".ndjson", ".json")) or re.match(r"\s*(\[\s*)?\{", text))


def table_rows(text: str, header: Header, source: object, columns: Columns) -> list[Row]:
    reader = _Reader(_limited(header.cells, source), columns)
    return [reader.row(f"{source}, line {line}", cells) for line, cells in rows_below(text, header, source)]


def json_items(text: str, source: object) -> list[tuple[str, Any]]:
    """Return the items of a JSON list, or JSON values that follow one another as in JSONL, each with its place."""
    values, line, counted, end = [], 1, 0, 0
    text = re.sub(r"\r\n?", "\n", text)
    while (start := _after_space(text, end)) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line of JSONL that is cut short is only noticed at the start of the next.
            cut_short = error.colno == 1 and error.lineno == line + 1
            raise NocrekError(
                f"{source}, line {line if cut_short else error.lineno}: not valid JSON: {error.msg}"
            ) from error
        except (RecursionError, ValueError) as error:
            raise NocrekError(f"{source}: the JSON is nested too deeply or holds an endless number") from error
        values.append((f"{source}, line {line}", value))
    return numbered(values[0][1], source) if len(values) == 1 and isinstance(values[0][1], list) else values


def _after_space(text: str, start: int) -> int:
    space = _BETWEEN_VALUES.match(text, start)
    return space.end() if space else start


def numbered(items: Iterable[Any], source: object) -> list[tuple[str, Any]]:
    return [(f"{source}, item {number}", item) for number, item in enumerate(items, 1)]


def object_rows(
    items: Iterable[tuple[str, Any]], source: object, columns: Columns, required: Sequence[str]
) -> list[Row]:
    """Turn (place, object) pairs into rows. Each required column must be in some object."""
    rows = []
    readers: dict[tuple[str, ...], _Reader] = {}
    for where, item in items:
        if not isinstance(item, dict):
            raise NocrekError(f"{where}: expected an object with {', '.join(required or columns)}")
        if (keys := tuple(item)) not in readers:
            readers[keys] = _Reader(_limited(keys, where), columns)
        rows.append(readers[keys].row(where, list(item.values())))
    absent = [name for name in required if not any(name in reader.places for reader in readers.values())]
    if rows and absent:
        found = list(dict.fromkeys(key for keys in readers for key in keys))
        raise UnknownLayout(f"{source}: no key for the {absent[0]}; {_compare(found, columns, absent)}")
    return rows


def _limited(headings: Sequence[str], where: object) -> Sequence[str]:
    if len(headings) > MAX_COLUMNS:
        raise TooLarge(f"{where}: has more than the limit of {MAX_COLUMNS} columns")
    return headings


@lru_cache(maxsize=4096)
def _plain(heading: str) -> str:
    # Numbered headings (caption_1, caption_2) repeat one column.
    return re.sub(r"[\W_]+|\d+\s*$", "", heading[:200].lower())


def _choose(headings: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    """For each column, the places of the headings that it is read from."""
    places: dict[str, list[int]] = {}
    for place, heading in enumerate(headings):
        places.setdefault(_plain(heading), []).append(place)
    present = {name: [key for key in map(_plain, (name, *others)) if key in places] for name, others in columns.items()}
    return {name: places[keys[0]] for name, keys in present.items() if keys}


class _Reader:
    """Makes rows of the cells below one set of headings."""

    def __init__(self, headings: Sequence[str], columns: Columns) -> None:
        self.places = _choose(headings, columns)
        self._headings = {name: _plain(headings[places[0]]) for name, places in self.places.items()}
        read = {place for places in self.places.values() for place in places}
        self._others = {place: heading for place, heading in enumerate(headings) if place not in read}

    def row(self, where: str, cells: Sequence[Any]) -> Row:
        values, given = {}, []
        for name, places in self.places.items():
            if present := [cells[place] for place in places if place < len(cells) and cells[place] is not None]:
                given.append(name)
                if filled := [cell for cell in present if cell != ""]:
                    values[name] = filled[0] if len(filled) == 1 else filled
        ignored = (self._others[at] for at, cell in enumerate(cells) if at in self._others and cell not in (None, ""))
        return Row(where, values, frozenset(given), tuple(ignored), self._headings)


def _compare(found: Sequence[str], columns: Columns, wanted: Sequence[str]) -> str:
    shown = ", ".join(repr(key[:40]) for key in found[:_SHOWN_KEYS] if key) or "nothing"
    read = "; ".join(f"the {name} is read from {', '.join((name, *columns[name]))}" for name in wanted)
    return f"found {shown}; {read}"
