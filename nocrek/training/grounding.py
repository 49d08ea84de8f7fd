"""Fits a model's grounding: two ridge regressions for each word, and one logistic regression that weighs them.

One ridge reads the real photos. The other reads the embeddings of captions without photos, which share the photos'
space and have far more examples of each rare word.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from nocrek.data.example import Example
from nocrek.data.shards import Split
from nocrek.decoding.lexicon import Lexicon
from nocrek.knowledge.entry import Entry
from nocrek.language.words import split_words
from nocrek.models.grounding import Grounding, summary_of

_MAX_PHOTOS = 8192
_PHOTO_RIDGE, _TEXT_RIDGE = 1.0, 2.0  # In mean eigenvalues.
_UNSAID_PAIRS = 300_000  # Nearly all pairs of a photo and a word are unsaid, so a sample stands for them.
_HISTORY = 10  # L-BFGS keeps twice so many copies of the coefficients.
_BIAS_SPREAD = 1.5  # How far a new field is expected to move a word's log-odds.


def _said(examples: Sequence[Example], lexicon: Lexicon) -> Tensor:
    """Mark the words that any caption of each example has, as (examples, words)."""
    said = torch.zeros(len(examples), len(lexicon.words))
    for row, example in zip(said, examples, strict=True):
        words = {word for caption in example.captions for word in split_words(caption)}
        row[[lexicon.ids[word] for word in words if word in lexicon.ids]] = 1
    return said


def _sample(split: Split, lexicon: Lexicon, seed: int) -> tuple[Tensor, Tensor]:
    """Return the summaries (photos, width) of some of the split's photos, and the words said of them."""
    examples = list(compress(split.examples(), np.random.default_rng(seed).permutation(len(split)) < _MAX_PHOTOS))
    summaries = [summary_of(example.regions.float(), split.manifest.extractor) for example in examples]
    return torch.stack(summaries), _said(examples, lexicon)


def _inverse(gram: Tensor, ridge: float) -> Tensor:
    return torch.inverse(gram + (ridge * gram.diagonal().mean() + 1e-9) * torch.eye(len(gram)))


def _photo_ridge(x: Tensor, said: Tensor) -> tuple[Tensor, Tensor]:
    """Return weights (width, words), and the scores (photos, words) that each photo gets if it is left out."""
    y, solver = said - said.mean(0), _inverse(x.T @ x, _PHOTO_RIDGE) @ x.T
    weights, leverage = solver @ y, (x * solver.T).sum(1, keepdim=True) + 1 / len(x)
    return weights, y - (y - x @ weights) / (1 - leverage).clamp(min=1e-3)


def _text_ridge(texts: Split, lexicon: Lexicon, width: int) -> tuple[Tensor, Tensor]:
    """Return weights (width, words), and how many groups of captions have each word."""
    gram, cross = torch.zeros(width + 1, width + 1), torch.zeros(width + 1, len(lexicon.words))
    for shard in texts.shards():
        x = pad(torch.stack([example.regions[0] for example in shard]).float(), (0, 1), value=1)
        gram, cross = gram + x.T @ x, cross + x.T @ _said(shard, lexicon)
    mean, counts = gram[-1, :-1, None] / len(texts), cross[-1]
    return _inverse(gram[:-1, :-1] - mean * gram[-1, :-1], _TEXT_RIDGE) @ (cross[:-1] - mean * counts), counts


def _logistic(features: Tensor, targets: Tensor, weights: Tensor | None, start: Tensor, penalty: float = 1.0) -> Tensor:
    """Fit coefficients to features (samples, n), for the log-odds `start + features @ coefficients`."""
    coefficients = torch.zeros(features.shape[1], *targets.shape[1:], requires_grad=True)
    optimizer = torch.optim.LBFGS([coefficients], max_iter=60, history_size=_HISTORY, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        misfit = binary_cross_entropy_with_logits(start + features @ coefficients, targets, weights, reduction="sum")
        total = (misfit + penalty * coefficients.square().sum()) / targets.sum()
        torch.autograd.backward(total)
        return total

    optimizer.step(loss)
    return coefficients.detach()


def _things(entries: Sequence[Entry], lexicon: Lexicon) -> Tensor:
    ends = {form[-1] for entry in entries if any(map(lexicon.knows, entry.forms)) for form in entry.forms}
    return torch.tensor([float(word in ends) for word in lexicon.words])


def fit_grounding(
    train: Split, texts: Split | None, lexicon: Lexicon, entries: Sequence[Entry], seed: int
) -> Grounding:
    summaries, said = _sample(train, lexicon, seed)
    mean, counts = summaries.mean(0), said.sum(0)
    ridges = [_photo_ridge(summaries - mean, said)]
    if texts:
        weights, in_texts = _text_ridge(texts, lexicon, len(mean))
        ridges, counts = [*ridges, (weights, (summaries - mean) @ weights)], counts + in_texts
    # Rare words lean on the texts and common ones on the photos, so each coefficient is a line in the word's prior.
    prior = torch.logit((counts + 0.5) / (len(said) + len(texts or ()) + 1))
    line = torch.stack([torch.ones_like(prior), (prior - prior.mean()) / prior.std()], 1)  # (words, 2)
    spreads = [scores.std(0) + 1e-6 for _, scores in ridges]

    drawn = torch.from_numpy(np.random.default_rng(seed).integers(said.numel(), size=_UNSAID_PAIRS))
    pairs = torch.cat([said.flatten().nonzero()[:, 0], drawn[said.flatten()[drawn] == 0]])
    words, targets = pairs % len(prior), said.flatten()[pairs]
    standard = [scores.flatten()[pairs] / spread[words] for (_, scores), spread in zip(ridges, spreads, strict=True)]
    features = torch.stack([torch.ones_like(targets), line[words, 1], *standard], 1)[..., None] * line[words, None]
    fitted = _logistic(
        features.flatten(1), targets, targets.where(targets > 0, said.numel() / len(drawn)), prior[words]
    )
    shift, slope, *gains = fitted.view(-1, 2) @ line.T  # Each (words,).
    parts = [weights * gain / spread for (weights, _), gain, spread in zip(ridges, gains, spreads, strict=True)]
    return Grounding(torch.stack(parts).sum(0).T, prior + shift + slope * line[:, 1], mean, _things(entries, lexicon))


def adapted(grounding: Grounding, train: Split, lexicon: Lexicon, entries: Sequence[Entry], seed: int) -> Grounding:
    """Suit a grounding to a few photos of another field, with its old values as the prior.

    A new word starts from its share of those photos. If it were never doubted, it would stand in for any doubted word.
    """
    summaries, said = _sample(train, lexicon, seed)
    known, shares = len(grounding.bias), (said.sum(0) + 0.5) / (len(said) + 1)
    added = len(shares) - known
    weight, things = (
        pad(grounding.weight, (0, 0, 0, added)),
        pad(grounding.things, (0, added)).maximum(_things(entries, lexicon)),
    )
    longer = Grounding(weight, torch.cat([grounding.bias, shares[known:].logit()]), grounding.mean, things)
    features = pad(summaries - grounding.mean, (0, 1), value=_BIAS_SPREAD)
    change = _logistic(features, said, None, longer.logits(summaries), penalty=0.5)
    return replace(longer, weight=weight + change[:-1].T, bias=longer.bias + _BIAS_SPREAD * change[-1])
