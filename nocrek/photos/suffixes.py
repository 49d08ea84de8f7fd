"""Tells photos from other files by their names."""

import posixpath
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
_UNREAD = _suffixes(
    "psd psb xcf kra afphoto eip gpr jp2 j2k jpf jpx jxr wdp hdp exr hdr tga pcx ppm pgm pbm pnm qoi bpg dds dcm fits"
    " pict pct svg livp"
)
_NEVER_PHOTOS = _suffixes("xmp txt json thm")
"""Sidecars, of which a folder can hold many, and the JPEG thumbnails of videos."""
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8"), (b"WEBP", b"heic", b"avif")


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_photo(name: str) -> bool:
    """Whether a file of this name is read as a photo."""
    return suffix_of(name) in SUFFIXES


def is_unread_photo(file: Location) -> bool:
    """Whether it is a picture of a type that is not read, or on disk a photo that has lost its suffix."""
    suffix, path = suffix_of(file.name), Path(file.path)
    if suffix not in _UNREAD | _NEVER_PHOTOS and not file.on_s3:
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as stream:
                    start = stream.read(12)
                return start.startswith(_SIGNATURES[0]) or start[8:] in _SIGNATURES[1]
    return suffix in _UNREAD
