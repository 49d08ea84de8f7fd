"""DETR in the place of the papers' Faster R-CNN: its boxes, with features pooled from its backbone."""

import re
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from nocrek.common.hub import config_of, file_of, quiet_loading
from nocrek.errors import NocrekError
from nocrek.vision.regions import Scenes, as_regions
from nocrek.vision.spec import ExtractorSpec

_MEAN, _SPREAD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
_STRIDE = 32
_SURE = 0.7
# The checkpoints name timm's ResNet, and timm needs torchvision. These give transformers' own the same weights.
_FROM_TIMM: list[tuple[str, Any]] = [
    (r"model\.conv1\.", "model.embedder.embedder.convolution."),
    (r"model\.bn1\.", "model.embedder.embedder.normalization."),
    (r"model\.layer(\d)\.(\d+)\.", lambda found: f"model.encoder.stages.{int(found[1]) - 1}.layers.{found[2]}."),
    (r"\.conv(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda found: f".layer.{int(found[1]) - 1}.normalization."),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
]


def _renamed(name: str) -> str:
    for pattern, replacement in _FROM_TIMM:
        name = re.sub(pattern, replacement, name)
    return name


def pool(grid: Tensor, corners: Tensor) -> Tensor:
    """(boxes, channels): the mean of a map (channels, rows, columns) in each box, with cells weighed by overlap."""

    def shares(low: Tensor, high: Tensor, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1)
        inside = (high[:, None].minimum(edges[1:]) - low[:, None].maximum(edges[:-1])).clamp(min=0) + 1e-9
        return inside / inside.sum(1, keepdim=True)

    rows = shares(corners[:, 1], corners[:, 3], grid.shape[1])
    columns = shares(corners[:, 0], corners[:, 2], grid.shape[2])
    return (rows[:, :, None] * columns[:, None]).flatten(1) @ grid.flatten(1).T


class Detr:
    reads_photos = True
    reads_text = False

    def __init__(self, spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> None:
        self.spec, self.device = spec, device
        self._side = int(spec.preprocessing.rpartition("-")[2])
        self._last = threading.local()

    @staticmethod
    def spec_for(checkpoint: str, side: int) -> ExtractorSpec:
        return ExtractorSpec.detr(checkpoint, side)

    def load(self) -> None:
        _ = self.vision

    @cached_property
    def vision(self) -> Any:
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

        checkpoint, values = self.spec.checkpoint, config_of(self.spec.checkpoint)
        if not values.get("backbone_config"):
            if values.pop("backbone", "resnet50") != "resnet50" or values.get("dilation"):
                raise NocrekError(f"{checkpoint}: only DETR with a plain ResNet-50 is supported")
            values["backbone_config"] = ResNetConfig(out_features=["stage4"])
        stored = load_file(file_of(checkpoint, "model.safetensors"))
        weights = {_renamed(name): tensor for name, tensor in stored.items() if "num_batches" not in name}
        with quiet_loading(checkpoint):
            model, report = DetrForObjectDetection.from_pretrained(
                None, config=DetrConfig(**values), state_dict=weights, output_loading_info=True
            )
            if report["missing_keys"]:
                raise ValueError(f"the weight {min(report['missing_keys'])} is missing")
        # The model does not return its backbone's map.
        model.model.input_projection.register_forward_pre_hook(lambda _, maps: setattr(self._last, "grid", maps[0][0]))
        return model.to(self.device).eval()

    def reduce(self, image: Image.Image) -> Image.Image:
        """The photo at the size that the detector reads."""
        width, height = (max(_STRIDE, round(side * self._side / max(image.size))) for side in image.size)
        return image.resize((width, height), Image.Resampling.BICUBIC)

    @torch.no_grad()
    def _detect(self, image: Image.Image) -> tuple[Tensor, Tensor, Tensor]:
        """The backbone's map, and each query's logits and box. One photo at a time, since padding would change them."""
        pixels = (torch.from_numpy(np.array(self.reduce(image))) / 255 - _MEAN) / _SPREAD
        found = self.vision(pixel_values=pixels.permute(2, 0, 1)[None].to(self.device))
        return self._last.grid.cpu(), found.logits[0].cpu(), found.pred_boxes[0].cpu()

    def scenes(self, images: Sequence[Image.Image]) -> Scenes:
        regions, detected = [], []
        for grid, logits, boxes in map(self._detect, images):
            confidence, classes = logits.softmax(-1)[:, :-1].max(1)  # The last class is "no object".
            order = confidence.argsort(descending=True, stable=True)
            centres, sizes = boxes[order].chunk(2, 1)
            corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
            regions.append(as_regions(pool(grid, corners), corners))
            detected.append([self.vision.config.id2label[int(classes[n])] for n in order if confidence[n] > _SURE])
        return Scenes(torch.stack(regions), detected)

    def examples(self, images: Sequence[Image.Image]) -> Tensor:
        """(photos, width), for photos that the thing fills."""
        return torch.stack([self._detect(image)[0].mean((1, 2)) for image in images]).half()
