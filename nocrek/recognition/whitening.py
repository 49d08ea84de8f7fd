"""The space in which example photos are compared.

Most of the variance of SigLIP's features lies in a few directions, which tell a kitchen from a street. Whitening
shrinks those, so that the cosine of two regions depends on the details that tell one dog from another.

`python -m nocrek.recognition.whitening SHARDS` writes the statistics for the default checkpoint from a train split.
"""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.vision.spec import ExtractorSpec

if TYPE_CHECKING:
    from nocrek.models.bundle import Model

_SHIPPED = Path(__file__).with_name("whitening.safetensors")


@dataclass(frozen=True)
class Whitening:
    mean: Tensor
    """(width,)"""
    matrix: Tensor
    """(width, width)"""

    @classmethod
    def fit(cls, regions: Tensor) -> "Whitening":
        """Fit to regions (..., width). The mean eigenvalue is added to each, so that noise is not blown up."""
        rows = regions.flatten(0, -2).float()
        values, vectors = torch.linalg.eigh(torch.cov(rows.T))
        return cls(rows.mean(0), vectors * (values / values.mean() + 1).rsqrt() @ vectors.T)

    def __call__(self, regions: Tensor) -> Tensor:
        """Turn regions (..., width) into unit vectors."""
        return normalize((regions.float() - self.mean) @ self.matrix, dim=-1)


@cache
def shipped_whitening() -> Whitening:
    return Whitening(**{name: tensor.float() for name, tensor in load_file(_SHIPPED).items()})


def whitening_for(model: "Model") -> Whitening:
    """Return the shipped statistics. Features of another checkpoint are only centred on the model's training photos."""
    if model.settings.extractor.space == ExtractorSpec().space:
        return shipped_whitening()
    return Whitening(model.calibration.photo_mean, torch.eye(len(model.calibration.photo_mean)))


def _ship(shards: str) -> None:
    from nocrek.common.storage import Location
    from nocrek.data.shards import Split

    fitted = Whitening.fit(
        torch.stack([example.regions for example in Split.open(Location.parse(shards), "train").examples()])
    )
    save_file({"mean": fitted.mean.half(), "matrix": fitted.matrix.half().contiguous()}, _SHIPPED)


if __name__ == "__main__":
    _ship(sys.argv[1])
