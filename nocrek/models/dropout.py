"""Dropout that is cheap on a CPU, where torch's draws a random number for each value, on one core."""

import torch
from torch import Tensor


def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    if not (training and 0 < share < 1 and x.is_cpu) or torch.compiler.is_compiling():
        return torch.nn.functional.dropout(x, share, training)
    # One draw of 64 bits serves four values.
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[: x.numel()].view(x.shape) >= min(round(share * 2**16), 2**16 - 1) - 2**15
    return x * kept.to(x.dtype).mul_(1 / (1 - share))
