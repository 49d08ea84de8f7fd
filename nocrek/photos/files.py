"""Finds the photos that a user's paths stand for, on disk or on S3."""

import os
import posixpath
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from nocrek.common.folders import Tree, is_hidden, read_tree, stamp_of
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.photos.orientation import sidecar_names, sidecar_orientation
from nocrek.photos.suffixes import (
    CAMERA_SUFFIXES,
    RAW_SUFFIXES,
    UNREAD_SUFFIXES,
    is_misnamed_photo,
    is_photo,
    suffix_of,
)

_S3_THREADS = 16
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class PhotoFile:
    path: str
    """As the user would write it: the folder as it was typed, then the name."""
    location: Location
    stamp: str
    """Changes when the file is written, or turned in its sidecar. Empty for a file that is missing."""
    orientation: int | None = None
    """The EXIF orientation that its XMP sidecar gives it."""
    raws: tuple["PhotoFile", ...] = ()
    """The RAW files of the same shot. They are not read: this photo's caption is theirs too."""


@dataclass(frozen=True)
class Listing:
    """The photos that a path stands for, and all that was left out."""

    photos: list[PhotoFile]
    folders: dict[Location, int] = field(default_factory=dict)
    """Each folder that was read, with the number of its entries. A disk that is not mounted leaves an empty one."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a folder could not be read, by its path as the user would write it."""
    passed_over: dict[str, list[str]] = field(default_factory=dict)
    """The paths of pictures that are not read, by the reason."""

    def errors(self) -> list[str]:
        """A message for each folder that could not be read."""
        return [f"{path}: this folder can't be read: {cause}" for path, cause in self.unreadable.items()]

    def notes(self) -> list[str]:
        """Messages that count and name the pictures that were passed over."""
        return [
            f"passed over {len(paths)} file(s), since {cause}: {', '.join(paths[:_NAMES_SHOWN])}"
            + (", ..." if paths[_NAMES_SHOWN:] else "")
            for cause, paths in self.passed_over.items()
        ]


def list_photos(path: str | os.PathLike[str]) -> Listing:
    """List a folder or an s3:// prefix, which may hold no photo. Any other path stands for one photo."""
    typed, place = os.fspath(path), Location.parse(path)
    if not (place.is_folder() if place.on_s3 else Path(place.path).is_dir()):
        return Listing([photo_file(path)])

    def spelled(name: str) -> str:
        return str(place / name if place.on_s3 else Path(typed, name))

    tree, names, passed_over = read_tree(place), [], defaultdict(list)
    for name, file in tree.files.items():
        if is_hidden(name):
            if is_photo(name) and not file.name.startswith("._"):  # macOS keeps a file's attributes in "._name".
                passed_over["they are hidden"].append(spelled(name))
        elif is_photo(name):
            names.append(name)
        elif suffix_of(name) in UNREAD_SUFFIXES:
            passed_over[f"the type {suffix_of(name)} is not read"].append(spelled(name))
        elif is_misnamed_photo(file):
            passed_over["their names lack a photo's suffix"].append(spelled(name))
    photos = {
        name: _photo(spelled(name), tree.files[name], tree.stamps.get(name) or stamp_of(tree.files[name]), orientation)
        for name, orientation in zip(names, _orientations(tree, names), strict=True)
    }
    unreadable = {spelled(name): cause for name, cause in tree.unreadable.items()}
    return Listing(_paired(photos), tree.folders, unreadable, dict(passed_over))


def find_photos(path: str | os.PathLike[str]) -> list[PhotoFile]:
    """Return `list_photos`' photos, for work that needs them all. An unreadable or empty folder is an error."""
    listing = list_photos(path)
    if listing.unreadable or not listing.photos:
        raise NocrekError("; ".join(listing.errors() or [f"{path}: this folder holds no photos", *listing.notes()]))
    return listing.photos


def photos_at(path: str) -> list[str]:
    """Return a folder's photos, or the path itself if it is no folder on disk."""
    return [photo.path for photo in find_photos(path)] if path and Path(path).is_dir() else [path]


def photos_in(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the paths of `find_photos`, for a folder on disk."""
    return [Path(photo.path) for photo in find_photos(folder)]


def photo_file(path: str | os.PathLike[str] | Location) -> PhotoFile:
    """Describe one photo, which need not exist."""
    file = path if isinstance(path, Location) else Location.parse(path)
    if not (file.on_s3 or isinstance(path, Location)):
        file = Location.parse(Path(path).parent) / Path(path).name  # A link keeps its name: its sidecar lies beside it.
    sidecars = (replace(file, path=name) for name in sidecar_names(file.path))
    return _photo(str(path), file, stamp_of(file), sidecar_orientation(sidecars))


def _photo(path: str, file: Location, stamp: str, orientation: int | None) -> PhotoFile:
    # The sidecar's own stamp would not do: it also changes when a caption is written.
    return PhotoFile(path, file, f"{stamp} {orientation}" if stamp and orientation else stamp, orientation)


def _orientations(tree: Tree, names: list[str]) -> list[int | None]:
    sidecars = ([tree.files[other] for other in sidecar_names(name) if other in tree.files] for name in names)
    if not tree.stamps:
        return list(map(sidecar_orientation, sidecars))
    with ThreadPoolExecutor(_S3_THREADS) as pool:
        return list(pool.map(sidecar_orientation, sidecars))


def _paired(photos: dict[str, PhotoFile]) -> list[PhotoFile]:
    """Put each RAW file under the JPEG or HEIF that the camera saved with it."""
    developed = {posixpath.splitext(name)[0]: name for name in photos if suffix_of(name) in CAMERA_SUFFIXES}
    for name in list(photos):
        if suffix_of(name) in RAW_SUFFIXES and (twin := developed.get(posixpath.splitext(name)[0])):
            photos[twin] = replace(photos[twin], raws=(*photos[twin].raws, photos.pop(name)))
    return list(photos.values())
