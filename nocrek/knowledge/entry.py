"""One word of the knowledge."""

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nocrek.common.words import Phrase, plural_of, split_words, tidy
from nocrek.errors import NocrekError

MAX_NAME = 100
MAX_DEFINITION = 2000
MAX_SYNONYMS = 50
MAX_PHOTOS = 64
MAX_ATTRIBUTION = 500
DIGEST_BYTES = 16
FEATURE_MARK = b"nocrek feature\n"
"""Starts an example that is a box's feature, not a photo."""


def identity(name: str) -> str:
    """Names that differ only in case, spacing or Unicode form are one name."""
    return tidy(name).casefold()


def digest(content: str | bytes) -> str:
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[: 2 * DIGEST_BYTES]


def checked_name(text: str, what: str = "name") -> str:
    name = _checked_text(text, what, MAX_NAME)
    if not split_words(name):
        raise NocrekError(f"the {what} {name!r} has no letters or digits" if name else f"the {what} is empty")
    return name


def _checked_text(text: str, what: str, limit: int) -> str:
    clean = tidy(text).strip("\u200b\ufeff")
    if len(clean) > limit:
        raise NocrekError(f"the {what} {clean[:30]!r}... is longer than {limit} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in clean):
        raise NocrekError(f"the {what} {clean[:30]!a} holds control characters or undecodable bytes")
    return clean


@dataclass(frozen=True)
class Entry:
    name: str
    """Spelt in captions exactly as here."""
    definition: str = ""
    plural: str = ""
    synonyms: tuple[str, ...] = ()
    photos: tuple[str, ...] = ()
    """The digests of the example photos."""
    attribution: str = ""
    """Where the definition comes from, and its licence."""

    @classmethod
    def checked(
        cls, name: str, definition: str = "", plural: str = "", synonyms: Iterable[str] = (), attribution: str = ""
    ) -> "Entry":
        others = [checked_name(text, "synonym") for text in ([synonyms] if isinstance(synonyms, str) else synonyms)]
        if len(others) > MAX_SYNONYMS:
            raise NocrekError(f"{name!r} has more than {MAX_SYNONYMS} synonyms")
        return cls(
            checked_name(name),
            _checked_text(definition, "definition", MAX_DEFINITION),
            checked_name(plural, "plural") if plural.strip() else "",
            tuple(dict.fromkeys(others)),
            attribution=_checked_text(attribution, "attribution", MAX_ATTRIBUTION),
        )

    def check_photo_count(self, count: int) -> None:
        if count > MAX_PHOTOS:
            raise NocrekError(f"{self.name!r} would have more than {MAX_PHOTOS} photos")

    def over(self, old: "Entry | None" = None) -> "Entry":
        """This entry as an update: what it leaves empty is kept from `old`, and photos add up."""
        old = old or Entry(self.name)
        photos = tuple(dict.fromkeys(old.photos + self.photos))
        self.check_photo_count(len(photos))
        return replace(
            self,
            definition=self.definition or old.definition,
            plural=self.plural or (old.plural if old.name == self.name else "") or plural_of(self.name),
            synonyms=self.synonyms or old.synonyms,
            photos=photos,
            attribution=self.attribution or (old.attribution if self.definition in ("", old.definition) else ""),
        )

    @property
    def forms(self) -> tuple[Phrase, Phrase]:
        """The words of the singular and of the plural."""
        return split_words(self.name), split_words(self.plural)

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.name, self.plural, self.definition, *self.synonyms)
