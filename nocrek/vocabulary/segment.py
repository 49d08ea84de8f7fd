"""A segment: a group of entries with everything that one model needs to retrieve, recognise and say them."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nocrek.knowledge.entry import Entry, identity
from nocrek.language.words import Phrase, find_phrases, number_forms, split_words
from nocrek.models.retrieval import Keys
from nocrek.recognition.roles import Role, role_of
from nocrek.vocabulary.shortlist import Shortlist

if TYPE_CHECKING:  # The training step runs with torch and SciPy alone.
    from nocrek.recognition.appearance import Appearance


class Names:
    """Finds entries by any of their spellings."""

    def __init__(self, entries: Sequence[Entry], forms: Iterable[tuple[Phrase, Phrase]] | None = None) -> None:
        """`forms` are the entries' own, if they are at hand."""
        self._rows: dict[Phrase, list[int]] = {}
        named = enumerate(map(set, forms or (entry.forms for entry in entries)))
        synonyms = ((row, number_forms(text)) for row, entry in enumerate(entries) for text in entry.synonyms)
        for row, phrases in chain(named, synonyms):  # So an entry's own name comes before another's synonym.
            for phrase in phrases:
                self._rows.setdefault(phrase, []).append(row)
        self._longest = max(map(len, self._rows), default=0)

    def rows_of(self, phrase: Phrase) -> list[int]:
        return self._rows.get(phrase, [])

    def mentioned(self, texts: Iterable[str]) -> list[int]:
        """List the distinct entries that the texts name, in order of appearance."""
        found = (match for text in texts for match in find_phrases(split_words(text), self._rows, self._longest))
        return list(dict.fromkeys(self._rows[phrase][0] for _, phrase in found))


@dataclass(frozen=True, eq=False)
class Segment:
    """Entries as rows. A segment is never changed once it is built, and each row depends on its own entry alone."""

    entries: tuple[Entry, ...]
    forms: tuple[tuple[Phrase, Phrase], ...]
    keys: Keys
    root_words: Tensor
    """(entries, 2, 2), as in `Prefix`, which reads none of a new entry's."""
    root_priors: Tensor
    """(entries, 2)"""
    appearances: Mapping[int, "Appearance"] = field(default_factory=dict)
    """For the rows that have example photos. Always on the CPU."""
    kinds: Mapping[int, "Segment"] = field(default_factory=dict)
    """For the rows that have a kind which the model can read, that noun as a segment of one row. Always on the CPU."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __getstate__(self) -> dict[str, object]:
        # Without the cached properties, which another thread may be adding while the segment is sent to a replica.
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @classmethod
    def joined(cls, parts: Sequence["Segment"]) -> "Segment":
        starts = list(zip(accumulate((len(part.entries) for part in parts), initial=0), parts, strict=False))
        return cls(
            tuple(entry for part in parts for entry in part.entries),
            tuple(forms for part in parts for forms in part.forms),
            Keys.joined([part.keys for part in parts]),
            torch.cat([part.root_words for part in parts]),
            torch.cat([part.root_priors for part in parts]),
            appearances={start + row: look for start, part in starts for row, look in part.appearances.items()},
            kinds={start + row: noun for start, part in starts for row, noun in part.kinds.items()},
        )

    def to(self, device: torch.device) -> "Segment":
        words, priors = self.root_words.to(device), self.root_priors.to(device)
        return replace(self, keys=self.keys.to(device), root_words=words, root_priors=priors)

    def without(self, rows: frozenset[int]) -> "Segment":
        return self.only([row for row in range(len(self.entries)) if row not in rows]) if rows else self

    def only(self, kept: list[int]) -> "Segment":
        entries = tuple(self.entries[row] for row in kept)
        return Segment(
            entries,
            tuple(self.forms[row] for row in kept),
            self.keys.only(kept),
            self.root_words[kept],
            self.root_priors[kept],
            appearances={new: self.appearances[row] for new, row in enumerate(kept) if row in self.appearances},
            kinds={new: self.kinds[row] for new, row in enumerate(kept) if row in self.kinds},
        )

    def role(self, row: int) -> Role:
        return role_of(self.entries[row], self.appearances[row].nouns if row in self.appearances else ())

    @cached_property
    def text_keys(self) -> Keys:
        """The keys by which captions retrieve. A row with an appearance is left to recognition.

        The exception is an everyday word that was given photos: it is still found by its name too.
        """
        if not self.appearances:
            return self.keys
        text_offset, trusted = self.keys.text_offset.clone(), (self.keys.trust >= 0.5).tolist()
        text_offset[[row for row in self.appearances if self.role(row).is_name or not trusted[row]]] = -torch.inf
        return replace(self.keys, text_offset=text_offset)

    @cached_property
    def shortlist(self) -> Shortlist:
        return Shortlist(self.text_keys)

    @cached_property
    def names(self) -> Names:
        return Names(self.entries, self.forms)

    @cached_property
    def by_identity(self) -> dict[str, int]:
        return {identity(entry.name): row for row, entry in enumerate(self.entries)}

    @cached_property
    def by_word(self) -> dict[str, list[int]]:
        """The rows whose names hold each word."""
        rows: dict[str, list[int]] = {}
        for row, (singular, _) in enumerate(self.forms):
            for word in singular:
                rows.setdefault(word, []).append(row)
        return rows
