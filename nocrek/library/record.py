"""What is known of one photo of a library."""

import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from nocrek.captioning.caption import Caption
from nocrek.language.words import holds, plural_of, split_words


def as_text(path: object) -> str:
    """Spell a path, or a message with one, as valid text. A byte that is not UTF-8 becomes an escape such as \\xe9."""
    return os.fsencode(str(path)).decode(errors="backslashreplace")


@dataclass(frozen=True)
class Basis:
    """All that a caption depends on, besides its photo. A record with another basis than the run's is out of date."""

    model_id: str = ""
    options: str = ""
    """A digest of the `CaptionOptions`."""
    knowledge_version: int = 0
    inputs: str = ""
    """A digest of the knowledge's content, the encoders' weights and nocrek's version."""
    model: str = field(default="", compare=False)
    """The model's address and its writer's, or "" for the starter."""
    store: str = field(default="", compare=False)
    """The knowledge's address, or "" for the default vocabulary."""


@dataclass(frozen=True, slots=True)
class Record:
    file: str
    """The photo's full address."""
    stamp: str = ""
    basis: Basis = field(default_factory=Basis)
    path: str | None = None
    """Its path in the table. A photo that is gone has no row, and keeps its record in case it comes back."""
    mount: str = ""
    """The mount point of its disk."""
    sha256: str | None = None
    """None if the file was not read."""
    orientation: int | None = None
    """That of its sidecar."""
    caption: str | None = None
    mentions: list[dict[str, Any]] = field(default_factory=list)
    detections: list[dict[str, Any]] = field(default_factory=list)
    candidates: list[dict[str, Any]] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    error: str | None = None
    features: str = ""
    """The file that holds the photo's regions, relative to the work folder."""
    looks: str = ""
    """The file that holds what recognition computed from its pixels, if anything."""
    earlier: list[str] = field(default_factory=list)
    """The captions that this photo had before. A text sidecar that holds one of them may be replaced."""
    names_before: list[str] | None = None
    """Its `names` before it was last captioned. None if that was the first time."""

    @property
    def content(self) -> str:
        """Identifies the upright picture. Identical files share their features and their caption."""
        return f"{self.sha256}-{self.orientation}" if self.orientation else self.sha256 or ""

    @property
    def names(self) -> list[str]:
        """The user's names that were said or found."""
        return list(dict.fromkeys(item["name"] for item in (*self.mentions, *self.detections)))

    def with_result(self, result: Caption, with_keywords: bool = True) -> "Record":
        """The keywords are the names, their kinds, and the other entries and required words that it says."""
        lists = ("mentions", "detections", "candidates")
        found: dict[str, Any] = {name: list(map(asdict, getattr(result, name))) for name in lists}
        record, words = replace(self, caption=result.caption, **found), split_words(result.caption)
        if not with_keywords:
            return record
        said = (
            entry.name
            for entry in result.retrieved
            if holds(words, [split_words(entry.name), split_words(plural_of(entry.name))])
        )
        kinds = (detection.kind for detection in result.detections if detection.kind)
        return replace(record, keywords=list(dict.fromkeys([*record.names, *kinds, *result.forced, *said])))
