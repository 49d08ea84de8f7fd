"""Decodes photos to upright 8-bit RGB, whatever they were saved as."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from nocrek.common.records import Upload
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, TooLarge, reason
from nocrek.photos import repair
from nocrek.photos.files import PhotoFile, photo_file, photos_at, photos_in  # noqa: F401
from nocrek.photos.suffixes import SUFFIXES, is_photo  # noqa: F401

MAX_BYTES = 100 << 20
MAX_PIXELS = 120_000_000
MAX_JPEG_PIXELS = 250_000_000
"""Phones save 200 megapixels. Only a JPEG can be decoded straight to a smaller size."""
# Pillow can open more, but some of those decoders run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
_ENOUGH_PIXELS = 896
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation."""
_ORIENTING = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Location | PhotoFile

pillow_heif.register_heif_opener()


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


def load_images(
    sources: Sequence[ImageSource], reduce: Callable[[Image.Image], Image.Image], threads: int
) -> list[Image.Image | NocrekError]:
    """Decode and reduce photos side by side. One that can't be read gives its error."""

    def load(source: ImageSource) -> Image.Image | NocrekError:
        try:
            image = load_image(source)
        except NocrekError as error:
            return error
        return reduce(image)

    distinct = {id(source): source for source in sources}  # Two threads can't read one Pillow image.
    # The threads save and restore the warning filters in any order, so the caller's are kept here.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        loaded = dict(zip(distinct, pool.map(load, distinct.values()), strict=True))
    return [loaded[id(source)] for source in sources]


def decode_image(
    source: bytes | Image.Image, label: str, at_least: int = _ENOUGH_PIXELS, orientation: int | None = None
) -> Image.Image:
    """Return a photo as upright RGB. `label` names it in errors.

    A large JPEG is decoded at a reduced size, of `at_least` pixels a side, which is several times faster.
    `orientation` is a sidecar's, and replaces the file's own.
    """
    if isinstance(source, bytes) and not 0 < len(source) <= MAX_BYTES:
        cause = f"larger than the limit of {MAX_BYTES >> 20} MB" if source else "empty"
        raise NocrekError(f"{label}: the file is {cause}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About size, which is checked below, and about odd metadata.
            image = _decode(source, at_least) if isinstance(source, bytes) else _loaded(source)
            return _upright(image, orientation)
    except Image.DecompressionBombError as error:
        limits = f"{MAX_PIXELS // 10**6} megapixels ({MAX_JPEG_PIXELS // 10**6} for a JPEG that is not progressive)"
        raise TooLarge(f"{label}: larger than the limit of {limits}") from error
    except UnidentifiedImageError as error:
        raise NocrekError(f"{label}: not an image in a known format ({', '.join(_FORMATS)})") from error
    except Exception as error:  # Decoders raise many kinds for damaged files.
        raise NocrekError(f"{label}: corrupt image: {reason(error)}") from error


def _decode(data: bytes, at_least: int) -> Image.Image:
    """Decode a file as it is, or else without the metadata that may have been in the way."""
    try:
        return _read(data, at_least)
    except Image.DecompressionBombError:
        raise
    except Exception:
        if not data.startswith(repair.JPEG_START):
            return _read(repair.without_metadata(data), at_least)
    bare, info = repair.bare_jpeg(data)
    # Always at one size, so that a quick check and the real reading agree on whether the file is whole.
    image, other = (_read(closed, _ENOUGH_PIXELS) for closed in repair.jpeg_endings(bare))
    if image.tobytes() != other.tobytes():
        raise OSError("image file is truncated")
    image = image.copy()  # Without the empty EXIF that the file's reader has cached.
    image.info = {}
    image.info.update(info.items())
    return image


def _read(data: bytes, at_least: int) -> Image.Image:
    if not data.startswith(repair.JPEG_START):
        return _loaded(Image.open(io.BytesIO(data), formats=_FORMATS))
    image = JpegImageFile(io.BytesIO(data))  # Image.open has a limit of its own, which phones' photos exceed.
    # A progressive JPEG takes memory for its full size, at whatever size it is decoded.
    _require_within(image, MAX_PIXELS if image.info.get("progressive") else MAX_JPEG_PIXELS)
    image.draft(None, (at_least, at_least))
    return _loaded(image)


def _loaded(image: Image.Image) -> Image.Image:
    _require_within(image, MAX_PIXELS)
    image.load()
    return image


def _require_within(image: Image.Image, pixels: int) -> None:
    if image.width * image.height > pixels:
        raise Image.DecompressionBombError


def _upright(image: Image.Image, orientation: int | None) -> Image.Image:
    # ImageOps.exif_transpose writes all other tags again, and fails on any that has the wrong type.
    turn = None
    with suppress(Exception):  # A viewer shows a photo with unreadable EXIF as it is stored.
        value = orientation or image.getexif().get(ExifTags.Base.Orientation, 1)
        turn = _TURNS.get(value[0] if isinstance(value, bytes) else int(value))
    upright = _to_rgb(image if turn is None else image.transpose(turn))
    # Otherwise the photo would be turned again if it came back here.
    upright.info = {key: value for key, value in upright.info.items() if key not in _ORIENTING}
    return upright


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255, which turns a 16-bit photo white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = float(values.max())
        white = next((top for top in (1.0, 255.0, 4095.0, 65535.0) if peak <= top), peak)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
