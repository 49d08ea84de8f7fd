"""What it costs to say a word that the photo does not support."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from nocrek.decoding.beam import DecodingConfig, Step
from nocrek.decoding.lexicon import END, Lexicon
from nocrek.language.word_lists import COLOURS, COUNTS

_LEAST_ENDING = math.log(0.1)
_MOST_ABRUPT = 100.0  # Finite, so that a penalty of 0 gives no NaN.


def support_penalties(support: Tensor, things: Tensor, lexicon: Lexicon, config: DecodingConfig) -> Tensor:
    """Turn the log-probabilities (photos, words) that a person would use each word into penalties, in nats.

    Returns (2, photos, words). The first penalty makes a word give way to another. The second is for things, which
    `things` (words,) marks, and for colours and counts: it costs the whole sentence, so that one without them wins.
    """
    checked, details = torch.ones_like(support[0]), things.clone()
    checked[[END, *lexicon.everyday_tokens]] = 0
    details[lexicon.tokens_of((*COLOURS, *COUNTS))] = 1
    swap, drop = (
        (math.log(least) - support).clamp(min=0) for least in (config.least_support, config.least_detail_support)
    )
    return checked * torch.stack([config.doubt_penalty * swap, config.detail_penalty * details * drop])


def with_whole_endings(step: Step, things: Tensor, lexicon: Lexicon, config: DecodingConfig) -> Step:
    """Let a caption stop after a thing or an entry, and charge it for stopping anywhere else that is unlikely.

    Without this, the cheapest way round a doubted thing is to stop just before it: "a dog on a wooden".
    """
    nouns = pad(things, (0, 1), value=1).bool()  # The last stands for all entries.
    colours = torch.zeros_like(nouns)
    colours[lexicon.tokens_of(COLOURS)] = True

    def ended(history: Tensor, parents: Tensor) -> Tensor:
        log_probs, last = step(history, parents), history[..., -1].clamp(max=len(things))
        ending = log_probs[..., END]
        # The model lets any "red and white" end a caption, since "dressed in red and white" does.
        abruptness = (_LEAST_ENDING - ending).clamp(min=0, max=_MOST_ABRUPT) + colours[last]
        whole, abrupt = ending.clamp(min=-config.stop_penalty), ending - config.detail_penalty * abruptness
        log_probs[..., END] = torch.where(nouns[last] & ~colours[last], whole, abrupt)
        return log_probs

    return ended
