"""Compares definitions with a name as SigLIP pictures them."""

from collections.abc import Sequence

import torch

from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.vocabulary.embedding import default_encoder, embed_entries


class SiglipLikeness:
    """Its text encoder learned from photos' captions, so to it a "microwave" is an oven."""

    def __init__(self) -> None:
        starter = Model.load()
        self._calibration, self._encoder = starter.calibration, default_encoder(torch.device("cpu"))

    def __call__(self, name: str, definitions: Sequence[str]) -> list[float]:
        found = embed_entries([Entry(name, text) for text in definitions], self._encoder)
        names, meanings, _ = self._calibration.centred(found.names, found.definitions, found.photos)
        return torch.linalg.vecdot(names, meanings).tolist()
