"""Sorts what a user gives to an import into tables and folders of photos."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nocrek.common.folders import is_hidden, read_tree
from nocrek.common.records import Source, Upload
from nocrek.common.rows import UnknownLayout
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.exchange.archives import is_archive, unpack
from nocrek.knowledge.exchange.files import TABLE_SUFFIXES, Table
from nocrek.knowledge.exchange.photo_paths import PhotoPaths
from nocrek.photos.files import list_photos
from nocrek.photos.suffixes import is_photo

_OFTEN_STRAY = (".json", ".xml")
_NAMED = 5


class Folder(NamedTuple):
    place: Location
    photos: dict[str, Location]
    """By their paths within it."""


class Sources:
    """Tables, each with the finder of its photos, and folders. An archive counts as the folder that it unpacks to."""

    def __init__(self) -> None:
        self.tables: list[tuple[Table, PhotoPaths]] = []
        self.folders: list[Folder] = []
        self.loose: list[Location] = []
        """Photos that were given one by one."""
        self.warnings: list[str] = []
        self._labels: dict[str, str] = {}

    def add(self, sources: Sequence[Source], root: Location | None = None) -> None:
        """With `root`, the sources came in a request, and nothing outside it is opened."""
        folders: list[tuple[Location, Location | None]] = []
        if root:
            self._labels[f"{root}/"] = ""
        for source in sources:
            if isinstance(source, Upload):
                self.tables.append((Table(source), PhotoPaths(None)))
            elif source.is_folder():
                folders.append((source, root))
            elif is_photo(source.name) and source.exists():
                self.loose.append(source)
            elif is_archive(source):
                folders.append(self._unpacked(source))
            elif not root or len(sources) == 1 or source.name.lower().endswith((*TABLE_SUFFIXES, ".txt")):
                self.tables.append(_table(source, root))
            else:
                self.warnings.append(f"{source}: neither a table nor a photo, so it is left out")
        given = {str(table.source) for table, _ in self.tables}
        for folder, bound in folders:
            self._add_folder(folder, bound, given)

    def shown(self, message: str) -> str:
        """A message without the temporary folders in its paths."""
        for path, label in reversed(self._labels.items()):
            message = message.replace(path, label)
        return message

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except NocrekError as error:
            raise type(error)(self.shown(str(error))) from error

    def _unpacked(self, archive: Location) -> tuple[Location, Location]:
        temporary = Path(tempfile.mkdtemp(prefix="nocrek-import-")).resolve()
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        unpack(archive, folder := temporary / (Path(archive.name).stem if "." in archive.name[1:] else "files"))
        self._labels[str(folder)] = str(archive)
        inside = [child for child in folder.glob("[!.]*") if child.name != "__MACOSX"]
        is_wrapped = len(inside) == 1 and inside[0].is_dir()  # As when a folder is packed whole.
        return Location(str(inside[0] if is_wrapped else folder)), Location(str(folder))

    def _add_folder(self, folder: Location, root: Location | None, given: set[str]) -> None:
        listing, count = list_photos(folder.uri), len(self.tables)
        self.warnings += listing.errors() + listing.notes()
        photos = {photo.path.removeprefix(str(folder)).lstrip("/"): photo.location for photo in listing.photos}
        self.folders.append(Folder(folder, photos))
        unread = []
        for name, file in read_tree(folder).files.items():
            if name.lower().endswith(TABLE_SUFFIXES) and not is_hidden(name) and str(file) not in given:
                if (root or not given) and _is_catalogue(name, file):
                    self.tables.append(_table(file, root))
                else:
                    unread.append(name)
        if unread:
            self.warnings.append(f"{folder}: not read as tables: {listed(unread)}; to import one, give it by itself")
        if not (photos or root or len(self.tables) > count):
            raise NocrekError(
                "; ".join(listing.errors() or [f"{folder}: this folder holds no photos", *listing.notes()])
            )


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if names[_NAMED:] else "")


def _is_catalogue(name: str, file: Location) -> bool:
    """Whether a file that lies in a folder is meant for the import, and is not a program's sidecar or notes."""
    is_stray = name.lower().endswith(_OFTEN_STRAY)
    if is_stray and "/" in name:
        return False
    try:
        records = iter(Table(file, bounded=True))
        if is_stray or "/" in name:
            return any(record.paths["photos"] or record.embedded.get("photos") for record in records)
        return bool(next(records))
    except NocrekError as error:
        return not (is_stray or "/" in name or isinstance(error, UnknownLayout))  # Reading it then tells the fault.


def _table(file: Location, root: Location | None) -> tuple[Table, PhotoPaths]:
    return Table(file, bounded=bool(root)), PhotoPaths(file.parent, root)
