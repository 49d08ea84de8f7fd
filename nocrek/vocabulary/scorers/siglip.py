"""Keys from names, definitions and photos, all embedded by SigLIP. `models/retrieval.py` has the formulas."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.knowledge.entry import Entry
from nocrek.models.retrieval import MAX_ANCHORS, Calibration, Keys, calibrate, region_logits, score_entries
from nocrek.vision.regions import appearance
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary.scorers.protocol import KeySources, TextEncoder, Vectors

if TYPE_CHECKING:
    from nocrek.models.bundle import Model
    from nocrek.vision.extractors import Extractor
    from nocrek.vocabulary.embedding import EmbeddedEntries

_MAX_CLUSTERS = 512


def _prompt(noun: str) -> str:
    return noun and f"a photo of a {noun}."


class SiglipKeys:
    recognises = True

    def sources(self, entry: Entry) -> KeySources:
        return KeySources(_prompt(entry.name), entry.definition, entry.photos, _prompt(entry.kind), entry.not_photos)

    def text_encoder(self, spec: KeySpec, extractor: "Extractor", device: torch.device) -> TextEncoder | None:
        return cast(TextEncoder, extractor) if extractor.reads_text else None

    def space(self, spec: KeySpec, regions: ExtractorSpec) -> str:
        return regions.space

    def calibration(
        self, photos: Tensor, named: Sequence[Sequence[int]], knowledge: "EmbeddedEntries", rng: np.random.Generator
    ) -> Calibration:
        from scipy.cluster.vq import kmeans2  # Here, so that captioning does not wait for SciPy.

        clusters = max(1, min(_MAX_CLUSTERS, len(photos) // 4))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An empty cluster keeps its last centre, which does no harm.
            centres, _ = kmeans2(photos.numpy(), clusters, minit="points", seed=rng)
        defined = knowledge.definitions[knowledge.definitions.any(-1)]
        return Calibration(
            anchors=knowledge.names[np.sort(rng.permutation(len(knowledge.names))[:MAX_ANCHORS])],
            definition_mean=(defined if len(defined) else knowledge.names).mean(0),
            background=normalize(torch.from_numpy(centres), dim=-1),
            photo_mean=photos.mean(0),
        )

    def keys(self, model: "Model", vectors: Vectors, name_facts: Tensor) -> Keys:
        return calibrate(vectors, name_facts, model.calibration.to(name_facts.device), model.settings.retrieval)

    def training_tokens(self, model: "Model", vectors: Vectors, keys: Keys) -> Tensor:
        parts = model.calibration.to(keys.token.device).centred(*vectors)
        return torch.where(parts.any(-1, keepdim=True), parts, keys.token)

    def matching_logits(self, model: "Model", features: Tensor, keys: Tensor) -> Tensor:
        return region_logits(features, keys, model.network.no_object)

    def score(self, model: "Model", regions: Tensor, features: Tensor, keys: Keys) -> Tensor:
        calibration, looks = model.calibration.to(regions.device), appearance(regions, model.settings.extractor)
        return score_entries(looks, features, model.network.no_object, keys, calibration, model.settings.retrieval)
