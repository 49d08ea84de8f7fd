"""`python -m nocrek.recognition.calibration PHOTOS` writes the statistics for the second look's int8 layers."""

import random
import sys

import torch
from safetensors.torch import save_file

from nocrek.photos.files import photos_in
from nocrek.photos.images import load_image
from nocrek.vision.calibration import statistics
from nocrek.vision.networks import CROP_SIDE, DESCRIBER, DETECTOR, STATISTICS, Networks, squashed

_SAMPLES, _SIDE = 16, 448


def _ship(folder: str) -> None:
    photos = list(map(load_image, random.Random(0).sample(sorted(photos_in(folder), key=str), _SAMPLES)))
    networks = Networks(torch.device("cpu"), int8=False)
    tower = networks.detector.owlvit.vision_model
    found = statistics(tower, lambda: [networks.objects(squashed(photo, _SIDE)) for photo in photos])
    save_file({f"owlvit.vision_model.{name}": values for name, values in found.items()}, STATISTICS[DETECTOR])
    found = statistics(networks.describer, lambda: [networks.token(squashed(photo, CROP_SIDE)) for photo in photos])
    for dino, siglip in {"layer.": "layers.", "attention.": "self_attn.", "o_proj": "out_proj"}.items():
        found = {name.replace(dino, siglip): values for name, values in found.items()}
    save_file(found, STATISTICS[DESCRIBER])


if __name__ == "__main__":
    _ship(sys.argv[1])
