"""Features that were imported from a file: a model that reads them can't be given photos."""

from typing import NoReturn

import torch

from nocrek.errors import NocrekError
from nocrek.vision.spec import ExtractorSpec


class Imported:
    """Stands for a detector that nocrek does not have."""

    reads_photos = False
    reads_text = False

    def __init__(self, spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> None:
        self.spec = spec

    @staticmethod
    def spec_for(checkpoint: str, side: int) -> ExtractorSpec:
        return ExtractorSpec.imported(checkpoint)

    def load(self, *images: object) -> NoReturn:
        cause = f"this model reads features that were imported from {self.spec.checkpoint}, not photos"
        raise NocrekError(f"{cause}; caption a prepared split with `nocrek evaluate --data`")

    reduce = scenes = examples = load
