"""A library's table of captions, as Parquet, CSV or JSONL."""

import codecs
import csv
import io
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nocrek.common.records import read_bytes
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.library.journal import MENTION
from nocrek.library.record import Record, as_text

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "sha256": pa.string(),
        "caption": pa.string(),
        "mentions": pa.list_(MENTION),
        "model_id": pa.string(),
        "knowledge_version": pa.int64(),
        "error": pa.string(),
    }
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Row = dict[str, Any]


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
        # A spreadsheet would take these for formulas. "./" in front leaves a path valid.
        for name, guard in (("path", "./"), ("caption", "'"), ("error", "'")):
            if (row[name] or "").lstrip(" ").startswith(_FORMULA_STARTS):
                row[name] = guard + row[name]
        writer.writerow((row | {"mentions": json.dumps(row["mentions"], ensure_ascii=False)}).values())
    return codecs.BOM_UTF8 + text.getvalue().encode()  # Excel takes a file without the mark for Windows-1252.


_WRITERS = {"parquet": _parquet, "csv": _csv, "jsonl": _jsonl}


def _suffix(target: Location) -> str:
    return target.name.lower().rpartition(".")[2]


def check_output(target: Location) -> None:
    """Refuse a place that the table can't be written to, or that holds a file of the user's."""
    if _suffix(target) not in _WRITERS:
        raise NocrekError(f"{target}: --output must end in .parquet, .csv or .jsonl")
    if target.is_folder():
        raise NocrekError(f"{target}: is a folder; --output must name a file")
    if target.exists() and _columns(target) not in ([], SCHEMA.names):
        raise NocrekError(f"{target}: is not a table that `nocrek caption` wrote; choose another --output, or move it")
    target.parent.check_writable()


def _columns(source: Location) -> list[str] | None:
    """Return a table's columns: none if the file is empty, and None if it is no table."""
    if not (data := read_bytes(source)):
        return []
    with suppress(pa.ArrowException, OSError, ValueError, TypeError):
        if _suffix(source) == "parquet":
            return list(pq.read_schema(pa.BufferReader(data)).names)
        first = io.BytesIO(data).readline().decode("utf-8-sig").strip()
        return first.split(",") if _suffix(source) == "csv" else list(json.loads(first)) or None
    return None


def write_output(target: Location, records: Iterable[tuple[str, Record]]) -> None:
    """Write (path, record) pairs, atomically."""
    rows = (
        {
            "path": as_text(path),
            "sha256": record.sha256,
            "caption": record.caption,
            "mentions": record.mentions,
            "model_id": record.basis.model_id,
            "knowledge_version": record.basis.knowledge_version,
            "error": record.error,
        }
        for path, record in records
    )
    target.write(_WRITERS[_suffix(target)](rows))
