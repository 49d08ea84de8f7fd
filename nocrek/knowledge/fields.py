"""The kinds of field that an entry can have, and the checks of their values."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from nocrek.errors import NocrekError
from nocrek.knowledge.verdicts import by_photo
from nocrek.language.words import split_words, tidy

MAX_NAME = 100


@dataclass(frozen=True)
class Field:
    """Describes one field of `Entry`. Columns, file headings, flags and HTTP schemas are derived from it."""

    shape: Literal["text", "words", "verdicts", "photos"]
    """One string, or a list of names, of verdicts' texts or of photos' digests."""
    help: str
    limit: int = MAX_NAME
    """Characters of a text, or items of a list."""
    headings: tuple[str, ...] = ()
    """Other headings of its column in an import file."""
    choices: tuple[str, ...] = ()
    is_word: bool = False
    """Whether the text may be said in a caption, and so needs a letter or a digit."""
    name: str = ""

    @property
    def item(self) -> str:
        """What one value is called: "synonym" for `synonyms`."""
        return self.name if self.shape == "text" else self.name.removesuffix("s")

    @property
    def count_key(self) -> str:
        """Stands for the photos in replies and in CSV files."""
        return f"{self.item}_count"

    @property
    def base64_key(self) -> str:
        """Holds the photos in JSONL files."""
        return f"base64_{self.name}"

    def checked(self, value: Any) -> str | tuple[str, ...]:
        """Tidy a text or a list, or raise if it breaks a limit."""
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        if self.shape == "verdicts":
            return tuple(map(str, by_photo(values).values()))
        if self.shape == "words":
            words = tuple(dict.fromkeys(checked_name(text, self.item) for text in values))
            if len(words) > self.limit:
                raise NocrekError(f"an entry can't have more than {self.limit} {self.name}")
            return words
        text = _checked_text(value, self.name, self.limit)
        if text and self.choices:
            if text.lower() not in self.choices:
                raise NocrekError(f"the {self.name} {text!r} is not one of {', '.join(self.choices)}")
            return text.lower()
        return checked_name(text, self.name) if text and self.is_word else text


def checked_name(text: str, what: str = "name") -> str:
    name = _checked_text(text, what, MAX_NAME)
    if not split_words(name):
        raise NocrekError(f"the {what} {name!r} has no letters or digits" if name else f"the {what} is empty")
    return name


def _checked_text(text: object, what: str, limit: int) -> str:
    if not isinstance(text, str):
        raise NocrekError(f"the {what} must be text, not {type(text).__name__}")
    clean = tidy(text).strip("\u200b\ufeff")
    if len(clean) > limit:
        raise NocrekError(f"the {what} {clean[:30]!r}... is longer than {limit} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in clean):
        raise NocrekError(f"the {what} {clean[:30]!a} holds control characters or undecodable bytes")
    return clean
