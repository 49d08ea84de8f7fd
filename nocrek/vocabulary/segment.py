"""A segment: a group of entries with everything that one model needs to retrieve, recognise and say them."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nocrek.knowledge.entry import Entry, identity
from nocrek.language.words import Phrase, find_phrases, number_forms, split_words
from nocrek.models.retrieval import Keys
from nocrek.recognition.appearance import Appearance
from nocrek.recognition.whitening import whitening_for
from nocrek.vocabulary.frequencies import frequency_of
from nocrek.vocabulary.naming import is_name, is_particular
from nocrek.vocabulary.scorers import scorer_for

if TYPE_CHECKING:
    from nocrek.models.bundle import Model
    from nocrek.vocabulary.embedding import EmbeddedEntries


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
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    appearances: Mapping[int, Appearance] = field(default_factory=dict)
    """For the rows that have example photos. Always on the CPU."""
    kinds: Mapping[str, "Segment"] = field(default_factory=dict)
    """Each kind that an entry gives, as a segment of one row. Always on the CPU."""

    def __getstate__(self) -> dict[str, object]:
        # Without the cached properties, which another thread may be adding while the segment is sent to a replica.
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @classmethod
    def build(cls, embedded: "EmbeddedEntries", model: "Model", device: torch.device) -> "Segment":
        lexicon, forms = model.lexicon, tuple(entry.forms for entry in embedded.entries)
        known = embedded.frequencies
        facts = [
            [known[entry.name] if entry.name in known else frequency_of(entry.name) for entry in embedded.entries],
            [lexicon.knows(singular[-1:]) for singular, _ in forms],
            [lexicon.knows(singular) or lexicon.knows(plural) for singular, plural in forms],
        ]
        keys = scorer_for(model.settings.keys).keys(
            model,
            (embedded.names.to(device), embedded.definitions.to(device), embedded.photos.to(device)),
            torch.tensor(facts, dtype=torch.float32, device=device),
        )
        roots, taught = torch.zeros(len(forms), 2, 3, device=device), (~keys.new).nonzero()[:, 0].tolist()
        roots[taught] = roots.new_tensor([lexicon.roots(forms[row]) for row in taught]).view(-1, 2, 3)
        segment = cls(embedded.entries, forms, keys, roots[..., :2].long(), roots[..., 2])
        return replace(segment, appearances=_appearances(embedded, model), kinds=_kinds(embedded, model))

    @classmethod
    def joined(cls, parts: Sequence["Segment"]) -> "Segment":
        appearances: dict[int, Appearance] = {}
        start = 0
        for part in parts:
            appearances |= {start + row: own for row, own in part.appearances.items()}
            start += len(part.entries)
        return cls(
            tuple(entry for part in parts for entry in part.entries),
            tuple(forms for part in parts for forms in part.forms),
            Keys.joined([part.keys for part in parts]),
            torch.cat([part.root_words for part in parts]),
            torch.cat([part.root_priors for part in parts]),
            appearances=appearances,
            kinds={kind: own for part in parts for kind, own in part.kinds.items()},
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
            kinds={entry.kind: self.kinds[entry.kind] for entry in entries if entry.kind in self.kinds},
        )

    @cached_property
    def text_keys(self) -> Keys:
        """The keys by which captions retrieve. A row with an appearance is left to recognition.

        The exception is an everyday word that was given photos: it is still found by its name too.
        """
        if not self.appearances:
            return self.keys
        text_offset, photo_offset = self.keys.text_offset.clone(), self.keys.photo_offset.clone()
        photo_offset[list(self.appearances)] = -torch.inf
        trusted = (self.keys.trust >= 0.5).tolist()
        text_offset[[row for row in self.appearances if is_name(self.entries[row]) or not trusted[row]]] = -torch.inf
        return replace(self.keys, text_offset=text_offset, photo_offset=photo_offset)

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


def _appearances(embedded: "EmbeddedEntries", model: "Model") -> dict[int, Appearance]:
    appearances = {}
    for row, entry in enumerate(embedded.entries if embedded.cells else ()):
        if photos := [embedded.cells[key] for key in entry.photos if key in embedded.cells]:
            others = [embedded.cells[key] for key in entry.not_photos if key in embedded.cells]
            appearances[row] = Appearance.learn(photos, others, whitening_for(model))
    if not appearances:
        return {}
    from nocrek.vocabulary.kinds import nouns_for  # Here, so that the training step runs without the store.

    nouns = nouns_for(torch.stack([own.views.float().mean(0) for own in appearances.values()]), model)
    return {
        row: replace(own, nouns=words, particular=is_particular(embedded.entries[row], words))
        for (row, own), words in zip(appearances.items(), nouns, strict=True)
    }


def _kinds(embedded: "EmbeddedEntries", model: "Model") -> dict[str, Segment]:
    readable = {kind: vector for kind, vector in embedded.kinds.items() if vector.any()}
    if not readable:
        return {}
    names = torch.stack(list(readable.values())).float()
    entries, nothing = tuple(Entry(kind).over() for kind in readable), torch.zeros_like(names)
    nouns = replace(embedded, entries=entries, names=names, definitions=nothing, photos=nothing, cells={}, kinds={})
    together = Segment.build(nouns, model, torch.device("cpu"))
    return {kind: together.only([row]) for row, kind in enumerate(readable)}
