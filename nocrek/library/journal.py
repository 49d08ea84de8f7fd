"""The records of a library, kept in its work folder so that a run can be stopped at any moment.

Each batch of photos adds one Parquet file, and a later record of a photo replaces an earlier one.
A run that finishes joins all files into one.
"""

import re
import zlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from nocrek.common import formats
from nocrek.common.storage import Location
from nocrek.library.record import Basis, Record
from nocrek.library.table import LISTS

_BASIS = {item.name: pa.int64() if item.type is int else pa.string() for item in fields(Basis)}
_SCHEMA = pa.schema(
    dict.fromkeys(("file", "stamp", "path", "mount", "sha256", "caption", "error", "features", "looks"), pa.string())
    | dict.fromkeys(("earlier", "names_before"), pa.list_(pa.string()))
    | {"basis": pa.struct(_BASIS), "orientation": pa.int8()}
    | LISTS,
    metadata={"format_version": str(formats.LIBRARY_JOURNAL.version)},
)
# A number, the file's CRC-32 (in format 1, random digits), and whether a run has finished with it.
_PART = re.compile(r"(\d{9})-[0-9a-f]{8}-(finished|caption|recaption)\.parquet")
_READERS = 16


def addresses(work: Location) -> dict[str, str]:
    """Return the full address of each path in the table, without the cost of whole records."""
    found: dict[str, str] = {}
    for name in filter(_PART.fullmatch, (work / "journal").children()):
        with suppress(pa.ArrowException, OSError, KeyError):  # It is damaged, or in format 1, which has no paths.
            table = pq.ParquetFile(pa.BufferReader((work / "journal" / name).read())).read(["path", "file"])
            found.update(zip(table["path"].to_pylist(), table["file"].to_pylist(), strict=True))
    return found


class Journal:
    def __init__(self, work: Location, warn: Callable[[str], None]) -> None:
        self._folder = work / "journal"
        self._parts = [name for name in self._folder.children() if _PART.fullmatch(name)]
        self.records: dict[str, Record] = {}
        """By `Record.file`."""
        self.unfinished: set[str] = set()
        """The files that were done by a run that has not finished."""
        with ThreadPoolExecutor(_READERS) as pool:
            for name, records in zip(self._parts, pool.map(self._read, self._parts), strict=True):
                if records is None:
                    warn(f"{self._folder / name} is damaged, so its photos are captioned again")
                else:
                    self._note(name, records)

    def _read(self, name: str) -> list[Record] | None:
        data, stored_as, shared = (self._folder / name).read(), formats.LIBRARY_JOURNAL, cache(Basis)
        with suppress(pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read(use_threads=False)
            found = (table.schema.metadata or {})[b"format_version"].decode()
            if name.split("-")[1] != f"{zlib.crc32(data):08x}" and (found != "1" or "path" in table.column_names):
                return None
            version = stored_as.check(found, self._folder / name)
            rows = (stored_as.migrate(row, version) for batch in table.to_batches(4096) for row in batch.to_pylist())
            return [Record(basis=shared(**row.pop("basis")), **row) for row in rows]
        return None

    def _note(self, name: str, records: Collection[Record]) -> None:
        self.records.update((record.file, record) for record in records)
        if name.endswith("-finished.parquet"):
            self.unfinished = set()
        else:
            self.unfinished.update(record.file for record in records)

    def _write(self, kind: str, records: Collection[Record]) -> None:
        number = int(self._parts[-1][:9]) + 1 if self._parts else 1
        columns = {item.name: [getattr(record, item.name) for record in records] for item in fields(Record)}
        columns["basis"] = [vars(basis) for basis in columns["basis"]]
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, _SCHEMA), sink)
        data = sink.getvalue().to_pybytes()
        name = f"{number:09d}-{zlib.crc32(data):08x}-{kind}.parquet"
        (self._folder / name).write(data)
        self._parts.append(name)
        self._note(name, records)

    def add(self, records: Collection[Record]) -> None:
        self._write("caption", records)

    def finish(self, changed: Collection[Record]) -> None:
        """Add the last records, mark the run as finished, and join its files into one."""
        if changed or len(self._parts) > 1 or self.unfinished:
            self._write("finished", list((self.records | {record.file: record for record in changed}).values()))
        with ThreadPoolExecutor(_READERS) as pool:
            list(pool.map(Location.delete, (self._folder / name for name in self._parts[:-1])))
        del self._parts[:-1]
