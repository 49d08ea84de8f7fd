"""Turns changes into Lance transactions, and writes the photo files that they refer to.

Any two transactions from one version conflict, so each version is made from the one just before it.

A photo is stored once, as _photos/EPOCH/DIGEST. A prune starts an epoch and deletes only from earlier ones,
so it never deletes a file that a racing writer is about to use.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nocrek.common import formats
from nocrek.errors import NocrekError, Unavailable
from nocrek.knowledge import tables
from nocrek.knowledge.differences import Difference
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.snapshot import EPOCH, OLDEST, PHOTO_FOLDER, SCHEMA, Snapshot, as_rows

_MAX_FRAGMENTS = 16
_MAX_REWRITTEN_BYTES = 1 << 20


class NewPhotos:
    """The photos of some edits. They are written once, however often the commit is tried."""

    def __init__(self, edits: Iterable[Edit]) -> None:
        self._holders = {key: edit.photos for edit in edits for key in edit.entry.all_photos}
        self._written: set[tuple[int, str]] = set()

    def write(self, base: Snapshot) -> dict[str, str]:
        """Write the photos, and return their files by digest. Writing one that is there mends a damaged file."""
        files = {key: base.files.get(key, f"{base.epoch}/{key}") for key in self._holders}
        wanted = [key for key in files if (base.epoch, files[key]) not in self._written]
        tables.in_parallel(lambda key: _write_photo(base, files[key], self._holders[key][key]), wanted)
        self._written |= {(base.epoch, file) for file in files.values()}
        return files


def files_for(base: Snapshot, source: Snapshot, entries: Iterable[Entry]) -> dict[str, str]:
    """Return the photo files of some entries of `source`, by digest. Photos that format 1 kept inline are written."""
    files: dict[str, str] = {}
    for entry in entries:
        known = {key: files.get(key) or base.files.get(key) or source.files.get(key) for key in entry.all_photos}
        inline = {} if all(known.values()) else source.photos(entry)
        for key, file in known.items():
            files[key] = file or f"{base.epoch}/{key}"
            if not file:
                _write_photo(base, files[key], inline[key])
    return files


def change(base: Snapshot, differences: Sequence[Difference], new_files: Mapping[str, str]) -> Any:
    """Make the transaction for the differences. `new_files` has the files of the photos that they bring in."""
    gone = {before.name for before, _ in differences if before}
    entries = [after for _, after in differences if after]
    if _is_outdated(base) or not len(base):
        old = base.entries()
        entries += [entry for entry in old if entry.name not in gone]
        return _overwrite(base, as_rows(entries, {**files_for(base, base, old), **new_files}))
    files = {**base.files, **new_files} if any(entry.all_photos for entry in entries) else {}
    return _update(base, gone, as_rows(entries, files))


def start_epoch(base: Snapshot, oldest: int) -> Any:
    """Make the transaction that writes all entries anew, and marks the versions before `oldest` as pruned."""
    entries = base.entries()
    return _overwrite(base, as_rows(entries, files_for(base, base, entries)), oldest)


def restore(base: Snapshot, source: Snapshot) -> Any:
    """Make the transaction that replaces all entries with those of `source`."""
    entries = source.entries()
    return _overwrite(base, as_rows(entries, files_for(source, source, entries)))


def _is_outdated(base: Snapshot) -> bool:
    """Whether the table is in an older format. The first change then migrates it, within its own commit."""
    return base.format < formats.KNOWLEDGE.version or base.table.schema.names != SCHEMA.names


def _write_photo(base: Snapshot, file: str, data: bytes) -> None:
    try:
        (base.location / PHOTO_FOLDER / file).write(data)
    except NocrekError as error:
        raise Unavailable(str(error)) from error


def _written(base: Snapshot, rows: pa.Table, mode: str) -> list[Any]:
    import lance

    options = base.table.initial_storage_options
    return list(lance.fragment.write_fragments(rows, base.table, mode=mode, storage_options=options) if rows else [])


def _overwrite(base: Snapshot, rows: pa.Table, oldest: int = 0) -> Any:
    import lance

    state = {OLDEST: str(oldest or base.oldest), EPOCH: str(base.version + 1 if oldest else base.epoch)}
    rows = rows.replace_schema_metadata(SCHEMA.metadata | state)
    operation = lance.LanceOperation.Overwrite(rows.schema, _written(base, rows, "overwrite"))
    return lance.Transaction(base.version, operation)


def _update(base: Snapshot, gone: Collection[str], rows: pa.Table) -> Any:
    """Make the transaction that deletes the rows with the names in `gone`, and adds `rows`.

    Lance's merge_insert does the same, but needs a filter of 64 KB in each commit to keep names unique.
    """
    import lance

    fragments = {fragment.fragment_id: fragment for fragment in base.table.get_fragments()}
    changed: dict[int, Any] = {}  # The new metadata of fragments, or None for those that go.
    for fragment in _scattered(list(fragments.values())):
        held = fragment.to_table()
        kept = held.filter(pc.invert(pc.is_in(held["name"], pa.array(list(gone), pa.string()))))
        rows, changed[fragment.fragment_id] = pa.concat_tables([rows, kept.cast(rows.schema)]), None
    offsets = defaultdict(list)
    for address in tables.select(base.table, ["_rowaddr"], "name", gone)["_rowaddr"].to_pylist() if gone else ():
        offsets[address >> 32].append(address & 0xFFFFFFFF)
    changed |= {number: fragments[number].delete_rows(offsets[number]) for number in offsets.keys() - changed.keys()}
    # Every transaction claims the first fragment, so that Lance refuses the later of two that race.
    changed.setdefault(min(fragments), fragments[min(fragments)].metadata)
    operation = lance.LanceOperation.Update(
        removed_fragment_ids=[number for number, metadata in changed.items() if metadata is None],
        updated_fragments=[metadata for metadata in changed.values() if metadata is not None],
        new_fragments=_written(base, rows, "append"),
    )
    return lance.Transaction(base.version, operation)


def _scattered(fragments: Sequence[Any]) -> Iterator[Any]:
    """Yield the smallest fragments, once there are many.

    Each write adds a file that every read must open. Writing these rows again gathers them within the same
    commit, where Lance's own compaction would add versions to the history.
    """
    if len(fragments) > _MAX_FRAGMENTS:
        sizes = [sum(file.file_size_bytes or 0 for file in fragment.metadata.files) for fragment in fragments]
        places, total = sorted(range(len(sizes)), key=sizes.__getitem__), 0
        for rank, place in enumerate(places):
            # Past the smallest half, only files that are no larger than all before them: a row is seldom moved.
            if rank >= _MAX_FRAGMENTS // 2 and (sizes[place] > total or total > _MAX_REWRITTEN_BYTES):
                return
            total += sizes[place]
            yield fragments[place]
