"""The files in which a store caches the vectors of one encoder.

A file never changes, and is named by the digest of its content, so damage shows. Nothing here is the only copy:
a file that is lost or damaged only costs the time to compute its vectors again.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge import tables
from nocrek.knowledge.entry import Entry, digest

KEY_FOLDER = "_keys"
_SUFFIX = ".arrow"
_SMALL_BYTES = 1 << 19
_MAX_SMALL_FILES = 16
_TRIES = 5  # Another process may merge files between their listing and their reading.
_SCHEMA = pa.schema([("key", pa.string()), ("source", pa.string()), ("vector", pa.binary())])


class KeyRow(NamedTuple):
    key: str
    source: str
    """One of `sources_of` an entry. A prune keeps the row as long as some entry has that source."""
    vector: bytes


def sources_of(entry: Entry) -> set[str]:
    """The digests of everything in an entry that a vector can be computed from."""
    return {*map(digest, (entry.name, entry.definition, entry.kind)), *entry.all_photos}


class KeyFiles:
    def __init__(self, store: Location, encoder_id: str) -> None:
        self._store, self._folder = store, store / KEY_FOLDER / encoder_id
        self._keys_in: dict[str, frozenset[str]] = {}

    def read(self, keys: Collection[str]) -> dict[str, bytes]:
        """Return the vectors of those keys that are cached."""
        found: dict[str, bytes] = {}
        wanted = frozenset(keys)
        for _ in range(_TRIES if wanted else 0):
            with suppress(NocrekError):
                self._read_into(found, wanted.difference(found))
                break
        return found

    def _read_into(self, found: dict[str, bytes], wanted: frozenset[str]) -> None:
        listed, known = self._sizes(), self._keys_in
        self._keys_in = index = {name: known[name] for name in listed if name in known}

        def read_file(name: str) -> None:
            rows = self._load(name).select(["key", "vector"]).to_pydict()
            index[name] = frozenset(rows["key"])
            found.update(pair for pair in zip(rows["key"], rows["vector"], strict=True) if pair[0] in wanted)

        tables.in_parallel(read_file, [name for name in listed if name not in index or wanted & index[name]])

    def write(self, rows: Sequence[KeyRow]) -> None:
        with suppress(NocrekError):
            if rows and tables.has_table(self._store):  # A deleted store's folder must not come back.
                table = pa.table([list(column) for column in zip(*rows, strict=True)], _SCHEMA)
                self._save(table)
                small = [name for name, size in self._sizes().items() if size < _SMALL_BYTES]
                if len(small) > _MAX_SMALL_FILES:
                    self._replace(small, pa.concat_tables(map(self._load, small)))

    def prune(self, sources: Collection[str]) -> None:
        """Delete the vectors of all other sources, and whatever else lies in the folder."""
        wanted = pa.array(list(sources), pa.string())
        done: set[str] = set()
        for _ in range(_TRIES):
            try:
                for name in self._sizes().keys() - done:
                    rows = self._load(name)
                    kept = rows.filter(pc.is_in(rows["source"], wanted))
                    done |= self._replace([name], kept) if len(kept) < len(rows) else {name}
                break
            except NocrekError as error:
                failure = error
        else:
            raise failure
        for name in self._folder.children():
            if not name.endswith(_SUFFIX):
                leftover = self._folder / name
                leftover.delete_folder() if leftover.is_folder() else leftover.delete()

    def _sizes(self) -> dict[str, int]:
        return {name: info.size for name, info in self._folder.files().items() if name.endswith(_SUFFIX)}

    def _load(self, name: str) -> pa.Table:
        """Read a file. A damaged one is deleted, and counts as empty."""
        data = (self._folder / name).read()
        if digest(data) + _SUFFIX == name:
            return feather.read_table(pa.BufferReader(data), use_threads=False)
        with suppress(NocrekError):
            (self._folder / name).delete()
        return _SCHEMA.empty_table()

    def _save(self, rows: pa.Table) -> set[str]:
        """Write rows to files of about twice the size that counts as small. Returns their names."""
        names, step = set(), max(1, len(rows) // max(1, rows.nbytes // (2 * _SMALL_BYTES)))
        for start in range(0, len(rows), step):
            sink = pa.BufferOutputStream()
            feather.write_feather(rows.slice(start, step).combine_chunks(), sink, compression="uncompressed")
            data = sink.getvalue().to_pybytes()
            names.add(name := digest(data) + _SUFFIX)
            (self._folder / name).write(data)
        return names

    def _replace(self, names: Iterable[str], rows: pa.Table) -> set[str]:
        """Save each key of the rows once, then delete the named files. Returns the new names."""
        places = {pair: place for place, pair in enumerate(zip(*rows.select([0, 1]).to_pydict().values(), strict=True))}
        saved = self._save(rows.take(pa.array(sorted(places.values()), pa.int64())))
        for name in set(names) - saved:
            (self._folder / name).delete()
        return saved
