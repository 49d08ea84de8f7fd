"""The Lance table behind a knowledge store: its latest version, and the changes that can be committed to it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nocrek.common import formats
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, NotFound
from nocrek.knowledge import rows, tables
from nocrek.knowledge.commits import Commits, Note
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, identity


class EntryTable:
    """Each change is one atomic commit, and returns the new version.

    A change that repeats a recent `request` id is not applied again.
    """

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        self.location = Location.parse(uri)
        if not tables.has_table(self.location):
            raise NocrekError(f"{self.location}: no knowledge store here; make one with `nocrek knowledge init`")
        with self.latest() as table:
            found = (table.schema.metadata or {}).get(rows.VERSION_KEY, b"").decode()
        formats.KNOWLEDGE.check(found or None, self.location)
        self.commits = Commits(self.location)

    @staticmethod
    def create(uri: str | os.PathLike[str], entries: Iterable[Entry]) -> None:
        location = Location.parse(uri)
        if not location.is_vacant():
            found = "a knowledge store" if tables.has_table(location) else "other files"
            raise NocrekError(f"{location}: already holds {found}")
        location.check_writable()
        tables.write_table(location, rows.as_rows(list(entries), {}), "create")

    @contextmanager
    def latest(self) -> Iterator[Any]:
        """The latest version as a Lance dataset, which does not change while it is read."""
        with tables.lance_errors(self.location):
            yield tables.open_table(self.location)

    def apply(self, action: str, edits: Sequence[Edit], request: str = "") -> int:
        def plan(table: Any) -> Any:
            if rows.ATTRIBUTION.name not in table.schema.names and any(edit.entry.attribution for edit in edits):
                table.add_columns(rows.ATTRIBUTION)
            return rows.upsert(table, edits)

        return self.commits.commit(plan, Note.about(action, [edit.entry.name for edit in edits]), request)

    def remove(self, names: Sequence[str], request: str = "") -> int:
        def plan(table: Any) -> Any:
            present = {identity(entry.name) for entry in rows.read(table, names)}
            if unknown := [name for name in names if identity(name) not in present]:
                raise NotFound(f"the knowledge has no entry named {unknown[0][:200]!r}")
            return rows.delete(table, names)

        return self.commits.commit(plan, Note.about("remove", names), request)

    def roll_back(self, version: int, request: str = "") -> int:
        """Commit an old version's entries as a new version, so that this too can be undone."""
        import lance

        def plan(table: Any) -> Any:
            if not 1 <= version <= table.version:
                raise NotFound(f"the knowledge has no version {version}; it has 1 to {table.version}")
            return lance.Transaction(table.version, lance.LanceOperation.Restore(version))

        return self.commits.commit(plan, Note("rollback", restored=version), request)
