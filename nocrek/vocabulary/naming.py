"""How an entry is worded in a caption, and what its empty fields mean."""

from functools import cache
from typing import NamedTuple

from nocrek.common.words import Phrase, plural_of, split_words
from nocrek.decoding.grammar import Usage
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.files import default_entries


class Wording(NamedTuple):
    singular: str
    plural: str
    usage: Usage | None
    """None for an ordinary word."""

    @property
    def forms(self) -> tuple[Phrase, Phrase]:
        return split_words(self.singular), split_words(self.plural)


def _gives_plural(entry: Entry) -> bool:
    """Whether the user gave the plural. The store fills one in only for an entry with no kind, id or such grammar."""
    automatic = entry.plural == plural_of(entry.name) and not (entry.kind or entry.id or entry.grammar)
    return bool(entry.plural) and not automatic


def grammar_of(entry: Entry) -> str:
    """Return the entry's grammar. With none given, a thing's name is proper if it has a capital and no plural."""
    if entry.grammar:
        return entry.grammar
    is_thing = entry.photos or entry.kind
    return "proper" if is_thing and entry.name != entry.name.lower() and not _gives_plural(entry) else "count"


def is_name(entry: Entry) -> bool:
    """Whether the entry names a particular thing or product. Such a name is said only if it is recognised."""
    capital = entry.photos and entry.name != entry.name.lower()
    return bool(entry.kind or entry.id or entry.not_photos or capital or entry.grammar == "proper")


def wording_of(entry: Entry, leads: bool = False) -> Wording:
    """Choose the entry's spellings and its rules. `leads` asks for it as the caption's subject."""
    grammar = grammar_of(entry)
    usage = Usage(grammar, bool(entry.plural), leads) if leads or grammar != "count" or is_name(entry) else None
    return Wording(entry.name, entry.plural if entry.plural and grammar != "proper" else entry.name, usage)


def is_own(entry: Entry) -> bool:
    """Whether the entry is the user's own, and not a word of the default vocabulary."""
    return bool(entry.photos) or is_name(entry) or entry.name not in _default_names()


@cache
def _default_names() -> frozenset[str]:
    return frozenset(entry.name for entry in default_entries())
