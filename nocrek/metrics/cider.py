"""CIDEr-D with fixed document frequencies, as a reward. pycocoevalcap takes them from the batch that it scores."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nocrek.words import Phrase

_LONGEST = 4
_SIGMA = 6.0


class _Vector(NamedTuple):
    weights: dict[Phrase, float]
    norms: list[float]
    """For each length of n-gram."""
    length: int


def _ngrams(words: Phrase) -> Iterable[Phrase]:
    return (words[start : start + n] for n in range(1, _LONGEST + 1) for start in range(len(words) - n + 1))


class CiderD:
    def __init__(self, corpus: Iterable[Sequence[Phrase]]) -> None:
        """`corpus` has each photo's references."""
        counts: Counter[Phrase] = Counter()
        photos = 0
        for references in corpus:
            counts.update({gram for words in references for gram in _ngrams(words)})
            photos += 1
        self._rarest = math.log(photos)
        # An n-gram of one photo weighs as much as an unseen one, and most are of one photo.
        self._weights = {gram: self._rarest - math.log(count) for gram, count in counts.items() if count > 1}

    def _vector(self, words: Phrase) -> _Vector:
        weights = {gram: n * self._weights.get(gram, self._rarest) for gram, n in Counter(_ngrams(words)).items()}
        squares = [0.0] * _LONGEST
        for gram, weight in weights.items():
            squares[len(gram) - 1] += weight * weight
        return _Vector(weights, [math.sqrt(square) for square in squares], max(0, len(words) - 1))

    def scores(self, captions: Sequence[Phrase], references: Sequence[Phrase]) -> list[float]:
        """Of one photo's captions; a good one gets about 1."""
        wanted = [self._vector(words) for words in references]
        said = map(self._vector, captions)
        return [10 * sum(_similarity(own, other) for other in wanted) / len(wanted) for own in said]


def _similarity(said: _Vector, wanted: _Vector) -> float:
    total = 0.0
    for gram, weight in said.weights.items():
        if other := wanted.weights.get(gram):
            total += min(weight, other) * other / (said.norms[len(gram) - 1] * wanted.norms[len(gram) - 1])
    return total / _LONGEST * math.exp(-((said.length - wanted.length) ** 2) / (2 * _SIGMA**2))
