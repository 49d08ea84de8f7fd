"""The durable, versioned knowledge."""

import os
from collections.abc import Iterable

from nocrek.common.storage import Location
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.examples import Example, listed
from nocrek.knowledge.files import default_entries, read_edits


class KnowledgeStore:
    """A Lance table of entries on disk or S3. Each change is one atomic commit, and returns the new version."""

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        self._table = EntryTable(uri)

    @classmethod
    def create(cls, uri: str | os.PathLike[str], *, empty: bool = False) -> "KnowledgeStore":
        """A new store, with the default vocabulary unless `empty`."""
        EntryTable.create(uri, () if empty else default_entries())
        return cls(uri)

    @property
    def uri(self) -> str:
        """The store's folder or s3:// address."""
        return self._table.location.uri

    @property
    def version(self) -> int:
        return self._table.latest().version

    def entries(self) -> list[Entry]:
        """All entries, in the order of their names."""
        return self._table.entries()

    def add(
        self,
        name: str,
        *,
        definition: str = "",
        photos: Iterable[Example] = (),
        plural: str = "",
        synonyms: Iterable[str] = (),
        kind: str = "",
        grammar: str = "",
        not_photos: Iterable[Example] = (),
        id: str = "",
    ) -> int:
        """Add an entry. If the name is there, given fields replace the old ones and photos are added.

        A photo is a path, bytes or a Pillow image. To keep a part of it, pass `(photo, (left, top, right, bottom))`.
        `not_photos` show other things that look like it. `grammar` is "proper", "count" or "mass".
        """
        entry = Entry.checked(name, definition, plural, synonyms, kind=kind, grammar=grammar, id=id)
        return self._table.apply("add", [Edit.of(entry, listed(photos), not_photos=listed(not_photos))])

    def import_file(self, path: str | os.PathLike[str]) -> int:
        """Add or update every row of a CSV or JSONL file, or none."""
        return self._table.apply("import", read_edits(Location.parse(path)))

    def remove(self, *names: str) -> int:
        """Remove all of the names, or none if one is unknown."""
        return self._table.remove(names) if names else self.version
