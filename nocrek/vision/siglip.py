"""SigLIP as the region extractor, and as the encoder of keys in the same space."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.common.hub import config_of, load_pretrained
from nocrek.errors import MissingCheckpoint, NocrekError
from nocrek.vision.int8 import Int8Tower
from nocrek.vision.precision import chosen_precision
from nocrek.vision.regions import Scenes
from nocrek.vision.spec import ExtractorSpec

if TYPE_CHECKING:
    from PIL.Image import Image

_IMAGE_BATCH = 8
_TEXT_BATCH = 16


def cell_masks(grids: Sequence[int], side: int) -> Tensor:
    """Mark the patches that each grid cell touches, as (regions, side²)."""
    masks = []
    for n in grids:
        spans = [slice(i * side // n, -(-(i + 1) * side // n)) for i in range(n)]
        for rows in spans:
            for columns in spans:
                mask = torch.zeros(side, side, dtype=torch.bool)
                mask[rows, columns] = True
                masks.append(mask.flatten())
    return torch.stack(masks)


def _with_bf16_matrices(tower: Any) -> Any:
    """Round the layers' matrices to bf16. Under autocast, the sums between them stay in fp32."""
    for layer in tower.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.bfloat16()
    return tower


class Siglip:
    """Each tower is loaded when it is first needed."""

    reads_photos = True
    reads_text = True

    def __init__(self, spec: ExtractorSpec, device: torch.device, precision: str = "fp32") -> None:
        if (spec.kind, spec.preprocessing) != (ExtractorSpec.kind, ExtractorSpec.preprocessing):
            raise NocrekError(f"this release has no extractor for {spec}")
        self.spec = spec
        self.device = device
        self.precision = chosen_precision(precision, spec, device)

    @staticmethod
    def spec_for(checkpoint: str, side: int) -> ExtractorSpec:
        return ExtractorSpec.named(checkpoint)

    def load(self) -> None:
        _ = self._int8 if self.precision == "int8" else self._bf16 if self.precision == "bf16" else self.vision

    def _tower(self, class_name: str) -> Any:
        checkpoint = self.spec.checkpoint
        if (found := config_of(checkpoint).get("model_type")) != "siglip":
            raise MissingCheckpoint(f"{checkpoint}: can't load this checkpoint: it is a {found} model, not SigLIP")
        return load_pretrained(class_name, checkpoint, dtype=torch.float32).to(self.device).eval()

    @cached_property
    def vision(self) -> Any:
        return self._tower("SiglipVisionModel")

    @cached_property
    def text(self) -> Any:
        return self._tower("SiglipTextModel")

    @cached_property
    def _text_bf16(self) -> Any:
        return _with_bf16_matrices(self._tower("SiglipTextModel"))

    @cached_property
    def tokenizer(self) -> Any:
        return load_pretrained("AutoTokenizer", self.spec.checkpoint)

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        """The sides of a photo and of a patch, with transformers' defaults."""
        config = config_of(self.spec.checkpoint).get("vision_config", {})
        return config.get("image_size", 224), config.get("patch_size", 16)

    @cached_property
    def _cells(self) -> Tensor:
        return cell_masks(self.spec.grids, self._sizes[0] // self._sizes[1])

    @cached_property
    def _int8(self) -> Int8Tower:
        return Int8Tower(self._cells.numpy())

    @cached_property
    def _text_int8(self) -> Int8Tower:
        return Int8Tower(None)

    @cached_property
    def _bf16(self) -> Any:
        tower = _with_bf16_matrices(self._tower("SiglipVisionModel"))
        tower.use_head = False
        return tower

    def reduce(self, image: "Image") -> "Image":
        """Scale the photo to the size that the encoder reads."""
        from PIL.Image import Resampling  # Here, so that the GPU benchmark runs without Pillow.

        return image.resize((self._sizes[0], self._sizes[0]), Resampling.BICUBIC)

    @torch.no_grad()
    def regions(self, images: Sequence["Image"], precision: str = "fp32") -> Tensor:
        """Embed photos as unit vectors (photos, regions, width) in fp16, as shards hold them."""
        pixels = torch.from_numpy(np.stack([np.asarray(self.reduce(image)) for image in images]))
        pooled = []
        # Rounding to bf16 may depend on the batch, and a CPU gains little from one.
        size = 1 if precision == "bf16" and self.device.type == "cpu" else _IMAGE_BATCH
        for batch in pixels.split(len(pixels) if precision == "int8" else size):
            scaled = batch.to(self.device).permute(0, 3, 1, 2).float() / 127.5 - 1
            if precision == "int8":
                pooled.append(torch.from_numpy(self._int8.embed(scaled.contiguous().numpy())))
                continue
            tower = self._bf16 if precision == "bf16" else self.vision
            with torch.autocast(self.device.type, torch.bfloat16, enabled=precision == "bf16"):
                patches = tower(pixel_values=scaled).last_hidden_state
            pooled.append(self.pool(tower.head, patches.float()))
        return normalize(torch.cat(pooled), dim=-1).half().cpu()

    def scenes(self, images: Sequence["Image"]) -> Scenes:
        return Scenes(self.regions(images, self.precision), [[] for _ in images])

    def examples(self, images: Sequence["Image"]) -> Tensor:
        return self.scenes(images).regions[:, 0]

    def pool(self, head: Any, patches: Tensor) -> Tensor:
        """Run SigLIP's attention pooling once for each cell, with the other patches masked out."""
        outside = ~self._cells.to(patches.device)
        probes = head.probe.expand(len(patches), len(outside), -1)
        pooled: Tensor = head.attention(probes, patches, patches, attn_mask=outside, need_weights=False)[0]
        return pooled + head.mlp(head.layernorm(pooled))

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Tensor:
        """Embed texts as unit vectors (texts, width) in fp16."""
        # SigLIP pools the last position, so it needs the padding that it was trained with.
        length = config_of(self.spec.checkpoint).get("text_config", {}).get("max_position_embeddings", 64)
        ids = self.tokenizer(list(texts), padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        if self.precision == "int8":
            return normalize(torch.from_numpy(self._text_int8.embed(ids.input_ids.numpy()))).half()
        bf16 = self.precision == "bf16"
        tower = self._text_bf16 if bf16 else self.text
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            pooled = [tower(batch.to(self.device)).pooler_output for batch in ids.input_ids.split(_TEXT_BATCH)]
        return normalize(torch.cat(pooled).float(), dim=-1).half().cpu()
