"""Steers a caption towards the words that the photo supports, and away from the others."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from nocrek.decoding.beam import DecodingConfig, Step
from nocrek.decoding.lexicon import END, UNKNOWN, Lexicon
from nocrek.language.word_lists import ARTICLES, COLOURS, COUNTS

_REWARDED_FROM = 0.3  # The support at which the bonus starts.
_LEAST_ENDING = math.log(0.1)
# In nats.
_ABRUPT_PENALTY = 6.0  # For each factor of e by which an ending is less likely than that.
_LATE_COLOUR_PENALTY = 3.0


def support_costs(support: Tensor, words: Tensor, things: Tensor, lexicon: Lexicon, config: DecodingConfig) -> Tensor:
    """Turn the log-probabilities (photos, tokens) that a person would use each token into costs, in nats.

    `words` (photos, tokens) has the word that each token ends in, or UNKNOWN for a token that is not checked.
    Returns (2, photos, tokens). The first cost makes a word give way to another. The second is charged to the whole
    sentence: a penalty for an unsupported thing, colour or count, and a bonus for any word that is well supported.
    """
    checked, details = torch.ones_like(things), things.clone()
    checked[[END, UNKNOWN, *lexicon.everyday_tokens, *lexicon.tokens_of(ARTICLES)]] = 0
    details[lexicon.tokens_of((*COLOURS, *COUNTS))] = 1
    swap, drop = (
        (math.log(least) - support).clamp(min=0) for least in (config.least_support, config.least_detail_support)
    )
    bonus = config.support_bonus * (support.exp() - _REWARDED_FROM).clamp(min=0) / (1 - _REWARDED_FROM)
    costs = config.doubt_penalty * swap, config.detail_penalty * details[words] * drop - bonus
    return checked[words] * torch.stack(costs)


def with_sentence_costs(step: Step, costs: Tensor, things: Tensor, lexicon: Lexicon, config: DecodingConfig) -> Step:
    """Charge each token its cost (photos, tokens), and charge for the ways by which a sentence would dodge that.

    It would repeat itself ("in a store in a market"), put the subject's colour on another thing ("a cat with a white
    face"), or stop just before a doubted thing ("a dog on a wooden"). `things` (words,) marks the words for things.
    """
    colours = torch.zeros(len(things) + 1, dtype=torch.bool, device=things.device)  # The last stands for all entries.
    colours[colour_tokens := lexicon.tokens_of(COLOURS)] = True
    nouns = pad(things, (0, 1), value=1).bool() & ~colours
    repeats = torch.full_like(costs[0], config.repeat_penalty)
    repeats[[END, *set(lexicon.everyday_tokens) - set(lexicon.tokens_of(("in", "on", "with")))]] = 0

    def charged(history: Tensor, parents: Tensor) -> Tensor:
        log_probs, said = step(history, parents), history.clamp(max=len(things))
        due = costs[:, None].expand_as(log_probs)
        due = due.scatter(-1, history, due.gather(-1, history).clamp(min=0) + repeats[history])
        log_probs = (log_probs - due).clamp(max=0)  # The search relies on scores that only fall.
        log_probs[..., colour_tokens] -= _LATE_COLOUR_PENALTY * nouns[said].any(-1, keepdim=True)
        # The model lets any "red and white" end a caption, since "dressed in red and white" does.
        abruptness = (_LEAST_ENDING - log_probs[..., END]).clamp(min=0) + colours[said[..., -1]]
        log_probs[..., END] -= _ABRUPT_PENALTY * abruptness.masked_fill(nouns[said[..., -1]], 0)
        return log_probs

    return charged
