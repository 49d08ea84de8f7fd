"""The two pretrained networks of the second look: OWL-ViT finds boxes, and DINOv2 describes what is in them.

Each is loaded when it is first needed. On a CPU, its transformer layers run in int8.
"""

import threading
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.common.hub import fetch_tokenizer, fetch_weights, load_pretrained
from nocrek.vision.int8 import GraphSource, Int8Layers

if TYPE_CHECKING:
    from nocrek.vision.graph import Weights

DETECTOR, DESCRIBER = "google/owlvit-base-patch32", "facebook/dinov2-small"
DETECTOR_SIDE = 576  # It was trained at 768, which takes twice as long. At 448, its boxes get loose.
CROP_SIDE = 224
STATISTICS = {
    DETECTOR: Path(__file__).with_name("detector_statistics.safetensors"),
    DESCRIBER: Path(__file__).with_name("describer_statistics.safetensors"),
}
# The mean and the standard deviation of each colour.
_CLIP_COLOURS = torch.tensor([[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]])
_IMAGENET_COLOURS = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
_DINO_NAMES = {
    "layers.": "layer.",
    "layer_norm": "norm",
    "self_attn.q_proj": "attention.attention.query",
    "self_attn.k_proj": "attention.attention.key",
    "self_attn.v_proj": "attention.attention.value",
    "self_attn.out_proj": "attention.output.dense",
}


class Objects(NamedTuple):
    """What the detector sees in a photo, whatever it is asked for: one object for each patch."""

    boxes: Tensor
    """(objects, 4)"""
    embeddings: Tensor
    """(objects, width), of unit length."""
    shifts: Tensor
    scales: Tensor
    """(objects, 1) each"""

    def logits(self, queries: Tensor) -> Tensor:
        """Score the objects against the embeddings of texts (queries, width), as (objects, queries)."""
        return (self.embeddings @ queries.T + self.shifts) * self.scales


def squashed(image: Image.Image, side: int) -> Image.Image:
    return image.resize((side, side), Image.Resampling.BICUBIC)


def _dino_weight(weights: "Weights", name: str) -> np.ndarray:
    """Look up a weight of DINOv2 by SigLIP's name for it. Each layer scale is folded into the matrix before it."""
    half = 1 if "out_proj" in name else 2 if "fc2" in name else 0
    for siglip, dino in _DINO_NAMES.items():
        name = name.replace(siglip, dino)
    layer = ".".join(name.split(".")[:3])
    return (weights(name).T * weights(f"{layer}.layer_scale{half}.lambda1")).T if half else weights(name)


def _build(checkpoint: str, weights: "Weights", statistics: dict[str, np.ndarray]) -> bytes:
    from nocrek.vision.graph import layers_graph  # Here, since it is slow to import.

    if checkpoint == DETECTOR:
        return layers_graph(weights, statistics, 12, "QuickGelu")
    return layers_graph(partial(_dino_weight, weights), statistics, 6, "FastGelu")


def _int8_layers(checkpoint: str, prefix: str) -> Int8Layers:
    return Int8Layers(GraphSource(checkpoint, prefix, STATISTICS[checkpoint], partial(_build, checkpoint)))


def fetch_networks() -> None:
    """Put all their files into the cache, so that a download or its failure comes early."""
    fetch_weights(DETECTOR)
    fetch_tokenizer(DETECTOR)
    fetch_weights(DESCRIBER)


class Networks:
    """Any thread may call it. All results are on the CPU."""

    def __init__(self, device: torch.device, int8: bool) -> None:
        self._device, self._int8 = device, int8
        self._reading = threading.Lock()  # A tokenizer keeps its truncation as state.
        self.query = lru_cache(maxsize=1024)(self._query)

    @cached_property
    def detector(self) -> Any:
        detector = load_pretrained("OwlViTForObjectDetection", DETECTOR, dtype=torch.float32)
        if self._int8:
            detector.owlvit.vision_model.encoder = _int8_layers(DETECTOR, "owlvit.vision_model.")
        return detector.to(self._device).eval()

    @cached_property
    def describer(self) -> Any:
        describer = load_pretrained("Dinov2Model", DESCRIBER, dtype=torch.float32)
        if self._int8:
            describer.encoder = _int8_layers(DESCRIBER, "")
        return describer.to(self._device).eval()

    @cached_property
    def _tokenizer(self) -> Any:
        return load_pretrained("AutoTokenizer", DETECTOR)

    def _pixels(self, image: Image.Image, colours: Tensor) -> Tensor:
        pixels = (torch.from_numpy(np.array(image)) / 255 - colours[0]) / colours[1]
        return pixels.permute(2, 0, 1)[None].to(self._device)

    @torch.no_grad()
    def objects(self, image: Image.Image) -> Objects:
        """Find the objects in a photo that was `squashed`."""
        grid = self.detector.image_embedder(self._pixels(image, _CLIP_COLOURS), interpolate_pos_encoding=True)[0]
        patches, head = grid.flatten(1, 2), self.detector.class_head
        centres, sizes = self.detector.box_predictor(patches, grid, interpolate_pos_encoding=True)[0].chunk(2, 1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, 1)
        embeddings, scales = normalize(head.dense0(patches)[0], dim=-1), head.elu(head.logit_scale(patches))[0] + 1
        return Objects(boxes.cpu(), embeddings.cpu(), head.logit_shift(patches)[0].cpu(), scales.cpu())

    @torch.no_grad()
    def _query(self, noun: str) -> Tensor:
        """Embed a noun for `Objects.logits`, as (width,)."""
        with self._reading:
            tokens = self._tokenizer([f"a photo of a {noun}"], truncation=True, return_tensors="pt")
        clip = self.detector.owlvit
        pooled = clip.text_model(**tokens.to(self._device)).pooler_output
        return normalize(clip.text_projection(pooled)[0], dim=0).cpu()

    @torch.no_grad()
    def token(self, crop: Image.Image) -> Tensor:
        """Describe a crop that was `squashed` by DINOv2's class token, as (width,) in fp16."""
        token: Tensor = self.describer(self._pixels(crop, _IMAGENET_COLOURS)).pooler_output[0]
        return token.half().cpu()
