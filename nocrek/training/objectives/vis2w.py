"""Trains UpDown, with or without vis2w's converters. It predicts each next token, and a class is one token."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from nocrek.data.example import Example
from nocrek.decoding.lexicon import END
from nocrek.language.words import split_words
from nocrek.models.bundle import Model
from nocrek.training.objectives.packing import generators, some_captions, stacked
from nocrek.training.recipe import LossConfig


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
        steps = max(len(tokens) for per_photo in captions for tokens in per_photo)
        padded = torch.full((len(examples), max(map(len, captions)), steps), -1)
        for photo, per_photo in enumerate(captions):
            for place, tokens in enumerate(per_photo):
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
