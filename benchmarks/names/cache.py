"""Keeps the networks' outputs in files, under a digest of their input. A second run then costs only the decoding."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.vision.networks import Networks, Objects
from nocrek.vision.regions import Scenes
from nocrek.vision.siglip import Siglip


@contextmanager
def cached_networks(folder: Path) -> Iterator[None]:
    """The digest doesn't cover the precision or the weights, so give each a folder of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    scenes, objects, token = Siglip.scenes, Networks.objects, Networks.token

    def cached(network: str, image: Image.Image, compute: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        file = folder / f"{network}-{hashlib.sha256(image.tobytes()).hexdigest()[:24]}.safetensors"
        if not file.exists():
            save_file({str(place): tensor.contiguous() for place, tensor in enumerate(compute())}, file)
        return [tensor.clone() for _, tensor in sorted(load_file(file).items())]

    def cached_scenes(self: Siglip, images: Sequence[Image.Image]) -> Scenes:
        def regions(image: Image.Image) -> Tensor:
            return cached("siglip", image, lambda: list(scenes(self, [image]).regions))[0]

        return Scenes(torch.stack([regions(self.reduce(image)) for image in images]), [[] for _ in images])

    def cached_objects(self: Networks, image: Image.Image) -> Objects:
        return Objects(*cached("owl", image, lambda: objects(self, image)))

    def cached_token(self: Networks, crop: Image.Image) -> Tensor:
        return cached("dino", crop, lambda: [token(self, crop)[None]])[0][0]

    with (
        patch.object(Siglip, "scenes", cached_scenes),
        patch.multiple(Networks, objects=cached_objects, token=cached_token),
    ):
        yield
