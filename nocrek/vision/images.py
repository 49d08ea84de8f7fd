"""Photos as upright 8-bit RGB, whatever they were saved as."""

import io
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from nocrek.common.records import Upload
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, TooLarge, reason

MAX_BYTES = 100 << 20
MAX_PIXELS = 120_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".tif", ".tiff", ".bmp", ".gif"}
)
# Pillow can open more, but some of those decoders run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")

ImageSource = str | os.PathLike[str] | bytes | Image.Image

pillow_heif.register_heif_opener()


def one_or_many(sources: ImageSource | Iterable[ImageSource]) -> Iterable[ImageSource]:
    """A lone path is one image, not a sequence of letters."""
    return [sources] if isinstance(sources, str | os.PathLike | bytes | Image.Image) else sources


def load_image(source: ImageSource | Location | Upload) -> Image.Image:
    """Decode a path, encoded bytes or a Pillow image."""
    if isinstance(source, Image.Image):
        return decode_image(source, "image")
    if isinstance(source, bytes):
        return decode_image(source, "image bytes")
    if isinstance(source, Upload):
        return decode_image(source.data, source.name)
    if not isinstance(source, Location | str | os.PathLike):
        raise NocrekError(f"expected a path, bytes or a Pillow image, not {type(source).__name__}")
    location = source if isinstance(source, Location) else Location.parse(source)
    return decode_image(location.read(MAX_BYTES), str(location))


def decode_image(source: bytes | Image.Image, label: str, at_least: int = 896) -> Image.Image:
    """A large JPEG is decoded at a reduced size, `at_least` pixels a side, which is several times faster."""
    if isinstance(source, bytes) and not 0 < len(source) <= MAX_BYTES:
        cause = f"larger than the limit of {MAX_BYTES >> 20} MB" if source else "empty"
        raise NocrekError(f"{label}: the file is {cause}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About size, which is checked below, and about odd metadata.
            image = Image.open(io.BytesIO(source), formats=_FORMATS) if isinstance(source, bytes) else source
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image is not source:
                image.draft(None, (at_least, at_least))
            return _to_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError as error:
        raise TooLarge(f"{label}: larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise NocrekError(f"{label}: not an image in a known format ({', '.join(_FORMATS)})") from error
    except Exception as error:  # Decoders raise many kinds for damaged files.
        raise NocrekError(f"{label}: corrupt image: {reason(error)}") from error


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


def photos_at(path: str) -> list[str]:
    """A folder's photos, or else the path itself."""
    if not (path and Path(path).is_dir()):
        return [path]
    if found := photos_in(Path(path)):
        return [str(photo) for photo in found]
    raise NocrekError(f"{path}: this folder holds no photos")


def photos_in(folder: Path) -> list[Path]:
    """The photos in a folder and below it, without hidden files such as macOS's ._ companions."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
