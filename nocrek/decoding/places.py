"""Leaves out a caption's closing place if the photo does not support it.

The model's references have eight words or more, so it pads a short caption with a likely place: a motorcycle is
"parked on the side of the road" in a garage too. A penalty only brings out other padding.
"""

from collections.abc import Collection

from torch import Tensor

from nocrek.decoding.lexicon import Lexicon
from nocrek.language.grammar import ends_badly
from nocrek.language.word_lists import PLACE_LINKS, PLACE_OPENERS, WHOLE_PARTICIPLES

_SHORTEST = 3


def without_doubted_place(tokens: list[int], doubted: Tensor, wanted: Collection[int], lexicon: Lexicon) -> list[int]:
    """Cut the last phrase if it is a place whose words are all `doubted` (words,). Entries and `wanted` tokens stay."""
    words = [lexicon.words[token] if token < len(lexicon.words) else "entry" for token in tokens]
    for place in reversed(range(_SHORTEST, len(tokens))):
        token, word, before = tokens[place], words[place], words[place - 1]
        if token >= len(lexicon.words) or token in wanted:
            break
        if word in PLACE_OPENERS:
            needs_more = ends_badly(before) or (before.endswith("ed") and before not in WHOLE_PARTICIPLES)
            return tokens if needs_more or place == len(tokens) - 1 else tokens[:place]
        if not (doubted[token] or (word in PLACE_LINKS and place < len(tokens) - 1)):
            break
    return tokens
