"""The durable, versioned knowledge."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import torch

from nocrek.documents import check_version
from nocrek.errors import NocrekError
from nocrek.knowledge import keys, tables
from nocrek.knowledge.entry import MAX_PHOTOS, Entry, default_entries, identity, read_entries
from nocrek.storage import Location
from nocrek.vision.images import ImageSource, load_image, one_or_many
from nocrek.vision.siglip import Siglip

FORMAT_VERSION = 1
_VERSION_KEY = b"nocrek:format_version"
_PHOTO_SIDE = 768
_SCHEMA = pa.schema(
    [
        # With a primary key, Lance makes racing inserts of one name conflict, and retries the loser.
        pa.field("id", pa.string(), nullable=False, metadata={"lance-schema:unenforced-primary-key": "true"}),
        ("name", pa.string()),
        ("definition", pa.string()),
        ("plural", pa.string()),
        ("synonyms", pa.list_(pa.string())),
        ("photo_digests", pa.list_(pa.string())),
        ("photos", pa.list_(pa.large_binary())),
    ],
    metadata={_VERSION_KEY: str(FORMAT_VERSION)},
)


class KnowledgeStore:
    """A Lance table of entries on disk or S3. Each change is one atomic commit, and returns the new version."""

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        self._location = Location.parse(uri)
        if not tables.has_table(self._location):
            raise NocrekError(f"{self._location}: no knowledge store here; make one with `nocrek knowledge init`")
        metadata = self._open().schema.metadata or {}
        check_version(metadata.get(_VERSION_KEY, b"").decode() or None, FORMAT_VERSION, self._location)

    @classmethod
    def create(cls, uri: str | os.PathLike[str], *, empty: bool = False) -> "KnowledgeStore":
        """A new store, with the default vocabulary unless `empty`."""
        location = Location.parse(uri)
        if location.exists() and (not location.is_folder() or location.children()):
            found = "a knowledge store" if tables.has_table(location) else "other files"
            raise NocrekError(f"{location}: already holds {found}")
        location.check_writable()
        tables.write_table(location, _rows(() if empty else default_entries(), {}), "create")
        return cls(uri)

    @property
    def version(self) -> int:
        return int(self._open().version)

    def entries(self) -> list[Entry]:
        """All entries, in the order of their names."""
        return self._read(self._open())

    def add(
        self,
        name: str,
        *,
        definition: str = "",
        photos: Iterable[ImageSource] = (),
        plural: str = "",
        synonyms: Iterable[str] = (),
    ) -> int:
        """Add a word. For a name that is there, given fields replace the old ones and photos are added."""
        entry = Entry.checked(name, definition, plural, synonyms)
        sources = list(one_or_many(photos))
        if len(sources) > MAX_PHOTOS:
            raise NocrekError(f"{entry.name!r} would have more than {MAX_PHOTOS} photos")
        stored = {keys.digest(data): data for data in map(_for_keeping, sources)}
        return self._upsert([replace(entry, photos=tuple(stored))], stored)

    def import_file(self, path: str | os.PathLike[str]) -> int:
        """Add or update every row of a CSV or JSONL file, or none."""
        return self._upsert(read_entries(Location.parse(path)), {})

    def remove(self, *names: str) -> int:
        """Remove all of the names, or none if one is unknown."""
        table = self._open()
        present = {identity(entry.name) for entry in self._read(table)}
        if unknown := [name for name in names if identity(name) not in present]:
            raise NocrekError(f"{self._location}: has no entry named {unknown[0]!r}")
        if names:
            with tables.lance_errors(self._location):
                table.delete(tables.among("id", [identity(name) for name in names]))
        return int(table.version)

    def _open(self) -> Any:
        return tables.open_table(self._location)

    def _read(self, table: Any) -> list[Entry]:
        with tables.lance_errors(self._location):
            rows = table.to_table(columns=_SCHEMA.names[:-1]).sort_by("id").to_pylist()
        return [
            Entry(row["name"], row["definition"], row["plural"], tuple(row["synonyms"]), tuple(row["photo_digests"]))
            for row in rows
        ]

    def _read_photos(self, table: Any, entry: Entry) -> dict[str, bytes]:
        with tables.lance_errors(self._location):
            found = table.to_table(columns=["photos"], filter=tables.among("id", [identity(entry.name)]))
        return dict(zip(entry.photos, found["photos"][0].as_py(), strict=True))

    def _upsert(self, updates: Sequence[Entry], photos: dict[str, bytes]) -> int:
        table = self._open()
        present = {identity(entry.name): entry for entry in self._read(table)}
        merged = []
        for update in updates:
            old = present.get(identity(update.name))
            merged.append(update.over(old))
            if old and old.photos:
                photos |= self._read_photos(table, old)
        with tables.lance_errors(self._location):
            merge = table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
            merge.execute(_rows(merged, photos))
        return int(table.version)

    def _snapshot(self, encoder: Siglip, width: int) -> keys.Snapshot:
        """The latest entries with their vectors. Those that are computed here are cached beside the table."""
        table = self._open()
        entries = self._read(table)
        cache = self._location / "_keys" / keys.encoder_id(encoder.spec)
        vectors = keys.shipped_vectors(encoder.spec) | _read_cache(cache)
        fresh = keys.missing_vectors(entries, vectors, encoder, lambda entry: self._read_photos(table, entry))
        if fresh:
            columns = {"digest": list(fresh), "vector": [row.numpy().tobytes() for row in fresh.values()]}
            with suppress(NocrekError):  # A read-only store still works; its keys are computed each time.
                tables.write_table(cache, pa.table(columns), "append")
        return keys.make_snapshot(table.version, entries, vectors | fresh, width)


def _read_cache(cache: Location) -> keys.Vectors:
    if not tables.has_table(cache):
        return {}
    try:
        with tables.lance_errors(cache):
            rows = tables.open_table(cache).to_table().to_pylist()
    except NocrekError:
        return {}  # Another process is still creating it. Nothing here is the only copy.
    return {row["digest"]: torch.frombuffer(bytearray(row["vector"]), dtype=torch.float16) for row in rows}


def _for_keeping(source: ImageSource) -> bytes:
    """A small upright JPEG without the original's metadata, such as where it was taken."""
    image = load_image(source)
    image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    image.info.clear()
    data = io.BytesIO()
    image.save(data, "JPEG", quality=95, subsampling=0)
    return data.getvalue()


def _rows(entries: Sequence[Entry], photos: Mapping[str, bytes]) -> pa.Table:
    rows = [
        {
            "id": identity(entry.name),
            "name": entry.name,
            "definition": entry.definition,
            "plural": entry.plural,
            "synonyms": entry.synonyms,
            "photo_digests": entry.photos,
            "photos": [photos[key] for key in entry.photos],
        }
        for entry in entries
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)
