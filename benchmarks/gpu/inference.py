"""Captioning's two halves, the image encoder and the search: against the CPU's result, and timed."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.findings import CPU, Finding, Setup, relative_error
from benchmarks.speed.decoding import StarterSearch
from benchmarks.speed.timing import median_seconds
from benchmarks.synthetic import SIZES
from nocrek.common.hardware import has_bf16
from nocrek.common.hub import quiet_loading
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_SIDE, _COMPARED_PHOTOS = 224, 2


def decoding(setup: Setup) -> Iterator[Finding]:
    count = min(setup.batch, 32)
    search = StarterSearch(setup.device, count)
    pairs = zip(search.cached(), StarterSearch(CPU, count).cached(), strict=True)
    yield Finding("share of captions unlike the CPU's", sum(one != two for one, two in pairs) / count, 0.1)
    (seconds,) = median_seconds(search.cached, rounds=setup.rounds)
    yield Finding("photos/s, beam 5 with 2 constraints", count / seconds)


class _SiglipOfArrays(Siglip):
    """Takes arrays (side, side, 3) in place of photos, so that Pillow is not needed."""

    def reduce(self, image: Any) -> Any:
        return image


def _save_random_siglip(size: str, folder: str) -> None:
    """Save an image tower of that size. "bert-base" has the shape of SigLIP base."""
    from transformers import SiglipConfig, SiglipVisionModel

    names = ("hidden_size", "num_attention_heads", "intermediate_size", "num_hidden_layers")
    torch.manual_seed(0)
    with quiet_loading(folder):
        config = SiglipConfig(vision_config=dict(zip(names, SIZES[size], strict=True)))
        SiglipVisionModel(config.vision_config).save_pretrained(folder)
        config.save_pretrained(folder)


def encoder(setup: Setup) -> Iterator[Finding]:
    patches = np.random.default_rng(0).integers(256, size=(setup.batch, 8, 8, 3), dtype=np.uint8)
    photos: Any = patches.repeat(_SIDE // 8, 1).repeat(_SIDE // 8, 2)
    with tempfile.TemporaryDirectory() as folder:
        if not setup.encoder:
            _save_random_siglip(setup.size, folder)
        spec = ExtractorSpec.named(setup.encoder or folder)
        expected = _SiglipOfArrays(spec, CPU).regions(photos[:_COMPARED_PHOTOS])
        siglip = _SiglipOfArrays(spec, setup.device)
        # cuDNN's convolutions use TF32, and regions are rounded to fp16.
        for precision, limit in {"fp32": 0.01, **({"bf16": 0.1} if has_bf16(setup.device) else {})}.items():
            found = siglip.regions(photos[:_COMPARED_PHOTOS], precision)
            yield Finding(f"{precision}: error of the regions", relative_error(found, expected), limit)
            (seconds,) = median_seconds(partial(siglip.regions, photos, precision), rounds=setup.rounds)
            yield Finding(f"{precision}: photos/s", len(photos) / seconds)
