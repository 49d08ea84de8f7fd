"""Nudges to the model's probabilities, which unlike the rules forbid nothing."""

import torch
from torch import Tensor

from nocrek.decoding.beam import DecodingConfig, Step
from nocrek.decoding.lexicon import END, Lexicon


def with_preferences(
    step: Step,
    lexicon: Lexicon,
    confidence: Tensor,
    config: DecodingConfig,
    normalised: bool = True,
    doubts: Tensor | None = None,
) -> Step:
    """Favour entries by their confidence (photos, slots) from 0 to 1, and discourage saying a word again.

    `doubts` (photos, tokens) are taken off the logits, so that a doubted token gives way to another.
    """
    words, device = len(lexicon.words), confidence.device
    bonus = config.entry_bonus * confidence.repeat_interleave(2, 1)[:, None]
    penalty = torch.zeros(words + bonus.shape[-1], device=device)
    penalty[:words] = -config.repeat_penalty
    penalty[[END, *lexicon.everyday_tokens]] = 0

    def nudged(history: Tensor, parents: Tensor) -> Tensor:
        log_probs = step(history, parents)
        log_probs[..., words:] += bonus
        if doubts is not None:
            log_probs -= doubts[:, None]
        log_probs.scatter_add_(-1, history, penalty[history])
        return log_probs.log_softmax(-1) if normalised else log_probs

    return nudged
