"""Statistics of the inputs of SigLIP's linear layers, which set the scales of its int8 graph.

`python -m nocrek.vision.calibration PHOTOS` writes them for the default checkpoint.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from nocrek.vision.images import load_image, photos_at
from nocrek.vision.int8 import STATISTICS
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_PHOTOS = 96
_READERS = ("q_proj", "out_proj", "fc1", "fc2")


def statistics(siglip: Siglip, images: Sequence[Image.Image]) -> dict[str, Tensor]:
    """Return (4, channels) by layer name: each input's mean, standard deviation, least and greatest value."""
    seen = defaultdict(list)

    def note(name: str, layer: torch.nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0]
        seen[name].append(torch.stack([values.mean(1), values.square().mean(1), values.amin(1), values.amax(1)]))

    hooks = [
        layer.register_forward_pre_hook(partial(note, name[name.index("encoder.") :]))
        for name, layer in siglip.vision.named_modules()
        if "encoder." in name and name.endswith(_READERS)
    ]
    siglip.examples(images)
    for hook in hooks:
        hook.remove()
    found = {}
    for name, parts in seen.items():
        means, squares, least, greatest = torch.cat(parts, 1)
        deviation = (squares.mean(0) - means.mean(0).square()).clamp(min=0).sqrt()
        found[name] = torch.stack([means.mean(0), deviation, least.amin(0), greatest.amax(0)]).half()
    return found


if __name__ == "__main__":
    files = photos_at(sys.argv[1])
    photos = [load_image(file) for file in files[:: max(1, len(files) // _PHOTOS)][:_PHOTOS]]
    save_file(statistics(Siglip(ExtractorSpec(), torch.device("cpu")), photos), STATISTICS)
