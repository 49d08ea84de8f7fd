"""How an entry is worded in a caption, and what its empty fields mean."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from nocrek.decoding.grammar import Usage
from nocrek.knowledge.entry import Entry
from nocrek.language.words import Phrase, plural_of, split_words

# The words of the default vocabulary whose things people name one by one: people, pets, belongings and packaged goods.
_OWNED_KINDS = frozenset(
    {"person", "man", "woman", "boy", "girl", "child", "baby", "dog", "cat", "horse", "rabbit", "hamster"}
    | {"toy", "doll", "teddy bear", "stuffed animal", "cup", "mug", "vase", "bag", "backpack", "handbag", "shoe"}
    | {"car", "motorcycle", "bicycle", "book", "box", "bottle", "jar", "soap", "toothpaste", "milk", "juice", "soda"}
    | {"beer", "wine", "coffee", "tea", "cereal", "candy", "chocolate", "cookie", "cheese", "ice cream"}
)
_MASS_NOUNS = frozenset(
    {
        "milk",
        "juice",
        "water",
        "coffee",
        "tea",
        "beer",
        "wine",
        "soda",
        "yoghurt",
        "yogurt",
        "cream",
        "butter",
        "cheese",
    }
    | {"bread", "rice", "pasta", "cereal", "flour", "sugar", "salt", "oil", "honey", "jam", "sauce", "soup", "meat"}
    | {"food", "fruit", "chocolate", "candy", "soap", "shampoo", "toothpaste", "detergent", "paint", "medicine"}
    | {"furniture", "clothing", "luggage", "jewellery", "jewelry", "equipment"}
)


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


def is_particular(entry: Entry, nouns: Sequence[str]) -> bool:
    """Whether an entry with photos means this one of its kind, not a class. `nouns` describe its photos, best first."""
    declared = entry.kind or entry.id or entry.not_photos or entry.grammar == "proper"
    return bool(declared or (not entry.grammar and nouns and nouns[0] in _OWNED_KINDS))


def kind_wording(kind: Entry, named: Entry) -> Wording:
    """Choose how a kind is said in place of a name that is unsure: "a dog", but "a carton of milk"."""
    if named.grammar == "mass" or kind.forms[0][-1] in _MASS_NOUNS:
        return Wording(kind.name, kind.name, Usage("mass", has_plural=False))
    return Wording(kind.name, kind.plural, None)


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
    from nocrek.knowledge.exchange.files import (
        default_entries,  # Here, so that the training step runs without the store.
    )

    return frozenset(entry.name for entry in default_entries())
