"""Second tries for files whose pixels are whole, but which Pillow refuses."""

import re

JPEG_START = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([^\x00\xff])(..)", re.DOTALL)
_START_OF_SCAN, _APP1, _COMMENT = 0xDA, 0xE1, 0xFE
# Scan data of no meaning, also after each restart marker that a decoder may be waiting for.
_FILLER = b"".join(bytes(range(219, 37, -2)) + bytes([0xFF, 0xD0 + n]) for n in range(8)) + bytes(range(219, 37, -2))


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


def bare_avif(data: bytes) -> bytes:
    """Hide an AVIF file's EXIF, whose orientation is also in the container. Other files stay as they are."""
    if data[4:12] not in (b"ftypavif", b"ftypavis"):
        return data
    return re.sub(rb"(infe\x02.{7})Exif", rb"\1skip", data, count=1, flags=re.DOTALL)  # Readers skip unknown types.
