"""Which way is up, as a photo's XMP sidecar says."""

import os
from collections.abc import Iterable
from contextlib import suppress

from lxml import etree

from nocrek.common.storage import Location
from nocrek.errors import NocrekError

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
            data = sidecar.read(_MAX_SIDECAR_BYTES).strip()
            root = etree.fromstring(data, etree.XMLParser(resolve_entities=False))
            if 1 <= (orientation := int(root.xpath(_ORIENTATION, namespaces=_TIFF))) <= 8:
                return orientation
    return None
