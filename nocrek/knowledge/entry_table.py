"""The Lance table behind a knowledge store: its latest version, and the changes that can be committed to it."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from nocrek.common.storage import Location
from nocrek.errors import Conflict, NocrekError, Stale
from nocrek.knowledge import head, tables, transactions
from nocrek.knowledge.commits import Commits, Note
from nocrek.knowledge.differences import Difference, between, reverted
from nocrek.knowledge.edit import ALWAYS, Condition, Edit, no_entry
from nocrek.knowledge.entry import Entry, folded, identity
from nocrek.knowledge.snapshot import Snapshot, as_rows

T = TypeVar("T")

_LEFT_BY_INIT = {"data": r".*\.lance", "_transactions": r"0-.*\.txn", "_versions": r".*\.manifest[-#].*"}


def can_create(location: Location) -> bool:
    """Whether the location is missing, empty, or holds only what a failed `init` left."""

    def is_leftover(name: str) -> bool:
        if name not in _LEFT_BY_INIT or not (location / name).is_folder():
            return name == head.FILE or bool(re.fullmatch(r"\.probe-\w{32}|\.\w{32}\.partial", name))
        pattern = rf"(\.tmp.*|{_LEFT_BY_INIT[name]}(#\d+)?)"
        return all(re.fullmatch(pattern, child) for child in (location / name).children())

    return not location.exists() or (location.is_folder() and all(map(is_leftover, location.children())))


def edited(base: Snapshot, edits: Sequence[Edit]) -> list[Difference]:
    """Work out what the edits would do to a version, or raise if one of them doesn't fit it."""
    names = [name for edit in edits for name in (edit.entry.name, edit.rename_to) if name]
    present = {identity(entry.name): entry for entry in base.entries(names)}
    differences = []
    for edit in edits:
        before = present.get(identity(edit.entry.name))
        after = edit.applied_to(before)
        if (holder := present.get(identity(after.name), before)) is not before and holder:
            raise Conflict(f"an entry named {holder.name!r} exists already")
        differences += [Difference(before, after)] if after != before else []
    return differences


def rolled_back(base: Snapshot, version: int, names: Sequence[str] | None = None) -> list[Difference]:
    """Work out what bringing back an older version would do, for all entries or for the named ones."""
    then, now = base.at(version).entries(names), base.entries(names)
    known = {identity(entry.name) for entry in (*then, *now)}
    if unknown := [name for name in names or () if identity(name) not in known]:
        raise no_entry(unknown[0])
    return between(now, then)


