"""Hands each type of file to the library that reads it: Pillow with its plugins, libvips, LibRaw or tifffile."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from nocrek.errors import NocrekError, TooLarge
from nocrek.photos import repair
from nocrek.photos.colour import Cicp, eight_bit
from nocrek.photos.jxl_header import JXL_STARTS, read_jxl_header
from nocrek.photos.limits import (
    MAX_BYTES,
    MAX_JPEG_PIXELS,
    MAX_PIXELS,
    MAX_STREAMED_WIDTH,
    MAX_WHOLE_PIXELS,
    require_within,
)
from nocrek.photos.orientation import stored_orientation
from nocrek.photos.suffixes import RAW_SUFFIXES, suffix_of
from nocrek.photos.visibility import telling_frame

ENOUGH_PIXELS = 896
# Pillow can open more, but some of those decoders run other programs.
_FORMATS = ("PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
_TIFF = rb"II[*+]\0|MM\0[*+]"
_RAW_START = re.compile(rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|IIII|II.{4}HEAP|FUJIFILM|.{4}ftypcrx|\0MRM|FOVb", re.DOTALL)
_RAW_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
"""By LibRaw's `flip`."""
_VIPS_METADATA = {"icc_profile": "icc-profile-data", "exif": "exif-data", "xmp": "xmp-data"}
_PNG_CICP = re.compile(rb"\x89PNG(?:(?!IDAT).){0,65536}?\0\0\0\x04cICP(.)(.)", re.DOTALL)


class _Streamed(NamedTuple):
    start: bytes
    loader: str
    above: int
    """Pillow reads files of up to so many pixels. It holds them at full size, and WebP several times over."""
    limit: int


_STREAMED = (
    _Streamed(rb"\x89PNG", "pngload_buffer", 16_000_000, MAX_PIXELS),
    _Streamed(_TIFF, "tiffload_buffer", 16_000_000, MAX_PIXELS),
    _Streamed(rb"RIFF....WEBP", "webpload_buffer", 8_000_000, MAX_WHOLE_PIXELS),
    _Streamed(rb"GIF8", "gifload_buffer", 8_000_000, MAX_WHOLE_PIXELS),
)

pillow_heif.register_heif_opener()


class Decoded(NamedTuple):
    image: Image.Image
    size: tuple[int, int]
    """Before it was reduced."""
    orientation: int
    """The EXIF orientation that the file asks for."""
    applied: int = 1
    """The one that its decoder has already given it."""
    cicp: Cicp | None = None


def decode(data: bytes, name: str, at_least: int) -> Decoded:
    if data.startswith(repair.JPEG_START):
        return _jpeg(data, at_least)
    if _may_be_raw(data, name) and (raw := _raw(data, at_least)):
        return raw
    if streamed := next((row for row in _STREAMED if re.match(row.start, data, re.DOTALL)), None):
        decoded = _small(data, streamed.above) or _doubles(data) or _streamed(data, streamed, at_least)
        if tag := _PNG_CICP.match(data):
            decoded = decoded._replace(cicp=(tag[1][0], tag[2][0]))
    else:
        decoded = _jxl(data) if data.startswith(JXL_STARTS) else _whole(data)
    return decoded._replace(image=_reduced(decoded.image, at_least))


def opened(image: Image.Image, limit: int = MAX_PIXELS) -> Decoded:
    """Load an image that Pillow has opened."""
    require_within(image.size, limit)
    orientation = stored_orientation(image) if image.format == "TIFF" else 0
    image.load()
    # Pillow turns a TIFF, and libheif a HEIF, while loading it.
    applied = orientation or image.info.get("original_orientation") or 0
    return Decoded(image, image.size, applied or stored_orientation(image), applied or 1)


