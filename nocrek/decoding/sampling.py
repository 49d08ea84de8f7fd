"""Drawing captions from a model, for self-critical training."""

import torch
from torch import Tensor

from nocrek.decoding.beam import DEAD, Step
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
        parents = parents.masked_fill(tokens[..., 0] == END, DEAD)
        if (parents == DEAD).all():
            break
    return _until_end(history)


def likeliest(
    step: Step, shape: tuple[int, int, int], length_penalty: float, device: torch.device
) -> list[list[list[int]]]:
    """Like `sample`, but each photo's samples are the whole beam of a search."""
    photos, count, steps = shape
    history = torch.full((photos, count, 1), END, device=device)
    parents, rows = (
        torch.zeros(photos, count, dtype=torch.long, device=device),
        torch.arange(photos, device=device)[:, None],
    )
    totals, lengths = torch.full((photos, count), -torch.inf, device=device), torch.zeros(photos, count, device=device)
    totals[:, 0] = 0
    for _ in range(steps):
        done = (history[..., 1:] == END).any(-1)
        if done.all():
            break
        log_probs = step(history, parents.masked_fill(done, DEAD)).masked_fill(done[..., None], -torch.inf)
        log_probs[..., END].masked_fill_(done, 0)  # A finished caption stays in the beam as it is.
        log_probs, words = log_probs.topk(count)
        candidates, lengths = totals[..., None] + log_probs, lengths + ~done
        best = (candidates / lengths[..., None] ** length_penalty).flatten(1).topk(count).indices
        parents, totals = best // count, candidates.flatten(1).gather(1, best)
        lengths = lengths.gather(1, parents)
        history = torch.cat([history[rows, parents], words.flatten(1).gather(1, best)[..., None]], -1)
    return _until_end(history)


def _until_end(history: Tensor) -> list[list[list[int]]]:
    return [
        [row[: row.index(END) + 1] if END in row else row for row in samples] for samples in history[..., 1:].tolist()
    ]
