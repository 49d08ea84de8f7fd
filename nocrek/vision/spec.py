"""The name of a kind of features. Shards and models both carry it, and must agree."""

from dataclasses import dataclass
from pathlib import Path

from nocrek.errors import NocrekError


@dataclass(frozen=True)
class ExtractorSpec:
    kind: str = "siglip"
    checkpoint: str = "google/siglip-base-patch16-224"
    """A Hugging Face name or a folder."""
    preprocessing: str = "upright-rgb-squash-bicubic"
    grids: tuple[int, ...] = (1, 2, 3)
    """Each n adds the cells of an n × n grid as regions. The first region is the whole photo."""

    @classmethod
    def named(cls, checkpoint: str) -> "ExtractorSpec":
        # A folder must be found from any working directory.
        return cls(checkpoint=str(Path(checkpoint).resolve()) if Path(checkpoint).is_dir() else checkpoint)

    def __str__(self) -> str:
        return f"{self.checkpoint} ({self.kind}, grids {list(self.grids)}, {self.preprocessing})"

    @property
    def regions(self) -> int:
        return sum(n * n for n in self.grids)

    def require(self, found: "ExtractorSpec", where: object) -> None:
        if found != self:
            raise NocrekError(f"{where}: these features come from {found}, but {self} is needed; prepare them again")
