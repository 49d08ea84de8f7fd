"""A caption's options, resolved against one version of the knowledge."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from nocrek.captioning.options import MAX_CONSTRAINTS, CaptionOptions
from nocrek.decoding.phrases import is_phrase
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.language.grammar import takes_no_article
from nocrek.language.words import Phrase, holds, number_forms, split_words
from nocrek.models.bundle import Model
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.vocabulary import Vocabulary

_SHORTEST_HALF = 3


@dataclass(frozen=True)
class RequiredEntry:
    segment: Segment
    """Of this entry alone."""
    spelt: Entry
    """The entry, with the required form as the user typed it."""
    plural: bool
    row: int | None
    """In the vocabulary. None for a temporary entry, made for a word that is not in the knowledge."""


@dataclass(frozen=True)
class Constraints:
    vocabulary: Vocabulary
    required: tuple[str, ...]
    entries: list[RequiredEntry]
    word_tokens: list[int]
    """Required words that the model knows and that name no entry, such as "red"."""
    phrases: list[str]
    """Required phrases that the model places word by word, as they were typed."""
    forbidden: set[Phrase]
    avoided: frozenset[Phrase]
    """The required words in all their spacings. To say one beside the required one would be a repeat."""
    excluded: list[int]
    """Entries that may not be retrieved."""
    subset: list[int] | None
    may_force: bool
    tags: tuple[str, ...] | None
    min_confidence: float | None
    alternatives: int

    @cached_property
    def recognisable(self) -> set[Entry] | None:
        """The only entries that recognition may find, or None for all."""
        required = (item.row for item in self.entries if item.row is not None)
        return None if self.subset is None else set(map(self.vocabulary.entry, (*self.subset, *required)))

    def restricted(self, scores: Tensor) -> Tensor:
        """Return scores (photos, rows) with -inf for the entries that may not be retrieved."""
        allowed = scores.new_full(scores.shape[1:], self.subset is None).bool()
        allowed[self.subset or []] = True
        allowed[self.excluded] = False
        return scores.masked_fill(~allowed, -float("inf"))


def with_synonyms(words: Iterable[str], vocabulary: Vocabulary) -> set[Phrase]:
    """List the words in both numbers, with every spelling of the entries that they name."""
    phrases = {form for word in words for form in number_forms(word)}
    for entry in {vocabulary.entry(row) for phrase in phrases for row in vocabulary.spelt(phrase)}:
        phrases.update(entry.forms, *map(number_forms, entry.synonyms))
    return phrases


def _row_of(word: str, vocabulary: Vocabulary) -> int:
    row = vocabulary.find(word)
    if row is None:
        raise NocrekError(f"the subset of the vocabulary names {word!r}, which is not in the knowledge")
    return row


def _spacings(word: str) -> set[Phrase]:
    """List the word's letters as one word and as two, in both numbers: "clocktower", "clock towers"."""
    joined = {"".join(form) for form in number_forms(word)}
    cuts = ((text, cut) for text in joined for cut in range(_SHORTEST_HALF, len(text) - _SHORTEST_HALF + 1))
    return {(text,) for text in joined} | {(text[:cut], text[cut:]) for text, cut in cuts}


def _entry_for(word: str, vocabulary: Vocabulary) -> int | None:
    """Find a required word's entry, however it is spaced: "clocktower" stands for the entry "clock tower"."""
    row = vocabulary.find(word)
    if row is not None:
        return row
    respaced = sorted(other for other in _spacings(word) if len(other) != len(split_words(word)))
    return next((row for other in respaced for row in vocabulary.spelt(other)), None)


def _parts(words: Phrase) -> list[Phrase]:
    return [words[start:end] for start in range(len(words)) for end in range(start + 1, len(words) + 1)]


def _leading_into(words: Phrase, forbidden: set[Phrase]) -> set[Phrase]:
    """List the starts of forbidden phrases that the required phrase would complete, up to its first word."""
    return {
        other[: start + 1]
        for other in forbidden
        for start in range(1, len(other))
        if other[start:][: len(words)] == words[: len(other) - start]
    }


def resolve(
    options: CaptionOptions, vocabulary: Vocabulary, model: Model, temporary: Callable[[Entry], Segment]
) -> Constraints:
    """Look the options' words up. `temporary` makes a segment for a required word that has no entry."""
    forbidden, lexicon = with_synonyms(options.forbid, vocabulary), model.lexicon
    subset = None if options.vocabulary is None else [_row_of(word, vocabulary) for word in options.vocabulary]
    excluded = [row for phrase in forbidden for row in vocabulary.holding(phrase)]
    entries, word_tokens, phrases = [], [], []
    room = model.settings.decoding.max_words - MAX_CONSTRAINTS  # A phrase takes a step for each word.
    for word in options.require:
        words, row = split_words(word), _entry_for(word, vocabulary)
        if holds(words, forbidden):
            raise NocrekError(f"{word!r} is required, but it is also forbidden or is a synonym of a forbidden word")
        if row is not None:
            segment, place = vocabulary.locate(row)
            entry, (singular, plural) = segment.entries[place], segment.forms[place]
            is_plural = "".join(words) == "".join(plural) != "".join(singular)
            if is_plural:
                spelt = entry if words == plural else replace(entry, plural=word)
            else:
                spelt = entry if word.casefold() == entry.name.casefold() else replace(entry, name=word)
            entries.append(RequiredEntry(segment.only([place]), spelt, is_plural, row))
            excluded.append(row)  # It has its own place in the prefix, and is not retrieved a second time.
        elif word in lexicon.ids and lexicon.knows(words):
            word_tokens.append(lexicon.ids[word])
        elif is_phrase(word, lexicon) and len(words) <= room:
            phrases.append(word)
            room -= len(words)
            excluded += [row for part in _parts(words) for row in vocabulary.spelt(part)]
        else:
            entry = Entry(word, grammar="proper" if takes_no_article(words) else "").over()
            entries.append(RequiredEntry(temporary(entry), entry, plural=False, row=None))
    spacings = {other for word in options.require for other in _spacings(word)}
    excluded += [row for other in spacings for row in vocabulary.spelt(other)]
    return Constraints(
        vocabulary=vocabulary,
        required=options.require,
        entries=entries,
        word_tokens=word_tokens,
        phrases=phrases,
        forbidden=forbidden.union(*(_leading_into(split_words(text), forbidden) for text in phrases)),
        avoided=frozenset(spacings),
        excluded=excluded,
        subset=subset,
        may_force=options.force,
        tags=options.tags,
        min_confidence=options.min_confidence,
        alternatives=options.alternatives,
    )
