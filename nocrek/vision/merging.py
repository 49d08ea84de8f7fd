"""The quick first pass: SigLIP with ever fewer tokens in its later layers. docs/performance.md describes the method.

Its regions are in the same space as those of all 196 tokens, and close to them. `distillation.py` trains its file.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from nocrek.vision.graph import Merges, Weights

KEPT = {4: 144, 5: 104, 6: 72, 7: 56}
"""By layer: how many tokens are left after its attention."""
ADAPTER = Path(__file__).with_name("siglip_adapter.safetensors")


def merges(adapter: Mapping[str, np.ndarray]) -> "Merges":
    return {layer: (adapter[f"probe.{layer}"].astype(np.float32), kept) for layer, kept in KEPT.items()}


def adapted(weights: "Weights", adapter: Mapping[str, np.ndarray]) -> "Weights":
    """Fold the adapter's low-rank changes into SigLIP's linear layers, so that they take no time."""

    def weight(name: str) -> np.ndarray:
        layer, _, kind = name.rpartition(".")
        if f"{layer}.down" not in adapter:
            return weights(name)
        down, up, bias = (adapter[f"{layer}.{part}"].astype(np.float32) for part in ("down", "up", "bias"))
        changed: np.ndarray = weights(name) + (bias if kind == "bias" else (down @ up).T)
        return changed

    return weight
