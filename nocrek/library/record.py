"""What is known of one photo of a library."""

import os
from dataclasses import dataclass, field
from typing import Any


def as_text(path: object) -> str:
    """Spell a path, or a message with one, as valid text. A byte that is not UTF-8 becomes an escape such as \\xe9."""
    return os.fsencode(str(path)).decode(errors="backslashreplace")


@dataclass(frozen=True)
class Basis:
    """All that a caption depends on, besides its photo."""

    model_id: str
    options: str
    """A digest of the `CaptionOptions`."""
    store: str
    """The knowledge's address, or "" for the default vocabulary."""
    knowledge_version: int


@dataclass(frozen=True, slots=True)
class Record:
    file: str
    """The photo's full address."""
    stamp: str
    basis: Basis
    sha256: str | None = None
    """None if the file could not be read."""
    caption: str | None = None
    mentions: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    features: str = ""
    """The shard that holds the photo's regions, relative to the work folder."""
    earlier: list[str] = field(default_factory=list)
    """The captions that this file had before. A text sidecar that holds one of them is ours to replace."""
