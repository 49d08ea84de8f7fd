"""Drops old versions, with the photos and keys that only they used.

The files are listed first, then a commit starts a new epoch, and only then is anything deleted. A writer that made
one of the listed files and has not committed yet is overtaken by that commit, and writes its files again.
So a prune needs no lock, and one that is killed leaves only files that the next one deletes.
"""

import re
from typing import Any, NamedTuple

import pyarrow.compute as pc

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge import tables, transactions
from nocrek.knowledge.commits import Commits, Note
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.key_files import KEY_FOLDER, KeyFiles, sources_of
from nocrek.knowledge.snapshot import PHOTO_FOLDER, Snapshot, as_entries

# Lance deletes the manifests itself. Of its folder, only what a killed writer left is ours to delete.
_SWEPT = re.compile(rf"(data|_deletions|_transactions|{PHOTO_FOLDER})/.+|_versions/(\.tmp.*|.*\.manifest[-#].+)")


class Pruned(NamedTuple):
    version: int
    oldest: int
    freed_bytes: int


class _InUse(NamedTuple):
    """What the versions that stay refer to."""

    files: set[str]
    sources: set[str]
    commits: set[str]

    def lacks(self, file: str) -> bool:
        if transaction := re.fullmatch(r"_transactions/\d+-(.+)\.txn", file):
            return transaction[1] not in self.commits
        return bool(_SWEPT.fullmatch(file)) and file not in self.files


def prune(store: EntryTable, keep: int) -> Pruned:
    """Keep the newest `keep` versions, not counting those that prunes made."""
    if type(keep) is not int or keep < 1:
        raise NocrekError(f"keep must be a whole number of at least 1, not {keep!r}")
    commits, listed = store.commits, store.location.files(recursive=True)

    def is_due(latest: Snapshot) -> bool:
        return _oldest_kept(commits, latest, keep) > latest.oldest or any(map(_in_use(commits, latest).lacks, listed))

    def plan(base: Snapshot) -> tuple[Any, Note]:
        # The prune's own version has the same entries as `base`, without the remains of deleted rows.
        oldest = base.version + 1 if keep == 1 else _oldest_kept(commits, base, keep)
        return transactions.start_epoch(base, oldest), Note.about("prune", [], [])

    swept = bool(store.read(is_due) and commits.commit(plan))
    latest, in_use = store.read(lambda latest: (latest, _in_use(commits, latest)))
    store.read(_drop_manifests)
    tables.in_parallel(Location.delete, (store.location / file for file in listed if swept and in_use.lacks(file)))
    for encoder_id in (store.location / KEY_FOLDER).children():
        if (store.location / KEY_FOLDER / encoder_id).is_folder():
            KeyFiles(store.location, encoder_id).prune(in_use.sources)
    before, after = (sum(info.size for info in files.values()) for files in (listed, store.location.files(True)))
    return Pruned(latest.version, latest.oldest, max(0, before - after))


def _oldest_kept(commits: Commits, latest: Snapshot, keep: int) -> int:
    if keep == 1:
        return latest.version
    end = latest.version + 1
    while end - keep > latest.oldest:
        start = end - keep
        if not (keep := sum(note.action == "prune" for note in commits.notes(latest, range(start, end)).values())):
            return start
        end = start
    return latest.oldest


def _in_use(commits: Commits, latest: Snapshot) -> _InUse:
    notes = commits.notes(latest, range(latest.oldest, latest.version + 1))
    in_use = _InUse(set(), set(), {note.commit for note in notes.values()})
    copied = {note.restored for note in notes.values() if note.action == "restore"}  # Another store's versions follow.
    for version, note in notes.items():
        snapshot = latest.at(version)
        for fragment in snapshot.table.get_fragments():
            in_use.files.update(f"data/{file.path}" for file in fragment.metadata.files)
            if deletions := fragment.metadata.deletion_file:
                in_use.files.add(deletions.path(fragment.fragment_id))
        whole = version == latest.oldest or not note.is_complete or version - 1 in copied
        whole = whole or latest.at(version - 1).format < snapshot.format  # A migration gives files to all entries.
        rows = snapshot.rows(None if whole else note.names)
        in_use.files.update(f"{PHOTO_FOLDER}/{file}" for file in pc.list_flatten(rows["files"]).to_pylist())
        in_use.sources.update(*map(sources_of, as_entries(rows)))
    return in_use


def _drop_manifests(latest: Snapshot) -> None:
    if old := [item["version"] for item in latest.table.versions() if item["version"] < latest.oldest]:
        latest.table.cleanup_old_versions(versions=old)