def _reduction(size: tuple[int, int], at_least: int) -> int:
    """By how much to divide the sides. A long strip keeps the area of four squares."""
    return max(1, min(size) // at_least, min(min(size), isqrt(size[0] * size[1] // (4 * at_least**2))))


def _reduced(image: Image.Image, at_least: int) -> Image.Image:
    if (factor := _reduction(image.size, at_least)) == 1 or image.mode.startswith("I;"):
        return image
    if image.mode in ("1", "P") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image.reduce(factor)


def _jpeg(data: bytes, at_least: int) -> Decoded:
    """Decode a JPEG as it is, or else without its metadata and with an end marker."""

    def read(jpeg: bytes, side: int) -> Decoded:
        image = JpegImageFile(io.BytesIO(jpeg))  # Image.open has a limit of its own, which phones' photos exceed.
        # A progressive JPEG takes memory for its full size, at whatever size it is decoded.
        require_within(size := image.size, MAX_PIXELS if image.info.get("progressive") else MAX_JPEG_PIXELS)
        image.draft(None, (side, side))
        return opened(image)._replace(size=size)

    try:
        return read(data, at_least)
    except TooLarge:
        raise
    except Exception:
        bare, metadata = repair.bare_jpeg(data)
    # Never at a small size, so that a quick check and the real reading agree on whether the file is whole.
    decoded, other = (read(closed, max(at_least, ENOUGH_PIXELS)) for closed in repair.jpeg_endings(bare))
    if decoded.image.tobytes() != other.image.tobytes():
        raise OSError("image file is truncated")
    return decoded._replace(orientation=stored_orientation(_carrying(metadata)))


def _carrying(metadata: dict[str, Any]) -> Image.Image:
    """An empty image, through which Pillow reads EXIF and XMP blocks."""
    image = Image.new("1", (0, 0))
    image.info.update(metadata.items())
    return image


def _with_telling_frame(decoded: Decoded) -> Decoded:
    animated = decoded.image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(decoded.image, "is_animated", False)
    return decoded._replace(image=telling_frame(decoded.image)) if animated else decoded


def _small(data: bytes, most_pixels: int) -> Decoded | None:
    """Decode with Pillow, unless the file is large, has more than 8 bits, or has metadata that Pillow refuses."""
    with suppress(Exception):
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.info.get("compression") in ("zstd", "lzma"):  # The wheels of libvips lack these.
            return opened(image, MAX_WHOLE_PIXELS)
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [data[24] if image.format == "PNG" else 8])
        if max(bits) <= 8:
            return _with_telling_frame(opened(image, most_pixels))
    return None


def _doubles(data: bytes) -> Decoded | None:
    """Decode a TIFF with 64 bits a value, as NumPy's are. Neither Pillow nor libvips reads those."""
    if np.max(_tiff_tags(data).get(ExifTags.Base.BitsPerSample, 0)) != 64:
        return None
    import tifffile

    page: Any = tifffile.TiffFile(io.BytesIO(data)).pages[0]
    require_within((page.imagewidth, page.imagelength), MAX_BYTES // (8 * page.samplesperpixel * page.imagedepth))
    values = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray())
    return opened(Image.fromarray(eight_bit(values[..., :3] if values.shape[2] > 2 else values[..., 0])))


def _streamed(data: bytes, kind: _Streamed, at_least: int) -> Decoded:
    """Decode with libvips, which reduces the rows as they come."""
    import pyvips

    pyvips.cache_set_max(0)
    pyvips.concurrency_set(1)  # Each thread has its own buffers, and photos are decoded side by side anyway.
    load = partial(getattr(pyvips.Image, kind.loader), data, access="sequential", fail_on="error")
    try:
        image = load()
        size, fields = (image.width, image.height), image.get_fields()
        require_within(size, MAX_WHOLE_PIXELS if "interlaced" in fields else kind.limit, MAX_STREAMED_WIDTH)
        factor = _reduction(size, at_least)
        if kind.loader == "webpload_buffer":  # It can't give rows, but reduces by itself.
            image, factor = load(scale=1 / factor), 1
        # libvips takes any extra channel for opacity, but a TIFF may say that it is a saved selection or infrared.
        result = _as_pillow(image, factor, _tiff_tags(data).get(ExifTags.Base.ExtraSamples) not in (0, (0,)))
    except pyvips.Error as error:
        raise OSError(error.detail or error.message) from error
    result.info.update((key, image.get(field)) for key, field in _VIPS_METADATA.items() if field in fields)
    orientation = image.get("orientation") if "orientation" in fields else 1
    return Decoded(result, size, stored_orientation(result) if orientation == 1 else orientation)


