"""The durable, versioned knowledge."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nocrek.documents import check_version
from nocrek.errors import NocrekError, NotFound
from nocrek.knowledge import rows, tables
from nocrek.knowledge.commits import Commits, Note
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, identity
from nocrek.knowledge.files import default_entries, read_edits
from nocrek.storage import Location
from nocrek.vision.images import ImageSource, one_or_many


class KnowledgeStore:
    """A Lance table of entries on disk or S3. Each change is one atomic commit, and returns the new version."""

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        self._location = Location.parse(uri)
        if not tables.has_table(self._location):
            raise NocrekError(f"{self._location}: no knowledge store here; make one with `nocrek knowledge init`")
        with self._latest() as table:
            found = (table.schema.metadata or {}).get(rows.VERSION_KEY, b"").decode()
        check_version(found or None, rows.FORMAT_VERSION, self._location)
        self._commits = Commits(self._location)

    @classmethod
    def create(cls, uri: str | os.PathLike[str], *, empty: bool = False) -> "KnowledgeStore":
        """A new store, with the default vocabulary unless `empty`."""
        location = Location.parse(uri)
        if not location.is_vacant():
            found = "a knowledge store" if tables.has_table(location) else "other files"
            raise NocrekError(f"{location}: already holds {found}")
        location.check_writable()
        tables.write_table(location, rows.as_rows(() if empty else default_entries(), {}), "create")
        return cls(uri)

    @property
    def version(self) -> int:
        with self._latest() as table:
            return int(table.version)

    def entries(self) -> list[Entry]:
        """All entries, in the order of their names."""
        with self._latest() as table:
            return rows.read(table)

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
        return self._apply("add", [Edit.of(Entry.checked(name, definition, plural, synonyms), one_or_many(photos))])

    def import_file(self, path: str | os.PathLike[str]) -> int:
        """Add or update every row of a CSV or JSONL file, or none."""
        return self._apply("import", read_edits(Location.parse(path)))

    def remove(self, *names: str) -> int:
        """Remove all of the names, or none if one is unknown."""
        return self._remove(names) if names else self.version

    @contextmanager
    def _latest(self) -> Iterator[Any]:
        """The latest version, which stays as it is while it is read."""
        with tables.lance_errors(self._location):
            yield tables.open_table(self._location)

    def _apply(self, action: str, edits: Sequence[Edit], request: str = "") -> int:
        def plan(table: Any) -> Any:
            if rows.ATTRIBUTION.name not in table.schema.names and any(edit.entry.attribution for edit in edits):
                table.add_columns(rows.ATTRIBUTION)
            return rows.upsert(table, edits)

        return self._commits.commit(plan, Note.about(action, [edit.entry.name for edit in edits]), request)

    def _remove(self, names: Sequence[str], request: str = "") -> int:
        def plan(table: Any) -> Any:
            present = {identity(entry.name) for entry in rows.read(table, names)}
            if unknown := [name for name in names if identity(name) not in present]:
                raise NotFound(f"the knowledge has no entry named {unknown[0][:200]!r}")
            return rows.delete(table, names)

        return self._commits.commit(plan, Note.about("remove", names), request)

    def _roll_back(self, version: int, request: str = "") -> int:
        """Commit an old version's entries as a new version, so that this too can be undone."""
        import lance

        def plan(table: Any) -> Any:
            if not 1 <= version <= table.version:
                raise NotFound(f"the knowledge has no version {version}; it has 1 to {table.version}")
            return lance.Transaction(table.version, lance.LanceOperation.Restore(version))

        return self._commits.commit(plan, Note("rollback", restored=version), request)
