"""Held-out F1, as Hendricks et al. (2016) define it."""

import re
from collections.abc import Sequence

import numpy as np

from nocrek.language.words import holds


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.sub(r"[^\w\s]|_", "", text.lower()).split())


def mentions(captions: Sequence[str], spellings: Sequence[str]) -> bool:
    phrases = {_words(spelling) for spelling in spellings}
    return any(holds(_words(caption), phrases) for caption in captions)


def f1_score(positive: np.ndarray, predicted: np.ndarray) -> float:
    """Compute F1, from 0 to 100, of two boolean arrays (photos,)."""
    hits = int((positive & predicted).sum())
    return 200 * hits / int(positive.sum() + predicted.sum()) if hits else 0.0
