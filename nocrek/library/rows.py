"""The rows of a table from one run to the next: which stay, which go, and which names they gain and lose."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from nocrek.library.listing import LibraryListing
from nocrek.library.record import Basis, Record, as_text
from nocrek.photos.files import PhotoFile


class Rows:
    """Starts from the journal's records and the table that the last run left."""

    def __init__(self, records: Mapping[str, Record], table: pa.Table, listing: LibraryListing) -> None:
        self.records = _with_paths(records, table, listing)
        """By `Record.file`, also of the photos that have no row."""
        self._listing = listing
        self._by_content = {record.content: record for record in self.records.values() if record.sha256}

    def add(self, record: Record, photo: PhotoFile, is_resumed: bool) -> Record:
        """Put in a worker's record, with what the photo was called before. Returns that record."""
        old, before = self.records.get(record.file), None
        olds = filter(None, (old, self._by_content.get(record.content)))
        earlier = dict.fromkeys(text for other in olds for text in (*other.earlier, other.caption) if text)
        if old and old.caption is not None and old.content == record.content and not record.error:
            before = old.names_before if is_resumed else old.names
        return self._place(replace(record, earlier=list(earlier), names_before=before), photo)

    def _place(self, record: Record, photo: PhotoFile) -> Record:
        file = as_text(photo.location)
        mount = "" if photo.location.on_s3 else self._listing.mount_of(Path(photo.location.path).parent)
        self.records[file] = replace(record, file=file, stamp=photo.stamp, path=as_text(photo.path), mount=mount)
        return self.records[file]

    def listed(self, photos: Mapping[str, PhotoFile]) -> list[Record]:
        """Return the rows of the run's photos. The RAW file of a pair gets its photo's caption."""
        rows = {}
        for file, photo in photos.items():
            rows[file] = self._place(self.records[file], photo)
            for raw in photo.raws:
                record = self._place(replace(rows[file], sha256=None, features="", looks=""), raw)
                rows[record.file] = record
        return list(rows.values())

    def others(self, listed: Collection[Record], done: Collection[str]) -> tuple[list[Record], int]:
        """Return the other rows that stay, and the number of those that go.

        A row goes if its photo is gone from a folder that was read, or has moved to one of the files just `done`.
        """
        files, paths = {record.file for record in listed}, {record.path: record for record in listed}
        arrived = {_identity(record) for record in listed if record.file in done and record.names_before is None}
        others = [record for file, record in self.records.items() if record.path and file not in files]
        for record in others:
            has_moved = (record.path in paths or _identity(record) in arrived) and _is_deleted(record.file)
            is_copy = record.path in paths and paths[record.path].sha256 == record.sha256  # Its row is the copy's now.
            if is_copy or self._listing.is_gone(record) or (has_moved and not self._listing.is_unmounted(record)):
                self.records[record.file] = replace(record, path=None)
            elif record.path in paths:  # From another folder, the same relative path is another file.
                self.records[record.file] = replace(record, path=record.file)
        kept = [self.records[record.file] for record in others if self.records[record.file].path]
        return kept, sum(record.path not in paths and not self.records[record.file].path for record in others)


def name_changes(records: Iterable[Record]) -> dict[str, dict[str, list[str]]]:
    """For each name, the paths that "gained" and "lost" it when they were last captioned."""
    changes = defaultdict[str, dict[str, list[str]]](lambda: {"gained": [], "lost": []})
    for record in records:
        for name in () if record.names_before is None else {*record.names} ^ {*record.names_before}:
            changes[name]["gained" if name in record.names else "lost"].append(record.path or record.file)
    return dict(sorted(changes.items()))


def _with_paths(records: Mapping[str, Record], table: pa.Table, listing: LibraryListing) -> dict[str, Record]:
    """Give each record the path that it has in the table, or none. A row that the journal lacks becomes a record."""
    paths = table["path"].to_pylist()
    present = set(paths)
    joined = {file: old if old.path in present else replace(old, path=None) for file, old in records.items()}
    known = {record.path for record in joined.values()}
    pathless = {_identity(record): file for file, record in joined.items() if not record.path}
    for row in table.filter(pa.array([bool(path) and path not in known for path in paths], pa.bool_())).to_pylist():
        basis = Basis(row.pop("model_id"), knowledge_version=row.pop("knowledge_version"))
        record = Record(listing.address_of(row["path"]), basis=basis, **row)
        file = record.file if record.file in joined else pathless.pop(_identity(record), record.file)
        joined[file] = replace(joined.get(file, record), path=row["path"])
    return joined


def _identity(record: Record) -> tuple[str | None, str]:
    return record.sha256, posixpath.basename(record.file)


def _is_deleted(file: str) -> bool:
    try:
        os.lstat(file)
    except OSError as error:
        return isinstance(error, FileNotFoundError) and not file.startswith("s3://")
    return False
