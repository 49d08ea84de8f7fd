"""Held-out F1, as Hendricks et al. (2016) define it."""

import re
from collections.abc import Mapping, Sequence

from nocrek.words import holds

HeldOutWords = Mapping[str, Sequence[str]]
"""Each class, with the spellings that count as a mention of it."""

# The official list has "busses" and lacks "buses". Mending it would make scores incomparable.
COCO_WORDS: HeldOutWords = {
    "bottle": ("bottle", "bottles"),
    "bus": ("bus", "busses"),
    "couch": ("couch", "couches", "sofa", "sofas"),
    "microwave": ("microwave", "microwaves"),
    "pizza": ("pizza", "pizzas"),
    "racket": ("racket", "rackets", "racquet", "racquets"),
    "suitcase": ("luggage", "luggages", "suitcase", "suitcases"),
    "zebra": ("zebra", "zebras"),
}


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.sub(r"[^\w\s]|_", "", text.lower()).split())


def mentions(captions: Sequence[str], spellings: Sequence[str]) -> bool:
    phrases = {_words(spelling) for spelling in spellings}
    return any(holds(_words(caption), phrases) for caption in captions)


def f1_score(positive: Sequence[bool], predicted: Sequence[bool]) -> float:
    """From 0 to 100."""
    hits = sum(a and b for a, b in zip(positive, predicted, strict=True))
    return 200 * hits / (sum(positive) + sum(predicted)) if hits else 0.0
