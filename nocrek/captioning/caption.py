"""What captioning returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Retrieved:
    name: str
    score: float


@dataclass(frozen=True)
class Caption:
    caption: str
    retrieved: tuple[Retrieved, ...]
    """The entries that the model could choose from, best first."""
    forced: tuple[str, ...]
    """The required words, and the new words that were forced, if any."""
    knowledge_version: int

    def __str__(self) -> str:
        return self.caption
