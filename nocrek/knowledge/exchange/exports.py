"""Writes entries as CSV, JSONL and ZIP files, which import as they were."""

import base64
import csv
import io
import json
import re
import tempfile
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from nocrek.common.rows import Row
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import FEATURE_MARK, PHOTO_FIELDS, Entry, describe

# What a spreadsheet would take for a formula, or would change as a number: 007, or a long barcode.
_NEEDS_MARK = re.compile(r"'*(?:[=+\-@＝＋－＠]|(?:0\d+|\d{12,})\Z)")


def as_jsonl(rows: Iterable[tuple[Entry, Mapping[str, bytes]]]) -> Iterator[bytes]:
    """Yield one line for each entry. Its photos are given by digest."""
    for entry, photos in rows:
        encoded = {
            spec.base64_key: [base64.b64encode(photos[photo]).decode() for photo in getattr(entry, key)]
            for key, spec in PHOTO_FIELDS.items()
            if getattr(entry, key)
        }
        yield json.dumps(describe(entry) | encoded, ensure_ascii=False).encode() + b"\n"


def as_csv(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Yield a header and one line for each entry, without photos."""
    return _table(describe(Entry("")), map(describe, entries))


def as_zip(rows: Iterable[tuple[Entry, Mapping[str, bytes]]]) -> Iterator[bytes]:
    """Yield an archive of words.csv and the photos that it names, in a folder for each entry."""
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as archive:
            described = []
            for entry, photos in rows:
                folder = re.sub(r"[^\w-]+", "_", entry.name)[:50].strip("_")
                paths: dict[str, list[str]] = {key: [] for key in PHOTO_FIELDS}
                for key in PHOTO_FIELDS:
                    for photo in getattr(entry, key):
                        suffix = "feature" if photos[photo].startswith(FEATURE_MARK) else "jpg"
                        paths[key].append(f"{key}/{folder}/{photo}.{suffix}")
                        if paths[key][-1] not in archive.NameToInfo:
                            archive.writestr(paths[key][-1], photos[photo])
                described.append(describe(entry) | paths)
            archive.writestr("words.csv", b"".join(_table([*describe(Entry("")), *PHOTO_FIELDS], described)))
        file.seek(0)
        yield from iter(lambda: file.read(1 << 20), b"")


def _table(headings: Iterable[str], rows: Iterable[Mapping[str, object]]) -> Iterator[bytes]:
    """Yield the lines of a CSV file in which a spreadsheet leaves every cell as text."""
    yield "\ufeff".encode() + _csv_line(headings)  # Excel takes a file without the mark for Windows-1252.
    for row in rows:
        yield _csv_line("'" + cell if _NEEDS_MARK.match(cell) else cell for cell in map(_cell, row.values()))


def _cell(value: object) -> str:
    if not isinstance(value, list | tuple):
        return str(value)
    plain = not any(re.search(r"[|;,\[({]", item) for item in value)
    return "|".join(value) if plain else json.dumps(value, ensure_ascii=False)


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode()


def unescaped(row: Row) -> Row:
    """Undo what `as_csv` did to a row. Only its rows have a photo_count that is text."""
    if not isinstance(row.values.get("photo_count"), str):
        return row
    values = {
        column: cell[1:] if isinstance(cell, str) and cell.startswith("'") and _NEEDS_MARK.match(cell) else cell
        for column, cell in row.values.items()
    }
    return replace(row, values=values)


def save(lines: Iterable[bytes], file: Location) -> None:
    """Write an export line by line. The file gets its name only once it is whole."""
    partial = file.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with file.naming_errors():
            if not file.on_s3:
                file.filesystem.create_dir(file.parent.path)
            with file.filesystem.open_output_stream(partial.path, compression=None, buffer_size=1 << 20) as stream:
                for line in lines:
                    stream.write(line)
            file.filesystem.move(partial.path, file.path)
    except BaseException:
        with suppress(NocrekError):
            partial.delete()
        raise
