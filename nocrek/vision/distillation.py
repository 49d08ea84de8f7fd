"""Trains the probes and the adapter of `merging.py` to give the regions that all of SigLIP's tokens give.

`python -m nocrek.vision.distillation PHOTOS...` writes them. It needs folders of photos, and no captions.
"""

import random
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, layer_norm, linear, normalize, one_hot

from nocrek.photos.files import photos_at
from nocrek.photos.images import load_image
from nocrek.vision.graph import siglip_graph
from nocrek.vision.int8 import HEADS, STATISTICS, GraphSource, Int8Graph
from nocrek.vision.merging import ADAPTER, KEPT, merges
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_FIRST_ADAPTED = 5  # The layers before this one's MLP run only once for each photo, which halves the time.
_PROBED_PHOTOS, _RIDGE, _POOLING_SHARE = 128, 200, 0.3
_RANK, _BATCH, _RATE, _WARM_UP = 16, 8, 1e-3, 20
_REGION_WEIGHTS = normalize(torch.tensor([4.0] + [1.5] * 4 + [0.7] * 9), p=1, dim=0)  # The whole photo counts most.


def _attend(layer: Any, x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Run the first half of a layer on tokens that stand for `sizes` patches. Also returns the attention."""
    parts, normed = layer.self_attn, layer.layer_norm1(x)
    projected = (project(normed) for project in (parts.q_proj, parts.k_proj, parts.v_proj))
    queries, keys, values = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in projected)
    attention = (queries @ keys.mT * parts.scale + sizes[:, None, None].log()).softmax(-1)
    return x + parts.out_proj((attention @ values).transpose(1, 2).flatten(2)), attention


def _pool(tower: Any, x: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Pool tokens that hold `counts` (photos, tokens, cells) of each cell's patches. Also returns the attention."""
    head, x = tower.head, tower.post_layernorm(x)
    probes, bias = head.probe.expand(len(x), counts.shape[-1], -1), counts.mT.log().repeat_interleave(HEADS, 0)
    pooled, attention = head.attention(probes, x, x, attn_mask=bias)
    return normalize(pooled + head.mlp(head.layernorm(pooled)), dim=-1), attention


@torch.no_grad()
def fit_probes(siglip: Siglip, photos: Iterable[Tensor]) -> dict[str, Tensor]:
    """Regress the log of the attention that a token will get, in later layers and in pooling, on the token."""
    tower, tokens, received = siglip.vision, [], []
    for pixels in photos:
        x = tower.embeddings(pixels[None])
        for layer in tower.encoder.layers:
            x, attention = _attend(layer, x, torch.ones(x.shape[:2]))
            tokens.append(layer_norm(x[0], x.shape[-1:]))
            received.append(attention[0].sum(1).mean(0))
            x = x + layer.mlp(layer.layer_norm2(x))
        by_grid = _pool(tower, x, siglip.cells.T[None].float())[1][0].split([n * n for n in siglip.spec.grids])
        received.append(torch.stack([grid.mean(0) for grid in by_grid]).mean(0) * x.shape[1])
    depth, probes = len(tower.encoder.layers), {}
    by_layer = torch.stack(received).unflatten(0, (-1, depth + 1))
    for number in KEPT:
        x = torch.cat(tokens[number::depth])
        y = (by_layer[:, number + 1 : -1].mean(1) + _POOLING_SHARE * by_layer[:, -1]).flatten().log()
        standard = (x - x.mean(0)) / x.std(0)
        gram = standard.T @ standard + _RIDGE * torch.eye(x.shape[1])
        probes[f"probe.{number}"] = torch.linalg.solve(gram, standard.T @ (y - y.mean())) / x.std(0)
    return probes


def _merge(x: Tensor, counts: Tensor, layer: Any, probe: Tensor, kept: int) -> tuple[Tensor, Tensor]:
    """Do what `_Graph.merged` does, with gradients."""
    with torch.no_grad():
        weights = (layer_norm(x, x.shape[-1:]) @ probe).exp() * counts[..., 0]
        unit = normalize(layer.layer_norm2(x), dim=-1)
        cosines = unit @ unit.mT
        nearest = cosines.masked_fill(weights[:, None] <= weights[..., None], -1).amax(-1)
        leaders = ((1 - nearest) * weights).topk(kept).indices
        members = one_hot(cosines.take_along_dim(leaders[..., None], 1).argmax(1), kept).mT.float()
    return normalize(members * weights[:, None], p=1, dim=-1) @ x, members @ counts


class _LowRank(nn.Module):
    """LoRA (Hu et al., 2021) on a linear layer's standardised input, so that one learning rate suits all layers."""

    def __init__(self, layer: nn.Linear, statistics: Tensor) -> None:
        super().__init__()
        self.layer, (self.mean, deviation) = layer, statistics.float()
        self.spread = deviation.clamp(min=deviation.median())
        self.gain = float((layer.weight * deviation).square().sum(1).mean().sqrt())
        self.down = nn.Parameter(torch.randn(layer.in_features, _RANK) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(_RANK, layer.out_features))
        self.shift = nn.Parameter(torch.zeros(layer.out_features))

    def parts(self) -> dict[str, Tensor]:
        down, up = self.down / self.spread[:, None], self.up * self.gain
        return {"down": down, "up": up, "bias": self.shift * self.gain - self.mean @ down @ up}

    def forward(self, x: Tensor) -> Tensor:
        down, up, bias = self.parts().values()
        return linear(x, self.layer.weight, self.layer.bias + bias) + x @ down @ up


def _later_layers(tower: Any, tokens: Tensor, probes: dict[str, Tensor]) -> Tensor:
    x, counts = tokens.float().tensor_split([tower.config.hidden_size], -1)
    for number, layer in list(enumerate(tower.encoder.layers))[_FIRST_ADAPTED:]:
        if number > _FIRST_ADAPTED:
            x = _attend(layer, x, counts[..., 0])[0]
            if number in KEPT:
                x, counts = _merge(x, counts, layer, probes[f"probe.{number}"], KEPT[number])
        x = x + layer.mlp(layer.layer_norm2(x))
    return _pool(tower, x, counts)[0]


def fit_adapter(tower: Any, probes: dict[str, Tensor], tokens: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Train for one epoch on each photo's `early_tokens` and its regions. This changes `tower`."""
    torch.manual_seed(0)
    statistics, adapters = load_file(STATISTICS), {}
    for name, layer in list(tower.requires_grad_(False).encoder.named_modules(prefix="encoder")):
        if isinstance(layer, nn.Linear) and int(name.split(".")[2]) >= _FIRST_ADAPTED + ("self_attn" in name):
            reader = name.replace("k_proj", "q_proj").replace("v_proj", "q_proj")
            tower.set_submodule(name, adapters.setdefault(name, _LowRank(layer, statistics[f"vision_model.{reader}"])))
    mean = targets.flatten(0, 1).float().mean(0)
    values, vectors = torch.linalg.eigh(torch.cov(targets[:2048].flatten(0, 1).float().T))
    whitening = vectors * (values / values.mean() + 1).rsqrt()
    parameters = [parameter for parameter in tower.parameters() if parameter.requires_grad]
    optimiser, batches = torch.optim.Adam(parameters, betas=(0.9, 0.99)), torch.randperm(len(tokens)).split(_BATCH)
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / _WARM_UP, 1 - step / len(batches))
        ours, theirs = _later_layers(tower, tokens[batch], probes) - mean, targets[batch].float() - mean
        white = ours @ whitening, theirs @ whitening
        # A squared error would shrink the regions towards their mean, and fewer words would then pass the bars.
        length = (white[0].norm(dim=-1) / white[1].norm(dim=-1)).log().square()
        loss = (2 - cosine_similarity(ours, theirs, dim=-1) - cosine_similarity(*white, dim=-1) + length).mean(0)
        optimiser.zero_grad()
        (loss @ _REGION_WEIGHTS).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
    return {f"{name}.{key}": part.detach() for name, layer in adapters.items() for key, part in layer.parts().items()}


def early_tokens(siglip: Siglip, probes: dict[str, Tensor]) -> Int8Graph:
    """The graph from pixels to the tokens that the first adapted MLP reads, each followed by its counts."""
    chosen, cells = merges({name: probe.numpy() for name, probe in probes.items()}), siglip.cells.numpy()

    def build(weights: Any, statistics: dict[str, np.ndarray]) -> bytes:
        return siglip_graph(weights, statistics, HEADS, cells, chosen, until=_FIRST_ADAPTED)

    return Int8Graph(GraphSource(ExtractorSpec.checkpoint, "vision_model.", STATISTICS, build, repr(chosen).encode()))


def distil(files: Sequence[Any]) -> dict[str, Tensor]:
    """Return the probes and the adapter, from photos in random order."""
    siglip = Siglip(ExtractorSpec(), torch.device("cpu"))
    probes = fit_probes(siglip, (siglip.pixels([load_image(file)])[0] for file in files[:_PROBED_PHOTOS]))
    early, tokens, targets = early_tokens(siglip, probes), [], []
    for start in range(0, len(files), _BATCH):
        photos = [load_image(file) for file in files[start : start + _BATCH]]
        tokens.append(torch.from_numpy(early.embed(siglip.pixels(photos).numpy())).half())
        targets.append(siglip.regions(photos, "int8"))
    return probes | fit_adapter(siglip.vision, probes, torch.cat(tokens), torch.cat(targets))


if __name__ == "__main__":
    found = [file for folder in sys.argv[1:] for file in photos_at(folder)]
    random.Random(0).shuffle(found)
    save_file({name: part.half().contiguous() for name, part in distil(found).items()}, ADAPTER)
