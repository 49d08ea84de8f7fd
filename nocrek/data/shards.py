"""A prepared split: Parquet shards, and the manifest that lists them once all are written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import torch

from nocrek.common import formats
from nocrek.common.documents import read_document, write_document
from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.data.example import Example
from nocrek.data.parquet import naming_damage, read_captions, read_table, write_table
from nocrek.errors import NocrekError
from nocrek.vision.regions import Scenes
from nocrek.vision.spec import ExtractorSpec

MANIFEST = "manifest.json"
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "file": pa.string(),
        "captions": pa.list_(pa.string()),
        "tags": pa.list_(pa.string()),
        "tag_boxes": pa.list_(pa.list_(pa.float32())),
        "regions": pa.int32(),
        # regions × width fp16 values. Parquet reads one blob much faster than a list of numbers.
        "features": pa.binary(),
        # Optional: a shard without these has no detections and no domains.
        "detected": pa.list_(pa.string()),
        "domain": pa.string(),
    }
)


@dataclass(frozen=True)
class Manifest:
    extractor: ExtractorSpec
    shards: dict[str, int]
    """File names, with their numbers of photos."""
    held_out: dict[str, list[str]] = field(default_factory=dict)
    audit: dict[str, int | list[str]] = field(default_factory=dict)
    """What was left out of the split to keep the held-out words out of training."""
    precision: str = ""
    """The encoder's: fp32, bf16, int8 or auto. Empty for imported features, and where it was not recorded."""

    def write(self, folder: Location) -> None:
        write_document(folder / MANIFEST, self, formats.SHARD_MANIFEST)


def write_shard(target: Location, photos: Sequence[AnnotatedPhoto], scenes: Scenes) -> None:
    """Write photos with their regions (photos, regions, width) as one Parquet file."""
    rows = [
        {
            "id": photo.id,
            "file": photo.file,
            "captions": photo.captions,
            "tags": photo.tags,
            "tag_boxes": photo.boxes,
            "regions": len(features),
            "features": features.half().numpy().tobytes(),
            "detected": detected,
            "domain": photo.domain,
        }
        for photo, features, detected in zip(photos, scenes.regions, scenes.detected, strict=True)
    ]
    write_table(target, pa.Table.from_pylist(rows, SCHEMA))


def examples_of(table: pa.Table) -> list[Example]:
    return [
        Example(
            row["id"],
            row["captions"],
            row["tags"],
            torch.frombuffer(bytearray(row["features"]), dtype=torch.float16).view(row["regions"], -1),
            row["tag_boxes"],
            row.get("detected") or [],
            row.get("domain") or "",
        )
        for row in table.to_pylist()
    ]


@dataclass(frozen=True)
class Split:
    folder: Location
    manifest: Manifest
    chosen: dict[str, np.ndarray] | None = None
    """For a part of a split: its rows, by the name of the shard."""

    @classmethod
    def open(cls, root: Location, name: str) -> "Split":
        """Open the split `name` under `root`, or several as one: "train,more". Raises unless all shards are there."""
        if "," in name:
            return cls._joined(root, [cls.open(root, part) for part in name.split(",")])
        folder = root / name
        present = set(folder.children())
        if MANIFEST not in present:
            state = "is unfinished; run the same `nocrek prepare` again" if present else "has not been prepared"
            raise NocrekError(f"{folder}: the split {name!r} {state}")
        manifest = read_document(folder / MANIFEST, Manifest, formats.SHARD_MANIFEST)
        if missing := sorted(manifest.shards.keys() - present):
            raise NocrekError(f"{folder / missing[0]}: this shard is missing; run the same `nocrek prepare` again")
        return cls(folder, manifest)

    @classmethod
    def _joined(cls, root: Location, parts: Sequence["Split"]) -> "Split":
        for part in parts:
            parts[0].manifest.extractor.require(part.manifest.extractor, part.folder)
        shards = {f"{part.folder.name}/{name}": rows for part in parts for name, rows in part.manifest.shards.items()}
        held_out = {word: forms for part in parts for word, forms in part.manifest.held_out.items()}
        return cls(root, replace(parts[0].manifest, shards=shards, held_out=held_out))

    @property
    def rows(self) -> dict[str, np.ndarray]:
        """The rows that it has of each shard."""
        if self.chosen is not None:
            return self.chosen
        return {name: np.arange(size) for name, size in self.manifest.shards.items()}

    def __len__(self) -> int:
        return sum(map(len, self.rows.values()))

    def where(self, keep: np.ndarray) -> "Split":
        """Take the photos that `keep` (photos,) marks, without copying the shards."""
        masks = np.split(keep, np.cumsum([len(rows) for rows in self.rows.values()])[:-1])
        pairs = zip(self.rows.items(), masks, strict=True)
        return replace(self, chosen={name: rows[mask] for (name, rows), mask in pairs if mask.any()})

    def part(self, index: int, parts: int) -> "Split":
        """Take one of `parts` runs of about equally many photos."""
        return self.where(np.arange(len(self)) * parts // len(self) == index)

    def examples(self) -> Iterator[Example]:
        return (example for shard in self.shards() for example in shard)

    def captions(self) -> Iterator[str]:
        """Yield every caption, without reading the features."""
        for name, rows in self.rows.items():
            captions = read_captions(self.folder / name)
            yield from (caption for row in rows for caption in captions[row])

    def shards(self) -> Iterator[list[Example]]:
        for name, rows in self.rows.items():
            examples = read_shard(self.folder / name, self.manifest.shards[name])
            yield [examples[row] for row in rows]


def read_shard(source: Location, rows: int) -> list[Example]:
    with naming_damage(source):
        return examples_of(read_table(source, rows))
