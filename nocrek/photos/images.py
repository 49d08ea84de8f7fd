"""Loads photos as a viewer would show them: upright, in 8-bit sRGB, whatever they were saved as."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from PIL import Image

from nocrek.common.records import Upload
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason
from nocrek.photos.colour import eight_bit, to_srgb
from nocrek.photos.decoders import ENOUGH_PIXELS, Decoded, decode, opened
from nocrek.photos.files import PhotoFile, photo_file
from nocrek.photos.limits import MAX_BYTES
from nocrek.photos.orientation import turned
from nocrek.photos.visibility import on_background

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Location | PhotoFile
_DECODERS_FILTER = ("ignore", None, Warning, re.compile(r"(PIL|pillow_heif|tifffile|numpy|nocrek\.photos)\b"), 0)


@contextmanager
def _quiet_decoders() -> Iterator[None]:
    """Ignore warnings about odd metadata, and about size, which has its own limits.

    `catch_warnings` would not do: threads restore its saved filters in any order, which leaves some of them in place.
    """
    filters: Any = warnings.filters
    filters.insert(0, _DECODERS_FILTER)
    try:
        yield
    finally:
        with suppress(ValueError):  # The filters were reset.
            filters.remove(_DECODERS_FILTER)


def one_or_many(sources: ImageSource | Iterable[ImageSource]) -> Iterable[ImageSource]:
    """Wrap a single image in a list, so that a path is not taken for a sequence of letters."""
    if isinstance(sources, str | os.PathLike | bytes | Image.Image | Location | PhotoFile):
        return [sources]
    return sources


def load_image(source: ImageSource | Upload) -> Image.Image:
    """Decode a path, encoded bytes or a Pillow image."""
    if isinstance(source, Image.Image):
        return decode_image(source, "image")
    if isinstance(source, bytes):
        return decode_image(source, "image bytes")
    if isinstance(source, Upload):
        return decode_image(source.data, source.name)
    if not isinstance(source, PhotoFile | Location | str | os.PathLike):
        raise NocrekError(f"expected a path, bytes or a Pillow image, not {type(source).__name__}")
    photo = source if isinstance(source, PhotoFile) else photo_file(source)
    return decode_image(photo.location.read(MAX_BYTES), str(photo.location), orientation=photo.orientation)


def decode_image(
    source: bytes | Image.Image, label: str, at_least: int = ENOUGH_PIXELS, orientation: int | None = None
) -> Image.Image:
    """Return a photo as upright RGB. `label` names it in errors.

    A large file is reduced to no less than `at_least` pixels a side, which saves time and memory. The result's
    `info["full_size"]` is its upright size before that. `orientation` is a sidecar's, and replaces the file's own.
    """
    if isinstance(source, bytes) and not 0 < len(source) <= MAX_BYTES:
        cause = f"larger than the limit of {MAX_BYTES >> 20} MB" if source else "empty"
        raise NocrekError(f"{label}: the file is {cause}")
    try:
        with _quiet_decoders():
            decoded = decode(source, label, at_least) if isinstance(source, bytes) else opened(source)
            return _as_shown(decoded, orientation or decoded.orientation)
    except NocrekError as error:
        raise type(error)(f"{label}: {error}") from error
    except Exception as error:  # Decoders raise many kinds for damaged files.
        raise NocrekError(f"{label}: corrupt image: {reason(error)}") from error


def _as_shown(decoded: Decoded, orientation: int) -> Image.Image:
    image, profile = decoded.image, decoded.image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's conversion clips at 255, which turns these white.
        image = Image.fromarray(eight_bit(np.asarray(image)))
    alpha = None
    if image.has_transparency_data:
        *colours, alpha = image.convert("RGBA").split()
        image = Image.merge("RGB", colours)
    image = to_srgb(image, profile if isinstance(profile, bytes) else b"", decoded.cicp)
    image = turned(on_background(image, alpha) if alpha else image, decoded.applied, orientation)
    sideways = (decoded.applied in range(5, 9)) != (orientation in range(5, 9))
    # Without the file's metadata, or the photo would be turned and converted again if it came back here.
    image.info = {"full_size": decoded.size[::-1] if sideways else decoded.size}
    return image