def _as_pillow(image: Any, factor: int, may_have_alpha: bool) -> Image.Image:
    """Compute a libvips image, reduced by `factor`, in 8 bits."""
    if image.interpretation.startswith("lab"):
        image = image.colourspace("srgb")
    colours = "CMYK" if image.interpretation == "cmyk" else "RGB" if image.bands > 2 else "L"
    alpha = may_have_alpha and image.bands > len(colours) and colours != "CMYK"
    # Not weighted by opacity, which takes thrice the time and only changes the outermost pixel of a cut-out.
    image = image[: len(colours) + alpha].shrink(factor, factor)
    parts = np.split(np.atleast_3d(image.numpy()), [len(colours)] if alpha else 1, axis=2)
    values = np.dstack([eight_bit(part) for part in parts])
    return Image.frombytes(colours + "A" * alpha, (image.width, image.height), values.tobytes())


def _tiff_tags(data: bytes) -> Mapping[int, Any]:
    """The tags of a TIFF's first page. Other files have none."""
    with suppress(Exception):
        tags, stream = ImageFileDirectory_v2(data[: 16 if b"+" in data[2:4] else 8]), io.BytesIO(data)
        stream.seek(tags.next)
        tags.load(stream)
        return tags
    return {}


def _whole(data: bytes) -> Decoded:
    """Decode HEIF, AVIF or BMP."""
    try:
        image = Image.open(io.BytesIO(repair.bare_avif(data)), formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise NocrekError(f"not an image in a known format (JPEG, JPEG XL, RAW, {', '.join(_FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise TooLarge(f"too large: past the limit of {MAX_PIXELS // 10**6} megapixels") from error
    if image.format == "BMP":
        return opened(image, MAX_WHOLE_PIXELS)
    decoded = _with_telling_frame(opened(image))
    with suppress(Exception):  # libheif reads an AVIF's header too. Pillow does not tell its colours.
        colours = pillow_heif.open_heif(data).info["nclx_profile"]
        return decoded._replace(cicp=(colours["color_primaries"], colours["transfer_characteristics"]))
    return decoded


def _jxl(data: bytes) -> Decoded:
    from pillow_jxl.JpegXLImagePlugin import JXLImageFile

    size, orientation = read_jxl_header(data)
    require_within(size)  # The plugin decodes a file as it opens it.
    image = JXLImageFile(io.BytesIO(data))
    # A recompressed JPEG comes back as it was. Any other file is turned by its header, whatever its EXIF says.
    return opened(image) if image.jpeg else opened(image)._replace(orientation=orientation, applied=orientation)


def _may_be_raw(data: bytes, name: str) -> bool:
    """Most RAW files are TIFFs whose first page is a thumbnail. LibRaw can't be asked: it also takes grey TIFFs."""
    tags, tag = _tiff_tags(data), ExifTags.Base
    by_tags = tag.DNGVersion in tags or (tag.Make in tags and tag.SubIFDs in tags)
    return by_tags or suffix_of(name) in RAW_SUFFIXES or bool(_RAW_START.match(data))


def _raw(data: bytes, at_least: int) -> Decoded | None:
    """Return a RAW file's preview, or develop it if that is missing or small. None if LibRaw does not know it."""
    import rawpy

    with rawpy.RawPy() as raw:
        try:
            raw.open_buffer(io.BytesIO(data))
        except rawpy.LibRawError:
            return None
        size, orientation = (raw.sizes.width, raw.sizes.height), _RAW_ORIENTATIONS[raw.sizes.flip % 8]
        preview = None
        with suppress(rawpy.LibRawError, OSError, SyntaxError):
            thumb = raw.extract_thumb()
            is_jpeg = thumb.format == rawpy.ThumbFormat.JPEG
            preview = _jpeg(bytes(thumb.data), at_least).image if is_jpeg else Image.fromarray(np.squeeze(thumb.data))
        if preview is None or min(preview.size) < min(at_least, ENOUGH_PIXELS // 2, min(size) // 2):
            require_within((raw.sizes.raw_width, raw.sizes.raw_height))
            try:
                halved, balanced = _reduction(size, at_least) > 1, raw.camera_whitebalance[0] > 0
                developed = raw.postprocess(half_size=halved, use_camera_wb=balanced, user_flip=0)
                preview = Image.fromarray(np.squeeze(developed))
            except rawpy.LibRawError:  # Some cameras' compression is not public.
                if preview is None:
                    raise
    if orientation > 4 and (preview.width < preview.height) != (size[0] < size[1]):  # Some phones turn the preview.
        return Decoded(_reduced(preview, at_least), size[::-1], orientation, applied=orientation)
    return Decoded(_reduced(preview, at_least), size, orientation)
