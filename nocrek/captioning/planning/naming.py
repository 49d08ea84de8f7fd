"""Holds a photo's sightings to the bar: which things are named, and which stay unsure."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nocrek.knowledge.entry import Entry
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Sighting


class Names(NamedTuple):
    found: list[Sighting]
    """The things whose best match reaches the bar, the most prominent first."""
    unsure: list[Sighting]
    """The other things, with the matches that are worth listing. The likeliest is first."""
    required: dict[Entry, Sighting]
    """For each required entry that may be in the photo, the thing that it fits best, with that match alone."""
    candidates: list[Sighting]
    """The entries that may be there and were not found, each at the thing that it fits best. The likeliest is first."""


def _prominence(sighting: Sighting) -> tuple[bool, float]:
    """What the user has confirmed comes first, so that it is said."""
    left, top, right, bottom = sighting.box
    return sighting.best.confidence == 1, (right - left) * (bottom - top) * sighting.best.confidence


def name_things(sightings: Sequence[Sighting], bar: float, required: Collection[Entry] = ()) -> Names:
    """Give each thing at most one name. The user has said that the `required` entries are there."""
    least = min(bar, CONFIG.candidate_confidence)
    things = [
        Sighting(box, tuple(match for match in matches if match.confidence >= least)) for box, matches in sightings
    ]
    claimed: dict[Entry, Sighting] = {}
    for entry in required:
        fits = [(match, place) for place, thing in enumerate(things) for match in thing.matches if match.entry == entry]
        if fits:
            match, place = max(fits, key=lambda fit: fit[0].confidence)
            things[place] = claimed[entry] = Sighting(things[place].box, (match,))
    things = sorted((thing for thing in things if thing.matches), key=lambda thing: -thing.best.confidence)
    found = sorted((thing for thing in things if thing.best.confidence >= bar), key=_prominence, reverse=True)
    unsure = [thing for thing in things if thing.best.confidence < bar and thing not in claimed.values()]
    named, candidates = {*required, *(thing.best.entry for thing in found)}, dict[Entry, Sighting]()
    singly = (Sighting(box, (match,)) for box, matches in things for match in matches if match.entry not in named)
    for thing in sorted(singly, key=lambda thing: -thing.best.confidence):
        candidates.setdefault(thing.best.entry, thing)
    return Names(found, unsure, claimed, list(candidates.values()))
