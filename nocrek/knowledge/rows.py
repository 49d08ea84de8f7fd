"""Entries as the rows of one version of a Lance table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nocrek.common import formats
from nocrek.knowledge import tables
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, identity

VERSION_KEY = b"nocrek:format_version"
ATTRIBUTION = pa.field("attribution", pa.string())
"""Optional: a store without it gets it when it is first needed."""
_SCHEMA = pa.schema(
    [
        # With a primary key, Lance makes racing inserts of one name conflict.
        pa.field("id", pa.string(), nullable=False, metadata={"lance-schema:unenforced-primary-key": "true"}),
        ("name", pa.string()),
        ("definition", pa.string()),
        ("plural", pa.string()),
        ("synonyms", pa.list_(pa.string())),
        ("photo_digests", pa.list_(pa.string())),
        ("photos", pa.list_(pa.large_binary())),
        ATTRIBUTION,
    ],
    metadata={VERSION_KEY: str(formats.KNOWLEDGE.version)},
)
_MAX_FRAGMENTS = 32
_MAX_REWRITTEN_BYTES = 8 << 20


def as_rows(entries: Sequence[Entry], photos: Mapping[str, bytes]) -> pa.Table:
    rows = [
        vars(entry)
        | {"id": identity(entry.name), "photo_digests": entry.photos, "photos": [photos[key] for key in entry.photos]}
        for entry in entries
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _entry(row: Mapping[str, Any]) -> Entry:
    lists = tuple(row["synonyms"]), tuple(row["photo_digests"])
    return Entry(row["name"], row["definition"], row["plural"], *lists, row.get("attribution") or "")


def _without_photos(table: Any, names: Collection[str] | None = None) -> pa.Table:
    columns = [column for column in table.schema.names if column != "photos"]
    ids = None if names is None else {identity(name) for name in names}
    return tables.select(table, columns, "id", ids).sort_by("id")


def read(table: Any, names: Collection[str] | None = None) -> list[Entry]:
    """The entries with these names, or all, in the order of their names."""
    return [_entry(row) for row in _without_photos(table, names).to_pylist()]


def read_photos(table: Any, names: Collection[str]) -> dict[str, bytes]:
    """By digest."""
    rows = tables.select(table, ["photo_digests", "photos"], "id", {identity(name) for name in names}).to_pylist()
    return {key: data for row in rows for key, data in zip(row["photo_digests"], row["photos"], strict=True)}


def with_photos(table: Any) -> Iterator[tuple[Entry, list[bytes]]]:
    """Every entry, with no more than one's photos in memory."""
    for entry in read(table):
        yield entry, list(read_photos(table, [entry.name]).values()) if entry.photos else []


def search(table: Any, text: str, offset: int, limit: int) -> tuple[int, list[Entry]]:
    """How many entries hold the text, and a page of them: by name, then by synonym or plural, then by definition."""
    rows = _without_photos(table)
    if needle := identity(text):
        others = (rows["plural"], pc.binary_join(rows["synonyms"], "\n"))
        tiers = [
            pc.equal(rows["id"], needle),
            pc.match_substring(rows["id"], needle),
            reduce(pc.or_, (pc.match_substring(column, needle, ignore_case=True) for column in others)),
            pc.match_substring(rows["definition"], needle, ignore_case=True),
        ]
        tier = pc.case_when(pc.make_struct(*tiers), *range(len(tiers)))
        rows = rows.append_column("tier", tier).filter(pc.is_valid(tier)).sort_by("tier")  # The sort is stable.
    return len(rows), [_entry(row) for row in rows.slice(min(offset, len(rows)), limit).to_pylist()]


def upsert(table: Any, edits: Sequence[Edit]) -> Any:
    """The transaction that applies the edits."""
    present = {identity(entry.name): entry for entry in read(table, [edit.entry.name for edit in edits])}
    photos = read_photos(table, [entry.name for entry in present.values() if entry.photos])
    photos |= {key: data for edit in edits for key, data in edit.photos.items()}
    rows = as_rows([edit.applied_to(present.get(identity(edit.entry.name))) for edit in edits], photos)
    rows = rows.select(table.schema.names)
    for scattered in _scattered(table):
        kept = scattered.filter(pc.invert(pc.is_in(scattered["id"], rows["id"].combine_chunks())))
        rows = pa.concat_tables([rows, kept.cast(rows.schema)])
    merge = table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
    return merge.execute_uncommitted(rows)[0]


def delete(table: Any, names: Collection[str]) -> Any:
    """The transaction that removes the names."""
    ids = pa.table({"id": sorted({identity(name) for name in names})}, pa.schema([_SCHEMA.field("id")]))
    return table.merge_insert("id").when_matched_delete().execute_uncommitted(ids)[0]


def _scattered(table: Any) -> Iterator[pa.Table]:
    """The rows of the smallest files, once there are many.

    Each write adds a file that every read must open. Writing these rows again gathers them within the same
    commit, where Lance's own compaction would add versions to the history.
    """
    fragments = table.get_fragments()
    if len(fragments) > _MAX_FRAGMENTS:
        sizes = [sum(file.file_size_bytes or 0 for file in fragment.metadata.files) for fragment in fragments]
        budget = _MAX_REWRITTEN_BYTES
        for place in sorted(range(len(sizes)), key=sizes.__getitem__)[: len(sizes) - _MAX_FRAGMENTS // 2]:
            if (budget := budget - sizes[place]) >= 0:
                yield fragments[place].to_table()
