"""Text, JSON, JSONL and CSV files, however they were saved."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import yaml

from nocrek.common.storage import Location
from nocrek.errors import NocrekError

MAX_FILE_BYTES = 2 << 30
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30  # rows

Columns = Mapping[str, Sequence[str]]
"""Each column's name, with the other headings that mean the same."""


@dataclass(frozen=True)
class Upload:
    """A file that is already in memory."""

    name: str
    data: bytes

    def __str__(self) -> str:
        return self.name


Source = Location | Upload


@dataclass(frozen=True)
class Row:
    where: str
    """File and line, for messages."""
    values: dict[str, Any]

    def text(self, column: str) -> str:
        found = self.texts(column)
        if len(found) > 1:
            raise NocrekError(f"{self.where}: {column} has more than one value")
        return found[0] if found else ""

    def texts(self, column: str) -> list[str]:
        """The values of a JSON list, or of columns with one heading."""
        value = self.values.get(column, [])
        values = value if isinstance(value, list) else [value]
        if any(type(item) not in (str, int, float) for item in values):
            raise NocrekError(f"{self.where}: {column} must be text, not {json.dumps(value)[:60]}")
        return [str(item).strip() for item in values]

    def items(self, column: str) -> list[str]:
        """Like `texts`, but a single cell is split at | ; and commas."""
        parts = self.texts(column)
        if not isinstance(self.values.get(column), list):
            parts = re.split(r"[|;,]", "".join(parts))
        return [part.strip() for part in parts if part.strip()]


def read_bytes(source: Source) -> bytes:
    return source.data if isinstance(source, Upload) else source.read(MAX_FILE_BYTES)


def read_text(source: Source) -> str:
    data = read_bytes(source)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise NocrekError(f"{source}: this is a workbook or archive, not text; save it as CSV")
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding).lstrip("\ufeff").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise NocrekError(f"{source}: not text in UTF-8, UTF-16 or Windows-1252")


def _likely_encodings(data: bytes) -> list[str]:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return ["utf-32"]
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-16"]
    if data.startswith(codecs.BOM_UTF8):
        return ["utf-8"]
    if b"\0" in data[:2]:
        return ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252"]


def read_json(source: Source) -> Any:
    return parse_json(read_text(source), source)


class _UniqueKeys(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]!r} is given twice")
        return super().construct_mapping(node, deep)


def read_yaml(source: Source, unique_keys: bool = False) -> Any:
    try:
        return yaml.load(read_text(source), _UniqueKeys if unique_keys else yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise NocrekError(f"{source}: not valid YAML: {' '.join(str(error).split())[:200]}") from error


def parse_json(text: str, source: Source, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise NocrekError(f"{source}, line {line}: not valid JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise NocrekError(f"{source}: the JSON is nested too deeply or holds an endless number") from error


def read_rows(source: Source, columns: Columns, required: Sequence[str]) -> list[Row]:
    """The rows of a CSV file, a JSONL file or a JSON list. Other columns are left out."""
    text = read_text(source)
    headings = {_heading(other): name for name, others in columns.items() for other in (name, *others)}
    if source.name.lower().endswith((".jsonl", ".ndjson", ".json")) or re.match(r"\s*(\[\s*)?\{", text):
        return list(_json_rows(text, source, headings, required))
    try:
        return list(_csv_rows(text, source, headings, required))
    except csv.Error as error:
        raise NocrekError(f"{source}: not valid CSV: {error}") from error


def _heading(text: str) -> str:
    # Numbered headings (caption_1, caption_2) repeat one column.
    return re.sub(r"[\W_]+|\d+\s*$", "", text.lower())


def _collect(cells: Iterator[tuple[str, Any]], headings: Mapping[str, str]) -> dict[str, Any]:
    """Values by column. A column that is filled more than once gives a list."""
    found: dict[str, list[Any]] = {}
    for heading, value in cells:
        if (name := headings.get(_heading(heading))) and value not in ("", None):
            found.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _json_rows(text: str, source: Source, headings: Mapping[str, str], required: Sequence[str]) -> Iterator[Row]:
    if text.lstrip().startswith("["):
        items = [(f"{source}, item {n}", item) for n, item in enumerate(parse_json(text, source), 1)]
    else:
        lines = enumerate(re.split(r"\r\n|\r|\n", text), 1)
        items = [(f"{source}, line {n}", parse_json(line, source, n)) for n, line in lines if line.strip()]
    for where, item in items:
        if not isinstance(item, dict):
            raise NocrekError(f"{where}: expected an object with {', '.join(required)}")
        yield Row(where, _collect(iter(item.items()), headings))


def _find_header(text: str, headings: Mapping[str, str], required: Sequence[str]) -> tuple[str, int] | None:
    """The delimiter and the row that name the most known columns. Title rows may stand above it."""
    best, most = None, 0
    for delimiter in _DELIMITERS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(islice(rows, _HEADER_WITHIN)):
            known = {headings[key] for cell in cells if (key := _heading(cell)) in headings}
            if known.issuperset(required) and len(known) > most:
                best, most = (delimiter, index), len(known)
    return best


def _csv_rows(text: str, source: Source, headings: Mapping[str, str], required: Sequence[str]) -> Iterator[Row]:
    found = _find_header(text, headings, required)
    if found is None:
        raise NocrekError(f"{source}: no header row with the column(s) {', '.join(required)}")
    delimiter, header_index = found
    # Spaces after a closing quote would trip the strict reader, which is there to catch unclosed quotes.
    text = re.sub(r'" +(?=\r|\n|\Z)', '"', text)
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = [cell.strip() for cell in next(islice(rows, header_index, None))]
        width = max(index for index, cell in enumerate(header) if cell) + 1
        line = rows.line_num + 1
        for raw in rows:
            where, line = f"{source}, line {line}", rows.line_num + 1
            cells = [cell.strip() for cell in raw]
            if any(cells[width:]):
                raise NocrekError(f"{where}: more cells than headings; quote text that holds {delimiter!r}")
            if any(cells) and cells != header:
                yield Row(where, _collect(zip(header, cells, strict=False), headings))
    except csv.Error as error:
        raise NocrekError(f"{source}, line {line}: not valid CSV, check its quotes: {error}") from error
