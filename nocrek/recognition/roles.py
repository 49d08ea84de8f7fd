"""What an entry stands for: a built-in word, a class of the user's, or one thing. All other code asks here."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from nocrek.knowledge.entry import Entry
from nocrek.language.word_lists import KINDS_WITH_NAMES
from nocrek.language.words import plural_of


class Role(NamedTuple):
    is_users: bool
    """Whether the user taught it. If not, it is a word of the default vocabulary."""
    is_name: bool
    """Whether its name says nothing of its look, as "Luna" doesn't. Such a name is a whole noun phrase."""
    is_individual: bool
    """Whether it means this very thing or product, and not a class."""
    grammar: str
    """"proper", "count" or "mass"."""
    kind: str
    """The common noun whose place it takes. It is given, or inferred from the photos, or else empty."""
    aliases: tuple[str, ...]
    """The common nouns that its thing might be called by."""


def role_of(entry: Entry, nouns: Sequence[str] = ()) -> Role:
    """Work out an entry's role from its fields. `nouns` describe its photos, the best first."""
    capital, seen_kind = entry.name != entry.name.lower(), next(iter(nouns), "")
    declared = bool(entry.kind or entry.id or entry.not_photos or entry.grammar == "proper")
    is_name, kind = declared or bool(capital and entry.photos), entry.kind or seen_kind
    proper = capital and (entry.photos or entry.kind) and not _gives_plural(entry)
    return Role(
        is_users=is_name or bool(entry.photos) or entry.name not in _default_names(),
        is_name=is_name,
        is_individual=declared or (not entry.grammar and seen_kind in KINDS_WITH_NAMES),
        grammar=entry.grammar or ("proper" if proper else "count"),
        kind=kind,
        aliases=tuple(filter(None, dict.fromkeys((kind, *nouns)))),
    )


def _gives_plural(entry: Entry) -> bool:
    """Whether the user gave the plural. The store fills one in only for an entry with no kind, id or such grammar."""
    return bool(entry.plural) and bool(entry.kind or entry.id or entry.grammar or entry.plural != plural_of(entry.name))


@cache
def _default_names() -> frozenset[str]:
    # Imported here, so that the training step runs without the store.
    from nocrek.knowledge.exchange.files import default_entries

    return frozenset(entry.name for entry in default_entries())
