"""Statistics of the inputs of linear layers, by which int8 graphs even out their channels.

`python -m nocrek.vision.calibration PHOTOS VOCABULARY.csv` writes them for the default SigLIP.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from nocrek.photos.files import photos_at
from nocrek.photos.images import load_image
from nocrek.vision.int8 import STATISTICS
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_SAMPLES = 96
_READERS = ("q_proj", "out_proj", "o_proj", "fc1", "fc2")


def statistics(tower: torch.nn.Module, run: Callable[[], object]) -> dict[str, Tensor]:
    """Return (2, channels) by layer name: each input's mean and standard deviation while `run` uses the tower."""
    seen = defaultdict(list)

    def note(name: str, layer: torch.nn.Module, inputs: tuple[Tensor]) -> None:
        seen[name].append(torch.stack([inputs[0].mean(1), inputs[0].square().mean(1)]))

    hooks = [
        layer.register_forward_pre_hook(partial(note, name[name.index("encoder.") :]))
        for name, layer in tower.named_modules()
        if "encoder." in name and name.endswith(_READERS)
    ]
    run()
    for hook in hooks:
        hook.remove()
    found = {}
    for name, parts in seen.items():
        mean, square = torch.cat(parts, 1).mean(1)
        found[name] = torch.stack([mean, (square - mean.square()).clamp(min=0).sqrt()]).half()
    return found


def _ship(folder: str, vocabulary: str) -> None:
    files, siglip = photos_at(folder), Siglip(ExtractorSpec(), torch.device("cpu"))
    entries = list(csv.DictReader(Path(vocabulary).read_text("utf-8").splitlines()))
    photos = [load_image(file) for file in files[:: max(1, len(files) // _SAMPLES)][:_SAMPLES]]
    some = entries[:: 2 * len(entries) // _SAMPLES]
    texts = [text for entry in some for text in (f"a photo of a {entry['name']}.", entry["definition"])]
    towers = {
        "vision_model": statistics(siglip.vision, lambda: siglip.regions(photos)),
        "text_model": statistics(siglip.text, lambda: siglip.texts(texts)),
    }
    save_file({f"{tower}.{name}": rows for tower, found in towers.items() for name, rows in found.items()}, STATISTICS)


if __name__ == "__main__":
    _ship(*sys.argv[1:])
