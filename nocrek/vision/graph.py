"""SigLIP's towers as ONNX graphs, with their layers' matrices in int8.

The graphs are written from the weights, not exported by torch. docs/performance.md compares the two ways.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.linalg import hadamard

_RUNTIME = "com.microsoft"
_BLOCK = 32
_ROTATION = (hadamard(_BLOCK) / _BLOCK**0.5).astype(np.float32)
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
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def norm(self, x: str, name: str) -> str:
        gain, bias = self.weights(f"{name}.weight"), self.weights(f"{name}.bias")
        return self.op("LayerNormalization", x, gain, bias, epsilon=_EPSILON)

    def linear(self, x: str, name: str) -> str:
        return self.op("Add", self.op("MatMul", x, self.weights(f"{name}.weight").T), self.weights(f"{name}.bias"))

    def int8_linear(self, x: str, *names: str) -> str:
        """Add linear layers that read the same input (1, tokens, width) as one matrix product in int8."""
        matrix = np.concatenate([self.weights(f"{name}.weight") for name in names]).T
        mean, deviation = self._statistics[names[0]].astype(np.float32)
        bias = np.concatenate([self.weights(f"{name}.bias") for name in names]) + mean @ matrix
        # SmoothQuant (Xiao et al., 2023): the matrix takes half of the range of the widest channels.
        smooth = np.sqrt(np.maximum(deviation, 1e-3) / (np.sqrt(np.square(matrix).mean(1)) + 1e-5))
        x = self.op("Mul", self.op("Sub", x, mean), 1 / smooth)
        # QuaRot (Ashkboos et al., 2024): a rotation spreads what still stands out over a block of channels.
        x = self.op("MatMul", self.op("Reshape", x, np.array([-1, _BLOCK])), _ROTATION)
        x = self.op("Reshape", x, np.array([1, -1, len(matrix)]))
        blocks = (matrix * smooth[:, None]).reshape(-1, _BLOCK, len(bias))
        integers, scale = to_int8((_ROTATION.T @ blocks).reshape(matrix.shape))
        if not names[0].endswith("fc2"):
            return self.op("DynamicQuantizeMatMul", x, integers, scale, "", bias, domain=_RUNTIME)
        # Inside an MLP a few tokens are far larger than the rest, so each token gets a scale of its own.
        step = self.op("Mul", self.op("ReduceMax", self.op("Abs", x), axes=[-1]), np.array(1 / 127))
        one, zero = np.array(1.0), np.array(128, np.uint8)
        x = self.op("QuantizeLinear", self.op("Div", x, step), one, zero)
        product = self.op("MatMulIntegerToFloat", x, integers, one, scale, zero, domain=_RUNTIME)
        return self.op("Add", self.op("Mul", product, step), bias)

    def last_token(self, x: str) -> str:
        return self.op("Gather", x, np.array([-1]), axis=1)

    def layers(self, x: str, heads: int, only_last: bool = False) -> str:
        """Add the encoder's layers. With `only_last`, only the last token comes out of them."""
        count = sum(name.endswith("fc1") for name in self._statistics)
        for number in range(count):
            x = self._layer(x, f"encoder.layers.{number}", heads, only_last and number == count - 1)
        return x

    def _layer(self, x: str, name: str, heads: int, only_last: bool) -> str:
        projections = (f"{name}.self_attn.{part}_proj" for part in "qkv")
        qkv = self.int8_linear(self.norm(x, f"{name}.layer_norm1"), *projections)
        queries, keys, values = (f"{qkv}{part}" for part in "qkv")
        self.nodes.append(helper.make_node("Split", [qkv], [queries, keys, values], axis=-1))
        if only_last:
            x, queries = self.last_token(x), self.last_token(queries)
        mixed = self.op("MultiHeadAttention", queries, keys, values, num_heads=heads, domain=_RUNTIME)
        x = self.op("Add", x, self.int8_linear(mixed, f"{name}.self_attn.out_proj"))
        inner = self.int8_linear(self.norm(x, f"{name}.layer_norm2"), f"{name}.mlp.fc1")
        return self.op("Add", x, self.int8_linear(self.op("FastGelu", inner, domain=_RUNTIME), f"{name}.mlp.fc2"))

    def serialised(self, kind: int, shape: list[int], output: str) -> bytes:
        """Close the graph, whose one input has this kind and shape."""
        given = helper.make_tensor_value_info("input", kind, shape)
        result = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        whole = helper.make_graph(self.nodes, "siglip", [given], [result], self.constants)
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
    regions = graph.pooled(graph.norm(graph.layers(x, heads), "post_layernorm"), heads, cells)
    size = kernel.shape[2] * round(cells.shape[1] ** 0.5)
    return graph.serialised(onnx.TensorProto.FLOAT, [1, 3, size, size], regions)


def text_graph(weights: Weights, statistics: Mapping[str, np.ndarray], heads: int) -> bytes:
    """Build the graph from a padded text's tokens (1, length) to its vector (width,), not yet normalised."""
    graph, positions = _Graph(weights, statistics), weights("embeddings.position_embedding.weight")
    x = graph.op("Gather", weights("embeddings.token_embedding.weight").astype(np.float16), "input")
    x = graph.op("Add", graph.op("Cast", x, to=onnx.TensorProto.FLOAT), positions)
    x = graph.linear(graph.norm(graph.layers(x, heads, only_last=True), "final_layer_norm"), "head")
    return graph.serialised(onnx.TensorProto.INT64, [1, len(positions)], graph.op("Reshape", x, np.array([-1])))
