"""What captioning returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Retrieved:
    """An entry that the model could choose from, with its score in points."""

    name: str
    score: float


@dataclass(frozen=True)
class Mention:
    """One of the user's own entries in a caption. `caption[start:end]` is its name or its plural."""

    name: str
    id: str
    """The id that the user gave the entry, or ""."""
    start: int
    end: int
    confidence: float
    """The estimated probability, from 0 to 1, that the name is right."""
    box: tuple[float, float, float, float] | None = None
    """As in its detection. None for a required name that was not found."""


@dataclass(frozen=True)
class Detection:
    """One of the user's things that was found in the photo, whether or not the caption says it."""

    name: str
    id: str
    """The id that the user gave the entry, or ""."""
    kind: str
    confidence: float
    """The estimated probability, from 0 to 1, that the name is right."""
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the upright photo."""


@dataclass(frozen=True)
class Candidate:
    """An entry that may be in the photo, but not surely enough to be named."""

    name: str
    id: str
    kind: str
    confidence: float
    box: tuple[float, float, float, float] | None = None
    """As in a detection."""


@dataclass(frozen=True)
class Alternative:
    """One of the best captions of a photo."""

    caption: str
    score: float
    """The log-probability, adjusted for length. It compares only with those of the same photo."""


@dataclass(frozen=True)
class Caption:
    """A photo's caption, with the names in it and the things that were found."""

    caption: str
    retrieved: tuple[Retrieved, ...]
    """The entries that the model could choose from, best first."""
    forced: tuple[str, ...]
    """The required words, then the names, kinds and new words that were forced."""
    knowledge_version: int
    mentions: tuple[Mention, ...] = ()
    """In the order of the caption."""
    candidates: tuple[Candidate, ...] = ()
    """The likeliest first."""
    alternatives: tuple[Alternative, ...] = ()
    """On request: the best different captions, beginning with this one."""
    detections: tuple[Detection, ...] = ()
    """Every taught thing that was found, the most prominent first."""

    def __str__(self) -> str:
        return self.caption
