"""Matrices laid out once for an x86 CPU. Plain products do that in every call, which is slow for a search's few rows.

They are held in fp16, as a model's file has them, and multiplied in fp32. So a loaded model loses no precision.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class Product:
    """`linear`, which takes the packed copy of its matrix once it has one."""

    def __init__(self) -> None:
        self._packed: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Product, ()  # A copy may be trained, or go to another kind of machine.

    def pack(self, weight: Tensor, bias: Tensor) -> None:
        """Pack weights that will not change any more, if torch has FBGEMM's kernels for this CPU."""
        if torch.backends.quantized.engine == "x86" and hasattr(torch.ops.quantized, "linear_prepack_fp16"):
            self._packed = torch.ops.quantized.linear_prepack_fp16(weight.detach(), bias.detach())

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._packed is None or torch.is_grad_enabled():
            return linear(x, weight.float() if weight.dtype == torch.float16 else weight, bias)
        product: Tensor = torch.ops.quantized.linear_dynamic_fp16(x, self._packed)
        return product


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.product = Product()

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x, self.weight, self.bias)
