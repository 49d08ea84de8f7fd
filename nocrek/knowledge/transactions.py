"""Turns changes into Lance transactions, and writes the photo files that they refer to.

A photo is stored once, as _photos/EPOCH/DIGEST. New files go to the current epoch, and a prune deletes only
from earlier ones. So a prune never deletes a file that a racing writer is about to use.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nocrek.common import formats
from nocrek.errors import NocrekError, Unavailable
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, identity
from nocrek.knowledge.snapshot import EPOCH, KEY, OLDEST, PHOTO_FOLDER, SCHEMA, Snapshot, as_rows

_MAX_FRAGMENTS = 16
_MAX_REWRITTEN_BYTES = 1 << 20


def upsert(base: Snapshot, edits: Sequence[Edit]) -> Any:
    """The transaction that applies the edits to `base`."""
    present = {identity(entry.name): entry for entry in base.entries([edit.entry.name for edit in edits])}
    entries = [edit.applied_to(present.get(identity(edit.entry.name))) for edit in edits]
    files = dict(base.files) if any(entry.all_photos for entry in entries) else {}
    for edit in edits:
        for key, data in edit.photos.items():  # Also those that are there, which mends a damaged file.
            _write_photo(base, files, key, data)
    if _is_outdated(base):
        unchanged = [entry for entry in base.entries() if identity(entry.name) not in present]
        files = _with_files_of(base, base, base.entries(), files)
        return _overwrite(base, as_rows([*unchanged, *entries], files))
    rows = as_rows(entries, files)
    for scattered in _scattered(base.table):
        kept = scattered.filter(pc.invert(pc.is_in(scattered[KEY], rows[KEY].combine_chunks())))
        rows = pa.concat_tables([rows, kept.cast(rows.schema)])
    merge = base.table.merge_insert(KEY).when_matched_update_all().when_not_matched_insert_all()
    return merge.execute_uncommitted(rows)[0]


def delete(base: Snapshot, names: Collection[str]) -> Any:
    """The transaction that removes the names from `base`."""
    keys = {identity(name) for name in names}
    if _is_outdated(base):
        return rewrite(base, base, keep=lambda entry: identity(entry.name) not in keys)
    rows = pa.table({KEY: sorted(keys)}, pa.schema([SCHEMA.field(KEY)]))
    return base.table.merge_insert(KEY).when_matched_delete().execute_uncommitted(rows)[0]


def rewrite(base: Snapshot, source: Snapshot, keep: Callable[[Entry], bool] | None = None, oldest: int = 0) -> Any:
    """The transaction that writes the entries of `source` anew, in today's format, as the version after `base`.

    With `oldest`, it marks the versions before that one as pruned, and starts an epoch.
    """
    entries = list(filter(keep, source.entries()))
    files = _with_files_of(base, source, entries, source.files | base.files)
    return _overwrite(base, as_rows(entries, files), oldest)


def _is_outdated(base: Snapshot) -> bool:
    """Whether the table is in an older format. The first change then migrates it, within its own commit."""
    return base.format < formats.KNOWLEDGE.version or base.table.schema.names != SCHEMA.names


def _with_files_of(
    base: Snapshot, source: Snapshot, entries: Sequence[Entry], files: Mapping[str, str]
) -> dict[str, str]:
    """Extend `files` by the entries' photos that have no file yet, because `source` is in format 1."""
    files = dict(files)
    for entry in entries:
        if lacking := [key for key in entry.all_photos if key not in files]:
            photos = source.photos(entry)
            for key in lacking:
                _write_photo(base, files, key, photos[key])
    return files


def _write_photo(base: Snapshot, files: dict[str, str], key: str, data: bytes) -> None:
    """Write a photo to the file that `files` has for it, or add one in the current epoch."""
    try:
        (base.location / PHOTO_FOLDER / files.setdefault(key, f"{base.epoch}/{key}")).write(data)
    except NocrekError as error:
        raise Unavailable(str(error)) from error


def _overwrite(base: Snapshot, rows: pa.Table, oldest: int = 0) -> Any:
    import lance

    state = {OLDEST: str(oldest or base.oldest), EPOCH: str(base.version + 1 if oldest else base.epoch)}
    rows = rows.replace_schema_metadata(SCHEMA.metadata | state)
    options = base.table.initial_storage_options
    written = lance.fragment.write_fragments(rows, base.table, mode="overwrite", storage_options=options)
    return lance.Transaction(base.version, lance.LanceOperation.Overwrite(rows.schema, written))


def _scattered(table: Any) -> Iterator[pa.Table]:
    """The rows of the smallest files, once there are many.

    Each write adds a file that every read must open. Writing these rows again gathers them within the same
    commit, where Lance's own compaction would add versions to the history.
    """
    fragments = table.get_fragments()
    if len(fragments) > _MAX_FRAGMENTS:
        sizes = [sum(file.file_size_bytes or 0 for file in fragment.metadata.files) for fragment in fragments]
        places, total = sorted(range(len(sizes)), key=sizes.__getitem__), 0
        for rank, place in enumerate(places):
            # Past the smallest half, only files that are no larger than all before them: a row is seldom moved.
            if rank >= _MAX_FRAGMENTS // 2 and (sizes[place] > total or total > _MAX_REWRITTEN_BYTES):
                return
            total += sizes[place]
            yield fragments[place].to_table()
