"""NOC-REK's stage 1: the Hungarian loss plus the caption loss. It knows nothing of distribution."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nocrek.data.example import Example
from nocrek.decoding.lexicon import END
from nocrek.language.words import split_words
from nocrek.models.matching import deferred_hungarian_loss, pad_targets
from nocrek.models.nocrek import Prefix
from nocrek.training.objectives.masking import masked, pack_masked, step_one_text
from nocrek.training.objectives.packing import (
    Generators,
    generators,
    pack,
    smoothed_loss,
    some_captions,
    stacked,
    uniform,
)
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

if TYPE_CHECKING:  # The step runs with torch and SciPy alone.
    from nocrek.models.bundle import Model
    from nocrek.training.recipe import LossConfig

_CPU_GROUP = 8
Rows = list[list[int]]
"""For each photo, the rows of some entries in the segment."""


class Objective(nn.Module):
    def __init__(self, model: "Model", segment: Segment, tokens: Tensor, config: "LossConfig") -> None:
        """`segment` has the training entries, and `tokens` is what `KeyScorer.training_tokens` makes of them."""
        super().__init__()
        self.network = model.network
        self.model, self.segment, self.config = model, segment, config
        self._scorer = scorer_for(model.settings.keys)
        self._tokens, self._device = tokens, tokens.device

    def forward(self, examples: Sequence[Example], seed: Sequence[int]) -> dict[str, Tensor]:
        rngs = generators(examples, seed)
        match, prefix, rows, _ = self.first_step(examples, rngs)
        caption = self._caption_loss(prefix, rows, examples, rngs)
        retrieval = match().mean()  # SciPy works while a GPU is busy with step 2.
        return {"loss": caption + self.config.retrieval_weight * retrieval, "caption": caption, "retrieval": retrieval}

    def first_step(
        self, examples: Sequence[Example], rngs: Generators
    ) -> tuple[Callable[[], Tensor], Prefix, Rows, Rows]:
        """Run retrieval.

        Returns a function that computes the matching loss (photos,), the prefix for step 2, and each photo's
        retrieved entries and target entries.
        """
        segment, config = self.segment, self.config
        regions = stacked(examples, self._device)
        features, present = self.network.region_features(regions, self._text(examples, rngs)), regions.any(-1)
        targets = [
            segment.names.mentioned([*example.captions, *(example.tags or example.detected)]) for example in examples
        ]
        padded = [
            pad_targets(wanted, count, len(segment.entries), config.padding_ratio, rng)
            for wanted, count, rng in zip(targets, present.sum(1).tolist(), rngs, strict=True)
        ]
        logits = self._scorer.matching_logits(self.model, features, segment.keys.text)
        match = deferred_hungarian_loss(logits, padded, config.no_object_weight, present)
        return match, *self._retrieve(regions, features.detach(), rngs), targets

    def _text(self, examples: Sequence[Example], rngs: Generators) -> Tensor | None:
        """Return a masked caption and the tags as (photos, L + N), or None if step 1 reads no text."""
        if not any(self.network.config.step_one_text):
            return None
        rows, lexicon = [], self.model.lexicon
        for example, rng in zip(examples, rngs, strict=True):
            caption = self._masked(lexicon.encode(split_words(some_captions(example, 1, rng)[0]), ()), rng)
            tags = split_words(" ".join(dict.fromkeys(example.detected or example.tags)))
            rows.append(step_one_text(caption, lexicon.encode(tags, ()), self.network.config))
        return torch.stack(rows).to(self._device)

    def _masked(self, tokens: list[int], rng: np.random.Generator) -> list[int]:
        return masked(tokens, self.config.mask_share, self.config.most_masked, rng)

    @torch.no_grad()
    def _retrieve(self, regions: Tensor, features: Tensor, rngs: Generators) -> tuple[Prefix, Rows]:
        segment, config, retrieval = self.segment, self.config, self.model.settings.retrieval
        count = len(segment.entries)
        kept, disguised = uniform(rngs, (2, count), self._device).unbind(1)
        keys = replace(segment.keys, new=segment.keys.new | (disguised < config.disguise_share))
        scores = self._scorer.score(self.model, regions, features, keys)
        # Each photo sees from none to all of the knowledge, or the model would lean on this very vocabulary.
        share = 1.5 * uniform(rngs, (1,), self._device) - 0.1
        top, rows = scores.masked_fill(kept >= share, -torch.inf).topk(min(retrieval.top_k, count))

        # A new word's key may be of any kind and like no key seen here, so new entries get blurred keys.
        kind, other, blur = uniform(rngs, (3, rows.shape[1]), self._device).unbind(1)
        blurred = self._tokens[(3 * kind).long(), rows] + blur[..., None] * keys.token[(count * other).long() % count]
        new = keys.new.gather(1, rows)
        tokens = torch.where(new[..., None], normalize(blurred, dim=-1), keys.token[rows].float())
        present = [
            retrieved[finite].tolist() for retrieved, finite in zip(rows.cpu(), top.isfinite().cpu(), strict=True)
        ]
        return Prefix(regions, tokens, top, new, segment.root_words[rows], segment.root_priors[rows]), present

    def _caption_loss(self, prefix: Prefix, rows: Rows, examples: Sequence[Example], rngs: Generators) -> Tensor:
        captions = []
        for example, retrieved, rng in zip(examples, rows, rngs, strict=True):
            forms = [form for row in retrieved for form in self.segment.forms[row]]
            texts = some_captions(example, self.config.captions_per_photo, rng)
            captions.append([[*self.model.lexicon.encode(split_words(text), forms), END] for text in texts])
        # A CPU pays for padding, so photos with captions of like length go together. A GPU is faster with one pass.
        by_length = np.argsort([sum(map(len, per_photo)) for per_photo in captions], kind="stable")
        groups = np.array_split(by_length, max(1, len(captions) // _CPU_GROUP) if self._device.type == "cpu" else 1)
        losses = [
            self._group_loss(prefix.only(group), [captions[n] for n in group], [rngs[n] for n in group]) * len(group)
            for group in (indices.tolist() for indices in groups)
        ]
        return torch.stack(losses).sum() / len(captions)

    def _group_loss(self, prefix: Prefix, captions: list[list[list[int]]], rngs: Generators) -> Tensor:
        positions = self.network.config.positions
        if self.network.config.masked:
            captions = [[tokens[: positions - 1] for tokens in per_photo] for per_photo in captions]
            shown = [
                [self._masked(tokens, rng) for tokens in per_photo]
                for per_photo, rng in zip(captions, rngs, strict=True)
            ]
            packed = pack_masked(captions, shown, positions, self._device)
            logits = self.network.at_masks(prefix, packed.inputs, packed.positions)
        else:
            packed = pack(captions, positions, self._device)
            logits = self.network(prefix, packed.inputs, packed.positions)
        return smoothed_loss(logits, packed.targets, packed.real, self.config.label_smoothing)
