"""What it costs to say a word that the photo does not support."""

import math

import torch
from torch import Tensor

from nocrek.decoding.beam import DecodingConfig
from nocrek.decoding.lexicon import END, Lexicon

_COLOURS = ("black", "blue", "brown", "gray", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow")
_COUNTS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def doubts(support: Tensor, things: Tensor, lexicon: Lexicon, config: DecodingConfig) -> Tensor:
    """Turn the log-probabilities (photos, words) that a person would use each word into penalties, in nats.

    Returns (2, photos, words). The first penalty makes a word give way to another. The second is for things, which
    `things` (words,) marks, and for colours and counts: it costs the whole sentence, so that one without them wins.
    """
    checked, details = torch.ones_like(support[0]), things.to(support.device, copy=True)
    checked[[END, *lexicon.everyday_tokens]] = 0
    details[[lexicon.ids[word] for word in (*_COLOURS, *_COUNTS) if word in lexicon.ids]] = 1
    swap, drop = ((math.log(own) - support).clamp(min=0) for own in (config.least_support, config.least_detail_support))
    return checked * torch.stack([config.doubt_penalty * swap, config.detail_penalty * details * drop])
