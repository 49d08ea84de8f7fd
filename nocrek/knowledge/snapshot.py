"""Reads one version of a store: its entries and their photos."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nocrek.common import formats
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, NotFound, Unavailable
from nocrek.knowledge import head, tables
from nocrek.knowledge.entry import FIELDS, Entry, built_in_entry, digest, folded, identity, is_namesake

FORMAT, OLDEST, EPOCH = "nocrek:format_version", "nocrek:oldest", "nocrek:epoch"
"""Keys of the schema's metadata."""
PHOTO_FOLDER = "_photos"
_NAMESAKES_SINCE = 3  # format
KEY = "name_key"
"""The folded name. A built-in word shares it with its namesake."""
SCHEMA = pa.schema(
    [
        pa.field(KEY, pa.string(), nullable=False),
        ("name", pa.string()),
        *((key, pa.string() if spec.shape == "text" else pa.list_(pa.string())) for key, spec in FIELDS.items()),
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
        self.covered: Snapshot | None = None
        """If this version was copied over a store with higher version numbers: that store's last version."""

    @classmethod
    def latest(cls, location: Location) -> "Snapshot":
        newest = cls(location, tables.open_table(location))
        if (copied := head.copied_version(location, newest.table)) is not None:
            snapshot = cls(location, copied)
            snapshot.covered = newest
            return snapshot
        return newest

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
        return len(self.rows()) if self.format < _NAMESAKES_SINCE else int(self.table.count_rows())

    def rows(self, names: Collection[str] | None = None) -> pa.Table:
        """The rows with these names in any case, or all, in today's columns and in the order of their names."""
        inline = self.format == 1  # It kept the photos' bytes in the table.
        columns = [column for column in self.table.schema.names if not (inline and column == "photos")]
        keys = None if names is None else set(map(folded, names))
        with tables.lance_errors(self.location):
            rows = tables.select(self.table, columns, "id" if inline else KEY, keys)
        found = formats.KNOWLEDGE.migrate(dict(zip(rows.column_names, rows.columns, strict=True)), self.format)
        rows = pa.table({key: found.get(key, pa.nulls(len(rows), SCHEMA.field(key).type)) for key in SCHEMA.names})
        rows = _with_words_restored(rows) if self.format < _NAMESAKES_SINCE else rows
        return rows.sort_by([(KEY, "ascending"), ("name", "descending")])

    def entries(self, names: Collection[str] | None = None) -> list[Entry]:
        """The entries with these names, or all, in the order of their names."""
        entries, wanted = as_entries(self.rows(names)), set(map(identity, names or ()))
        return entries if names is None else [entry for entry in entries if identity(entry.name) in wanted]

    def find(self, names: Collection[str]) -> dict[str, Entry | None]:
        """Look up names that a user typed. "Bear" finds "bear", or the reverse, where only one of them exists."""
        entries = as_entries(self.rows(names))
        loosely, exactly = ({key(entry.name): entry for entry in entries} for key in (folded, identity))
        return {name: exactly.get(identity(name)) or loosely.get(folded(name)) for name in names}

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
            (row,) = tables.select(self.table, ["photo_digests", "photos"], "id", [folded(entry.name)]).to_pylist()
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
        """Count the entries that `matching` finds, and return a page of them."""
        rows = matching(self.rows(), text)
        return len(rows), as_entries(rows.slice(min(offset, len(rows)), limit))


def matching(rows: pa.Table, text: str) -> pa.Table:
    """The rows that hold every word of the text, whatever the order, case and accents. Matches of the name lead."""

    def plain(*columns: Any) -> Any:
        joined = pc.binary_join_element_wise(*columns, " ", null_handling="replace")
        return pc.utf8_lower(pc.replace_substring_regex(pc.utf8_normalize(joined, "NFKD"), r"\p{Mn}+", ""))

    if not (words := plain(pa.array([text.encode(errors="replace").decode()]))[0].as_py().split()):
        return rows
    name = plain(rows["name"])
    labels = plain(rows[KEY], name, rows["plural"], pc.binary_join(rows["synonyms"], " "), rows["id"], rows["kind"])
    places = name, labels, plain(labels, rows["definition"])
    tiers = [pc.equal(name, " ".join(words))]
    tiers += [reduce(pc.and_, (pc.match_substring(place, word) for word in set(words))) for place in places]
    tier = pc.case_when(pc.make_struct(*tiers), *range(len(tiers)))
    return rows.append_column("tier", tier).filter(pc.is_valid(tier)).sort_by("tier")  # The sort is stable.


def _with_words_restored(rows: pa.Table) -> pa.Table:
    """Split the rows in which an earlier format merged a name into a built-in word, as "Bear" into "bear"."""
    namesakes = rows.filter(pa.array(map(is_namesake, rows["name"].to_pylist()), pa.bool_()))
    files = {file.partition("/")[2]: file for file in pc.list_flatten(namesakes["files"]).to_pylist()}
    split: list[Entry] = []
    for entry in as_entries(namesakes):
        if entry.definition == (word := built_in_entry(folded(entry.name))).definition:
            synonyms = () if entry.synonyms == word.synonyms else entry.synonyms
            split += [word, replace(entry, definition="", synonyms=synonyms)]
            rows = rows.filter(pc.not_equal(rows["name"], entry.name))
    # Format 1 has no photo files.
    restored = as_rows(split, {key: files.get(key, "") for entry in split for key in entry.all_photos})
    return pa.concat_tables([rows, restored.cast(rows.schema)])


def as_entries(rows: pa.Table) -> list[Entry]:
    def column(key: str) -> list[Any]:
        values = rows[key].to_pylist()
        return [v or "" for v in values] if FIELDS[key].shape == "text" else [tuple(v or ()) for v in values]

    return list(map(Entry, rows["name"].to_pylist(), *map(column, FIELDS)))


def as_rows(entries: Collection[Entry], files: Mapping[str, str]) -> pa.Table:
    """Turn entries into rows. `files` gives the file of each photo, by digest."""
    rows = [
        vars(entry) | {KEY: folded(entry.name), "files": [files[key] for key in entry.all_photos]} for entry in entries
    ]
    return pa.Table.from_pylist(rows, SCHEMA)
