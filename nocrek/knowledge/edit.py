"""A checked change to one entry, with its photos as the store keeps them."""

import io
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from nocrek.common.records import Upload
from nocrek.knowledge.entry import FEATURE_MARK, Entry, digest
from nocrek.vision.images import ImageSource, load_image

_PHOTO_SIDE = 768
_LARGEST_FEATURE = 1 << 16  # bytes


@dataclass(frozen=True)
class Edit:
    entry: Entry
    photos: dict[str, bytes] = field(default_factory=dict)
    """By digest."""
    cleared: Collection[str] = ()
    """The fields whose old values go even if `entry` leaves them empty."""

    @classmethod
    def of(cls, entry: Entry, photos: Iterable[ImageSource | Upload] = (), cleared: Collection[str] = ()) -> "Edit":
        sources = list(photos)
        entry.check_photo_count(len(sources))
        kept = {digest(data): data for data in map(_for_keeping, sources)}
        return cls(replace(entry, photos=tuple(kept)), kept, cleared)

    def applied_to(self, old: Entry | None) -> Entry:
        blank = Entry("")
        return self.entry.over(old and replace(old, **{name: getattr(blank, name) for name in self.cleared}))


def _for_keeping(source: ImageSource | Upload) -> bytes:
    """A small upright JPEG without the original's metadata, such as where it was taken."""
    given = source.data if isinstance(source, Upload) else source
    if isinstance(given, bytes) and given.startswith(FEATURE_MARK) and len(given) <= _LARGEST_FEATURE:
        return given
    image = load_image(source)
    image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    image.info.clear()
    data = io.BytesIO()
    image.save(data, "JPEG", quality=95, subsampling=0)
    # A photo that comes back from an export keeps its bytes, and so is not added a second time.
    return given if isinstance(given, bytes) and _same_header(given, data.getvalue()) else data.getvalue()


def _same_header(given: bytes, kept: bytes) -> bool:
    """Whether `given` has the size, quality and lack of metadata of `kept`, and nothing after its pixels."""
    header = kept[: kept.index(b"\xff\xda")]
    return given.startswith(header) and given.find(b"\xff\xd9", len(header)) == len(given) - 2