class EntryTable:
    """Each change is one atomic commit, and returns the new version.

    A change that repeats a recent `request` id is not applied again.
    """

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        self.location = Location.parse(uri)
        self.commits = Commits(self.location)
        if not tables.has_table(self.location):
            raise self._no_store()
        try:
            self.latest()  # Refuses a format that this release can't read.
        except NocrekError as error:
            if can_create(self.location):
                raise self._no_store() from error
            raise

    def _no_store(self) -> NocrekError:
        return NocrekError(f"{self.location}: no knowledge store here; make one with `nocrek knowledge init`")

    @staticmethod
    def create(uri: str | os.PathLike[str], entries: Iterable[Entry]) -> None:
        location = Location.parse(uri)
        if not can_create(location):
            found = "a knowledge store" if tables.has_table(location) else "other files"
            raise NocrekError(f"{location}: already holds {found}")
        location.check_writable()
        tables.create_table(location, as_rows(list(entries), {}), head.announce(location, 1))

    def latest(self) -> Snapshot:
        return Snapshot.latest(self.location)

    def read(self, work: Callable[[Snapshot], T]) -> T:
        """Call `work` with the latest version, and again with a newer one if that is pruned meanwhile."""
        snapshot = self.latest()
        while True:
            try:
                with tables.lance_errors(self.location):
                    return work(snapshot)
            except NocrekError:
                before, snapshot = snapshot, self.latest()
                if snapshot.epoch == before.epoch:
                    raise

    def entries(self, names: Sequence[str] | None = None) -> list[Entry]:
        """The latest entries with these names, or all, in the order of their names."""
        return self.read(lambda snapshot: snapshot.entries(names))

    def changes(self, version: int) -> list[Difference]:
        """What a version changed in the one before it."""
        return self.read(lambda latest: self._changes(latest, version))

    def _changes(self, latest: Snapshot, version: int) -> list[Difference]:
        after, note = latest.at(version), self.commits.notes(latest, [version])[version]
        # Before format 3, adding "Bear" also changed "bear".
        names = [*note.names, *map(folded, note.names)] if note.is_complete else None
        before = latest.at(version - 1).entries(names) if version > 1 and names != [] else []
        return between(before, after.entries(names))

    def apply(self, action: str, edits: Sequence[Edit], request: str = "") -> int:
        names = [name for edit in edits for name in (edit.entry.name, edit.rename_to) if name]
        photos = transactions.NewPhotos(edits)

        def plan(base: Snapshot) -> tuple[Any, Note]:
            differences = edited(base, edits)
            return transactions.change(base, differences, photos.write(base)), Note.about(action, names, differences)

        return self.commits.commit(plan, request)

    def remove(self, names: Sequence[str], request: str = "", condition: Condition = ALWAYS) -> int:
        def plan(base: Snapshot) -> tuple[Any, Note]:
            found = base.find(names)
            for name, entry in found.items():
                condition.check(name, entry)
                if not entry:
                    raise no_entry(name)
            differences = between(filter(None, found.values()), ())
            note = Note.about("remove", [difference.name for difference in differences], differences)
            return transactions.change(base, differences, {}), note

        return self.commits.commit(plan, request)

    def roll_back(
        self, version: int, request: str = "", names: Sequence[str] | None = None, latest: int | None = None
    ) -> int:
        """Commit an old version's entries, or the named ones, as a new version, so that this too can be undone.

        With `latest`, it is refused unless that is still the latest version.
        """

        def plan(base: Snapshot) -> tuple[Any, Note]:
            if latest not in (None, base.version):
                raise Stale(f"the knowledge was changed meanwhile: it is at version {base.version}, not {latest}")
            return _from_version(base, base.at(version), rolled_back(base, version, names), "rollback", version)

        return self.commits.commit(plan, request)

    def undone(self, base: Snapshot, version: int) -> list[Difference]:
        """Work out what taking back one version's change would do. Later changes stay; one that clashes is Stale."""
        changes = self._changes(base, version)
        if version == 1:
            raise NocrekError("version 1 made the store, and can't be undone")
        if self.commits.notes(base, [version])[version].action == "rename" and len(changes) == 2:
            added, removed = sorted(changes, key=lambda change: change.after is None)
            changes = [Difference(removed.before, added.after)]
        names = [entry.name for change in changes for entry in change if entry]
        present = {identity(entry.name): entry for entry in base.entries(names)}
        result = dict(present)
        for change in changes:
            if entry := reverted(change, result.pop(identity(change.name), None)):
                if identity(entry.name) in result:
                    raise Conflict(f"an entry named {entry.name!r} exists already")
                result[identity(entry.name)] = entry
        return between(present.values(), result.values())

    def undo(self, version: int, request: str = "") -> int:
        """Commit the reverse of one version's change as a new version."""

        def plan(base: Snapshot) -> tuple[Any, Note]:
            differences = self.undone(base, version)
            return _from_version(base, base.at(version - 1), differences, "undo", version)

        return self.commits.commit(plan, request)


def _from_version(
    base: Snapshot, source: Snapshot, differences: Sequence[Difference], action: str, version: int
) -> tuple[Any, Note]:
    """Plan a change that brings back photos of an older version, `source`."""
    files = transactions.files_for(base, source, [after for _, after in differences if after])
    note = Note.about(action, [difference.name for difference in differences], differences)
    return transactions.change(base, differences, files), replace(note, restored=version)
