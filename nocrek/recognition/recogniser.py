"""The stage that turns photos into sightings."""

from collections.abc import Collection

from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.recognition.gallery import Gallery
from nocrek.recognition.sightings import Sighting
from nocrek.recognition.whitening import whitening_for
from nocrek.vision.photo import Photo
from nocrek.vision.regions import corners_of


class Recogniser:
    def __init__(self, model: Model) -> None:
        self._model = model

    def sightings(self, photo: Photo, gallery: Gallery, among: Collection[Entry] | None = None) -> list[Sighting]:
        """Find the gallery's entries in a photo, the surest first. With `among`, only those are considered."""
        if not gallery:
            return []
        regions = photo.regions.float().cpu()
        corners = corners_of(regions, self._model.settings.extractor)
        return gallery.recognise(whitening_for(self._model)(regions), corners, among)
