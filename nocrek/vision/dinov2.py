"""DINOv2 as the region extractor. It learned from pictures alone, so it has never met a word."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from nocrek.common.hardware import has_bf16
from nocrek.common.hub import load_pretrained
from nocrek.vision.regions import Scenes
from nocrek.vision.spec import ExtractorSpec, anchored

_MEAN, _SPREAD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
_SIDE = 224
_BATCH = 8


class Dinov2:
    reads_photos = True
    reads_text = False

    def __init__(self, spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> None:
        self.spec, self.device = spec, device
        self._bf16 = precision == "bf16" or (precision == "auto" and has_bf16(device))

    @staticmethod
    def spec_for(checkpoint: str, side: int) -> ExtractorSpec:
        return ExtractorSpec("dinov2", anchored(checkpoint))

    def load(self) -> None:
        _ = self.vision

    @cached_property
    def vision(self) -> Any:
        return load_pretrained("Dinov2Model", self.spec.checkpoint, dtype=torch.float32).to(self.device).eval()

    def reduce(self, image: Image.Image) -> Image.Image:
        return image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)

    @torch.no_grad()
    def _regions(self, images: Sequence[Image.Image], bf16: bool) -> Tensor:
        """Return (photos, regions, width) in fp16: the class token, joined to the mean of each cell's patches."""
        pixels = torch.from_numpy(np.stack([np.asarray(self.reduce(image)) for image in images]))
        scaled = ((pixels / 255 - _MEAN) / _SPREAD).permute(0, 3, 1, 2).to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            tokens = torch.cat([self.vision(batch).last_hidden_state for batch in scaled.split(_BATCH)]).float()
        patches = tokens[:, 1:].mT.unflatten(2, (_SIDE // self.vision.config.patch_size, -1))
        cells = torch.cat([adaptive_avg_pool2d(patches, n).flatten(2) for n in self.spec.grids], 2).mT
        halves = normalize(tokens[:, :1], dim=-1).expand_as(cells), normalize(cells, dim=-1)
        return normalize(torch.cat(halves, -1), dim=-1).half().cpu()

    def scenes(self, images: Sequence[Image.Image]) -> Scenes:
        return Scenes(self._regions(images, self._bf16), [[] for _ in images])

    def examples(self, images: Sequence[Image.Image]) -> Tensor:
        """Always in fp32, since stores keep them for any machine."""
        return self._regions(images, bf16=False)[:, 0]
