"""Writes captions into files beside the photos. A photo is never opened for writing."""

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.library.xmp import with_caption

_MAX_BYTES = 64 << 20
_S3_THREADS = 16


class Captioned(NamedTuple):
    photo: Location
    caption: str
    names: Sequence[str]
    earlier: Sequence[str] = ()
    """The captions that this photo had before."""


class Sidecars:
    """Writes the given kinds, "xmp" and "txt", for any of `photos`. What goes wrong costs only that one file."""

    def __init__(self, kinds: Collection[str], photos: Iterable[Location]) -> None:
        self._writers = [write for kind, write in (("xmp", self._xmp), ("txt", self._txt)) if kind in kinds]
        stems = Counter(_stem(photo).casefold() for photo in set(photos)) if "txt" in kinds else {}
        self._shared_stems = {stem for stem, count in stems.items() if count > 1}
        self.kept: list[str] = []
        """The sidecars that hold someone else's text in place of the caption."""
        self.problems: list[str] = []

    def write(self, photos: Sequence[Captioned]) -> None:
        if self._writers and photos:
            with ThreadPoolExecutor(_S3_THREADS if photos[0].photo.on_s3 else 1) as pool:
                list(pool.map(self._write_one, photos))

    def _write_one(self, photo: Captioned) -> None:
        for write in self._writers:
            try:
                write(photo)
            except NocrekError as error:
                self.problems.append(str(error))

    def _xmp(self, photo: Captioned) -> None:
        target = replace(photo.photo, path=f"{photo.photo.path}.xmp")
        # Programs prefer photo.jpg.xmp to Lightroom's photo.xmp, so a new one must start with all that is in that.
        source = next((it for it in (target, replace(target, path=f"{_stem(photo.photo)}.xmp")) if it.exists()), None)
        existing = source.read(_MAX_BYTES) if source else b""
        try:
            data, is_theirs = with_caption(existing, photo.caption, list(dict.fromkeys(photo.names)))
        except NocrekError as error:
            raise NocrekError(f"{source or target}: {error}; it was left as it is") from error
        if is_theirs:
            self.kept.append(str(target))
        if data:
            _replace(target, data)

    def _txt(self, photo: Captioned) -> None:
        # house.jpg and house.png can't both have house.txt. One that has the long name keeps it.
        target = replace(photo.photo, path=f"{photo.photo.path}.txt")
        if _stem(photo.photo).casefold() not in self._shared_stems and not target.exists():
            target = replace(target, path=f"{_stem(photo.photo)}.txt")
        text = target.read(_MAX_BYTES).strip() if target.exists() else b""
        if text == photo.caption.encode():
            return
        if text and text not in map(str.encode, photo.earlier):
            self.kept.append(str(target))
        else:
            _replace(target, f"{photo.caption}\n".encode())


def _stem(photo: Location) -> str:
    return posixpath.splitext(photo.path)[0]


def _replace(target: Location, data: bytes) -> None:
    """Write a file atomically. It keeps its permissions and its owner, so that a photo program can still edit it."""
    status = None if target.on_s3 or not target.exists() else Path(target.path).stat()
    target.write(data)
    if status:
        with suppress(OSError):
            Path(target.path).chmod(status.st_mode)
        with suppress(OSError, AttributeError):  # Only root may give a file away, and Windows has no chown.
            os.chown(target.path, status.st_uid, status.st_gid)
