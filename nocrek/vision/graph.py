"""Transformers as ONNX graphs, with their layers' matrices in int8.

The graphs are written from the weights, not exported by torch. docs/performance.md compares the two ways.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.linalg import hadamard

_RUNTIME = "com.microsoft"
_BLOCK = 32  # It divides a head's width, so that no rotation mixes heads.
_ROTATION = (hadamard(_BLOCK) / _BLOCK**0.5).astype(np.float32)
_EPSILON = 1e-6
_FLOAT = onnx.TensorProto.FLOAT
_TWIN_COSINES = {1: 0.997, 4: 0.95}
"""By layer: how alike a text's tokens must be to be run as one. Most such tokens are padding."""

Weights = Callable[[str], np.ndarray]


def to_int8(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize a matrix (inputs, outputs). Returns the integers, and a scale for each column.

    AVX2 adds the products of two neighbouring rows in 16 bits, so the two together must stay within ±127 as well.
    """
    widest = np.maximum(np.abs(matrix).max(0), np.abs(matrix[0::2] + matrix[1::2]).max(0))
    scale = np.maximum(widest, 1e-12) / 127
    return np.rint(matrix / scale).astype(np.int8), scale


def _rotated(values: np.ndarray) -> np.ndarray:
    """Spread what stands out in the last axis over a block of channels, as QuaRot does (Ashkboos et al., 2024)."""
    return (values.reshape(-1, _BLOCK) @ _ROTATION).reshape(values.shape)


class _Evened(NamedTuple):
    """A linear layer that reads `_rotated((x - mean) / spread)` in place of x, which loses less in int8."""

    mean: np.ndarray
    spread: np.ndarray
    matrix: np.ndarray
    """(inputs, outputs)"""
    bias: np.ndarray


class _Graph:
    def __init__(self, weights: Weights, statistics: Mapping[str, np.ndarray]) -> None:
        self.weights, self._statistics = weights, statistics
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, values: np.ndarray) -> str:
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def norm(self, x: str, name: str) -> str:
        gain, bias = self.weights(f"{name}.weight"), self.weights(f"{name}.bias")
        return self.op("LayerNormalization", x, gain, bias, epsilon=_EPSILON)

    def linear(self, x: str, name: str) -> str:
        return self.op("Add", self.op("MatMul", x, self.weights(f"{name}.weight").T), self.weights(f"{name}.bias"))

    def _evened(self, *names: str, centred: bool = True) -> _Evened:
        """Join linear layers that read the same input, and rewrite them for that input evened out."""
        matrix = np.concatenate([self.weights(f"{name}.weight") for name in names]).T
        mean, deviation = self._statistics[names[0]].astype(np.float32)
        if not centred:
            mean, deviation = np.zeros_like(mean), np.hypot(mean, deviation)
        bias = np.concatenate([self.weights(f"{name}.bias") for name in names]) + mean @ matrix
        # SmoothQuant (Xiao et al., 2023): the matrix takes half of the range of the widest channels.
        spread = np.sqrt(np.maximum(deviation, 1e-3) / (np.sqrt(np.square(matrix).mean(1)) + 1e-5))
        return _Evened(mean, spread, _rotated(matrix.T * spread).T, bias)

    def _rotate(self, x: str, width: int) -> str:
        blocks = self.op("MatMul", self.op("Reshape", x, np.array([-1, _BLOCK])), _ROTATION)
        return self.op("Reshape", blocks, np.array([1, -1, width]))

    def _product(self, x: str, layer: _Evened) -> str:
        return self.op("DynamicQuantizeMatMul", x, *to_int8(layer.matrix), "", layer.bias, domain=_RUNTIME)

    def _normed_product(self, x: str, norm: str, layer: _Evened) -> str:
        """Add a layer norm and the layer that reads it. The norm's gain and bias centre and scale at no cost."""
        gain, bias = self.weights(f"{norm}.weight"), self.weights(f"{norm}.bias") - layer.mean
        x = self.op("LayerNormalization", x, gain / layer.spread, bias / layer.spread, epsilon=_EPSILON)
        return self._product(self._rotate(x, len(gain)), layer)

    def mlp(self, residual: str, name: str, activation: str = "FastGelu") -> str:
        """Add the second half of a layer."""
        # Centring the inner values would take a pass over them, and leaves the error as it is.
        first, second = self._evened(f"{name}.mlp.fc1"), self._evened(f"{name}.mlp.fc2", centred=False)
        x = self.op(activation, self._normed_product(residual, f"{name}.layer_norm2", first), domain=_RUNTIME)
        x = self._rotate(self.op("Mul", x, 1 / second.spread), len(second.spread))
        # Here a few tokens are far larger than the rest.
        return self.op("Add", residual, self.op("Add", self._product_by_token(x, second.matrix), second.bias))

    def _product_by_token(self, x: str, matrix: np.ndarray) -> str:
        """Multiply x (1, tokens, inputs) by a matrix in int8, with a scale for each token."""
        highest, lowest = (self.op(kind, x, axes=[-1]) for kind in ("ReduceMax", "ReduceMin"))
        step = self.op("Mul", self.op("Max", highest, self.op("Neg", lowest), np.array(1e-12)), np.array(1 / 127))
        steps, zero = self.op("Reshape", step, np.array([-1])), np.array(128, np.uint8)
        x = self.op("QuantizeLinear", x, steps, self.op("Expand", zero, self.op("Shape", steps)), axis=1)
        integers, scale = to_int8(matrix)
        product = self.op("MatMulIntegerToFloat", x, integers, np.array(1.0), scale, zero, domain=_RUNTIME)
        return self.op("Mul", product, step)

    def rotated_linear(self, x: str, *names: str) -> str:
        """Join linear layers without a bias that read x, as (1, tokens, outputs). This needs no statistics."""
        matrix = np.concatenate([self.weights(f"{name}.weight") for name in names])
        return self._product_by_token(self._rotate(x, matrix.shape[1]), _rotated(matrix).T)

    def split(self, x: str, sizes: Sequence[int], axis: int) -> list[str]:
        parts = [f"{x}part{number}" for number in range(len(sizes))]
        self.nodes.append(helper.make_node("Split", [x, self._constant(np.array(sizes))], parts, axis=axis))
        return parts

    def last_token(self, x: str) -> str:
        return self.op("Gather", x, np.array([-1]), axis=-2)

    @property
    def layer_names(self) -> list[str]:
        return [f"encoder.layers.{number}" for number in range(sum(name.endswith("fc1") for name in self._statistics))]

    def without_twins(self, x: str, sizes: str | np.ndarray, cosine: float) -> tuple[str, str, str]:
        """Replace each group of nearly equal tokens in x (1, tokens, width) with its mean. The last token stays last.

        `sizes` (1, tokens) says how many of the text's tokens each stands for. Returns the new x and sizes, and the
        attention bias with which a token weighs as much as all of those.
        """
        unit = self.op("LpNormalization", self.op("Squeeze", x, np.array([0])))
        cosines = self.op("Gemm", unit, unit, transB=1)
        with_later = self.op("ReduceMax", self.op("Trilu", cosines, np.array(1)), axes=[1], keepdims=0)
        kept = self.op("Compress", cosines, self.op("Less", with_later, np.array(cosine)), axis=0)
        members = self.op("Mul", self.op("Hardmax", kept, axis=0), sizes)  # (groups, tokens)
        totals = self.op("ReduceSum", members, np.array([1]))
        sizes = self.op("Transpose", totals)
        bias = self.op("Expand", self.op("Log", sizes), self.op("Shape", totals))  # (groups, groups)
        return (
            self.op("MatMul", self.op("Div", members, totals), x),
            sizes,
            self.op("Unsqueeze", bias, np.array([0, 1])),
        )

    def attention(self, x: str, name: str, heads: int, bias: str = "", only_last: bool = False) -> str:
        """Add the first half of a layer. With `only_last`, only the last token comes out of it."""
        first = self._evened(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        second = self._evened(f"{name}.self_attn.out_proj")
        # Attention only averages the values, so they can be evened out before it, by their own matrix.
        last = np.s_[..., -len(second.mean) :]
        first.matrix[last] = _rotated(first.matrix[last] / second.spread)
        first.bias[last] = _rotated((first.bias[last] - second.mean) / second.spread)
        qkv = self._normed_product(x, f"{name}.layer_norm1", first)
        queries, keys, values = self.split(qkv, [len(second.mean)] * 3, -1)
        if only_last:
            x, queries, bias = (self.last_token(value) for value in (x, queries, bias))
        mixed = self.op("MultiHeadAttention", queries, keys, values, "", "", bias, num_heads=heads, domain=_RUNTIME)
        return self.op("Add", x, self._product(mixed, second))

    def serialised(self, inputs: Mapping[str, Sequence[int | str | None]], *outputs: str, kind: int = _FLOAT) -> bytes:
        """Close the graph, whose inputs have these names and shapes."""
        given = [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()]
        results = [helper.make_tensor_value_info(name, _FLOAT, None) for name in outputs]
        whole = helper.make_graph(self.nodes, "nocrek", given, results, self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        return bytes(helper.make_model(whole, opset_imports=versions, ir_version=8).SerializeToString())

    def pooled(self, patches: str, heads: int, cells: np.ndarray) -> str:
        """Add the attention pooling of each cell's patches. Its only query is folded into the keys' matrix."""
        query, key, value = np.split(self.weights("head.attention.in_proj_weight"), 3)
        query_bias, _, value_bias = np.split(self.weights("head.attention.in_proj_bias"), 3)
        width = len(query)
        probe = (query @ self.weights("head.probe").ravel() + query_bias).reshape(heads, 1, -1)
        asking = probe @ key.reshape(heads, -1, width) * (width // heads) ** -0.5  # (heads, 1, width)
        scores = self.op("MatMul", asking, self.op("Transpose", patches, perm=[0, 2, 1]))
        shares = self.op(
            "Softmax", self.op("Add", scores, np.where(cells, 0, -1e9)), axis=-1
        )  # (heads, cells, patches)
        mixed = self.op("MatMul", self.op("MatMul", shares, patches), value.reshape(heads, -1, width).mT)
        mixed = self.op("Reshape", self.op("Transpose", mixed, perm=[1, 0, 2]), np.array([-1, width]))
        x = self.linear(self.op("Add", mixed, value_bias), "head.attention.out_proj")
        inner = self.op("FastGelu", self.linear(self.norm(x, "head.layernorm"), "head.mlp.fc1"), domain=_RUNTIME)
        return self.op("Add", x, self.linear(inner, "head.mlp.fc2"))


def siglip_graph(weights: Weights, statistics: Mapping[str, np.ndarray], heads: int, cells: np.ndarray) -> bytes:
    """Build the graph from pixels (1, 3, size, size) in [-1, 1] to regions (cells, width), not yet normalised.

    `statistics` comes from `calibration.statistics`, and `cells` (cells, patches) has each cell's patches.
    """
    graph, kernel = _Graph(weights, statistics), weights("embeddings.patch_embedding.weight")
    x = graph.op("Conv", "input", kernel, weights("embeddings.patch_embedding.bias"), strides=kernel.shape[2:])
    x = graph.op("Transpose", graph.op("Reshape", x, np.array([1, len(kernel), -1])), perm=[0, 2, 1])
    x = graph.op("Add", x, weights("embeddings.position_embedding.weight"))
    for name in graph.layer_names:
        x = graph.mlp(graph.attention(x, name, heads), name)
    regions = graph.pooled(graph.norm(x, "post_layernorm"), heads, cells)
    size = kernel.shape[2] * round(cells.shape[1] ** 0.5)
    return graph.serialised({"input": [1, 3, size, size]}, regions)


def text_graph(weights: Weights, statistics: Mapping[str, np.ndarray], heads: int) -> bytes:
    """Build the graph from a padded text's tokens (1, length) to its vector (width,), not yet normalised."""
    graph, positions = _Graph(weights, statistics), weights("embeddings.position_embedding.weight")
    x = graph.op("Gather", weights("embeddings.token_embedding.weight").astype(np.float16), "input")
    x = graph.op("Add", graph.op("Cast", x, to=_FLOAT), positions)
    sizes: str | np.ndarray = np.ones((1, len(positions)))
    bias = ""
    for number, name in enumerate(graph.layer_names):
        x = graph.attention(x, name, heads, bias, only_last=name == graph.layer_names[-1])
        if number in _TWIN_COSINES:
            x, sizes, bias = graph.without_twins(x, sizes, _TWIN_COSINES[number])
        x = graph.mlp(x, name)
    x = graph.linear(graph.norm(x, "final_layer_norm"), "head")
    x = graph.op("Reshape", x, np.array([-1]))
    return graph.serialised({"input": [1, len(positions)]}, x, kind=onnx.TensorProto.INT64)


def layers_graph(weights: Weights, statistics: Mapping[str, np.ndarray], heads: int, activation: str) -> bytes:
    """Build the graph of a vision transformer's layers alone, from tokens (1, n, width) to tokens.

    `weights` has SigLIP's names, and `activation` is an operator of ONNX Runtime.
    """
    graph, x = _Graph(weights, statistics), "input"
    for name in graph.layer_names:
        x = graph.mlp(graph.attention(x, name, heads), name, activation)
    width = len(weights("encoder.layers.0.layer_norm1.bias"))
    return graph.serialised({"input": [1, "tokens", width]}, x)


def llama_graph(weights: Weights, config: Mapping[str, Any]) -> bytes:
    """Build the graph of a Llama's layers, for one step of a batch of texts.

    It takes the new tokens (texts, new, width), their rotary cosines and sines, the attention's bias, and each layer's
    cached keys and values. It returns the tokens, and the caches with theirs appended.
    """
    graph, heads, groups = _Graph(weights, {}), config["num_attention_heads"], config["num_key_value_heads"]
    head_width, shape = config["head_dim"], graph.op("Shape", "input")
    by_head = graph.op("Concat", graph.op("Shape", "input", end=2), np.array([-1, head_width]), axis=0)
    half_turn = np.kron([[0.0, 1.0], [-1.0, 0.0]], np.eye(head_width // 2))
    # The heads that share keys are run as one head with more queries.
    bias = graph.op("Tile", "bias", np.array([1, 1, heads // groups, 1]))
    x, caches = graph.op("Reshape", "input", np.array([1, -1, config["hidden_size"]])), {}

    def normed(x: str, name: str) -> str:
        return graph.op("SimplifiedLayerNormalization", x, weights(f"{name}.weight"), epsilon=config["rms_norm_eps"])

    def attention(x: str, name: str, number: int) -> str:
        qkv = graph.op("Reshape", graph.rotated_linear(x, *(f"{name}.{part}_proj" for part in "qkv")), by_head)
        both, values = graph.split(graph.op("Transpose", qkv, perm=[0, 2, 1, 3]), [heads + groups, groups], 1)
        turned = graph.op("Mul", graph.op("MatMul", both, half_turn), "sines")
        queries, keys = graph.split(graph.op("Add", graph.op("Mul", both, "cosines"), turned), [heads, groups], 1)
        keys = caches[f"keys{number}"] = graph.op("Concat", f"keys{number}", keys, axis=2)
        values = caches[f"values{number}"] = graph.op("Concat", f"values{number}", values, axis=2)
        queries = graph.op("Reshape", queries, np.array([0, groups, -1, head_width]))
        scores = graph.op("FusedMatMul", queries, keys, transB=1, alpha=head_width**-0.5, domain=_RUNTIME)
        mixed = graph.op("MatMul", graph.op("Softmax", graph.op("Add", scores, bias), axis=-1), values)
        mixed = graph.op("Reshape", mixed, np.array([0, heads, -1, head_width]))
        return graph.rotated_linear(graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), f"{name}.o_proj")

    def mlp(x: str, name: str) -> str:
        both = graph.rotated_linear(x, f"{name}.gate_proj", f"{name}.up_proj")
        gate, up = graph.split(both, [config["intermediate_size"]] * 2, -1)
        silu = graph.op("QuickGelu", gate, alpha=1.0, domain=_RUNTIME)
        return graph.rotated_linear(graph.op("Mul", silu, up), f"{name}.down_proj")

    for number in range(config["num_hidden_layers"]):
        name = f"layers.{number}"
        x = graph.op("Add", x, attention(normed(x, f"{name}.input_layernorm"), f"{name}.self_attn", number))
        x = graph.op("Add", x, mlp(normed(x, f"{name}.post_attention_layernorm"), f"{name}.mlp"))
    inputs = {"input": [None] * 3} | {name: [None] * 4 for name in ("cosines", "sines", "bias", *caches)}
    return graph.serialised(inputs, graph.op("Reshape", x, shape), *caches.values())
