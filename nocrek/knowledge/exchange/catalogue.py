"""Gathers tables and folders of photos into one edit for each name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from nocrek.common.folders import files_in
from nocrek.common.records import Source, Upload
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, TooLarge
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import MAX_PHOTOS, PHOTO_FIELDS, Entry, folder_key, identity, is_namesake
from nocrek.knowledge.examples import stored_bytes
from nocrek.knowledge.exchange.files import TABLE_SUFFIXES, is_large_jsonl, merged, read_records
from nocrek.knowledge.exchange.photo_paths import PhotoPaths
from nocrek.knowledge.exchange.spool import Spool
from nocrek.knowledge.progress import Progress, progress_bar
from nocrek.photos.images import MAX_BYTES, is_photo

MAX_SENT_TABLE = 64 << 20

Slot = tuple[str, str]
"""The identity of a name, and one of PHOTO_FIELDS."""


class Catalogue:
    """A bad row refuses the whole import. A photo that can't be used, or an unknown column, is only a warning.

    `stored` lists the store's entries. It is called only if a folder's name must be matched with them.
    """

    def __init__(self, stored: Callable[[], Iterable[Entry]] = tuple) -> None:
        self.warnings: list[str] = []
        self._stored, self._spool = stored, Spool()
        self._entries: dict[str, Entry] = {}
        self._from_folders: set[str] = set()
        self._digests: dict[Slot, dict[str, None]] = defaultdict(dict)
        self._files: list[tuple[Slot, Location]] = []

    def read(self, sources: Sequence[Source]) -> "Catalogue":
        """Read tables, and folders that have a subfolder of photos for each name."""
        folders = [source for source in sources if isinstance(source, Location) and source.is_folder()]
        for table in (source for source in sources if source not in folders):
            self._read_table(table, PhotoPaths(table.parent if isinstance(table, Location) else None))
        for folder in folders:
            if not (paths := [path for path in files_in(folder) if is_photo(path)]):
                raise NocrekError(f"{folder}: this folder holds no photos")
            self._sort_photos(folder, paths, lambda parts: parts[0])
        return self

    def read_sent(self, root: Location) -> "Catalogue":
        """Read the files of a request. A photo that no table names goes to the name of the folder that holds it."""
        paths = files_in(root)
        tables = [it for it in paths if it.lower().endswith(TABLE_SUFFIXES) or (len(paths) == 1 and not is_photo(it))]
        for path in tables:
            self._read_table(_sent_table(root / path), PhotoPaths((root / path).parent, root))
        named = {file for _, file in self._files}
        rest = [path for path in paths if path not in tables and root / path not in named]
        self.warnings += [
            f"{root / it}: neither a table nor a photo, so it is left out" for it in rest if not is_photo(it)
        ]
        self._sort_photos(root, filter(is_photo, rest), lambda parts: parts[-2])
        return self

    def _read_table(self, source: Source, paths: PhotoPaths) -> None:
        ignored: dict[str, None] = {}
        for record in read_records(source):
            key = identity(record.entry.name)
            self._entries[key] = merged(self._entries.get(key), record)
            ignored |= dict.fromkeys(record.row.ignored)
            for field in PHOTO_FIELDS:
                try:
                    for data in record.embedded[field]:
                        self._digests[key, field][self._spool.add(stored_bytes(data))] = None
                except NocrekError as error:
                    raise type(error)(f"{record.row.where}: {error}") from error
                for path in (path for cell in record.paths[field] for path in paths.split(cell)):
                    try:
                        self._files += [((key, field), file) for file in paths.photos(path)]
                    except NocrekError as error:
                        self.warnings.append(f"{record.row.where}: {error}")
        self.warnings += [f"{source}: the column {heading[:100]!r} is not read" for heading in ignored]

    def _sort_photos(self, root: Location, paths: Iterable[str], folder_of: Callable[[list[str]], str]) -> None:
        by_folder = defaultdict(list)
        for path in paths:
            if "/" in path:
                by_folder[folder_of(path.split("/"))].append(root / path)
            else:
                self.warnings.append(f"{root / path}: not in a subfolder that gives its name, so it is left out")
        for folder, files in by_folder.items():
            try:
                key = self._entry_for(folder)
                self._files += [((key, "photos"), file) for file in files]
            except NocrekError as error:
                self.warnings.append(f"the folder {folder!r} is left out: {error}")

    @cached_property
    def _names(self) -> list[dict[str, set[str]]]:
        """The names that a folder may mean, by `folder_key`: the tables' names, the store's, and those with an id."""
        stored, own = list(self._stored()), list(self._entries.values())
        tiers: list[dict[str, set[str]]] = []
        for field, entries in (("name", own), ("name", stored), ("id", own), ("id", stored)):
            tiers.append(defaultdict(set))
            for entry in entries:
                tiers[-1][folder_key(getattr(entry, field))].add(entry.name)
        return tiers

    def _entry_for(self, folder: str) -> str:
        """Find or make the entry that a folder's name means, and return its identity."""
        new, wanted = Entry.checked(folder.replace("_", " ")), folder_key(folder)
        names = next((tier[wanted] for tier in self._names if wanted in tier), {new.name})
        names = {name for name in names if identity(name) == identity(folder)} or names
        if is_namesake(new.name) and names == {new.name.lower()} and new.name.lower() not in self._entries:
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
                data = stored_bytes(Upload(str(file), file.read(MAX_BYTES)))
            except NocrekError as error:
                self.warnings.append(str(error))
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
            given = [key for key in self._digests.get(slot, ()) if not any(key in own for own in photos.values())]
            if len(given) < len(self._digests.get(slot, ())):
                self.warnings.append(f"{entry.name!r} has a photo as a counter-example that is kept as an example")
            surplus = [key for key in given if key not in held][MAX_PHOTOS - len(held) :]
            if count := len(surplus) + unread.get(slot, 0):
                self.warnings.append(f"{entry.name!r} can have {MAX_PHOTOS} {field}, so {count} more are left out")
            photos[field] = tuple(key for key in given if key not in surplus)
        return replace(entry, **photos)


def _sent_table(file: Location) -> Source:
    """A table from a request. It is not unpacked, and only JSONL may be large: both bound the server's memory."""
    if is_large_jsonl(file):
        return file
    try:
        return Upload(str(file), file.read(MAX_SENT_TABLE))
    except NocrekError as error:
        raise TooLarge(f"{error}; only JSONL may be larger") from error
