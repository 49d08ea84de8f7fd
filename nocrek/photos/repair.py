"""Second tries for files whose pixels are whole, but which Pillow refuses."""

import re
import struct
import zlib
from contextlib import suppress

JPEG_START = b"\xff\xd8\xff"
_PNG_START = b"\x89PNG\r\n\x1a\n"
_JPEG_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xff])(..)", re.DOTALL)
_START_OF_SCAN, _APP1, _COMMENT = 0xDA, 0xE1, 0xFE
# Scan data of no meaning, also after each restart marker that a decoder may be waiting for.
_FILLER = b"".join(bytes(range(219, 37, -2)) + bytes([0xFF, 0xD0 + n]) for n in range(8)) + bytes(range(219, 37, -2))
_ORIENTING_TEXTS = (b"XML:com.adobe.xmp\0\0", b"Raw profile type exif\0")
_TIFF_METADATA = (282, 283, 296, 700, 34665, 34675, 34853)  # Resolution, XMP, EXIF, colour profile and GPS.
_PRIVATE_TAG = 65000


def bare_jpeg(data: bytes) -> tuple[bytes, dict[str, bytes]]:
    """Return a JPEG without its metadata, and its EXIF and XMP blocks under Pillow's names for them."""
    kept, info, start = [data[:2]], dict[str, bytes](), 2
    while found := _MARKER.search(data, start):
        marker, start = found[1][0], found.end(1) + max(2, int.from_bytes(found[2]))
        body = data[found.end() : start]
        if marker == _START_OF_SCAN:
            kept.append(data[found.start() :])
            break
        if marker == _APP1:
            info.setdefault("exif" if body.startswith(b"Exif") else "xmp", body)
        # The JFIF and Adobe segments say how colours are coded.
        if 0xE0 <= marker <= _COMMENT and not (body.startswith((b"JFIF\0", b"Adobe")) and len(body) >= 12):
            continue
        kept.append(data[found.start() : start])
    return b"".join(kept), info


def jpeg_endings(data: bytes) -> tuple[bytes, bytes]:
    """Close a JPEG in two ways. They decode to the same pixels only if no picture data is missing."""
    data = data.removesuffix(b"\xff")
    return data + _JPEG_END, data + _FILLER + _JPEG_END


def without_metadata(data: bytes) -> bytes:
    """Return a PNG, TIFF or AVIF file without the metadata that its pixels don't need. Others stay as they are."""
    if data.startswith(_PNG_START):
        return _bare_png(data)
    if data.startswith((b"II*\0", b"MM\0*")):
        return _bare_tiff(data)
    if data[4:12] in (b"ftypavif", b"ftypavis"):
        # An item of an unknown type is skipped. The orientation is in the container.
        return re.sub(rb"(infe\x02.{7})Exif", rb"\1skip", data, count=1, flags=re.DOTALL)
    return data


def _bare_tiff(data: bytes) -> bytes:
    """Give the first page's metadata a tag number that readers ignore. No offset moves."""
    order, bare = "<" if data.startswith(b"II") else ">", bytearray(data)
    with suppress(struct.error):
        (start,) = struct.unpack_from(f"{order}I", data, 4)
        (tags,) = struct.unpack_from(f"{order}H", data, start)
        for place in range(start + 2, start + 2 + 12 * tags, 12):
            if struct.unpack_from(f"{order}H", data, place)[0] in _TIFF_METADATA:
                struct.pack_into(f"{order}H", bare, place, _PRIVATE_TAG)
    return bytes(bare)


def _bare_png(data: bytes) -> bytes:
    """Return a PNG with only the chunks that decide its pixels and orientation, and with its end chunk."""
    kept, start = [_PNG_START], len(_PNG_START)
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        body, end = data[start + 8 : start + 8 + length], start + 12 + length
        if kind == b"IEND":
            break
        if kind[:1].isupper():  # A critical chunk keeps its checksum, so that damage to it is still noticed.
            kept.append(data[start:end])
        elif kind in (b"tRNS", b"eXIf") or body.startswith(_ORIENTING_TEXTS):
            kept.append(_chunk(kind, body))
        start = end
    return b"".join([*kept, _chunk(b"IEND", b"")])


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
