"""Trains UpDown, with or without vis2w's converters. It predicts each next token, and a class is one token."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from nocrek.data.boxes import box_features
from nocrek.data.example import Example
from nocrek.data.shards import Split
from nocrek.decoding.lexicon import END
from nocrek.errors import NocrekError
from nocrek.language.words import plural_of, split_words
from nocrek.models.bundle import Model
from nocrek.models.updown import UpDown, UpDownConfig
from nocrek.training.input.statistics import Survey
from nocrek.training.objectives.packing import generators, some_captions, stacked
from nocrek.training.recipe import LossConfig, Recipe


def _class_means(split: Split) -> dict[str, Tensor]:
    """The mean feature (width,) of each class's annotated boxes."""
    sums: dict[str, tuple[Tensor, int]] = {}
    for tag, feature in box_features(split.examples(), split.manifest.extractor):
        total, count = sums.get(tag, (0, 0))
        sums[tag] = total + feature, count + 1
    if not sums:
        raise NocrekError(f"{split.folder}: vis2w learns from annotated boxes; prepare it with --boxes")
    return {tag: total / count for tag, (total, count) in sorted(sums.items())}


@torch.no_grad()
def initial_updown(recipe: Recipe, found: Survey, split: Split) -> UpDown:
    """Make the untrained network. For vis2w, each annotated class gets the key of its mean box."""
    torch.manual_seed(recipe.seed)
    means = _class_means(split) if recipe.model.family == "vis2w" else {}
    config = UpDownConfig(
        words=len(found.lexicon.words),
        feature_width=found.feature_width,
        boxes=split.manifest.extractor.has_boxes,
        hidden=recipe.model.hidden,
        classes=tuple((name, plural_of(name)) for name in means),
        dropout=recipe.model.dropout,
    )
    network = UpDown(config)
    network.photo_mean.copy_(found.calibration.photo_mean)
    # Without the words' frequencies as biases, the LSTMs saturate to stand in for them, and learn little else.
    total = found.word_counts.total()

    def log_shares(texts: Iterable[str]) -> Tensor:
        return torch.tensor([math.log((1 + found.word_counts[text.split()[-1]]) / total) for text in texts])

    network.output.bias.copy_(log_shares(found.lexicon.words))
    if means:
        network.class_bias.copy_(log_shares(text for pair in config.classes for text in pair))
        network.class_keys.copy_(normalize(torch.stack(list(means.values())) - network.photo_mean, dim=-1))
    return network


class UpDownObjective(nn.Module):
    def __init__(self, model: Model, config: LossConfig, device: torch.device) -> None:
        super().__init__()
        self.network, self._model, self._config, self._device = model.network, model, config, device
        self._forms = [split_words(text) for pair in model.network.config.classes for text in pair]

    def forward(self, examples: Sequence[Example], seed: Sequence[int]) -> dict[str, Tensor]:
        lexicon, longest = self._model.lexicon, self._model.settings.decoding.max_words + 1
        captions = [
            [
                [END, *lexicon.encode(split_words(text), self._forms), END][: longest + 1]
                for text in some_captions(example, self._config.captions_per_photo, rng)
            ]
            for example, rng in zip(examples, generators(examples, seed), strict=True)
        ]
        steps = max(len(tokens) for own in captions for tokens in own)
        padded = torch.full((len(examples), max(map(len, captions)), steps), -1)
        for photo, own in enumerate(captions):
            for place, tokens in enumerate(own):
                padded[photo, place, : len(tokens)] = torch.tensor(tokens)
        padded = padded.to(self._device)
        real = padded[..., 1:] >= 0
        regions = stacked(examples, self._device)
        logits = self.network(regions, padded[..., :-1].clamp(min=0), real)
        smoothing = self._config.label_smoothing
        losses = cross_entropy(logits, padded[..., 1:][real], reduction="none", label_smoothing=smoothing)
        # A mean for each photo, so that a batch can be divided among workers in any way.
        loss = (losses / real.sum((1, 2), keepdim=True).expand_as(real)[real]).sum() / len(examples)
        return {"loss": loss, "caption": loss}
