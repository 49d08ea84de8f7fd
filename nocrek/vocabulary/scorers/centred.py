"""What the keys of both papers share: one vector for each entry, less the mean of its kind."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.models.nocrek import CONFIDENT_SCORE
from nocrek.models.retrieval import MAX_ANCHORS, POINTS, Calibration, Keys, region_logits
from nocrek.vocabulary.scorers.protocol import Vectors

if TYPE_CHECKING:
    from nocrek.models.bundle import Model
    from nocrek.vocabulary.embedding import EmbeddedEntries


class CentredKeys:
    recognises = False
    sharpness = 1.0
    """Multiplies the logits."""

    def calibration(
        self, photos: Tensor, named: Sequence[Sequence[int]], knowledge: "EmbeddedEntries", rng: np.random.Generator
    ) -> Calibration:
        mean = knowledge.definitions.sum(0) / max(1, len(knowledge.definitions))
        anchors = normalize(knowledge.definitions - mean, dim=-1)[:MAX_ANCHORS]
        return Calibration(anchors, mean, photos[:0], photos.mean(0))

    def centred(self, vectors: Tensor, mean: Tensor, name_facts: Tensor) -> Keys:
        """Make keys from vectors (entries, width). Most of a BERT vector or a pooled feature is their mean."""
        present = vectors.any(-1)
        keys = normalize(vectors - mean.to(vectors.device), dim=-1) * present[:, None]
        offset = vectors.new_zeros(present.shape).masked_fill(~present, -torch.inf)
        halved, new = keys.half(), name_facts[2] == 0
        return Keys(halved, offset, torch.zeros_like(present), present.float(), halved, new)

    def training_tokens(self, model: "Model", vectors: Vectors, keys: Keys) -> Tensor:
        return keys.token.float().expand(3, -1, -1)

    def matching_logits(self, model: "Model", features: Tensor, keys: Tensor) -> Tensor:
        return self.sharpness * region_logits(features, keys, model.network.no_object)

    def score(self, model: "Model", regions: Tensor, features: Tensor, keys: Keys) -> Tensor:
        """The paper's best cosine of any region, less what that region gives the training classes and "no object"."""
        anchors = model.calibration.anchors.to(regions.device)
        total = self.matching_logits(model, features, anchors).logsumexp(-1, keepdim=True)
        each = self.sharpness * POINTS * features @ keys.text.float().T - total
        return each.masked_fill(~regions.any(-1)[..., None], -torch.inf).amax(1) + CONFIDENT_SCORE + keys.text_offset
