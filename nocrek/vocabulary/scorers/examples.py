"""Online Vocabulary Expansion's keys: the mean feature of an entry's example photos or boxes."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nocrek.knowledge.entry import Entry
from nocrek.models.retrieval import Keys
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary.scorers.centred import CentredKeys
from nocrek.vocabulary.scorers.protocol import KeySources, Vectors

if TYPE_CHECKING:
    from nocrek.models.bundle import Model
    from nocrek.vision.extractors import Extractor


class ExampleKeys(CentredKeys):
    def sources(self, entry: Entry) -> KeySources:
        return KeySources(photos=entry.photos)

    def text_encoder(self, spec: KeySpec, extractor: "Extractor", device: torch.device) -> None:
        return None

    def space(self, spec: KeySpec, regions: ExtractorSpec) -> str:
        return regions.space

    def keys(self, model: "Model", vectors: Vectors, name_facts: Tensor) -> Keys:
        return self.centred(vectors[2], model.calibration.photo_mean, name_facts)
