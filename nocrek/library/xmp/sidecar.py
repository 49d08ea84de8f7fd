"""Brings one XMP sidecar up to date with a photo's caption, names and boxes.

Programs that find a sidecar ignore what the photo says about itself, so the sidecar takes that over. It notes under
`nocrek:` what was written and taken over. A later run replaces exactly that, and the user's changes stand.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nocrek.captioning.caption import Detection
from nocrek.errors import NocrekError
from nocrek.library.xmp.document import Document
from nocrek.library.xmp.embedded import Embedded
from nocrek.library.xmp.keywords import FLAT, LISTS, deleted_names, set_keywords
from nocrek.library.xmp.regions import REGIONS, add_regions, remove_regions

_DESCRIPTIONS = ("dc:description", "tiff:ImageDescription")
_CAMERA_TEXT = re.compile(r"([A-Z]+ )+(DIGITAL CAMERA|DSC|CAMERA PICTURES)|SAMSUNG|DCIM[\\/]\S+|default|dav|r?hdr")


@dataclass(frozen=True)
class Labels:
    """What nocrek says about a photo, and what the photo is."""

    caption: str
    keywords: Sequence[str]
    detections: Sequence[Detection] = ()
    identity: str = ""
    """Changes when the photo does."""
    orientation: int | None = None
    """That of its sidecar."""


def updated(
    existing: bytes, labels: Labels, embedded: Callable[[], Embedded], hidden: bytes = b""
) -> tuple[bytes, bool]:
    """Return the sidecar's new content, and whether it keeps a description of the user's in place of the caption.

    `embedded` reads the photo, and is called only if something has changed. `hidden` is a sidecar that programs pass
    over once this one exists.
    """
    document = Document(existing)
    before, deleted = document.to_bytes(), deleted_names(document)
    detections = [detection for detection in labels.detections if detection.name not in deleted]
    boxes = [(detection.name, detection.box) for detection in detections]
    state = _digest(labels.caption, labels.identity, labels.orientation, boxes, hidden)
    try:
        if document.text("nocrek:Digest") != state:
            photo, left_out = embedded(), remove_regions(document)
            _inherit(document, _merged([Document(hidden), *photo.documents]))
            _set_caption(document, labels.caption, photo.has_exif_description)
            add_regions(document, detections, left_out, photo.size, labels.orientation or photo.orientation)
            document.set_text("nocrek:Digest", state)
        if is_kept := _has_description(document):
            _set_caption(document, labels.caption)
        set_keywords(document, labels.keywords)
    except ValueError as error:
        raise NocrekError("the caption has a character that XML can't hold, or nocrek's notes are damaged") from error
    after = document.to_bytes()
    return existing if after == before else after, is_kept and bool(labels.caption)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:10]


def _is_free(document: Document, name: str) -> bool:
    """Whether a property holds nothing of the user's."""
    text = document.text(name)
    is_replaceable = text == document.text("nocrek:Caption") or bool(_CAMERA_TEXT.fullmatch(text))
    return not text or (name in _DESCRIPTIONS and is_replaceable)


def _has_description(document: Document) -> bool:
    return not all(_is_free(document, name) for name in _DESCRIPTIONS)


def _set_caption(document: Document, caption: str, has_exif_description: bool = False) -> None:
    last, shown = document.text("nocrek:Caption"), "" if _has_description(document) else caption
    if caption == last and not document.text("dc:description"):
        shown = ""  # The user has deleted it.
    for name in _DESCRIPTIONS:
        # Immich prefers the second field, and takes it from the EXIF if the sidecar has none. A camera fills it there.
        is_read = name == "dc:description" or has_exif_description or name in document.names()
        if is_read and _is_free(document, name) and document.text(name) != shown:
            document.change_list(name, [document.text(name)], [shown], "rdf:Alt")
    document.set_text("nocrek:Caption", caption)


def _merged(sources: Iterable[Document]) -> Document:
    """Join what the user wrote in the sources. The keywords of all count, and else the first value."""
    merged = Document()
    for source in sources:
        if source.text("nocrek:Caption") or source.text("nocrek:Digest"):
            remove_regions(source)
            set_keywords(source, [])
        for name in source.names():
            if name in LISTS and merged.values(name):
                merged.change_list(name, [], source.values(name))
            elif not (name.startswith("nocrek:") or _is_free(source, name) or merged.values(name)):
                merged.copy(source, name)
    return merged


def _inherit(document: Document, source: Document) -> None:
    """Take over what is new in `source` since the last time, unless the user has changed it in the sidecar."""
    seen, wanted = document.text("nocrek:Inherited").split(), source.names()
    if document.names() and not (document.text("nocrek:Caption") or document.text("nocrek:Digest")):
        # What another program's sidecar lacks may have been deleted. Only nocrek's own fields must hide nothing.
        wanted = [REGIONS, *_DESCRIPTIONS, *(() if any(map(document.values, LISTS)) else LISTS)]
        document.set_list("nocrek:LastKeywords", document.values(FLAT))
    now = []
    for name in source.names():
        items = [[word] for word in source.values(name)] if name in LISTS else [sorted(source.values(name))]
        now += [_digest(name, item) for item in items]
        new = [item[0] for item in items if _digest(name, item) not in seen and name in wanted]
        if new and name in LISTS:
            document.change_list(name, [], new, "rdf:Seq" if name == "digiKam:TagsList" else "rdf:Bag")
            document.change_list("nocrek:AddedKeywords", new, [])
        elif new and (_is_free(document, name) or _digest(name, sorted(document.values(name))) in seen):
            document.copy(source, name)
    document.set_text("nocrek:Inherited", " ".join(dict.fromkeys(seen + now)))
