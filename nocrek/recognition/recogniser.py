"""The stage that turns photos into sightings. docs/names.md describes the method."""

from collections.abc import Collection, Iterable

from torch import Tensor

from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.recognition.config import CONFIG
from nocrek.recognition.gallery import Gallery
from nocrek.recognition.second_look import SecondLook, as_box
from nocrek.recognition.sightings import Sighting
from nocrek.recognition.whitening import whitening_for
from nocrek.vision.photo import Box, Photo
from nocrek.vision.regions import appearance, corners_of, nested


def _one_box_a_thing(sightings: Iterable[Sighting], goods: Collection[Entry]) -> list[Sighting]:
    """Sort sightings, the surest first. Drop a part or the whole of a surer one, if the two must be one thing.

    A kitten may lie in front of a cat. But the picture on a package is no second package, and a pile is of one fruit.
    """
    kept: list[Sighting] = []
    for new in sorted(sightings, key=lambda sighting: -sighting.best.confidence):
        same = goods if new.best.entry in goods else [new.best.entry]
        if not any(old.best.entry in same and nested(old.box, new.box) for old in kept):
            kept.append(new)
    return kept


class Recogniser:
    def __init__(self, model: Model, second_look: SecondLook | None = None) -> None:
        self._model, self._second_look = model, second_look

    def sightings(self, photo: Photo, gallery: Gallery, among: Collection[Entry] | None = None) -> list[Sighting]:
        """Find the gallery's entries in a photo, the surest first. With `among`, only those are considered."""
        sought, others = self._possible(photo, gallery, among)
        found = self._in_boxes(photo, gallery, sought) + self._in_regions(photo, gallery, others)
        return _one_box_a_thing(found, gallery.goods)

    def needs_second_look(self, photo: Photo, gallery: Gallery, among: Collection[Entry] | None = None) -> bool:
        return bool(self._possible(photo, gallery, among)[0])

    def _regions(self, photo: Photo) -> Tensor:
        return appearance(photo.regions.cpu(), self._model.settings.extractor)

    def _possible(self, photo: Photo, gallery: Gallery, among: Collection[Entry] | None) -> tuple[list[int], list[int]]:
        """List the places of the entries that the first pass lets through: those for a second look, and the rest."""
        if not gallery:
            return [], []
        whiten, looks = whitening_for(self._model), self._regions(photo)
        regions, whole = whiten(looks), whiten(looks.float().mean(0))
        possible = ((regions @ gallery.keys.T).amax(0) > CONFIG.gate).nonzero()[:, 0].tolist()
        possible = [place for place in possible if among is None or gallery.entries[place] in among]
        possible = [place for place in possible if not gallery.appearances[place].is_counter_example(whole)]
        sought = [place for place in possible if photo.load and gallery.appearances[place].individual]
        return sought, sorted(set(possible) - set(sought))

    def _in_boxes(self, photo: Photo, gallery: Gallery, places: list[int]) -> list[Sighting]:
        """The second look: propose boxes, and compare their crops with the examples' crops."""
        things = {place: thing for place in places if (thing := gallery.appearances[place].individual)}
        if not (things and self._second_look):
            return []
        # Crops are what takes time, so they go only through the encoders that these things need.
        is_crowded = len(things) > CONFIG.most_rivals
        encoders = {thing.encoder for thing in things.values()} | ({"siglip"} if is_crowded else set())
        sightings: list[Sighting] = []
        names, settled = set[Entry](), list[Box]()
        for box in self._second_look.proposals(photo, list(things.values())):
            if len(sightings) >= CONFIG.first_crops + CONFIG.crops_per_name * len(names):
                break
            if any(nested(box, other) for other in settled):
                continue
            view = self._second_look.view(photo, box, encoders)
            rivals = gallery.rivals(whitening_for(self._model)(view.siglip), places) if is_crowded else places
            sightings.append(Sighting(box, gallery.matches({place: things[place].evidence(view) for place in rivals})))
            entry, confidence = sightings[-1].best
            if confidence >= CONFIG.min_confidence:
                names.add(entry)
            if confidence >= CONFIG.sure_confidence and (entry in gallery.goods or len(things) == 1):
                settled.append(box)  # It is not cropped again in parts.
        return sightings

    def _in_regions(self, photo: Photo, gallery: Gallery, places: list[int]) -> list[Sighting]:
        """The first pass alone: the photo's whitened regions stand in for boxes, and an entry is found once."""
        if not places:
            return []
        regions = whitening_for(self._model)(self._regions(photo))
        rivals = [gallery.rivals(region, places) for region in regions]
        evidence = {place: gallery.appearances[place].evidence(regions) for place in set().union(*rivals)}
        # A region mixes in the rest of the photo, so it may look like any rival. Each is judged at its own best.
        best = {place: max(found, key=sum) for place, found in evidence.items()}
        matches = gallery.matches({place: best[place] for place in sorted(best)})
        leader = next(place for place in best if gallery.entries[place] == matches[0].entry)
        corners = corners_of(photo.regions.cpu(), self._model.settings.extractor)
        return [Sighting(as_box(corners[evidence[leader].index(best[leader])]), matches)]
