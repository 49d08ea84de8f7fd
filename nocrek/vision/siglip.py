"""SigLIP as the region extractor, and as the encoder of keys in the same space."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.errors import NocrekError
from nocrek.vision.checkpoints import cached_first, quiet_loading
from nocrek.vision.regions import Scenes
from nocrek.vision.spec import ExtractorSpec

_IMAGE_BATCH = 8
_TEXT_BATCH = 16


def cell_masks(grids: Sequence[int], side: int) -> Tensor:
    """(regions, side²): the patches that each grid cell touches."""
    masks = []
    for n in grids:
        spans = [slice(i * side // n, -(-(i + 1) * side // n)) for i in range(n)]
        for rows in spans:
            for columns in spans:
                mask = torch.zeros(side, side, dtype=torch.bool)
                mask[rows, columns] = True
                masks.append(mask.flatten())
    return torch.stack(masks)


class Siglip:
    """Each tower is loaded when it is first needed."""

    def __init__(self, spec: ExtractorSpec, device: torch.device) -> None:
        if (spec.kind, spec.preprocessing) != (ExtractorSpec.kind, ExtractorSpec.preprocessing):
            raise NocrekError(f"this release has no extractor for {spec}")
        self.spec = spec
        self.device = device

    def _tower(self, class_name: str) -> Any:
        import transformers

        with quiet_loading(self.spec.checkpoint):
            if (
                found := cached_first(transformers.AutoConfig.from_pretrained, self.spec.checkpoint).model_type
            ) != "siglip":
                raise ValueError(f"it is a {found} model, not SigLIP or DETR")
            tower = cached_first(
                getattr(transformers, class_name).from_pretrained, self.spec.checkpoint, dtype=torch.float32
            )
        return tower.to(self.device).eval()

    @cached_property
    def vision(self) -> Any:
        return self._tower("SiglipVisionModel")

    @cached_property
    def _text(self) -> tuple[Any, Any]:
        from transformers import AutoTokenizer

        tower = self._tower("SiglipTextModel")
        with quiet_loading(self.spec.checkpoint):
            return AutoTokenizer.from_pretrained(self.spec.checkpoint), tower

    @property
    def tokenizer(self) -> Any:
        return self._text[0]

    def reduce(self, image: Image.Image) -> Image.Image:
        """The photo at the size that the encoder reads."""
        size = self.vision.config.image_size
        return image.resize((size, size), Image.Resampling.BICUBIC)

    @torch.no_grad()
    def regions(self, images: Sequence[Image.Image]) -> Tensor:
        """(photos, regions, width) unit vectors in fp16, exactly as shards hold them."""
        pixels = torch.from_numpy(np.stack([np.asarray(self.reduce(image)) for image in images]))
        pooled = []
        for batch in pixels.split(_IMAGE_BATCH):
            scaled = batch.to(self.device).permute(0, 3, 1, 2).float() / 127.5 - 1
            pooled.append(self.pool(self.vision(pixel_values=scaled).last_hidden_state))
        return torch.cat(pooled)

    def scenes(self, images: Sequence[Image.Image]) -> Scenes:
        return Scenes(self.regions(images), [[] for _ in images])

    def examples(self, images: Sequence[Image.Image]) -> Tensor:
        return self.regions(images)[:, 0]

    def pool(self, patches: Tensor) -> Tensor:
        """Run SigLIP's attention pooling once for each cell, with the other patches masked out."""
        head = self.vision.head
        inside = cell_masks(self.spec.grids, round(patches.shape[1] ** 0.5)).to(patches.device)
        probes = head.probe.expand(len(patches), len(inside), -1)
        pooled = head.attention(probes, patches, patches, attn_mask=~inside, need_weights=False)[0]
        return normalize(pooled + head.mlp(head.layernorm(pooled)), dim=-1).half().cpu()

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Tensor:
        """(texts, width) unit vectors in fp16."""
        tokenizer, tower = self._text
        # SigLIP pools the last position, so it needs the padding that it was trained with.
        length = tower.config.max_position_embeddings
        ids = tokenizer(list(texts), padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        batches = ids.input_ids.split(_TEXT_BATCH)
        return torch.cat([normalize(tower(b.to(self.device)).pooler_output, dim=-1).half().cpu() for b in batches])
