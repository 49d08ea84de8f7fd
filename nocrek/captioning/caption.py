"""What captioning returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Retrieved:
    name: str
    score: float


@dataclass(frozen=True)
class Mention:
    """One of the user's own entries in a caption. `caption[start:end]` is its name or its plural."""

    name: str
    id: str
    """The entry's own, or ""."""
    start: int
    end: int
    confidence: float
    """The estimated probability, from 0 to 1, that the name is right."""


@dataclass(frozen=True)
class Candidate:
    """An entry that may be in the photo, but not surely enough to be named."""

    name: str
    id: str
    kind: str
    confidence: float


@dataclass(frozen=True)
class Alternative:
    caption: str
    score: float
    """The log-probability, adjusted for length. It compares only with those of the same photo."""


@dataclass(frozen=True)
class Caption:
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

    def __str__(self) -> str:
        return self.caption
