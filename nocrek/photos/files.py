"""Finds the photos that a user's paths stand for, on disk or on S3."""

import os
from pathlib import Path
from typing import NamedTuple

from nocrek.common.folders import stamp_of, stamps_in
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.photos.images import is_photo


class PhotoFile(NamedTuple):
    path: str
    """As the user would write it: the folder as it was typed, then the name."""
    location: Location
    stamp: str
    """Changes when the file is written. Empty for a file that is missing."""


def find_photos(path: str | os.PathLike[str]) -> list[PhotoFile]:
    """Return the photos in a folder or under an s3:// prefix. Any other path stands for one photo."""
    typed, place = os.fspath(path), Location.parse(path)
    if not (place.is_folder() if place.on_s3 else Path(place.path).is_dir()):
        # A link keeps its own name, so that its sidecar lies beside it.
        file = place if place.on_s3 else Location.parse(Path(typed).parent) / Path(typed).name
        return [PhotoFile(typed, file, stamp_of(file))]
    if not (stamps := stamps_in(place, is_photo)):
        raise NocrekError(f"{typed}: this folder holds no photos")
    return [
        PhotoFile(str(place / name if place.on_s3 else Path(typed, name)), place / name, stamp)
        for name, stamp in stamps.items()
    ]
