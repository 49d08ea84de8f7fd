"""The vocabulary: one immutable version of the knowledge, as segments that it shares with earlier versions."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nocrek.knowledge.entry import Entry, folded, identity, is_namesake
from nocrek.language.words import Phrase, holds, split_words
from nocrek.recognition.gallery import Gallery
from nocrek.recognition.roles import Role
from nocrek.vocabulary.segment import Segment

_RELATED = 0.3  # The cosine of two keys.
_COMPARED_AT_ONCE = 2048  # keys; so that no large copy in fp32 is made


def _precedence(entry: Entry, phrase: Phrase) -> tuple[bool, bool, str]:
    """Order the entries of one spelling: by name before by synonym, and the word "bear" before a dog called Bear."""
    return phrase not in entry.forms, is_namesake(entry.name), identity(entry.name)


class Part(NamedTuple):
    rows: Segment
    hidden: frozenset[int] = frozenset()
    """Rows that were removed or replaced."""

    @property
    def size(self) -> int:
        return len(self.rows.entries) - len(self.hidden)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Rows are numbered through all parts, hidden ones included."""

    version: int
    parts: tuple[Part, ...] = ()

    def __len__(self) -> int:
        return sum(part.size for part in self.parts)

    def __iter__(self) -> Iterator[Entry]:
        return (
            entry for segment, hidden in self.parts for row, entry in enumerate(segment.entries) if row not in hidden
        )

    def changed(self, version: int, gone: Collection[str], added: Segment | None) -> "Vocabulary":
        """Return the next version. The names that are `gone` must include those that `added` replaces."""
        identities, parts = [identity(name) for name in gone], []
        for segment, hidden in self.parts:
            part = Part(
                segment, hidden | {segment.by_identity[key] for key in identities if key in segment.by_identity}
            )
            if part.size:
                parts.append(Part(segment.without(part.hidden)) if part.size < len(part.hidden) else part)
        if added:
            parts.append(Part(added))
        # Joining only parts of like size keeps them few, and seldom copies a large one.
        while len(parts) > 1 and 2 * parts[-1].size >= parts[-2].size:
            parts[-2:] = [Part(Segment.joined([segment.without(hidden) for segment, hidden in parts[-2:]]))]
        return Vocabulary(version, tuple(parts))

    def locate(self, row: int) -> tuple[Segment, int]:
        for segment, _ in self.parts:
            if row < len(segment.entries):
                return segment, row
            row -= len(segment.entries)
        raise IndexError(row)

    def entry(self, row: int) -> Entry:
        segment, place = self.locate(row)
        return segment.entries[place]

    def role(self, row: int) -> Role:
        segment, place = self.locate(row)
        return segment.role(place)

    def kind(self, row: int) -> Segment | None:
        """Return the noun of an entry's kind as a segment of one row. None if it has no kind that the model reads."""
        segment, place = self.locate(row)
        return segment.kinds.get(place)

    def row_of(self, entry: Entry) -> int:
        """Return the row of one of this vocabulary's entries."""
        row = self.named(entry.name)
        assert row is not None
        return row

    def _rows(self, find: Callable[[Segment], Iterable[int | None]]) -> list[int]:
        rows, start = [], 0
        for segment, hidden in self.parts:
            rows += [start + row for row in find(segment) if row is not None and row not in hidden]
            start += len(segment.entries)
        return rows

    def named(self, name: str) -> int | None:
        """Find the row with this name. "Bear" finds "bear", or the reverse, where only one of them exists."""
        keys = identity(name), folded(name), folded(name).capitalize()
        rows = self._rows(lambda segment: map(segment.by_identity.get, keys))
        return min(rows, key=lambda row: identity(self.entry(row).name) != keys[0], default=None)

    def spelt(self, phrase: Phrase) -> list[int]:
        """List the rows with this name or plural, then those with this synonym."""
        rows = self._rows(lambda segment: segment.names.rows_of(phrase))
        return sorted(rows, key=lambda row: _precedence(self.entry(row), phrase))

    def find(self, word: str) -> int | None:
        """Find the row with this name, or else the one with this plural or synonym."""
        row = self.named(word)
        return next(iter(self.spelt(split_words(word))), None) if row is None else row

    def holding(self, phrase: Phrase) -> list[int]:
        """List the rows with the phrase in their names."""
        return self._rows(
            lambda segment: (
                row for row in segment.by_word.get(phrase[0], ()) if holds(segment.forms[row][0], [phrase])
            )
        )

    def columns(self, measure: Callable[[Segment], Tensor]) -> Tensor:
        """Join each part's measure (..., its rows) as (..., rows), with -inf for hidden rows. Needs a part."""
        return torch.cat([measure(segment) for segment, _ in self.parts], -1).masked_fill(self._hidden, -torch.inf)

    @cached_property
    def _hidden(self) -> Tensor:
        masks = [torch.zeros_like(segment.keys.new) for segment, _ in self.parts]
        for mask, (_, hidden) in zip(masks, self.parts, strict=True):
            mask[list(hidden)] = True
        return torch.cat(masks)

    @cached_property
    def new(self) -> Tensor:
        return torch.cat([segment.keys.new for segment, _ in self.parts])

    @cached_property
    def gallery(self) -> Gallery:
        """The entries that are recognised by their example photos."""
        located = map(self.locate, self._rows(lambda segment: segment.appearances))
        return Gallery({segment.entries[place]: segment.appearances[place] for segment, place in located})

    @cached_property
    def unusable(self) -> list[str]:
        """The names of the entries that have no key for this model, and so are never retrieved."""
        rows = self._rows(lambda segment: (~segment.keys.usable).nonzero()[:, 0].tolist())
        return sorted(self.entry(row).name for row in rows)

    def best(self, scores: Tensor, count: int) -> list[list[tuple[int, float]]]:
        """List the best finite (row, score) pairs of each line of scores (n, rows).

        Ties go by name, so that the result does not depend on the order in which entries were added.
        """
        top = scores.topk(min(2 * count + 8, scores.shape[1]))
        lines: list[Sequence[tuple[int, float]]] = [
            [pair for pair in zip(rows, values, strict=True) if pair[1] > -torch.inf]
            for rows, values in zip(top.indices.tolist(), top.values.tolist(), strict=True)
        ]
        return [
            sorted(line, key=lambda pair: (-round(pair[1], 3), identity(self.entry(pair[0]).name)))[:count]
            for line in lines
        ]

    def nearest(self, name: str, count: int) -> list[tuple[Entry, float]]:
        """List the other entries that are most like this one, with the cosines: by its photos, or else by its key."""
        row = self.named(name)
        if row is None or self.entry(row).name in self.unusable:
            return []
        home, place = self.locate(row)
        if place in home.appearances:
            alike = self.gallery.look_alikes(self.entry(row))[:count]
            return [(self.gallery.entries[other], cosine) for other, cosine in alike]
        probe = home.keys.token[place].float()

        def cosines(segment: Segment) -> Tensor:
            each = torch.cat([some.float() @ probe for some in segment.keys.token.split(_COMPARED_AT_ONCE)])
            return each.masked_fill(~segment.keys.usable, -torch.inf)

        scores = self.columns(cosines)
        scores[row] = -torch.inf
        return [(self.entry(other), score) for other, score in self.best(scores[None], count)[0] if score > _RELATED]
