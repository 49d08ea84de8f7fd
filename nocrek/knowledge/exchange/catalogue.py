"""Gathers tables and folders of photos into one edit for each name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from nocrek.common.folders import is_hidden
from nocrek.common.records import Source, Upload
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import MAX_PHOTOS, PHOTO_FIELDS, Entry, folder_key, identity, is_namesake
from nocrek.knowledge.examples import stored_bytes
from nocrek.knowledge.exchange.files import Table, merged
from nocrek.knowledge.exchange.name_folders import name_folders
from nocrek.knowledge.exchange.photo_paths import PhotoPaths, find_by_name, is_address
from nocrek.knowledge.exchange.sources import Folder, Sources, listed
from nocrek.knowledge.exchange.spool import Spool
from nocrek.knowledge.progress import Progress, progress_bar
from nocrek.photos.files import photo_file
from nocrek.photos.images import MAX_BYTES

_MOST_WARNINGS = 200
_NAMED_MISSING = 20

Slot = tuple[str, str]
"""The identity of a name, and one of PHOTO_FIELDS."""


class Catalogue:
    """A bad row refuses the whole import. A photo that can't be used, or an unknown column, is only a warning.

    `stored` lists the store's entries. It is called only if a folder's name must be matched with them.
    """

    def __init__(self, stored: Callable[[], Iterable[Entry]] = tuple) -> None:
        self.unmatched: list[str] = []
        """The photos that no row names and no folder gives a name."""
        self.missing_addresses: list[str] = []
        """The web addresses of the photos that no folder has."""
        self._stored, self._sources, self._spool = stored, Sources(), Spool()
        self._warnings: list[str] = []
        self._entries: dict[str, Entry] = {}
        self._from_folders: set[str] = set()
        self._digests: dict[Slot, dict[str, None]] = defaultdict(dict)
        self._files: list[tuple[Slot, Location]] = []

    @property
    def warnings(self) -> list[str]:
        rest = len(self._warnings) - _MOST_WARNINGS
        return [*map(self._sources.shown, self._warnings[:_MOST_WARNINGS]), *[f"and {rest} more warnings"] * (rest > 0)]

    def read(self, sources: Sequence[Source], root: Location | None = None) -> "Catalogue":
        """Read tables, folders of photos and ZIP files. With `root`, nothing outside that folder is opened."""
        with self._sources.naming_errors():
            self._sources.add(sources, root)
            lacking = [path for table, paths in self._sources.tables for path in self._read_table(table, paths)]
            found = self._find_in_folders(lacking)
        self._warnings += [warning for table, _ in self._sources.tables for warning in table.warnings]
        self._warnings += self._sources.warnings
        in_tables = {file: field for (_, field), file in self._files}
        has_shop = any(table.is_shop for table, _ in self._sources.tables)
        unmatched = [photo for photo in self._sources.loose if photo not in in_tables]
        for folder in self._sources.folders:
            unmatched += self._sort_photos(folder, in_tables, has_shop or not found.isdisjoint(folder.photos.values()))
        self.unmatched = [self._sources.shown(str(photo)) for photo in unmatched]
        if unmatched:
            cause = "match no row, and lie in no folder that gives a name, so they are left out"
            self._warnings.append(f"{len(unmatched)} photo(s) {cause}: {listed(self.unmatched)}")
        return self

    def read_sent(self, root: Location) -> "Catalogue":
        """Read the files and folders of a request, which were saved in `root`."""
        return self.read([root / name for name in root.children() if not is_hidden(name)], root)

    def _read_table(self, table: Table, paths: PhotoPaths) -> list[tuple[Slot, str, str]]:
        """Returns the photos that are not at their paths, each with its row's place."""
        lacking = []
        for record in table:
            key = identity(record.entry.name)
            self._entries[key] = merged(self._entries.get(key), record)
            for field in PHOTO_FIELDS:
                try:
                    for data in record.embedded[field]:
                        self._digests[key, field][self._spool.add(stored_bytes(data))] = None
                except NocrekError as error:
                    raise type(error)(f"{record.where}: {error}") from error
                for path in (path for cell in record.paths[field] for path in paths.split(cell)):
                    files = paths.photos(path)
                    self._files += [((key, field), file) for file in files]
                    lacking += [] if files else [((key, field), path, record.where)]
        return lacking

    def _find_in_folders(self, lacking: Sequence[tuple[Slot, str, str]]) -> set[Location]:
        """Look for photos by their file names, and tell which are still missing. Returns the files found."""
        photos = [
            *self._sources.loose,
            *(photo for folder in self._sources.folders for photo in folder.photos.values()),
        ]
        found = find_by_name({path for _, path, _ in lacking}, photos if lacking else ())
        self._files += [(slot, found[path]) for slot, path, _ in lacking if path in found]
        missing = [(path, where) for _, path, where in lacking if path not in found]
        self.missing_addresses = list(dict.fromkeys(path for path, _ in missing if is_address(path)))
        self._warnings += [f"{where}: the photo {path[:200]!r} is missing" for path, where in missing[:_NAMED_MISSING]]
        if self.missing_addresses or missing[_NAMED_MISSING:]:
            advice = "give the folder that holds them too"
            advice += ", or pass --download on the command line" if self.missing_addresses else ""
            self._warnings.append(f"{len(missing)} of {len(missing) + len(self._files)} photos are missing; {advice}")
        return set(found.values())

    def _sort_photos(self, folder: Folder, in_tables: dict[Location, str], is_pool: bool) -> list[Location]:
        """Give the photos that no table names to their folders' names, and return the rest.

        A folder that tables draw on, like a shop's uploads, only adds to the entries that the tables list.
        """
        places = {photo: tuple(name.split("/")[:-1]) for name, photo in folder.photos.items()}
        paths, by_path = name_folders(folder.place.name, set(places.values()), self._is_listed), defaultdict(list)
        for photo, place in places.items():
            by_path[paths.get(place)].append(photo)
        unmatched = by_path.pop(None, [])
        holds_table = any(str(table.source).startswith(f"{folder.place}/") for table, _ in self._sources.tables)
        for path, photos in by_path.items():
            name = (folder.place.name, *(path or ()))[-1]
            is_drawn_on = (
                is_pool
                or (not path and (holds_table or self.missing_addresses))
                or "photos" in map(in_tables.get, photos)
            )
            if is_drawn_on and not self._is_listed(name):
                unmatched += photos
            elif rest := [photo for photo in photos if photo not in in_tables]:
                try:
                    key = self._entry_for(name)
                    self._files += [((key, "photos"), photo) for photo in rest]
                except NocrekError as error:
                    self._warnings.append(f"the folder {name!r} is left out: {error}")
        return [photo for photo in unmatched if photo not in in_tables]

    def _is_listed(self, folder: str) -> bool:
        """Whether a table has the folder's name as a name or an id."""
        return folder_key(folder) in self._listed

    @cached_property
    def _listed(self) -> set[str]:
        return {folder_key(text) for entry in self._entries.values() for text in (entry.name, entry.id) if text}

    @cached_property
    def _names(self) -> list[dict[str, set[str]]]:
        """The names that a folder may mean, by `folder_key`: the tables' names, the store's, and those with an id."""
        stored, imported = list(self._stored()), list(self._entries.values())
        tiers: list[dict[str, set[str]]] = []
        for field, entries in (("name", imported), ("name", stored), ("id", imported), ("id", stored)):
            tiers.append(defaultdict(set))
            for entry in entries:
                tiers[-1][folder_key(getattr(entry, field))].add(entry.name)
        return tiers

    def _entry_for(self, folder: str) -> str:
        """Find or make the entry that a folder's name means, and return its identity."""
        new, wanted = Entry.checked(folder.replace("_", " ")), folder_key(folder)
        names = next((tier[wanted] for tier in self._names if wanted in tier), {new.name})
        names = {name for name in names if identity(name) == identity(folder)} or names
        if is_namesake(new.name) and names == {new.name.lower()} and not self._is_listed(folder):
            names = {new.name}  # The photos in Bear/ may show a dog.
        if len(names) > 1:
            raise NocrekError(f"it fits {' and '.join(map(repr, sorted(names)[:5]))}")
        (name,) = names
        if identity(name) not in self._entries:
            self._entries[identity(name)] = Entry(name)
            self._from_folders.add(identity(name))
            self._names[0][folder_key(name)].add(name)
        return identity(name)

    def edits(
        self, present: Callable[[Sequence[str]], Iterable[Entry]] = lambda names: (), progress: Progress = progress_bar
    ) -> list[Edit]:
        """Decode the photos, and return the edits. `present` looks up the entries that they will be added to."""
        unread: dict[Slot, int] = defaultdict(int)
        for slot, file in progress(list(dict.fromkeys(self._files)), "Reading photos"):
            if len(self._digests[slot]) >= MAX_PHOTOS:
                unread[slot] += 1
                continue
            try:
                photo = photo_file(file)
                data = stored_bytes(photo if photo.orientation else Upload(str(file), file.read(MAX_BYTES)))
            except NocrekError as error:
                self._warnings.append(str(error))
            else:
                self._digests[slot][self._spool.add(data)] = None
        old = {identity(entry.name): entry for entry in present(list({key for key, _ in self._digests}))}
        edits = []
        for key, entry in self._entries.items():
            entry = self._with_photos(entry, old.get(key, entry), unread)
            if entry.all_photos or key not in self._from_folders:
                edits.append(Edit(entry, self._spool))
        if not edits:
            raise NocrekError(f"there is nothing to import: {next(iter(self.warnings), 'no table and no photo')}")
        return edits

    def _with_photos(self, entry: Entry, old: Entry, unread: dict[Slot, int]) -> Entry:
        """Give the entry those of its photos that it has room for."""
        photos: dict[str, Any] = {}
        for field in PHOTO_FIELDS:
            slot, held = (identity(entry.name), field), getattr(old, field)
            given = [key for key in self._digests.get(slot, ()) if not any(key in taken for taken in photos.values())]
            if len(given) < len(self._digests.get(slot, ())):
                self._warnings.append(f"{entry.name!r} has a photo as a counter-example that is kept as an example")
            surplus = [key for key in given if key not in held][MAX_PHOTOS - len(held) :]
            if count := len(surplus) + unread.get(slot, 0):
                self._warnings.append(f"{entry.name!r} can have {MAX_PHOTOS} {field}, so {count} more are left out")
            photos[field] = tuple(key for key in given if key not in surplus)
        return replace(entry, **photos)
