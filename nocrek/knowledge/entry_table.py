"""The Lance table behind a knowledge store: its latest version, and the changes that can be committed to it."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, NotFound
from nocrek.knowledge import tables, transactions
from nocrek.knowledge.commits import Commits, Note
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, identity
from nocrek.knowledge.snapshot import Snapshot, as_rows

T = TypeVar("T")

_LEFT_BY_INIT = {"data": r".*\.lance", "_transactions": r"0-.*\.txn", "_versions": r".*\.manifest[-#].*"}


def can_create(location: Location) -> bool:
    """Whether the location is missing, empty, or holds only what a failed `init` left."""

    def is_leftover(name: str) -> bool:
        if name not in _LEFT_BY_INIT or not (location / name).is_folder():
            return bool(re.fullmatch(r"\.probe-\w{32}|\.\w{32}\.partial", name))
        return all(re.fullmatch(rf"(\.tmp.*|{_LEFT_BY_INIT[name]}(#\d+)?)", it) for it in (location / name).children())

    return not location.exists() or (location.is_folder() and all(map(is_leftover, location.children())))


class EntryTable:
    """Each change is one atomic commit, and returns the new version.

    A change that repeats a recent `request` id is not applied again.
    """

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        self.location = Location.parse(uri)
        if not tables.has_table(self.location) or can_create(self.location):
            raise NocrekError(f"{self.location}: no knowledge store here; make one with `nocrek knowledge init`")
        self.commits = Commits(self.location)
        self.latest()  # Refuses a format that this release can't read.

    @staticmethod
    def create(uri: str | os.PathLike[str], entries: Iterable[Entry]) -> None:
        location = Location.parse(uri)
        if not can_create(location):
            found = "a knowledge store" if tables.has_table(location) else "other files"
            raise NocrekError(f"{location}: already holds {found}")
        location.check_writable()
        tables.write_table(location, as_rows(list(entries), {}), "create")

    def latest(self) -> Snapshot:
        return Snapshot.latest(self.location)

    def read(self, work: Callable[[Snapshot], T]) -> T:
        """Call `work` with the latest version, and again with a newer one if that is pruned meanwhile."""
        snapshot = self.latest()
        while True:
            try:
                return work(snapshot)
            except NocrekError:
                before, snapshot = snapshot, self.latest()
                if snapshot.epoch == before.epoch:
                    raise

    def entries(self, names: Sequence[str] | None = None) -> list[Entry]:
        """The latest entries with these names, or all, in the order of their names."""
        return self.read(lambda snapshot: snapshot.entries(names))

    def apply(self, action: str, edits: Sequence[Edit], request: str = "") -> int:
        note = Note.about(action, [edit.entry.name for edit in edits])
        return self.commits.commit(lambda base: transactions.upsert(base, edits), note, request)

    def remove(self, names: Sequence[str], request: str = "") -> int:
        def plan(base: Snapshot) -> Any:
            present = {identity(entry.name) for entry in base.entries(names)}
            if unknown := [name for name in names if identity(name) not in present]:
                raise NotFound(f"the knowledge has no entry named {unknown[0][:200]!r}")
            return transactions.delete(base, names)

        return self.commits.commit(plan, Note.about("remove", names), request)

    def roll_back(self, version: int, request: str = "") -> int:
        """Commit an old version's entries as a new version, so that this too can be undone."""

        def plan(base: Snapshot) -> Any:
            present = f"it has {base.oldest} to {base.version}"
            if not 1 <= version <= base.version:
                raise NotFound(f"the knowledge has no version {version}; {present}")
            if version < base.oldest:
                raise NotFound(f"version {version} of the knowledge was pruned; {present}")
            return transactions.rewrite(base, base.at(version))

        return self.commits.commit(plan, Note("rollback", restored=version), request)
