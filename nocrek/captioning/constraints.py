"""A caption's options, resolved against one version of the knowledge."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from torch import Tensor

from nocrek.captioning.options import MAX_CONSTRAINTS, CaptionOptions
from nocrek.common.words import Phrase, holds, number_forms, split_words
from nocrek.decoding.lexicon import Lexicon
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.vocabulary import Vocabulary


@dataclass(frozen=True)
class RequiredEntry:
    segment: Segment
    """Of this entry alone."""
    spelt: Entry
    """The entry, with the required form as the user typed it."""
    plural: bool
    stored: bool
    """False for a temporary entry, made for a word that is not in the knowledge."""


@dataclass(frozen=True)
class Constraints:
    vocabulary: Vocabulary
    required: tuple[str, ...]
    entries: list[RequiredEntry]
    word_tokens: list[int]
    """Required words that the model knows and that name no entry, such as "red"."""
    forbidden: set[Phrase]
    excluded: list[int]
    """Entries that may not be retrieved."""
    subset: list[int] | None
    may_force: bool
    tags: tuple[str, ...] | None

    def restricted(self, scores: Tensor) -> Tensor:
        """Scores (photos, rows), with -inf for the entries that may not be retrieved."""
        allowed = scores.new_full(scores.shape[1:], self.subset is None).bool()
        allowed[self.subset or []] = True
        allowed[self.excluded] = False
        return scores.masked_fill(~allowed, -float("inf"))


def _forbidden_phrases(words: Iterable[str], vocabulary: Vocabulary) -> set[Phrase]:
    phrases = {form for word in words for form in number_forms(word)}
    for entry in {vocabulary.entry(row) for phrase in phrases for row in vocabulary.spelt(phrase)}:
        phrases.update(entry.forms, *map(number_forms, entry.synonyms))
    return phrases


def _row_of(word: str, vocabulary: Vocabulary) -> int:
    row = vocabulary.find(word)
    if row is None:
        raise NocrekError(f"the subset of the vocabulary names {word!r}, which is not in the knowledge")
    return row


def resolve(
    options: CaptionOptions, vocabulary: Vocabulary, lexicon: Lexicon, temporary: Callable[[Entry], Segment]
) -> Constraints:
    forbidden = _forbidden_phrases(options.forbid, vocabulary)
    subset = None if options.vocabulary is None else [_row_of(word, vocabulary) for word in options.vocabulary]
    excluded = [row for phrase in forbidden for row in vocabulary.holding(phrase)]
    entries, word_tokens = [], []
    for word in options.require:
        words, row = split_words(word), vocabulary.find(word)
        if holds(words, forbidden):
            raise NocrekError(f"{word!r} is required, but it is also forbidden or is a synonym of a forbidden word")
        if row is not None:
            segment, own = vocabulary.locate(row)
            entry, (singular, plural) = segment.entries[own], segment.forms[own]
            is_plural = words == plural != singular
            spelt = entry if is_plural or word.casefold() == entry.name.casefold() else replace(entry, name=word)
            entries.append(RequiredEntry(segment.only([own]), spelt, is_plural, stored=True))
            excluded.append(row)  # It has its own place in the prefix, and is not retrieved a second time.
        elif word in lexicon.ids and lexicon.knows(words):
            word_tokens.append(lexicon.ids[word])
        else:
            entry = Entry(word).over()
            entries.append(RequiredEntry(temporary(entry), entry, plural=False, stored=False))
    may_force = options.force and len(options.require) < MAX_CONSTRAINTS
    return Constraints(
        vocabulary, options.require, entries, word_tokens, forbidden, excluded, subset, may_force, options.tags
    )
