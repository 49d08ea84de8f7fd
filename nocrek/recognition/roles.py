"""What an entry stands for: a built-in word, a class of the user's, or one thing. All other code asks here."""

from collections.abc import Sequence
from typing import NamedTuple

from nocrek.knowledge.entry import Entry, built_in_words, folded, is_namesake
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
    if _is_built_in_word(entry, seen_kind):
        word = folded(entry.name)
        is_users = bool(entry.photos or entry.kind or entry.id or capital)
        kind = word if entry.photos else ""
        return Role(
            is_users, False, bool(entry.given_not_photos), entry.grammar or "count", kind, (kind,) if kind else ()
        )
    declared = bool(entry.kind or entry.id or entry.given_not_photos or entry.grammar == "proper")
    kind, proper = entry.kind or seen_kind, capital and (entry.photos or entry.kind) and not _gives_plural(entry)
    return Role(
        is_users=True,
        is_name=declared or bool(capital and entry.photos),
        is_individual=declared or (not entry.grammar and seen_kind in KINDS_WITH_NAMES),
        grammar=entry.grammar or ("proper" if proper else "count"),
        kind=kind,
        aliases=tuple(filter(None, dict.fromkeys((kind, *nouns)))),
    )


def _is_built_in_word(entry: Entry, seen_kind: str) -> bool:
    """Whether the entry means a built-in word. A catalogue's "Banana" does, and a dog called Bear does not."""
    word = folded(entry.name)
    if entry.grammar == "proper" or word not in built_in_words():
        return False
    if not is_namesake(entry.name) or folded(entry.kind) == word:
        return True
    if entry.kind in KINDS_WITH_NAMES:
        return False
    return seen_kind == word if entry.photos else not (entry.kind or entry.id)


def _gives_plural(entry: Entry) -> bool:
    """Whether the user gave the plural. The store fills one in only for an entry with no kind, id or such grammar."""
    return bool(entry.plural) and bool(entry.kind or entry.id or entry.grammar or entry.plural != plural_of(entry.name))
