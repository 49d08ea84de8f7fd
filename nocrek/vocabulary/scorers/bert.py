"""NOC-REK's keys: definitions, embedded by BERT."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nocrek.knowledge.entry import Entry
from nocrek.models.retrieval import Keys
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary.bert import Bert
from nocrek.vocabulary.scorers.centred import CentredKeys
from nocrek.vocabulary.scorers.protocol import KeySources, TextEncoder, Vectors

if TYPE_CHECKING:
    from nocrek.models.bundle import Model
    from nocrek.vision.extractors import Extractor


class BertKeys(CentredKeys):
    sharpness = 0.2
    """Step 1 starts at random with BERT's keys, and at SigLIP's temperature it would hardly learn."""

    def sources(self, entry: Entry) -> KeySources:
        return KeySources(definition=entry.definition)

    def text_encoder(self, spec: KeySpec, extractor: "Extractor", device: torch.device) -> TextEncoder:
        return Bert(spec.checkpoint, device)

    def space(self, spec: KeySpec, regions: ExtractorSpec) -> str:
        return f"bert {spec.checkpoint}"

    def keys(self, model: "Model", vectors: Vectors, name_facts: Tensor) -> Keys:
        return self.centred(vectors[1], model.calibration.definition_mean, name_facts)
