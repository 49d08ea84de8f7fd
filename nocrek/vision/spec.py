"""The names of kinds of features and keys. Shards and models both carry them, and must agree."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nocrek.common.hub import weights_digest
from nocrek.errors import MissingCheckpoint, NocrekError

ROIS = 50
SIGLIP_BOXES = "siglip-boxes"
_PROPOSED_BOXES = 13  # With the whole photo, as many regions as the default grids have.
BOX_VALUES = 6
"""A detector's region ends with x1, y1, x2, y2, width and height, as fractions of the photo."""


def anchored(checkpoint: str) -> str:
    """Make a folder's path absolute, so that any process finds it. A Hub name stays as it is."""
    return str(Path(checkpoint).resolve()) if Path(checkpoint).is_dir() else checkpoint


def _present_weights(checkpoint: str) -> str:
    with suppress(MissingCheckpoint):  # Whoever needs the weights says so when loading them.
        return weights_digest(checkpoint)
    return ""


@dataclass(frozen=True)
class ExtractorSpec:
    kind: str = "siglip"
    """A name in `EXTRACTORS`; "imported" is for features from a file."""
    checkpoint: str = "google/siglip-base-patch16-224"
    """A Hugging Face name or a folder; for imported features, any name."""
    preprocessing: str = "upright-rgb-squash-bicubic"
    grids: tuple[int, ...] = (1, 2, 3)
    """Each n adds the cells of an n × n grid as regions. The first region is the whole photo."""
    weights: str = field(default="", compare=False)
    """The checkpoint's `weights_digest` when the features were made. Empty if it is pinned, or was not recorded."""

    @classmethod
    def named(cls, checkpoint: str) -> "ExtractorSpec":
        return cls(checkpoint=anchored(checkpoint))

    @classmethod
    def boxes(cls, checkpoint: str) -> "ExtractorSpec":
        """SigLIP on the whole photo, and then on the proposer's boxes."""
        return cls(SIGLIP_BOXES, anchored(checkpoint), grids=(1,))

    @classmethod
    def detr(cls, checkpoint: str, side: int) -> "ExtractorSpec":
        return cls("detr", anchored(checkpoint), f"upright-rgb-bicubic-long-side-{side}", ())

    @classmethod
    def imported(cls, name: str) -> "ExtractorSpec":
        return cls("imported", name, "as-given", ())

    def __str__(self) -> str:
        grids = f", grids {list(self.grids)}" if self.grids else ""
        return f"{self.checkpoint} ({self.kind}{grids}, {self.preprocessing})"

    @property
    def space(self) -> str:
        """Names the space of the features, whatever the regions are."""
        encoder = ExtractorSpec.kind if self.kind == SIGLIP_BOXES else self.kind
        return f"{encoder} {self.checkpoint} {self.preprocessing}"

    @property
    def has_boxes(self) -> bool:
        return not self.grids or self.kind == SIGLIP_BOXES

    @property
    def regions(self) -> int:
        return sum(n * n for n in self.grids) + _PROPOSED_BOXES * self.has_boxes if self.grids else ROIS

    def present_weights(self) -> str:
        """Identify the weights that the checkpoint holds now. It belongs in the key of all that is cached from them."""
        return "" if self.kind == "imported" else _present_weights(self.checkpoint)

    def require(self, found: "ExtractorSpec", where: object) -> None:
        if found != self:
            raise NocrekError(f"{where}: these features come from {found}, but {self} is needed; prepare them again")
        if found.weights and self.weights and found.weights != self.weights:
            raise NocrekError(f"{where}: these features come from other weights of {self.checkpoint} than are needed")


@dataclass(frozen=True)
class KeySpec:
    kind: Literal["siglip", "bert", "mapped", "examples"] = "siglip"
    """A scorer in `vocabulary/scorers`: the extractor's keys, BERT's as published or with a key map, or examples."""
    checkpoint: str = ""
    """BERT's."""

    def present_weights(self, regions: ExtractorSpec) -> str:
        """Identify the weights that keys are computed with now."""
        return _present_weights(self.checkpoint) if self.checkpoint else regions.present_weights()
