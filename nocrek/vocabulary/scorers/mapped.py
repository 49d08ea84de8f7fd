"""BERT's keys of names and definitions, scored through the linear map of `models/key_map.py`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.knowledge.entry import Entry
from nocrek.models.key_map import MappedCalibration, fit_key_map
from nocrek.models.nocrek import CONFIDENT_SCORE
from nocrek.models.retrieval import MAX_ANCHORS, NEUTRAL_LOG_PROBABILITY, Keys, name_prior
from nocrek.vision.regions import whole_photo
from nocrek.vocabulary.scorers.bert import BertKeys
from nocrek.vocabulary.scorers.protocol import KeySources, Vectors

if TYPE_CHECKING:
    from nocrek.models.bundle import Model
    from nocrek.vocabulary.embedding import EmbeddedEntries

_POINTS_A_DEVIATION = 2.0


def _mean(vectors: Tensor) -> Tensor:
    return vectors.sum(0) / vectors.any(-1).sum().clamp(min=1)


def _unit_keys(vectors: Sequence[Tensor], means: Sequence[Tensor]) -> Tensor:
    """Add up the centred vectors (entries, width) of names and definitions. One of them is enough."""
    parts = [
        normalize(rows - mean, dim=-1) * rows.any(-1, keepdim=True) for rows, mean in zip(vectors, means, strict=True)
    ]
    return normalize(torch.stack(parts).sum(0), dim=-1)


def _calibration(model: "Model", device: torch.device) -> MappedCalibration:
    return cast(MappedCalibration, model.calibration.to(device))


class MappedKeys(BertKeys):
    def sources(self, entry: Entry) -> KeySources:
        return KeySources(entry.name, entry.definition)

    def calibration(
        self, photos: Tensor, named: Sequence[Sequence[int]], knowledge: "EmbeddedEntries", rng: np.random.Generator
    ) -> MappedCalibration:
        means = _mean(knowledge.names), _mean(knowledge.definitions)
        keys = _unit_keys((knowledge.names, knowledge.definitions), means)
        fitted = fit_key_map(photos, named, keys)
        return MappedCalibration(keys[:MAX_ANCHORS], means[1], photos[:0], photos.mean(0), means[0], *fitted)

    def keys(self, model: "Model", vectors: Vectors, name_facts: Tensor) -> Keys:
        """`token` has the unit keys, and `text` the same keys at the length that puts their scores in points."""
        calibration, config = _calibration(model, name_facts.device), model.settings.retrieval
        unit = _unit_keys(vectors[:2], (calibration.name_mean, calibration.definition_mean))
        keys = self.centred(unit, torch.zeros(()), name_facts)
        # Half way to standard scores. The whole way would lift keys of which the map knows nothing.
        scale = _POINTS_A_DEVIATION / calibration.spread(unit).sqrt()
        offset = keys.text_offset + name_prior(name_facts, config) + config.definition_offset * keys.new
        return replace(keys, text=(scale[:, None] * unit).half(), text_offset=offset)

    def matching_logits(self, model: "Model", features: Tensor, keys: Tensor) -> Tensor:
        return super().matching_logits(model, features, normalize(keys.float(), dim=-1))

    def score(self, model: "Model", regions: Tensor, features: Tensor, keys: Keys) -> Tensor:
        """The map's score of the whole photo, plus a share of step 1's log-probability."""
        calibration, config = _calibration(model, regions.device), model.settings.retrieval
        mapped = (whole_photo(regions, model.settings.extractor) - calibration.photo_mean) @ calibration.key_map
        plain = replace(keys, text=keys.token, text_offset=torch.zeros_like(keys.text_offset))
        learned = (super().score(model, regions, features, plain) - CONFIDENT_SCORE).clamp(max=0)
        weight = torch.where(keys.new, config.learned_weight_new, config.learned_weight)
        return mapped @ keys.text.float().T + keys.text_offset + weight * (learned - NEUTRAL_LOG_PROBABILITY)
