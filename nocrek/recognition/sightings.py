"""What recognition hands on: the things in a photo, each with its place and the entries that it may be."""

from typing import NamedTuple

from nocrek.knowledge.entry import Entry
from nocrek.vision.photo import Box


class Match(NamedTuple):
    entry: Entry
    confidence: float
    """The estimated probability that the thing is this entry."""


class Sighting(NamedTuple):
    """One thing in a photo."""

    box: Box
    matches: tuple[Match, ...]
    """At least one, the likeliest first."""

    @property
    def best(self) -> Match:
        return self.matches[0]
