"""SigLIP's image tower as an ONNX graph, with most of its layers' matrices in int8.

The graph is written from the weights, not exported by torch. docs/performance.md compares the two ways.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_RUNTIME = "com.microsoft"
_SMOOTHING = 0.7
_EXACT_LAYERS = ("encoder.layers.0.", "encoder.layers.1.")
"""These layers stay in fp32, because the later ones amplify their errors most."""
_WILDEST = 43
"""An MLP's second layer stays in fp32 if its input peaks above this many standard deviations. Eight of twelve do."""
_EPSILON = 1e-6

Weights = Callable[[str], np.ndarray]


def to_int8(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize a matrix (inputs, outputs). Returns the integers, and a scale for each column.

    AVX2 adds the products of two neighbouring rows in 16 bits, so the two together must stay within ±127 as well.
    """
    widest = np.maximum(np.abs(matrix).max(0), np.abs(matrix[0::2] + matrix[1::2]).max(0))
    scale = np.maximum(widest, 1e-12) / 127
    return np.rint(matrix / scale).astype(np.int8), scale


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
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def norm(self, x: str, name: str) -> str:
        gain, bias = self.weights(f"{name}.weight"), self.weights(f"{name}.bias")
        return self.op("LayerNormalization", x, gain, bias, epsilon=_EPSILON)

    def linear(self, x: str, name: str) -> str:
        return self.op("Add", self.op("MatMul", x, self.weights(f"{name}.weight").T), self.weights(f"{name}.bias"))

    def int8_linear(self, x: str, *names: str) -> str:
        """Add linear layers that read the same input as one matrix product, in int8 where that is exact enough."""
        matrix = np.concatenate([self.weights(f"{name}.weight") for name in names]).T
        bias = np.concatenate([self.weights(f"{name}.bias") for name in names])
        mean, deviation, least, greatest = self._statistics[names[0]].astype(np.float32)
        wild = names[0].endswith("fc2") and greatest.max() > _WILDEST * np.sqrt(np.square(deviation).mean())
        if wild or names[0].startswith(_EXACT_LAYERS):
            return self.op("Add", self.op("MatMul", x, matrix), bias)
        # SmoothQuant (Xiao et al., 2023): the matrix takes a share of the range of the widest channels.
        reach = np.maximum(np.maximum(greatest - mean, mean - least), 1e-3)
        smooth = reach**_SMOOTHING / (np.sqrt(np.square(matrix).mean(1)) + 1e-5) ** (1 - _SMOOTHING)
        integers, scale = to_int8(matrix * smooth[:, None])
        x = self.op("Mul", self.op("Sub", x, mean), 1 / smooth)
        low, high = ((least - mean) / smooth).min(), ((greatest - mean) / smooth).max()
        step = np.array((high - low) / 255)
        zero = np.array(np.rint(-low / step), np.uint8)
        x = self.op("QuantizeLinear", x, step, zero)
        return self.op(
            "MatMulIntegerToFloat", x, integers, step, scale, zero, "", bias + mean @ matrix, domain=_RUNTIME
        )

    def layer(self, x: str, name: str, heads: int) -> str:
        projections = (f"{name}.self_attn.{part}_proj" for part in "qkv")
        qkv = self.int8_linear(self.norm(x, f"{name}.layer_norm1"), *projections)
        parts = [f"{qkv}{part}" for part in "qkv"]
        self.nodes.append(helper.make_node("Split", [qkv], parts, axis=-1))
        mixed = self.op("MultiHeadAttention", *parts, num_heads=heads, domain=_RUNTIME)
        x = self.op("Add", x, self.int8_linear(mixed, f"{name}.self_attn.out_proj"))
        inner = self.int8_linear(self.norm(x, f"{name}.layer_norm2"), f"{name}.mlp.fc1")
        return self.op("Add", x, self.int8_linear(self.op("FastGelu", inner, domain=_RUNTIME), f"{name}.mlp.fc2"))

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
    """Build the graph from `pixels` (1, 3, size, size) in [-1, 1] to regions (cells, width), not yet normalised.

    `statistics` is what `calibration.statistics` returns, and `cells` (cells, patches) has each cell's patches.
    """
    graph, kernel = _Graph(weights, statistics), weights("embeddings.patch_embedding.weight")
    x = graph.op("Conv", "pixels", kernel, weights("embeddings.patch_embedding.bias"), strides=kernel.shape[2:])
    x = graph.op("Transpose", graph.op("Reshape", x, np.array([1, len(kernel), -1])), perm=[0, 2, 1])
    x = graph.op("Add", x, weights("embeddings.position_embedding.weight"))
    for number in range(sum(name.endswith("fc1") for name in statistics)):
        x = graph.layer(x, f"encoder.layers.{number}", heads)
    regions = graph.pooled(graph.norm(x, "post_layernorm"), heads, cells)
    size = kernel.shape[2] * round(cells.shape[1] ** 0.5)
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("pixels", [1, 3, size, size]), (regions, [len(cells), len(kernel)]))
    ]
    whole = helper.make_graph(graph.nodes, "siglip", ends[0], ends[1], graph.constants)
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
    return bytes(helper.make_model(whole, opset_imports=versions, ir_version=8).SerializeToString())
