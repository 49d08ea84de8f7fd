"""What counts as a word, and English inflection."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

Phrase = tuple[str, ...]

_RAREST_WORD = 2.0  # On the Zipf scale: once in ten million words.
_WORD = re.compile(r"(?<=\w)'s\b|[^\W_]+(?:'(?!s\b)[^\W_]+)?")


def tidy(text: str) -> str:
    """Normalise text to NFC and single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def split_words(text: str) -> Phrase:
    """Lower-case words without punctuation. A possessive 's is a word of its own."""
    return tuple(_WORD.findall(unicodedata.normalize("NFC", text).replace("’", "'").lower()))


def find_phrases(words: Sequence[str], phrases: Collection[Phrase], longest: int) -> Iterator[tuple[int, Phrase]]:
    """Yield (start, phrase) for each match, from left to right. The longest match wins, and none overlap."""
    start = 0
    while start < len(words):
        for length in range(min(longest, len(words) - start), 0, -1):
            phrase = tuple(words[start : start + length])
            if phrase in phrases:
                yield start, phrase
                start += length
                break
        else:
            start += 1


def holds(words: Sequence[str], phrases: Collection[Phrase]) -> bool:
    """Whether any of the phrases occurs in the words."""
    return any(find_phrases(words, phrases, max(map(len, phrases), default=0)))


def is_made_up(name: str) -> bool:
    """Whether the name holds a word that English hardly has, or a number, so that no text encoder can picture it."""
    from wordfreq import zipf_frequency  # Here, so that the training step runs without it.

    return any(zipf_frequency(word, "en") < _RAREST_WORD or word.isdecimal() for word in split_words(name))


@cache
def _inflect() -> Any:
    from unittest.mock import patch

    # typeguard would compile inflect's source again for each method that it checks, which takes three seconds.
    with patch("typeguard.typechecked", lambda function: function):
        import inflect

    return inflect.engine()


def _inflect_last_word(name: str, method: str) -> str:
    # inflect takes capitalised words for proper nouns ("Butterflys") and upper-cases endings ("ZX-104S").
    inflected = getattr(_inflect(), method)(name.lower()) or name.lower()
    same = 0
    while same < min(len(name), len(inflected)) and name[same].lower() == inflected[same]:
        same += 1
    return name[:same] + inflected[same:]


@lru_cache(maxsize=4096)
def plural_of(name: str) -> str:
    """The plural, in the name's own capitals. A name that is already plural is kept."""
    if not name[-1].isalpha() or "|" in name:
        return name + "s"
    plural = _inflect_last_word(name, "plural_noun")
    return name if plural.endswith("ss") else plural


def number_forms(name: str) -> set[Phrase]:
    """Return the name's words as given, in the plural and in the singular."""
    spelt = " ".join(split_words(name))
    if not spelt:
        return set()
    forms = {spelt, plural_of(spelt)}
    if not spelt.endswith(("ss", "us")):  # inflect would make "bu" of "bus".
        forms.add(_inflect_last_word(spelt, "singular_noun"))
    return {words for form in forms if (words := split_words(form))}


@lru_cache(maxsize=4096)
def article_for(word: str) -> str:
    """Choose "a" or "an" by how the word is spoken."""
    plain = unicodedata.normalize("NFKD", word).encode("ascii", "ignore").decode()
    plain = re.sub(r"^\W+", "", plain)
    if number := re.match(r"\d{1,9}", plain):
        plain = _inflect().number_to_words(number.group())
    return str(_inflect().a(plain).split()[0]).lower() if plain else "a"
