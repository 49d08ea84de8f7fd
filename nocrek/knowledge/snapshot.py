"""Reads one version of a store: its entries and their photos."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nocrek.common import formats
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, NotFound, Unavailable
from nocrek.knowledge import tables
from nocrek.knowledge.entry import FIELDS, Entry, digest, identity

FORMAT, OLDEST, EPOCH = "nocrek:format_version", "nocrek:oldest", "nocrek:epoch"
"""Keys of the schema's metadata."""
PHOTO_FOLDER = "_photos"
KEY = "name_key"
SCHEMA = pa.schema(
    [
        pa.field(KEY, pa.string(), nullable=False),
        ("name", pa.string()),
        *((key, pa.string() if own.shape == "text" else pa.list_(pa.string())) for key, own in FIELDS.items()),
        ("files", pa.list_(pa.string())),  # One for each photo: EPOCH/DIGEST, under PHOTO_FOLDER.
    ],
    metadata={FORMAT: str(formats.KNOWLEDGE.version)},
)


class Snapshot:
    """One version. It never changes, but reading it fails once it has been pruned."""

    def __init__(self, location: Location, table: Any) -> None:
        self.location, self.table, self.version = location, table, int(table.version)
        metadata = {key.decode(): value.decode() for key, value in (table.schema.metadata or {}).items()}
        self.format = formats.KNOWLEDGE.check(metadata.get(FORMAT), location)
        self.oldest = int(metadata.get(OLDEST, 1))
        """The first version that has not been pruned."""
        self.epoch = int(metadata.get(EPOCH, 0))
        """The version that the last prune made."""

    @classmethod
    def latest(cls, location: Location) -> "Snapshot":
        return cls(location, tables.open_table(location))

    def at(self, version: int) -> "Snapshot":
        """Open this version or an earlier one."""
        present = f"it has {self.oldest} to {self.version}"
        if not 1 <= version <= self.version:
            raise NotFound(f"the knowledge has no version {version}; {present}")
        if version < self.oldest:
            raise NotFound(f"version {version} of the knowledge was pruned; {present}")
        with tables.lance_errors(self.location):
            return Snapshot(self.location, self.table.checkout_version(version))

    def __len__(self) -> int:
        return int(self.table.count_rows())

    def rows(self, names: Collection[str] | None = None) -> pa.Table:
        """The rows with these names, or all, in today's columns and in the order of their names."""
        inline = self.format == 1  # It kept the photos' bytes in the table.
        columns = [column for column in self.table.schema.names if not (inline and column == "photos")]
        keys = None if names is None else {identity(name) for name in names}
        with tables.lance_errors(self.location):
            rows = tables.select(self.table, columns, "id" if inline else KEY, keys)
        found = formats.KNOWLEDGE.migrate(dict(zip(rows.column_names, rows.columns, strict=True)), self.format)
        empty = {it.name: pa.nulls(len(rows), it.type) for it in SCHEMA if it.name not in found}
        return pa.table(found | empty).sort_by(KEY)

    def entries(self, names: Collection[str] | None = None) -> list[Entry]:
        """The entries with these names, or all, in the order of their names."""
        return as_entries(self.rows(names))

    @cached_property
    def files(self) -> dict[str, str]:
        """The file of every photo in this version, by digest."""
        if self.format == 1:
            return {}
        with tables.lance_errors(self.location):
            files = pc.list_flatten(self.table.to_table(columns=["files"])["files"]).to_pylist()
        return {file.partition("/")[2]: file for file in files}

    def photos(self, entry: Entry) -> dict[str, bytes]:
        """The bytes of an entry's examples and counter-examples, by digest."""
        if not entry.all_photos:
            return {}
        if self.format > 1:
            return {key: self._photo(key, entry) for key in entry.all_photos}
        with tables.lance_errors(self.location):
            (row,) = tables.select(self.table, ["photo_digests", "photos"], "id", [identity(entry.name)]).to_pylist()
        return dict(zip(row["photo_digests"], row["photos"], strict=True))

    def _photo(self, key: str, entry: Entry) -> bytes:
        file = self.location / PHOTO_FOLDER / self.files[key]
        try:
            data = file.read()
        except NocrekError as error:
            raise Unavailable(f"a photo of {entry.name!r} can't be read: {error}") from error
        if digest(data) != key:
            raise Unavailable(f"{file}: this photo of {entry.name!r} is damaged; add it again, or remove the entry")
        return data

    def with_photos(self) -> Iterator[tuple[Entry, Mapping[str, bytes]]]:
        """Every entry with its photos, which are read one entry at a time."""
        entries, _ = self.entries(), self.files  # Both now: a prune meanwhile deletes the table's files.
        return ((entry, self.photos(entry)) for entry in entries)

    def search(self, text: str, offset: int, limit: int) -> tuple[int, list[Entry]]:
        """Count the entries that hold the text, and return a page of them. Matches of the name come first."""
        rows = self.rows()
        if needle := identity(text):
            others = (rows["plural"], pc.binary_join(rows["synonyms"], "\n"), rows["id"], rows["kind"])
            tiers = [
                pc.equal(rows[KEY], needle),
                pc.match_substring(rows[KEY], needle),
                reduce(pc.or_kleene, (pc.match_substring(column, needle, ignore_case=True) for column in others)),
                pc.match_substring(rows["definition"], needle, ignore_case=True),
            ]
            tier = pc.case_when(pc.make_struct(*tiers), *range(len(tiers)))
            rows = rows.append_column("tier", tier).filter(pc.is_valid(tier)).sort_by("tier")  # The sort is stable.
        return len(rows), as_entries(rows.slice(min(offset, len(rows)), limit))


def as_entries(rows: pa.Table) -> list[Entry]:
    def column(key: str) -> list[Any]:
        values = rows[key].to_pylist()
        return [it or "" for it in values] if FIELDS[key].shape == "text" else [tuple(it or ()) for it in values]

    return list(map(Entry, rows["name"].to_pylist(), *map(column, FIELDS)))


def as_rows(entries: Collection[Entry], files: Mapping[str, str]) -> pa.Table:
    """Turn entries into rows. `files` gives the file of each photo, by digest."""
    rows = [
        vars(entry) | {KEY: identity(entry.name), "files": [files[key] for key in entry.all_photos]}
        for entry in entries
    ]
    return pa.Table.from_pylist(rows, SCHEMA)
