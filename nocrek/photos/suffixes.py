"""Tells photos from other files by their names."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path

from nocrek.common.storage import Location


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


CAMERA_SUFFIXES = _suffixes("jpg jpeg jpe heic heif hif")
"""What a camera saves beside a RAW file."""
RAW_SUFFIXES = _suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf fff iiq k25 kdc mef mos mrw nef nrw orf ori pef raf raw rw2 rwl sr2 srf srw x3f"
)
SUFFIXES = CAMERA_SUFFIXES | RAW_SUFFIXES | _suffixes("jfif jif mpo insp jxl png apng webp avif tif tiff bmp gif")
UNREAD_SUFFIXES = _suffixes(
    "psd psb xcf kra afphoto eip gpr jp2 j2k jpf jpx jxr wdp hdp exr hdr tga pcx ppm pgm pbm pnm qoi bpg dds dcm fits"
    " pict pct svg livp"
)
"""Types of pictures that are not read."""
_NEVER_PHOTOS = _suffixes("xmp txt json thm")
"""Sidecars, of which a folder can hold many, and the JPEG thumbnails of videos."""
_PHOTO_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|.{8}(WEBP|heic|avif)", re.DOTALL)


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_photo(name: str) -> bool:
    """Whether a file of this name is read as a photo."""
    return suffix_of(name) in SUFFIXES


def is_misnamed_photo(file: Location) -> bool:
    """Whether a file of another suffix starts as a photo does. On S3, which would take a request, none does."""
    with suppress(OSError):
        if not file.on_s3 and suffix_of(file.name) not in _NEVER_PHOTOS and Path(file.path).is_file():
            with Path(file.path).open("rb") as stream:
                return bool(_PHOTO_START.match(stream.read(12)))
    return False
