"""Example photos, cropped and encoded as the store keeps them."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from PIL import Image

from nocrek.common.records import Upload
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, NotFound
from nocrek.knowledge.entry import FEATURE_MARK, digest
from nocrek.photos.decoders import ENOUGH_PIXELS
from nocrek.photos.files import PhotoFile, photo_file
from nocrek.photos.images import MAX_BYTES, ImageSource, decode_image, load_image, one_or_many

_PHOTO_SIDE = 768
_LARGEST_FEATURE = 1 << 16  # bytes
_FOR_BOXES = 2400  # pixels a side

Photo = ImageSource | Upload
Example = Photo | tuple[Photo, Sequence[float] | str]
"""A photo, or a photo and a box: left, top, right and bottom, in pixels of the upright photo or as fractions."""


def listed(examples: Any) -> list[Example]:
    """Wrap a single example in a list."""
    return [examples] if _has_box(examples) else list(one_or_many(examples))


def _has_box(example: object) -> bool:
    if not (isinstance(example, tuple | list) and len(example) == 2 and isinstance(example[1], tuple | list)):
        return False
    return all(isinstance(number, Real) for number in example[1])


def stored_bytes(example: Example) -> bytes:
    """Encode an example as a small upright JPEG without the original's metadata, such as where it was taken."""
    given = example.data if isinstance(example, Upload) else example
    if isinstance(given, bytes) and given.startswith(FEATURE_MARK) and len(given) <= _LARGEST_FEATURE:
        return given
    image = _crop(*example) if isinstance(example, tuple | list) and len(example) == 2 else load_image(example)
    image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    image.info.clear()
    data = io.BytesIO()
    image.save(data, "JPEG", quality=95, subsampling=0)
    # A photo that comes back from an export keeps its bytes, and so is not added a second time.
    return given if isinstance(given, bytes) and _same_header(given, data.getvalue()) else data.getvalue()


def photo_id(example: Example, ids: Sequence[str], name: str) -> str:
    """Return which of an entry's photos is meant: by its id, the start of that, or the photo as it was added."""
    is_id = isinstance(example, str) and re.fullmatch(r"[0-9a-f]{6,32}", example)
    start = str(example) if is_id else digest(stored_bytes(example))
    if len(found := [key for key in ids if key.startswith(start)]) != 1:
        listed_ids = ", ".join(key[:12] for key in ids) or "none"
        raise NotFound(f"{name!r} has no such photo; the ids of its photos are: {listed_ids}")
    return found[0]


def preview(photo: Upload) -> bytes:
    """Encode a photo of any format as an entry would keep it."""
    return stored_bytes(load_image(photo))


def thumbnail(data: bytes, side: int, label: str = "the example", orientation: int | None = None) -> bytes:
    """Reduce a photo to a JPEG of at most `side` pixels."""
    image, reduced = decode_image(data, label, side, orientation), io.BytesIO()
    image.thumbnail((side, side))
    image.save(reduced, "JPEG", quality=85)
    return reduced.getvalue()


def _same_header(given: bytes, kept: bytes) -> bool:
    """Whether `given` has the size, quality and lack of metadata of `kept`, and nothing after its pixels."""
    header = kept[: kept.index(b"\xff\xda")]
    return given.startswith(header) and given.find(b"\xff\xd9", len(header)) == len(given) - 2


def identified(photo: Photo, box: Iterable[float] | str | None) -> tuple[str, tuple[float, ...]]:
    """Return the SHA-256 that a verdict knows a photo by, and the box as shares of it."""
    sha256, image, label = read_photo(photo)
    full = image.info["full_size"]
    corners = () if box is None else _corners(box, full, label)
    return sha256, tuple(min(max(0.0, at / side), 1.0) for at, side in zip(corners, 2 * full, strict=False))


def _corners(box: Iterable[float] | str, full: tuple[int, int], label: str) -> tuple[float, ...]:
    """Check a box, and return it in the pixels of a photo of size `full`."""
    try:
        left, top, right, bottom = map(float, box.strip("[]() ").split(",") if isinstance(box, str) else box)
    except (TypeError, ValueError) as error:
        raise NocrekError(f"a box is four numbers, left,top,right,bottom; got {box!r:.60}") from error
    width, height = full if max(left, top, right, bottom) <= 1 else (1, 1)
    corners = left * width, top * height, right * width, bottom * height
    # Labelling tools round outwards, so one pixel over the edge is allowed.
    across = -1 <= corners[0] <= corners[2] - 1 and corners[0] + 1 <= full[0] >= corners[2] - 1
    down = -1 <= corners[1] <= corners[3] - 1 and corners[1] + 1 <= full[1] >= corners[3] - 1
    if not (across and down and min(corners[2:]) >= 1):
        raise NocrekError(
            f"{label}: the box {left:g},{top:g},{right:g},{bottom:g} is empty or not within its "
            f"{full[0]}×{full[1]} pixels; give left,top,right,bottom"
        )
    return corners


def _crop(photo: Photo, box: Iterable[float] | str) -> Image.Image:
    _, image, label = read_photo(photo, _FOR_BOXES)
    full = image.info["full_size"]  # A large photo is decoded at a reduced size.
    corners = _corners(box, full, label)
    scaled = ((at * side / whole, side) for at, side, whole in zip(corners, image.size * 2, full * 2, strict=True))
    x0, y0, x1, y1 = (min(max(0, int(at + 0.5)), side) for at, side in scaled)
    return image.crop((min(x0, x1 - 1), min(y0, y1 - 1), x1, y1))


def read_photo(photo: Photo, at_least: int = ENOUGH_PIXELS) -> tuple[str, Image.Image, str]:
    """Return the SHA-256 of a photo's file, its picture, and its label. A Pillow image is hashed by its pixels."""
    photo = Upload("image bytes", photo) if isinstance(photo, bytes) else photo
    if isinstance(photo, Upload):
        label, data, orientation = photo.name, photo.data, None
    elif isinstance(photo, PhotoFile | Location | str | os.PathLike):
        file = photo if isinstance(photo, PhotoFile) else photo_file(photo)
        label, data, orientation = str(file.location), file.location.read(MAX_BYTES), file.orientation
    else:
        image = load_image(photo).copy()
        image.info = {"full_size": image.size}  # Not that of a file which it was once read from.
        return hashlib.sha256(image.tobytes()).hexdigest(), image, "image"
    return hashlib.sha256(data).hexdigest(), decode_image(data, label, at_least, orientation), label
