"""What it costs to say a word that the photo does not support."""

import math

import torch
from torch import Tensor

from nocrek.decoding.beam import DecodingConfig
from nocrek.decoding.lexicon import END, Lexicon

_COLOURS = ("black", "blue", "brown", "gray", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow")
_COUNTS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def doubts(support: Tensor, lexicon: Lexicon, config: DecodingConfig) -> Tensor:
    """Turn the log-probabilities (photos, words) that a person would use each word into penalties, in nats.

    A sentence does as well without a colour or a count, so those need more support than other words.
    """
    enough = torch.full_like(support[0], math.log(config.least_support))
    details = [lexicon.ids[word] for word in (*_COLOURS, *_COUNTS) if word in lexicon.ids]
    enough[details] = math.log(config.least_detail_support)
    enough[[END, *lexicon.everyday_tokens]] = -torch.inf
    return config.doubt_penalty * (enough - support).clamp(min=0)
