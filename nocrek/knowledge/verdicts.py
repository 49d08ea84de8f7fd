"""A verdict: the user's word that one photo shows an entry, or that it doesn't. An entry keeps each as a short text."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

from nocrek.errors import NocrekError

MAX_VERDICTS = 20_000
PHOTO_DIGITS = 32
_TEXT = re.compile(rf"(yes|no|forget) ([0-9a-f]{{{PHOTO_DIGITS}}})(?: ([0-9a-f]{{32}}))?((?: [01]\.\d{{4}}){{4}})?")

Answer = Literal["yes", "no", "forget"]
"""An edit says "forget" to erase a photo's verdict. That is never stored."""


class Verdict(NamedTuple):
    answer: Answer
    photo: str
    """The start of its file's SHA-256."""
    example: str = ""
    """The digest of the example or counter-example that was made from it."""
    box: tuple[float, ...] = ()
    """Left, top, right and bottom as shares of the photo, or nothing."""

    @classmethod
    def parse(cls, text: object) -> "Verdict":
        if parts := isinstance(text, str) and _TEXT.fullmatch(text):
            box = tuple(map(float, (parts[4] or "").split()))
            if not box or (box[0] <= box[2] <= 1 and box[1] <= box[3] <= 1):
                return cls(cast(Answer, parts[1]), parts[2], parts[3] or "", box)
        raise NocrekError(f"{text!r:.120} is not a verdict as `nocrek correct` writes it")

    def __str__(self) -> str:
        return " ".join(filter(None, (self.answer, self.photo, self.example, *(f"{share:.4f}" for share in self.box))))


def by_photo(texts: Iterable[str]) -> dict[str, Verdict]:
    """Return the last verdict on each photo."""
    return {verdict.photo: verdict for verdict in map(Verdict.parse, texts)}


def joined(*texts: str) -> tuple[str, ...]:
    """Return the verdicts that stand after these were given in order."""
    kept = tuple(str(verdict) for verdict in by_photo(texts).values() if verdict.answer != "forget")
    if len(kept) > MAX_VERDICTS:
        raise NocrekError(f"an entry can't have more than {MAX_VERDICTS:,} verdicts")
    return kept
