"""What an image encoder must offer, and the list of those that nocrek has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import torch
from PIL import Image
from torch import Tensor

from nocrek.common.hub import config_of, weights_digest
from nocrek.errors import NocrekError
from nocrek.vision.detr import Detr
from nocrek.vision.dinov2 import Dinov2
from nocrek.vision.imported import Imported
from nocrek.vision.regions import Scenes
from nocrek.vision.siglip import Siglip
from nocrek.vision.siglip_boxes import SiglipBoxes
from nocrek.vision.spec import SIGLIP_BOXES, ExtractorSpec


class Extractor(Protocol):
    """Turns photos into region features. It loads its weights when they are first needed."""

    spec: ExtractorSpec
    reads_photos: bool
    reads_text: bool
    """Whether it is a `TextEncoder` too, with texts and regions in one space."""

    def __init__(self, spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> None:
        """An encoder that has no faster `precision` may ignore it."""

    @staticmethod
    def spec_for(checkpoint: str, side: int) -> ExtractorSpec:
        """Describe a checkpoint's features. `side` is a photo's longer side, for encoders that take any size."""

    def load(self) -> None:
        """Load the weights now, so that a download shows its progress and a failure comes early."""

    def reduce(self, image: Image.Image) -> Image.Image:
        """Scale a photo to the size that the encoder reads."""

    def scenes(self, images: Sequence[Image.Image]) -> Scenes:
        """Compute each photo's regions."""

    def examples(self, images: Sequence[Image.Image]) -> Tensor:
        """Compute the features of an entry's example photos, in fp16."""


EXTRACTORS: dict[str, type[Extractor]] = {
    "siglip": Siglip,
    SIGLIP_BOXES: SiglipBoxes,
    "dinov2": Dinov2,
    "detr": Detr,
    "imported": Imported,
}
"""By `ExtractorSpec.kind`, which is the `model_type` in a checkpoint's config.json."""


def open_extractor(spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> Extractor:
    if spec.kind not in EXTRACTORS:
        raise NocrekError(f"this release has no extractor for {spec}")
    if spec.weights and spec.present_weights() not in ("", spec.weights):
        cause = "holds other weights than those that the features or the model were made with"
        raise NocrekError(f"{spec.checkpoint}: {cause}; put those back, or prepare and train again")
    return EXTRACTORS[spec.kind](spec, device, precision)


def spec_of(checkpoint: str, side: int, propose_boxes: bool = False) -> ExtractorSpec:
    """Describe the features of a Hugging Face name or a folder."""
    kind = ExtractorSpec.kind if checkpoint == ExtractorSpec.checkpoint else config_of(checkpoint).get("model_type")
    known = [name for name, extractor in EXTRACTORS.items() if extractor.reads_photos and name != SIGLIP_BOXES]
    if kind not in known:
        raise NocrekError(f"{checkpoint}: is a {kind} model, and an extractor must be one of {', '.join(known)}")
    if propose_boxes and kind != ExtractorSpec.kind:
        raise NocrekError(f"{checkpoint}: is a {kind} model, and --propose-boxes needs SigLIP")
    extractor = SiglipBoxes if propose_boxes else EXTRACTORS[kind]
    return replace(extractor.spec_for(checkpoint, side), weights=weights_digest(checkpoint))
