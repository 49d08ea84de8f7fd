"""Draws detections on copies of their photos."""

import io
import posixpath
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw, ImageFont

from nocrek.captioning.caption import Detection
from nocrek.common.storage import Location
from nocrek.photos.files import PhotoFile
from nocrek.photos.images import load_image

_LONGEST_SIDE = 1600
_COLOURS = ("#ffd400", "#00e5ff", "#ff7ad9", "#7cff6b", "#ff9d4d")


def with_boxes(photo: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    """Return a copy of an upright photo, with each detection's box, name and confidence."""
    from matplotlib.font_manager import findfont  # Pillow's own font has no accents.

    image = photo.copy()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    pen, line = ImageDraw.Draw(image), max(2, max(image.size) // 250)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 6 * line)
    names = list(dict.fromkeys(detection.name for detection in detections))
    for detection in detections:
        colour, label = (
            _COLOURS[names.index(detection.name) % len(_COLOURS)],
            f"{detection.name} {detection.confidence:.0%}",
        )
        box = [share * side for share, side in zip(detection.box, 2 * image.size, strict=True)]
        corner = max(0, min(box[0], image.width - pen.textlength(label, font))), box[1]
        pen.rectangle(box, outline=colour, width=line)
        pen.rectangle(pen.textbbox(corner, label, font), fill=colour)
        pen.text(corner, label, "black", font)
    return image


class Drawings:
    """Writes a JPEG with boxes for any of `photos` into a folder, which mirrors their subfolders."""

    def __init__(self, folder: Location, photos: Iterable[PhotoFile]) -> None:
        folder.check_writable()
        parents = {posixpath.dirname("/" + photo.location.path.lstrip("/")) for photo in photos}
        self._folder, self._root = folder, posixpath.commonpath(parents or "/")

    def write(self, photo: PhotoFile, detections: Sequence[Detection]) -> None:
        with_boxes(load_image(photo), detections).save(data := io.BytesIO(), "JPEG", quality=90)
        name = posixpath.relpath("/" + photo.location.path.lstrip("/"), self._root)
        # The longer name never replaces a photo, even in the photos' own folder.
        (self._folder / f"{name}.boxes.jpg").write(data.getvalue())
