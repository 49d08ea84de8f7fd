"""SmolVLM for a CPU: transformers' model, with the layers of its two transformers replaced by int8 graphs.

`python -m nocrek.models.smolvlm PHOTOS` writes the statistics that its image encoder's graph is made from.
"""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from nocrek.common.hub import config_of, load_pretrained
from nocrek.vision.int8 import GraphSource, Int8Graph, Int8Layers

if TYPE_CHECKING:
    from nocrek.vision.graph import Weights

STATISTICS = {
    f"HuggingFaceTB/SmolVLM-{size}-Instruct": Path(__file__).with_name(f"smolvlm_{size}_statistics.safetensors")
    for size in ("256M", "500M")
}
_VISION, _TEXT = "model.vision_model.", "model.text_model."
_SAMPLES = 4  # Each has 1,024 patches.


class _LlamaLayers(nn.Module):
    """Takes the place of all the language model's layers, and keeps their keys and values in transformers' cache."""

    def __init__(self, source: GraphSource, config: Any) -> None:
        super().__init__()
        self._graph, self._config = Int8Graph(source), config

    def forward(
        self, tokens: Tensor, attention_mask: Tensor, position_embeddings: tuple[Tensor, Tensor], cache: Any, **_: Any
    ) -> Tensor:
        inputs = {"input": tokens, "bias": attention_mask}
        inputs["cosines"], inputs["sines"] = (part[:, None] for part in position_embeddings)
        for number, layer in enumerate(cache.layers):
            if not layer.is_initialized:
                nothing = torch.empty(len(tokens), self._config.num_key_value_heads, 0, self._config.head_dim)
                layer.update(nothing, nothing)
            inputs[f"keys{number}"], inputs[f"values{number}"] = layer.keys, layer.values
        tokens, *cached = self._graph.run(inputs)
        for layer, keys, values in zip(cache.layers, cached[::2], cached[1::2], strict=True):
            layer.keys, layer.values = keys, values
        return tokens


def _build(checkpoint: str, prefix: str, weights: "Weights", statistics: dict[str, np.ndarray]) -> bytes:
    from nocrek.vision.graph import layers_graph, llama_graph  # Here, since it is slow to import.

    config = config_of(checkpoint)
    if prefix == _TEXT:
        return llama_graph(weights, config["text_config"])
    return layers_graph(weights, statistics, config["vision_config"]["num_attention_heads"], "FastGelu")


def load_in_int8(checkpoint: str) -> Any:
    def source(prefix: str) -> GraphSource:
        return GraphSource(
            checkpoint, prefix, STATISTICS[checkpoint], partial(_build, checkpoint, prefix), prefix.encode()
        )

    # In the file's own precision, the weights are only mapped, so those of the replaced layers are never read.
    # Eager attention is the kind that is always given a bias.
    attention = {"text_config": "eager", "vision_config": "sdpa"}
    model = load_pretrained("AutoModelForImageTextToText", checkpoint, dtype="auto", attn_implementation=attention)
    model.model.vision_model.encoder = Int8Layers(source(_VISION))
    model.model.text_model.layers = nn.ModuleList([_LlamaLayers(source(_TEXT), model.config.text_config)])
    return model.float()


@torch.no_grad()
def _ship(folder: str) -> None:
    from safetensors.torch import save_file

    from nocrek.photos.files import photos_at
    from nocrek.photos.images import load_image
    from nocrek.vision.calibration import statistics

    files = photos_at(folder)
    photos = [load_image(file) for file in files[:: max(1, len(files) // _SAMPLES)][:_SAMPLES]]
    pixels = torch.from_numpy(np.stack([np.asarray(photo.resize((512, 512))) for photo in photos]))
    pixels = pixels.permute(0, 3, 1, 2) / 127.5 - 1
    for checkpoint, target in STATISTICS.items():
        tower = load_pretrained("AutoModelForImageTextToText", checkpoint, dtype="auto").model.vision_model.float()
        found = statistics(tower, partial(tower, pixels))
        save_file({_VISION + name: rows for name, rows in found.items()}, target)


if __name__ == "__main__":
    _ship(*sys.argv[1:])
