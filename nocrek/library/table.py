"""A library's table of captions, as Parquet, CSV or JSONL."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from nocrek.common.records import Upload, read_text
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason
from nocrek.library.record import Record

_NAMED = {"name": pa.string(), "id": pa.string()}
_FOUND = _NAMED | {"kind": pa.string(), "confidence": pa.float64()}
_BOX = {"box": pa.list_(pa.float64())}
_SAID = _NAMED | {"start": pa.int32(), "end": pa.int32(), "confidence": pa.float64()}
LISTS = {
    "mentions": pa.list_(pa.struct(_SAID | _BOX)),
    "detections": pa.list_(pa.struct(_FOUND | _BOX)),
    "candidates": pa.list_(pa.struct(_FOUND | _BOX)),
    "keywords": pa.list_(pa.string()),
}
_FIRST_COLUMNS = {
    "path": pa.string(),
    "sha256": pa.string(),
    "caption": pa.string(),
    "mentions": LISTS["mentions"],
    "model_id": pa.string(),
    "knowledge_version": pa.int64(),
    "error": pa.string(),
}
"""Those of every release's tables."""
SCHEMA = pa.schema(_FIRST_COLUMNS | LISTS)
# A spreadsheet would take such a cell for a formula. "./" in front leaves a path valid.
_FORMULA = re.compile(r" *[=+\-@\t\r]")
_GUARDS = {"path": "./", "caption": "'", "error": "'"}

Row = dict[str, Any]


def work_folder(table: Location) -> Location:
    """Where a table's journal and features are kept."""
    return table.parent / f"{table.name}.nocrek"


def _suffix(table: Location) -> str:
    if (suffix := table.name.lower().rpartition(".")[2]) not in ("parquet", "csv", "jsonl"):
        raise NocrekError(f"{table}: a table's name must end in .parquet, .csv or .jsonl")
    return suffix


def _parquet(rows: Iterable[Row]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(list(rows), SCHEMA), sink)
    return bytes(sink.getvalue())


def _jsonl(rows: Iterable[Row]) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def _csv(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(SCHEMA.names)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        row |= {name: guard + row[name] for name, guard in _GUARDS.items() if _FORMULA.match(row[name] or "")}
        writer.writerow((row | {name: json.dumps(row[name], ensure_ascii=False) for name in LISTS}).values())
    return codecs.BOM_UTF8 + text.getvalue().encode()  # Excel takes a file without the mark for Windows-1252.


def write_table(target: Location, records: Iterable[Record], with_captions: bool = True) -> None:
    rows: Iterable[Row] = (
        {name: getattr(record if hasattr(record, name) else record.basis, name) for name in SCHEMA.names}
        | ({} if with_captions else {"caption": None, "mentions": []})
        for record in records
    )
    target.write({"parquet": _parquet, "csv": _csv, "jsonl": _jsonl}[_suffix(target)](rows))


def _read_csv(text: str) -> pa.Table:
    header, *rows = filter(None, csv.reader(io.StringIO(text, newline="")))
    columns: dict[str, Any] = {}
    for name, *cells in zip(header, *rows, strict=True):
        if name in LISTS or name == "knowledge_version":
            columns[name] = pa.array(json.loads(f"[{','.join(cells)}]"), SCHEMA.field(name).type)
        else:
            guard = re.compile(f"^{re.escape(_GUARDS.get(name, ''))}(?={_FORMULA.pattern})")
            columns[name] = [guard.sub("", cell) or None for cell in cells]
    return pa.table(columns)


def _parse(data: bytes, suffix: str) -> pa.Table:
    if suffix == "csv":
        return _read_csv(read_text(Upload("the table", data)))  # A spreadsheet may have saved it since.
    if suffix == "jsonl":
        table = pyarrow.json.read_json(pa.BufferReader(data), parse_options=pyarrow.json.ParseOptions(SCHEMA))
        return table.select(list(json.loads(io.BytesIO(data).readline())))
    return pq.ParquetFile(pa.BufferReader(data)).read()


def read_table(source: Location) -> pa.Table:
    """Read a table that this or an earlier release wrote. Any other file is refused, unless it is empty."""
    suffix, data = _suffix(source), source.read()
    try:
        table = _parse(data, suffix) if data else SCHEMA.empty_table()
        if table.column_names not in (SCHEMA.names, list(_FIRST_COLUMNS)):
            raise ValueError("it has other columns")
        for name in SCHEMA.names[table.num_columns :]:
            table = table.append_column(name, pa.repeat(pa.scalar([], LISTS[name]), len(table)))
        return table.cast(SCHEMA)
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError, csv.Error) as error:
        raise NocrekError(f"{source}: is not a table that `nocrek caption` wrote ({reason(error)})") from error


def existing_table(target: Location) -> pa.Table:
    """Return the rows that a run starts from. Refuses a place that can't be written, or holds a file of the user's."""
    _suffix(target)
    if target.is_folder():
        raise NocrekError(f"{target}: is a folder; --output must name a file")
    try:
        table = read_table(target) if target.exists() else SCHEMA.empty_table()
    except NocrekError as error:
        raise NocrekError(f"{error}; choose another --output, or move it") from error
    target.parent.check_writable()
    return table
