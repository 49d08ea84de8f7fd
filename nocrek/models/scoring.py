"""Scores for each kind of key. SigLIP's need calibrating (see retrieval.py); the papers' are used as they are."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.models.nocrek import CONFIDENT_SCORE
from nocrek.models.retrieval import POINTS, Keys, calibrate, region_logits, score_entries

if TYPE_CHECKING:
    from nocrek.models.bundle import Model

_BERT_SHARPNESS = 0.2
"""Step 1 starts at random with BERT's keys, and at SigLIP's temperature it would hardly learn."""


def make_keys(model: "Model", vectors: tuple[Tensor, Tensor, Tensor], name_facts: Tensor) -> Keys:
    """The arguments are those of `calibrate`."""
    kind, calibration = model.settings.keys.kind, model.calibration.to(vectors[0].device)
    if kind == "siglip":
        return calibrate(vectors, name_facts, calibration, model.settings.retrieval)
    # Centred, since most of any BERT vector or pooled feature is what all of them share.
    own, mean = (vectors[1], calibration.definition_mean) if kind == "bert" else (vectors[2], calibration.photo_mean)
    present = own.any(-1)
    keys, never = normalize(own - mean, dim=-1) * present[:, None], own.new_full(present.shape, -torch.inf)
    offset = never.masked_fill(present, 0)
    return Keys(keys, offset, torch.zeros_like(keys), never, present.float(), keys, new=name_facts[2] == 0)


def matching_logits(model: "Model", features: Tensor, keys: Tensor) -> Tensor:
    """(photos, regions, keys + 1), with "no object" last."""
    sharpness = _BERT_SHARPNESS if model.settings.keys.kind == "bert" else 1
    return sharpness * region_logits(features, keys, model.network.no_object)


def score(model: "Model", regions: Tensor, features: Tensor, keys: Keys) -> Tensor:
    """(photos, entries), from the frozen regions and step 1's features of them."""
    calibration = model.calibration.to(regions.device)
    if model.settings.keys.kind == "siglip":
        return score_entries(regions, features, model.network.no_object, keys, calibration, model.settings.retrieval)
    # The paper's best cosine of any region, less what that region gives the training classes and "no object".
    total = matching_logits(model, features, calibration.anchors).logsumexp(-1, keepdim=True)
    each = (_BERT_SHARPNESS * POINTS * features @ keys.text.T - total).masked_fill(
        ~regions.any(-1)[..., None], -torch.inf
    )
    return each.amax(1) + CONFIDENT_SCORE + keys.text_offset
