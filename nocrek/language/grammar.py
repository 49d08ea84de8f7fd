"""How a name is worded, and which words can stand around it."""

from typing import NamedTuple

from nocrek.language.word_lists import (
    AFTER_NOUN_PHRASE,
    DETERMINERS,
    MASS_NOUNS,
    NEVER_LAST,
    NOT_PARTICIPLES,
    PREPOSITIONS,
    SELDOM_LAST,
)
from nocrek.language.words import Phrase, split_words

_PHRASE_OPENERS = (*PREPOSITIONS, *DETERMINERS, "while")


class Usage(NamedTuple):
    """How a name is used in a sentence."""

    grammar: str
    """"proper", "count" or "mass"."""
    has_plural: bool
    leads: bool = False
    """Whether the caption should start with it, unless another place suits it far better."""


class Wording(NamedTuple):
    singular: str
    plural: str
    usage: Usage | None
    """None for an ordinary word."""

    @property
    def forms(self) -> tuple[Phrase, Phrase]:
        return split_words(self.singular), split_words(self.plural)


def noun_wording(singular: str, plural: str, mass: bool = False) -> Wording:
    """Word a common noun: "a dog", but "a carton of milk"."""
    if mass or split_words(singular)[-1] in MASS_NOUNS:
        return Wording(singular, singular, Usage("mass", has_plural=False))
    return Wording(singular, plural, None)


def can_follow_name(word: str) -> bool:
    """Whether the word is no noun. A noun after a name would make "Luna bed" of "a dog bed"."""
    return word in AFTER_NOUN_PHRASE or (word.endswith(("ing", "ed")) and word not in NOT_PARTICIPLES)


def takes_no_article(words: Phrase) -> bool:
    """Whether the words start as no noun does: "on a sunny day", "my boat", "next to it", "moored in Oslo"."""
    if len(words) < 2:
        return False
    links = words[0] in ("next", "close") or words[0].endswith(("ing", "ed"))
    return words[0] in _PHRASE_OPENERS or (links and words[1] in _PHRASE_OPENERS and words[1] != "of")


def ends_badly(caption: str) -> bool:
    """Whether the caption is empty or ends on a function word."""
    words = split_words(caption)
    return not words or words[-1] in (*NEVER_LAST, *SELDOM_LAST)
