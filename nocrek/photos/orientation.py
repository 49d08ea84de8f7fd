"""Which way is up, as a photo or its XMP sidecar says."""

import os
from collections.abc import Iterable
from contextlib import suppress

from lxml import etree
from PIL import ExifTags, Image

from nocrek.common.storage import Location
from nocrek.errors import NocrekError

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
_MAX_SIDECAR_BYTES = 64 << 20
_TIFF = {"tiff": "http://ns.adobe.com/tiff/1.0/"}
# Not the orientation of a thumbnail or of another nested structure.
_ORIENTATION = "string((//*[local-name()='RDF']/*/@tiff:Orientation | //*[local-name()='RDF']/*/tiff:Orientation)[1])"


def sidecar_names(photo: str) -> list[str]:
    """The names that a photo's sidecar can have: darktable's and digiKam's first, then Lightroom's."""
    return [f"{stem}.{suffix}" for stem in (photo, os.path.splitext(photo)[0]) for suffix in ("xmp", "XMP")]  # noqa: PTH122


def sidecar_orientation(sidecars: Iterable[Location]) -> int | None:
    """Return the first EXIF orientation that these files give. A missing or broken one gives none."""
    for sidecar in sidecars:
        with suppress(NocrekError, etree.LxmlError, ValueError):
            data = sidecar.read(_MAX_SIDECAR_BYTES).lstrip()
            root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, recover=True))
            if root is not None and 1 <= (orientation := int(root.xpath(_ORIENTATION, namespaces=_TIFF))) <= 8:
                return orientation
    return None


def stored_orientation(image: Image.Image) -> int:
    """Return the orientation in an image's own EXIF or XMP."""
    # ImageOps.exif_transpose writes all other tags again, and fails on any that has the wrong type.
    with suppress(Exception):  # A viewer shows a photo with unreadable EXIF as it is stored.
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes) else int(value)
    return 1


def turned(image: Image.Image, applied: int, wanted: int) -> Image.Image:
    """Give an image the orientation `wanted`, in place of the one that its decoder has `applied`."""
    for orientation in () if applied == wanted else ({6: 8, 8: 6}.get(applied, applied), wanted):
        image = image.transpose(_TURNS[orientation]) if orientation in _TURNS else image
    return image
