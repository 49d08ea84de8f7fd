"""CIDEr-D with fixed document frequencies, as a reward. pycocoevalcap takes them from the batch that it scores.

An n-gram is a 64-bit hash here, so that NumPy scores a whole batch at once.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from nocrek.language.words import Phrase

_LONGEST = 4
_SIGMA = 6.0
_PHOTOS_AT_ONCE = 2048
_NEXT_WORD = np.uint64(0x9E3779B97F4A7C15)

Groups = Sequence[Sequence[Phrase]]
"""Some sentences for each photo."""


@lru_cache(maxsize=2**17)
def _code(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest())


def _within(hashes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Make a key for each n-gram and its owner, a sentence or a photo. Keys sort as hashes do, for quick search."""
    return hashes + owners.astype(np.uint64)


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an index and the count of each distinct key. np.unique's stable sort takes several times as long."""
    order = keys.argsort()
    starts = np.flatnonzero(np.diff(keys[order], prepend=~keys[order[:1]]))
    return order[starts], np.diff(starts, append=len(keys))


class _Grams(NamedTuple):
    """`photo` and `length` have an item for each sentence, the others for each n-gram."""

    hash: np.ndarray
    order: np.ndarray
    sentence: np.ndarray
    photo: np.ndarray
    length: np.ndarray


def _grams(groups: Groups) -> _Grams:
    sentences = list(chain.from_iterable(groups))
    lengths = np.fromiter(map(len, sentences), np.int64)
    codes = np.fromiter(map(_code, chain.from_iterable(sentences)), np.uint64)
    owners = np.repeat(np.arange(len(sentences)), lengths)
    found, hashes = [], codes
    for order in range(_LONGEST):
        inside = owners[: len(hashes)] == owners[order:]
        found.append((hashes[inside], np.full(inside.sum(), order), owners[order:][inside]))
        hashes = hashes[:-1] * _NEXT_WORD + codes[order + 1 :]
    hashes, orders, owners = map(np.concatenate, zip(*found, strict=True))
    return _Grams(hashes, orders, owners, np.repeat(np.arange(len(groups)), list(map(len, groups))), lengths)


class CiderD:
    def __init__(self, corpus: Iterable[Sequence[Phrase]]) -> None:
        """`corpus` has each photo's references."""
        remaining, seen, photos = iter(corpus), [], 0
        while groups := list(islice(remaining, _PHOTOS_AT_ONCE)):
            grams = _grams(groups)
            seen.append(grams.hash[_distinct(_within(grams.hash, grams.photo[grams.sentence]))[0]])
            photos += len(groups)
        hashes, counts = np.unique(np.concatenate(seen), return_counts=True)
        self._rarest = np.log(photos)
        # An n-gram of one photo weighs as much as an unseen one, and most are of one photo.
        self._hashes = np.append(hashes[counts > 1], np.uint64(2**64 - 1))
        self._weights = np.append(self._rarest - np.log(counts[counts > 1]), self._rarest)

    def _vectors(self, groups: Groups) -> tuple[_Grams, np.ndarray, np.ndarray]:
        """Return each sentence's distinct n-grams, their tf-idf weights, and 1 / the norm of each one's vector."""
        grams = _grams(groups)
        first, counts = _distinct(_within(grams.hash, grams.sentence))
        grams = grams._replace(hash=grams.hash[first], order=grams.order[first], sentence=grams.sentence[first])
        places = np.searchsorted(self._hashes, grams.hash)
        weights = counts * np.where(self._hashes[places] == grams.hash, self._weights[places], self._rarest)
        vector = grams.sentence * _LONGEST + grams.order
        norms = np.sqrt(np.bincount(vector, weights * weights))[vector]
        return grams, weights, 1 / np.where(norms > 0, norms, 1)

    def scores(self, captions: Groups, references: Groups) -> np.ndarray:
        """Score equally many captions of each photo, as (photos, captions). A good caption gets about 1."""
        said, weights, scale = self._vectors(captions)
        wanted, other, other_scale = self._vectors(references)
        # Pair each n-gram of a caption with the same one in each reference of its photo.
        keys = _within(wanted.hash, wanted.photo[wanted.sentence])
        order, sought = keys.argsort(), _within(said.hash, said.photo[said.sentence])
        start, end = np.searchsorted(keys[order], sought, "left"), np.searchsorted(keys[order], sought, "right")
        left = np.repeat(np.arange(len(sought)), end - start)
        right = order[np.arange(len(left)) + np.repeat(end - np.cumsum(end - start), end - start)]

        gaps = said.length[said.sentence[left]] - wanted.length[wanted.sentence[right]]
        terms = np.minimum(weights[left], other[right]) * other[right] * scale[left] * other_scale[right]
        totals = np.bincount(said.sentence[left], terms * np.exp(-(gaps**2) / (2 * _SIGMA**2)), len(said.length))
        return np.asarray(10 / _LONGEST * totals.reshape(len(captions), -1) / np.bincount(wanted.photo)[:, None])
