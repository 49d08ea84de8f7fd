"""Where each captioned photo is read from, found out and checked before any features are extracted."""

import hashlib
import posixpath
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from tqdm import tqdm

from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.errors import NocrekError
from nocrek.photos.images import decode_image
from nocrek.photos.limits import MAX_BYTES
from nocrek.photos.orientation import sidecar_names, sidecar_orientation


@dataclass(frozen=True)
class PhotoSource:
    digest: str
    """Of all that decides its pixels."""
    orientation: int | None = None
    """Its sidecar's."""
    pack: str = ""
    """The tar or Parquet file that holds it, if any, relative to the folder of photos."""
    place: int = 0
    """Its offset in the tar file, or its row."""
    size: int = 0


def check_photos(photos: Sequence[AnnotatedPhoto], images: Location) -> dict[str, PhotoSource | NocrekError]:
    """Decode every photo. Returns each one's source by its id, or why it can't be read."""

    @cache
    def sidecars_in(folder: str) -> set[str]:
        return {name for name in (images / folder).children() if name.lower().endswith(".xmp")}

    def check(photo: AnnotatedPhoto) -> PhotoSource | NocrekError:
        try:
            if not photo.file:
                raise NocrekError(f"image {photo.id} has no file_name")
            file = images / photo.file
            decode_image(data := file.read(MAX_BYTES), str(file), at_least=1)
            present = sidecars_in(posixpath.dirname(photo.file))
        except NocrekError as error:
            return error
        orientation = sidecar_orientation(file.parent / name for name in sidecar_names(file.name) if name in present)
        return PhotoSource(f"{hashlib.sha256(data).hexdigest()}{orientation or ''}", orientation)

    if not images.is_folder():
        raise NocrekError(f"{images}: no such folder of photos")
    with ThreadPoolExecutor(16 if images.on_s3 else 4) as pool:
        progress = tqdm(pool.map(check, photos), "Checking photos", len(photos), leave=False, disable=None)
        return dict(zip((photo.id for photo in photos), progress, strict=True))
