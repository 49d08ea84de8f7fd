"""The photos that a run was given, and which photos of earlier runs are known to be gone."""

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.library.record import Record, as_text
from nocrek.photos.files import PhotoFile, list_photos


class LibraryListing:
    """Lists folders, s3:// prefixes and single photos. One that fails costs only its own photos."""

    def __init__(self, paths: Iterable[str], lists_missing: bool = False) -> None:
        """With `lists_missing`, a path that does not exist keeps its place among the photos."""
        self.photos: list[PhotoFile] = []
        self.errors: list[tuple[str, str]] = []
        """Each path that could not be listed, with the message."""
        self.notes: list[str] = []
        self._folders: dict[str, Location] = {}
        for path in paths:
            try:
                self._add(path, lists_missing)
            except NocrekError as error:
                self.errors.append((path, str(error)))
        self._mounts = {Path(disk.mountpoint) for disk in psutil.disk_partitions(all=True)}
        self._children = cache(lambda folder: set(map(as_text, folder.children())))
        self._resolved, self.mount_of = cache(Path.resolve), cache(self._mount_of)

    def _add(self, path: str, lists_missing: bool) -> None:
        listing = list_photos(path)
        self.errors += zip(listing.unreadable, listing.errors(), strict=True)
        self.notes += listing.notes()
        is_missing = any(not (photo.stamp or listing.folders or photo.location.exists()) for photo in listing.photos)
        if is_missing and not lists_missing:
            raise NocrekError(f"{path}: no such file or folder")
        if not (listing.photos or listing.unreadable):  # As when its disk is not mounted. It does not count as read.
            raise NocrekError(f"{path}: this folder holds no photos")
        self.photos += listing.photos
        self._folders |= {_address(folder): folder for folder in listing.folders}

    def _mount_of(self, folder: Path) -> str:
        """Return the mount point of the disk that a folder lies on."""
        return next((as_text(above) for above in (folder, *folder.parents) if above in self._mounts), "")

    def is_unmounted(self, record: Record) -> bool:
        """Whether the disk that the photo lay on has left nothing but an empty folder, if that."""
        if not record.mount or Path(record.mount) in self._mounts:
            return False
        with suppress(NocrekError):
            return not self._children(Location(record.mount))
        return True

    def is_gone(self, record: Record) -> bool:
        """Whether the photo, or a folder above it, is missing from a folder that was read."""
        # The path in the table still leads into a library that was moved together with it.
        is_missing = any(map(self._is_missing, (record.file, self.address_of(record.path or record.file))))
        return is_missing and not (self.is_unmounted(record) or os.path.lexists(record.file))

    def address_of(self, path: str) -> str:
        """Return the `Record.file` that a path in the table stands for, from the current folder."""
        return path if path.startswith("s3://") else as_text(self._resolved(Path(path).parent) / Path(path).name)

    def _is_missing(self, file: str) -> bool:
        above, name = posixpath.split(_address(file))
        while name and above not in self._folders:
            above, name = posixpath.split(above)
        with suppress(NocrekError):
            return bool(name) and name not in self._children(self._folders[above])
        return False


def size_of(photo: PhotoFile) -> str:
    return photo.stamp.partition(" ")[0]


def _address(place: object) -> str:
    return as_text(place).replace(os.sep, "/")
