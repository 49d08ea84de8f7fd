"""Drawing captions from a model, for self-critical training."""

import torch
from torch import Tensor

from nocrek.decoding.beam import Step
from nocrek.decoding.lexicon import END


def sample(step: Step, uniform: Tensor, temperature: float, greedy: bool) -> list[list[list[int]]]:
    """Each photo's samples, from random numbers (photos, samples, steps). With `greedy`, the last is the argmax.

    A sample ends with END, unless it ran out of steps.
    """
    photos, count, steps = uniform.shape
    history = torch.full((photos, count, 1), END, device=uniform.device)
    parents = torch.arange(count, device=uniform.device).expand(photos, -1)
    for position in range(steps):
        log_probs = step(history, parents)
        cumulative = (log_probs / temperature).softmax(-1).cumsum(-1)
        # Strictly inside the total, so that rounding never picks a token without probability.
        drawn = uniform[..., position, None].clamp(1e-7, 1 - 1e-6) * cumulative[..., -1:]
        tokens = torch.searchsorted(cumulative, drawn)
        if greedy:
            tokens[:, -1, 0] = log_probs[:, -1].argmax(-1)
        history = torch.cat([history, tokens], -1)
        if (history[..., 1:] == END).any(-1).all():
            break
    return [[row[: row.index(END) + 1] if END in row else row for row in own] for own in history[..., 1:].tolist()]
