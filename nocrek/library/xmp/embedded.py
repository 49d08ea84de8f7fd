"""Reads the XMP, IPTC and EXIF inside a photo, as the XMP that a sidecar must hold to hide none of it."""

import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import exiv2
from bs4 import UnicodeDammit

from nocrek.errors import NocrekError
from nocrek.library.xmp.document import Document

# The camera's own data is left out. Programs take that from the photo even if there is a sidecar.
_EXIF_FIELDS = {
    "Exif.Image.ImageDescription": ("dc:description", "rdf:Alt"),
    "Exif.Image.XPTitle": ("dc:title", "rdf:Alt"),
    "Exif.Image.Copyright": ("dc:rights", "rdf:Alt"),
    "Exif.Image.Artist": ("dc:creator", "rdf:Seq"),
    "Exif.Image.XPAuthor": ("dc:creator", "rdf:Seq"),
    "Exif.Image.XPKeywords": ("dc:subject", "rdf:Bag"),
}
# An exported photo carries the edits that were made to its original. In a sidecar, they would be applied again.
_APPLIED = ("darktable:", "crs:", "tiff:Orientation")
# A date in a sidecar makes Immich drop the photo's own, with its time zone.
_DATES = ("xmp:CreateDate", "photoshop:DateCreated", "exif:DateTimeOriginal", "exif:DateTimeDigitized")
_SENTENCE = re.compile(r"[^=_:]+ [^=_:]+|[^\x00-\x7f]+")
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ONE_AT_A_TIME = threading.Lock()  # Exiv2's XMP toolkit is not safe for threads.

exiv2.LogMsg.setLevel(exiv2.LogMsg.Level.mute)


@dataclass(frozen=True)
class Embedded:
    documents: list[Document] = field(default_factory=list)
    """From the XMP, the IPTC and the EXIF. Where they disagree, the first counts."""
    size: tuple[int, int] = (0, 0)
    """Of the pixels as they are stored, where it is known."""
    orientation: int = 1
    has_exif_description: bool = False


def read_embedded(data: bytes) -> Embedded:
    """A file that Exiv2 can't read has no metadata, as in darktable and digiKam, which read with it too."""
    with _ONE_AT_A_TIME:
        try:
            image = exiv2.ImageFactory.open(data)
            image.readMetadata()
        except exiv2.Exiv2Error:
            return Embedded()
        exif = {datum.key(): datum.toString() for datum in image.exifData() if datum.key().startswith("Exif.Image.")}
        has_date = any(datum.key() == "Exif.Photo.DateTimeOriginal" for datum in image.exifData())
        documents = []
        for convert in (_from_xmp, _from_iptc, _from_exif):
            with suppress(exiv2.Exiv2Error, NocrekError):
                documents.append(convert(image))
        size = image.pixelWidth(), image.pixelHeight()
    turns = [exif.get("Exif.Image.Orientation", ""), *(document.text("tiff:Orientation") for document in documents)]
    for document in documents:
        for name in document.names():
            if name.startswith(_APPLIED) or (has_date and name in _DATES):
                document.clear(name)
    orientation = next((int(turn) for turn in turns if turn.isdecimal()), 1)
    return Embedded(documents, size, orientation, "Exif.Image.ImageDescription" in exif)


def _from_xmp(image: exiv2.Image) -> Document:
    return Document(_text(image.xmpPacket()).encode())


def _from_iptc(image: exiv2.Image) -> Document:
    sidecar = exiv2.ImageFactory.create(exiv2.ImageType.xmp)
    sidecar.setIptcData(image.iptcData())
    sidecar.writeMetadata()
    return Document(bytes(sidecar.data()))


def _from_exif(image: exiv2.Image) -> Document:
    document, comments = Document(), []
    for datum in image.exifData():
        if datum.key() in _EXIF_FIELDS:
            (name, kind), text = _EXIF_FIELDS[datum.key()], _text(datum.print())
            document.change_list(name, [], [text] if kind == "rdf:Alt" else re.split(r"\s*;\s*", text), kind)
        elif datum.key() == "Exif.Image.Rating":
            document.set_text("xmp:Rating", _text(datum.toString()))
        elif datum.key() in ("Exif.Photo.UserComment", "Exif.Image.XPComment"):
            comments.append(re.sub(r"^(charset=\w+ ?)?(binary comment$)?", "", _text(datum.print())).strip())
    # darktable and digiKam show a comment where there is no description. Phones put their settings there.
    for comment in filter(None, comments):
        document.set_text("acdsee:notes", comment)
        if _SENTENCE.fullmatch(comment) and not document.values("dc:description"):
            document.change_list("dc:description", [], [comment], "rdf:Alt")
    return document


def _text(raw: str) -> str:
    """EXIF's text should be ASCII, but programs write UTF-8 or Windows-1252."""
    data = raw.encode(errors="surrogateescape")
    text = UnicodeDammit(data, ["utf-8", "windows-1252", "latin-1"]).unicode_markup if data else ""
    return _CONTROLS.sub("", text or "").strip()
