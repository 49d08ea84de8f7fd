"""BERT's encoder stack, with any attention mask and a key/value cache, neither of which BertModel offers together."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, scaled_dot_product_attention

_BERT_NAMES = {
    "attended": "attention.output.dense",
    "attended_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}


@dataclass
class LayerCache:
    prefix: Tensor
    """(2, photos, heads, prefix, head width): keys and values that all of a photo's hypotheses share."""
    own: Tensor
    """(2, photos, heads, hypotheses, steps, head width)."""


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, inner: int, drop: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, drop
        self.qkv = nn.Linear(width, 3 * width)
        self.attended = nn.Linear(width, width)
        self.attended_norm = nn.LayerNorm(width, eps=1e-12)
        self.expand = nn.Linear(width, inner)
        self.contract = nn.Linear(inner, width)
        self.output_norm = nn.LayerNorm(width, eps=1e-12)

    def load_bert(self, weights: Mapping[str, Tensor], index: int) -> None:
        layer = f"encoder.layer.{index}"
        own = {}
        for kind in ("weight", "bias"):
            parts = [weights[f"{layer}.attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
            own[f"qkv.{kind}"] = torch.cat(parts)
            own |= {f"{name}.{kind}": weights[f"{layer}.{bert}.{kind}"] for name, bert in _BERT_NAMES.items()}
        self.load_state_dict(own)

    def _project(self, x: Tensor) -> Tensor:
        return (
            self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )  # (3, photos, heads, n, head width)

    def _finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        attended = self.attended(mixed.transpose(1, 2).flatten(2))
        x = self.attended_norm(x + dropout(attended, self.drop, self.training))
        return self.output_norm(x + dropout(self.contract(gelu(self.expand(x))), self.drop, self.training))

    def forward(self, x: Tensor, visible: Tensor | None) -> tuple[Tensor, Tensor]:
        """x (photos, n, width) and visible (photos, n or 1, n). Returns the new x, and the keys and values."""
        qkv = self._project(x)
        mask = None if visible is None else visible[:, None]
        return self._finish(x, scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], mask)), qkv[1:]

    def step(self, x: Tensor, parents: Tensor, cache: LayerCache, visible: Tensor) -> Tensor:
        """One new token for each hypothesis: x (photos, hypotheses, width); visible (photos, prefix)."""
        qkv = self._project(x)
        photos = torch.arange(len(x), device=x.device)[:, None]
        history = cache.own.permute(1, 3, 0, 2, 4, 5)[photos, parents].permute(2, 0, 3, 1, 4, 5)
        cache.own = torch.cat([history, qkv[1:, ..., None, :]], dim=4)
        query = qkv[0] * qkv.shape[-1] ** -0.5
        to_prefix = (query @ cache.prefix[0].mT).masked_fill(~visible[:, None, None], -torch.inf)
        to_own = (query[..., None, :] * cache.own[0]).sum(-1)
        weights = torch.cat([to_prefix, to_own], -1).softmax(-1)
        on_prefix, on_own = weights.split([to_prefix.shape[-1], to_own.shape[-1]], -1)
        return self._finish(x, on_prefix @ cache.prefix[1] + (on_own[..., None] * cache.own[1]).sum(-2))


def compile_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, Layer):
            layer.compile(dynamic=True)
