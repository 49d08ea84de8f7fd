"""BERT's encoder stack, with any attention mask and a key/value cache, neither of which BertModel offers together."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import gelu, scaled_dot_product_attention

from nocrek.models.dropout import dropout
from nocrek.models.packed import Linear

_BERT_NAMES = {
    "attended": "attention.output.dense",
    "attended_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
# All but cuDNN's, which compiles a kernel for each new sequence length. Here nearly every batch has a new one.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.OVERRIDEABLE, SDPBackend.MATH]

KeysAndValues = tuple[Tensor, Tensor]
"""Each is (photos, heads, n, head width)."""


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    if queries.is_cpu and torch.is_autocast_enabled("cpu"):  # A CPU's attention is slower in bf16.
        with torch.autocast("cpu", enabled=False):
            return _attend(queries.float(), keys.float(), values.float(), mask)
    with sdpa_kernel(_ATTENTION):
        return scaled_dot_product_attention(queries, keys, values, mask)


class Layer(nn.Module):
    """One of BERT's layers, with the query, key and value projections as one matrix."""

    def __init__(self, width: int, heads: int, inner: int, drop: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, drop
        self.qkv = Linear(width, 3 * width)
        self.attended = Linear(width, width)
        self.attended_norm = nn.LayerNorm(width, eps=1e-12)
        self.expand = Linear(width, inner)
        self.contract = Linear(inner, width)
        self.output_norm = nn.LayerNorm(width, eps=1e-12)

    def load_bert(self, weights: Mapping[str, Tensor], index: int) -> None:
        """Copy layer `index` from the state dict of a BertModel."""
        layer = f"encoder.layer.{index}"
        renamed = {}
        for kind in ("weight", "bias"):
            parts = [weights[f"{layer}.attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
            renamed[f"qkv.{kind}"] = torch.cat(parts)
            renamed |= {f"{name}.{kind}": weights[f"{layer}.{bert}.{kind}"] for name, bert in _BERT_NAMES.items()}
        self.load_state_dict(renamed)

    def _by_head(self, qkv: Tensor) -> list[Tensor]:
        """Split (photos, n, 3 * width) into queries, keys and values, each (photos, heads, n, head width)."""
        return [part.transpose(1, 2) for part in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2)]

    def _finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        attended = self.attended(mixed)
        x = self.attended_norm(x + dropout(attended, self.drop, self.training))
        return self.output_norm(x + dropout(self.contract(gelu(self.expand(x))), self.drop, self.training))

    def forward(self, x: Tensor, visible: Tensor | None, skipped: int = 0) -> tuple[Tensor, KeysAndValues]:
        """Transform x (photos, n, width). `visible` (photos, n or 1, n) says which places each place attends to.

        Returns the new x (photos, n - skipped, width), and the keys and values of all n places. The first `skipped`
        places can be attended to, but get no output.
        """
        queries, keys, values = self._by_head(self.qkv(x))
        mask = None if visible is None else visible[:, None, min(skipped, visible.shape[1] - 1) :]
        mixed = _attend(queries[:, :, skipped:], keys, values, mask)
        return self._finish(x[:, skipped:], mixed.transpose(1, 2).flatten(2)), (keys, values)

    def step(self, x: Tensor, rows: Tensor, cache: Tensor, visible: Tensor) -> Tensor:
        """Transform one new token for each living hypothesis: x (rows, width) in, and the same shape out.

        `visible` is (photos, hypotheses, n), and `rows` indexes its first two dimensions, flattened.
        `cache` (2, photos, heads, n, head width) has all keys and values so far. Its last places get the new ones.
        """
        photos, hypotheses, _ = visible.shape
        spread = x.new_zeros(photos * hypotheses, self.qkv.out_features).index_copy_(0, rows, self.qkv(x))
        qkv = self._by_head(spread.view(photos, hypotheses, -1))
        cache[..., -hypotheses:, :] = torch.stack(qkv[1:])
        mixed = _attend(qkv[0], cache[0], cache[1], visible[:, None])
        return self._finish(x, mixed.transpose(1, 2).reshape(photos * hypotheses, -1)[rows])


def compile_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, Layer):
            layer.compile(dynamic=True)
