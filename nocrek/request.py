"""Required and forbidden words, resolved against the knowledge."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from nocrek.decoding.lexicon import Lexicon
from nocrek.errors import NocrekError
from nocrek.index import Index
from nocrek.knowledge.entry import Entry, checked_name
from nocrek.words import Phrase, holds, number_forms, split_words

MAX_CONSTRAINTS = 3
MAX_FORBIDDEN = 200


@dataclass(frozen=True)
class RequiredEntry:
    index: Index
    """The knowledge, or a temporary index for a word that is not in it."""
    row: int
    spelt: Entry
    """The entry, with the required form as the user typed it."""
    plural: bool


@dataclass(frozen=True)
class Request:
    required: list[str]
    entries: list[RequiredEntry]
    word_tokens: list[int]
    """Required words that the model knows and that name no entry, such as "red"."""
    forbidden: set[Phrase]
    excluded: list[int]
    """Entries that may not be retrieved."""


def _distinct(words: Iterable[str], what: str, limit: int) -> list[str]:
    checked = [checked_name(word, f"{what} word") for word in ([words] if isinstance(words, str) else words)]
    distinct = list({split_words(word): word for word in checked}.values())
    if len(distinct) > limit:
        raise NocrekError(f"at most {limit} words can be {what}, not {len(distinct)}")
    return distinct


def _forbidden_phrases(words: list[str], index: Index) -> set[Phrase]:
    phrases = {form for word in words for form in number_forms(word)}
    for row in {row for phrase in phrases for row in index.names.rows_of(phrase)}:
        phrases.update(index.forms[row], *map(number_forms, index.entries[row].synonyms))
    return phrases


def resolve(
    require: Iterable[str], forbid: Iterable[str], index: Index, lexicon: Lexicon, temporary: Callable[[Entry], Index]
) -> Request:
    required = _distinct(require, "required", MAX_CONSTRAINTS)
    forbidden = _forbidden_phrases(_distinct(forbid, "forbidden", MAX_FORBIDDEN), index)
    entries, word_tokens = [], []
    for word in required:
        words, row = split_words(word), index.find(word)
        if holds(words, forbidden):
            raise NocrekError(f"{word!r} is required, but it is also forbidden or is a synonym of a forbidden word")
        if row is not None:
            entry, (singular, plural) = index.entries[row], index.forms[row]
            if words == plural != singular:
                entries.append(RequiredEntry(index, row, entry, plural=True))
            else:
                spelt = entry if word.casefold() == entry.name.casefold() else replace(entry, name=word)
                entries.append(RequiredEntry(index, row, spelt, plural=False))
        elif word in lexicon.ids and lexicon.knows(words):
            word_tokens.append(lexicon.ids[word])
        else:
            entry = Entry(word).over()
            entries.append(RequiredEntry(temporary(entry), 0, entry, plural=False))
    # A required entry has its own place in the prefix, and is not retrieved a second time.
    excluded = [item.row for item in entries if item.index is index]
    if forbidden:
        excluded += [row for row, forms in enumerate(index.forms) if holds(forms[0], forbidden)]
    return Request(required, entries, word_tokens, forbidden, excluded)
