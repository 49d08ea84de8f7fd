"""SigLIP with real boxes as regions: OWL-ViT proposes them, and SigLIP's attention pools the patches in each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.common.hardware import map_on_cores
from nocrek.vision.int8 import STATISTICS, GraphSource, Int8Graph
from nocrek.vision.networks import DETECTOR_SIDE, Networks, squashed
from nocrek.vision.photo import WHOLE
from nocrek.vision.regions import SAME_BOX, Scenes, overlaps
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_KINDS = ("object", "person", "animal", "vehicle", "furniture", "food", "container", "device", "sports equipment")
"""OWL-ViT finds only what it is asked for. These are too general to give away a held-out word."""


def best_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Return corners (count, 4): the whole photo, then the best boxes. One that overlaps a better one comes last."""
    chosen, scores = [torch.tensor(WHOLE)], scores.sigmoid()
    for _ in range(count - 1):
        scores = scores - (overlaps(chosen[-1][None], boxes)[0] >= SAME_BOX).float()
        chosen.append(boxes[scores.argmax()])
    return torch.stack(chosen)


def box_masks(corners: Tensor, side: int) -> Tensor:
    """Mark the patches that each box (regions, 4) touches, as (regions, side²). No box is left without one."""
    first, places = (corners[:, :2, None] * side).floor().clamp(max=side - 1), torch.arange(side)
    last = ((corners[:, 2:, None] * side).ceil() - 1).maximum(first)
    columns, rows = ((first <= places) & (places <= last)).unbind(1)
    return (rows[:, :, None] & columns[:, None]).flatten(1)


class SiglipBoxes(Siglip):
    def __init__(self, spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> None:
        super().__init__(replace(spec, kind=ExtractorSpec.kind), device, precision)
        self.spec, self._proposer = spec, Networks(device, int8=self.precision == "int8")
        self.on_grid = Siglip(ExtractorSpec.named(spec.checkpoint), device, precision)

    @staticmethod
    def spec_for(checkpoint: str, side: int) -> ExtractorSpec:
        return ExtractorSpec.boxes(checkpoint)

    def load(self) -> None:
        _ = self.vision, self._queries

    @cached_property
    def _queries(self) -> Tensor:
        return torch.stack([self._proposer.query(kind) for kind in _KINDS])

    @cached_property
    def _int8_layers(self) -> Int8Graph:
        from nocrek.vision.graph import layers_graph  # Here, since it is slow to import.

        build = partial(layers_graph, heads=self.vision.config.num_attention_heads, activation="FastGelu")
        return Int8Graph(GraphSource(self.spec.checkpoint, "vision_model.", STATISTICS, build, b"layers"))

    def reduce(self, image: Image.Image) -> Image.Image:
        return squashed(image, DETECTOR_SIDE)

    @torch.no_grad()
    def _pooled(self, image: Image.Image, corners: Tensor) -> Tensor:
        """Embed a reduced photo's boxes as unit vectors (boxes, width)."""
        tower, head, (side, patch) = self.vision, self.vision.head, self._sizes
        pixels = torch.from_numpy(np.array(squashed(image, side))).to(self.device).permute(2, 0, 1) / 127.5 - 1
        tokens = tower.embeddings(pixels[None])
        if self.precision == "int8":
            tokens = torch.from_numpy(self._int8_layers.embed(tokens.contiguous().numpy())[:, 0])
        else:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
                tokens = tower.encoder(tokens).last_hidden_state
        patches, outside = tower.post_layernorm(tokens.float()), ~box_masks(corners, side // patch).to(self.device)
        probes = head.probe.expand(1, len(corners), -1)
        pooled = head.attention(probes, patches, patches, attn_mask=outside, need_weights=False)[0][0]
        return normalize(pooled + head.mlp(head.layernorm(pooled)), dim=-1).cpu()

    def _regions(self, image: Image.Image) -> Tensor:
        objects = self._proposer.objects(image := self.reduce(image))
        corners = best_boxes(objects.boxes, objects.logits(self._queries).amax(1), self.spec.regions)
        return torch.cat([self._pooled(image, corners), corners, corners[:, 2:] - corners[:, :2]], 1)

    def scenes(self, images: Sequence[Image.Image]) -> Scenes:
        on_cpu = self.device.type == "cpu"
        regions = map_on_cores(self._regions, images) if on_cpu else list(map(self._regions, images))
        return Scenes(torch.stack(regions).half(), [[] for _ in images])

    def examples(self, images: Sequence[Image.Image]) -> Tensor:
        return self.on_grid.examples(images)
