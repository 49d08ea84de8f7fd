"""The records of a library, kept in its work folder so that a run can be stopped at any moment.

Each batch of photos adds one Parquet file, and a later record of a photo replaces an earlier one.
A run that finishes joins all files into one.
"""

import re
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from nocrek.common import formats
from nocrek.common.storage import Location
from nocrek.library.record import Basis, Record

MENTION = pa.struct(
    {"name": pa.string(), "id": pa.string(), "start": pa.int32(), "end": pa.int32(), "confidence": pa.float64()}
)
_SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "stamp": pa.string(),
        "basis": pa.struct(
            {"model_id": pa.string(), "options": pa.string(), "store": pa.string(), "knowledge_version": pa.int64()}
        ),
        "sha256": pa.string(),
        "caption": pa.string(),
        "mentions": pa.list_(MENTION),
        "error": pa.string(),
        "features": pa.string(),
        "earlier": pa.list_(pa.string()),
    },
    metadata={"format_version": str(formats.LIBRARY_JOURNAL.version)},
)
# The last word says what wrote it: the end of a run, a run, or a run with --recaption.
_PART = re.compile(r"(\d{9})-[0-9a-f]{8}-(finished|caption|recaption)\.parquet")
_READERS = 16


class Journal:
    def __init__(self, work: Location, warn: Callable[[str], None]) -> None:
        self._folder = work / "journal"
        self._parts = [name for name in self._folder.children() if _PART.fullmatch(name)]
        self.records: dict[str, Record] = {}
        """By `Record.file`. Photos that have left the library keep theirs, in case they come back."""
        self.unfinished: set[str] = set()
        """The files that were done by a run that has not finished."""
        self.recaptioning = False
        """Whether that run was asked to caption everything again."""
        with ThreadPoolExecutor(_READERS) as pool:
            for name, table in zip(self._parts, pool.map(self._read, self._parts), strict=True):
                if table is None:
                    warn(f"{self._folder / name} is damaged, so its photos are captioned again")
                else:
                    self._note(name, list(_records_of(table)))

    def _read(self, name: str) -> pa.Table | None:
        data = (self._folder / name).read()
        with suppress(pa.ArrowException, OSError):
            table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read(use_threads=False)
            version = (table.schema.metadata or {}).get(b"format_version", b"").decode()
            formats.LIBRARY_JOURNAL.check(version or None, self._folder / name)
            return table
        return None

    def _note(self, name: str, records: Collection[Record]) -> None:
        self.records.update((record.file, record) for record in records)
        if name.endswith("-finished.parquet"):
            self.unfinished, self.recaptioning = set(), False
        else:
            self.unfinished.update(record.file for record in records)
            self.recaptioning |= name.endswith("-recaption.parquet")

    def _write(self, kind: str, records: Collection[Record]) -> None:
        number = int(self._parts[-1][:9]) + 1 if self._parts else 1
        name = f"{number:09d}-{uuid.uuid4().hex[:8]}-{kind}.parquet"
        columns = {item.name: [getattr(record, item.name) for record in records] for item in fields(Record)}
        columns["basis"] = [vars(basis) for basis in columns["basis"]]
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(columns, _SCHEMA), sink, write_page_checksum=True)
        (self._folder / name).write(sink.getvalue().to_pybytes())
        self._parts.append(name)
        self._note(name, records)

    def add(self, records: Collection[Record], recaptioning: bool) -> None:
        self._write("recaption" if recaptioning else "caption", records)

    def finish(self) -> None:
        """Mark the run as finished, and join its files into one."""
        if len(self._parts) > 1 or self.unfinished or self.recaptioning:
            self._write("finished", list(self.records.values()))
        with ThreadPoolExecutor(_READERS) as pool:
            list(pool.map(Location.delete, (self._folder / name for name in self._parts[:-1])))
        del self._parts[:-1]


def _records_of(table: pa.Table) -> Iterator[Record]:
    shared = cache(Basis)
    for batch in table.to_batches(4096):
        yield from (Record(**row | {"basis": shared(**row["basis"])}) for row in batch.to_pylist())
