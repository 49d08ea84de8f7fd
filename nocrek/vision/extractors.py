"""The extractor that a spec names."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from PIL import Image

from nocrek.errors import NocrekError
from nocrek.vision.checkpoints import config_of
from nocrek.vision.detr import Detr
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec


class Imported:
    """Stands for a detector that nocrek does not have."""

    def __init__(self, spec: ExtractorSpec) -> None:
        self.spec = spec

    def _refuse(self) -> NoReturn:
        cause = f"this model reads features that were imported from {self.spec.checkpoint}, not photos"
        raise NocrekError(f"{cause}; caption a prepared split with `nocrek evaluate --data`")

    @property
    def vision(self) -> Any:
        self._refuse()

    def reduce(self, image: Image.Image) -> NoReturn:
        self._refuse()

    def scenes(self, images: Sequence[Image.Image]) -> NoReturn:
        self._refuse()

    examples = scenes


Extractor = Siglip | Detr | Imported


def open_extractor(spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> Extractor:
    """Only SigLIP has other precisions."""
    if spec.kind == "imported":
        return Imported(spec)
    return Detr(spec, device) if spec.kind == "detr" else Siglip(spec, device, precision)


def spec_of(checkpoint: str, side: int) -> ExtractorSpec:
    is_detr = checkpoint != ExtractorSpec.checkpoint and config_of(checkpoint).get("model_type") == "detr"
    return ExtractorSpec.detr(checkpoint, side) if is_detr else ExtractorSpec.named(checkpoint)
