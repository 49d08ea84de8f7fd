"""The durable, versioned knowledge."""

import os
import warnings
from collections.abc import Iterable, Sequence

from nocrek.common.records import Source
from nocrek.common.storage import Location
from nocrek.knowledge.edit import Edit, no_entry
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.examples import Example, Photo, listed, photo_id
from nocrek.knowledge.exchange.catalogue import Catalogue
from nocrek.knowledge.exchange.downloads import with_downloads
from nocrek.knowledge.exchange.files import default_entries
from nocrek.knowledge.pruning import prune
from nocrek.knowledge.verdicts import Answer
from nocrek.language.words import is_made_up


def _is_bare(entry: Entry) -> bool:
    return not (entry.photos or entry.definition)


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
        A made-up name with nothing else gives a `UserWarning`. `Captioner.review` tells more, such as an inferred kind.
        """
        entry = Entry.checked(name, definition, plural, synonyms, kind=kind, grammar=grammar, id=id)
        edit = Edit.of(entry, listed(photos), not_photos=listed(not_photos))
        version = self._table.apply("add", [edit])
        if _is_bare(edit.entry) and is_made_up(entry.name) and any(map(_is_bare, self._table.entries([entry.name]))):
            warnings.warn(f"{entry.name!r} can never be found: give it photos or a definition", stacklevel=2)
        return version

    def import_file(
        self,
        path: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        download: str | os.PathLike[str] | None = None,
    ) -> int:
        """Add or update every entry of some tables, shop exports, folders of photos and ZIP files, or none.

        Photos that a table gives as web addresses are looked for in the folders by their file names. If `download`
        names a folder, the rest are downloaded into it. A photo that is missing or unreadable gives a `UserWarning`.
        """
        sources: Sequence[Source] = [Location.parse(each) for each in (path, *more)]
        sources, problems = with_downloads(sources, Location.parse(download)) if download else (sources, [])
        catalogue = Catalogue(self._table.entries).read(sources)
        version = self._table.apply("import", catalogue.edits(self._table.entries))
        for warning in (*problems, *catalogue.warnings):
            warnings.warn(warning, stacklevel=2)
        return version

    def remove(self, *names: str) -> int:
        """Remove all of the names, or none if one is unknown."""
        return self._table.remove(names) if names else self.version

    def remove_photo(self, name: str, photo: Example) -> int:
        """Remove one example or counter-example. Pass its id, as in `Entry.photos`, or the photo as it was added."""
        entry = self._entry(name)
        edit = Edit(Entry(entry.name), removed_photos=[photo_id(photo, entry.all_photos, entry.name)])
        return self._table.apply("add", [edit])

    def correct(self, photo: Photo, name: str, *, shows: bool | None, box: Sequence[float] | None = None) -> int:
        """Say for good whether a photo `shows` an entry, and teach it that. None erases the photo's verdict.

        `box` is the thing that is meant: left, top, right and bottom, in pixels or as fractions.
        """
        answer: Answer = "forget" if shows is None else "yes" if shows else "no"
        return self._table.apply("add", [Edit.verdicts(self._entry(name).name, answer, [(photo, box)])])

    def _entry(self, name: str) -> Entry:
        if not (entry := self._table.read(lambda latest: latest.find([name])[name])):
            raise no_entry(name)
        return entry

    def undo(self, version: int) -> int:
        """Take back the change that made one version, and keep the later changes."""
        return self._table.undo(version)

    def prune(self, keep: int) -> int:
        """Erase all but the newest `keep` versions, with the photos and keys that only they used."""
        return prune(self._table, keep).version
