"""Batched constrained beam search (Anderson et al., 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, product

import torch
from torch import Tensor
from torch.nn.functional import pad

from nocrek.decoding.lexicon import END

Step = Callable[[Tensor, Tensor], Tensor]
"""history (photos, hypotheses, steps) and parents (photos, hypotheses) to log-probabilities of the next token."""
DEAD = -1
"""In place of a parent: nothing will be made of this hypothesis, so a step may give it any finite values."""


@dataclass(frozen=True)
class DecodingConfig:
    beam: int = 5
    max_words: int = 20
    """An entry counts as one word."""
    length_penalty: float = 0.5
    """Finished captions compare by log-probability / length to this power."""
    force_threshold: float = 2.2
    """The best new word is forced into the caption if it scores above this."""
    most_forced: int = 1
    """How many new words may be."""
    entry_bonus: float = 1.0
    """Added to the logit of a taught entry, in full if it scores very well."""
    repeat_penalty: float = 2.0
    """Taken off a word's logit for each time that the caption has said it."""
    least_support: float = 0.5
    """For a model with a grounding: a word is doubted if it is less likely than this to be said of the photo."""
    doubt_penalty: float = 0.8
    """Taken off a doubted word's logit for each factor of e by which its support falls short."""
    least_detail_support: float = 0.4
    detail_penalty: float = 2.5
    """The same two for things, colours and counts. This penalty is taken off the whole caption's log-probability."""
    support_bonus: float = 2.7
    """Added to a caption's log-probability for each different word, in full if its support is 1."""
    least_place_support: float = 0.15
    """A closing phrase such as "in a field" is left out if its words have less support than this."""
    guards: bool = True
    """Whether repeats and endings such as "with a" are ruled out."""
    tag_constraints: int = 1
    """For vis2w: how many of a photo's novel tags are forced."""
    plural_tags: bool = True
    """For vis2w: whether a tag with several instances may be said in the plural."""

    def __post_init__(self) -> None:
        if not (1 <= self.beam <= 256 and self.max_words >= 4 and self.length_penalty >= 0):
            raise ValueError("beam must be 1 to 256, max_words at least 4, and length_penalty at least 0")
        if not (0 < self.least_support <= 1 and 0 < self.least_detail_support <= 1):
            raise ValueError("least_support and least_detail_support must be above 0 and at most 1")
        if not 0 <= self.least_place_support <= 1:
            raise ValueError("least_place_support must be from 0 to 1")
        if not (self.doubt_penalty >= 0 and self.detail_penalty >= 0 and self.support_bonus >= 0):
            raise ValueError("doubt_penalty, detail_penalty and support_bonus must be at least 0")
        if not (0 <= self.tag_constraints <= 3 and 0 <= self.most_forced <= 3):
            raise ValueError("tag_constraints and most_forced must be 0 to 3")


def _states(count: int, chains: Sequence[int]) -> dict[int, int]:
    """Number the sets of met constraints that can occur, as bit masks. The empty set is first, the full one last."""
    lengths = [1] * (count - sum(chains)) + list(chains)
    starts, masks = [0, *accumulate(lengths)], []
    for met in product(*(range(length + 1) for length in lengths)):
        if sum(0 < done < length for done, length in zip(met, lengths, strict=True)) <= 1:
            masks.append(sum(((1 << done) - 1) << start for done, start in zip(met, starts, strict=False)))
    return {mask: state for state, mask in enumerate(sorted(masks))}


def beam_search(
    step: Step, constraints: Tensor, config: DecodingConfig, chains: Sequence[int] = (), keep: int = 1
) -> tuple[list[list[int]], Tensor]:
    """Find each photo's `keep` best finished captions that meet every constraint, the best first.

    Returns them photo after photo, with their scores (photos * keep,). A score is -inf where there is no such caption.
    `constraints` is (photos, n, alternatives): any one of a constraint's tokens meets it, and no token is in
    two constraints. Each of the 2^n sets of met constraints keeps a beam of its own. The last constraints may form
    phrases, whose lengths are `chains`. The step must then give their tokens in order, with none between them.
    """
    photos, count, _ = constraints.shape
    state_of = _states(count, chains)
    states, beam, device = len(state_of), config.beam, constraints.device
    rows = torch.arange(photos, device=device)
    history = torch.full((photos, states * beam, 1), END, device=device)
    parents = torch.zeros(photos, states * beam, dtype=torch.long, device=device)
    parents[:, 1:] = DEAD
    scores = torch.full((photos, states, beam), -torch.inf, device=device)
    scores[:, 0, 0] = 0
    best = torch.full((photos, keep, config.max_words), END, device=device)
    best_scores = torch.full((photos, keep), -torch.inf, device=device)

    for length in range(config.max_words + 1):
        totals = scores[..., None] + step(history, parents).view(photos, states, beam, -1)
        finished = pad(history[:, -beam:, 1:], (0, config.max_words - length), value=END)
        finished_scores = totals[:, -1, :, END] / (length + 1) ** config.length_penalty
        ranked, order = torch.cat([best_scores, finished_scores], 1).sort(descending=True, stable=True)
        best, best_scores = torch.cat([best, finished], 1)[rows[:, None], order[:, :keep]], ranked[:, :keep]
        totals[..., END] = -torch.inf
        scores, parents, tokens = _advance(totals, constraints, state_of)
        # Log-probabilities only fall, so this bounds what an open hypothesis can still reach.
        hopeless = scores / (config.max_words + 1) ** config.length_penalty <= best_scores[:, -1, None, None]
        if hopeless.all():
            break
        history = torch.cat([history[rows[:, None], parents], tokens[..., None]], -1)
        scores, parents = scores.masked_fill(hopeless, -torch.inf), parents.masked_fill(hopeless.flatten(1), DEAD)
    return [[token for token in row if token != END] for row in best.flatten(0, 1).tolist()], best_scores.flatten()


def _advance(totals: Tensor, constraints: Tensor, state_of: dict[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the next scores (photos, states, beam), with parents and tokens (photos, states * beam)."""
    _, states, beam, size = totals.shape
    # For each state, the scores of its candidates and their indices into (states, beam, size).
    candidates: list[list[tuple[Tensor, Tensor]]] = [[] for _ in range(states)]
    for mask, state in state_of.items():
        of_state = totals[:, state]
        first = (state * beam + torch.arange(beam, device=totals.device))[:, None] * size
        for bit in range(constraints.shape[1]):
            if not mask >> bit & 1 and mask | 1 << bit in state_of:
                tokens = constraints[:, bit, None].expand(-1, beam, -1)  # (photos, beam, alternatives)
                repeated = (tokens[..., None] == tokens[..., None, :]).tril(-1).any(-1)
                moving = of_state.gather(2, tokens).masked_fill(repeated, -torch.inf)
                candidates[state_of[mask | 1 << bit]].append((moving.flatten(1), (first + tokens).flatten(1)))
                of_state.scatter_(2, tokens, -torch.inf)
        staying, index = of_state.flatten(1).topk(beam)
        candidates[state].append((staying, state * beam * size + index))
    scores, indices = [], []
    for group in candidates:
        top, chosen = torch.cat([values for values, _ in group], 1).topk(beam)
        scores.append(top)
        indices.append(torch.cat([index for _, index in group], 1).gather(1, chosen))
    flat = torch.cat(indices, 1)
    return torch.stack(scores, 1), flat // size, flat % size
