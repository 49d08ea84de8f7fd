"""What a library keeps of its photos, so that no picture goes through an encoder twice.

- Shards hold each picture's regions.
- Looks hold what recognition computed from the pixels: boxes, and the features of their crops.
- The index holds one vector of each picture, for searching.

All are caches with checksums. A damaged file raises `Damaged`, and a run then computes its content again.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.data.example import Example
from nocrek.data.shards import read_shard, write_shard
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import digest
from nocrek.library.index import SCALE, Damaged, read_checked, write_checked
from nocrek.vision.photo import Photo
from nocrek.vision.precision import asked_precision
from nocrek.vision.regions import Scenes, whole_photo
from nocrek.vision.spec import ExtractorSpec


def features_folder(extractor: ExtractorSpec) -> str:
    """Each encoder, each precision and each set of weights has a folder of its own."""
    encoder = f"{extractor} {asked_precision('auto')}{extractor.present_weights()}"
    return f"features/{digest(encoder)[:16]}"


def index_vector(regions: Tensor, extractor: ExtractorSpec) -> np.ndarray:
    """Reduce a picture's regions to its vector in the index."""
    unit = torch.nn.functional.normalize(whole_photo(regions.float(), extractor), dim=-1)
    return (unit * SCALE).round().short().numpy()


@dataclass(frozen=True, eq=False)
class Features:
    """Reads and writes files by their names in the work folder. Their photos go by `Record.content`."""

    work: Location
    folder: str
    files: Mapping[str, tuple[str, str]]
    """The shard and the looks of each picture, from earlier runs."""

    def files_of(self, content: str) -> tuple[str, str]:
        return self.files.get(content, ("", ""))

    def read_regions(self, name: str) -> dict[str, Example]:
        if not (name and (self.work / name).exists()):
            return {}
        try:
            rows = int(name.removesuffix(".parquet").rpartition("-")[2])
            return {example.id: example for example in read_shard(self.work / name, rows)}
        except NocrekError as error:
            raise Damaged(f"{self.work / name} is damaged") from error

    def write_regions(self, photos: Mapping[str, Photo]) -> str:
        regions = torch.stack([photo.regions for photo in photos.values()])
        name = f"{self.folder}/{uuid.uuid4().hex}-{len(photos)}.parquet"
        scenes = Scenes(regions, [list(photo.tags) for photo in photos.values()])
        write_shard(self.work / name, [AnnotatedPhoto(content, "") for content in photos], scenes)
        return name

    def read_looks(self, name: str) -> dict[str, dict[str, Tensor]]:
        looks = defaultdict[str, dict[str, Tensor]](dict)
        if name and (self.work / name).exists():
            for key, tensor in safetensors.torch.load(bytes(read_checked(self.work / name))).items():
                content, _, look = key.partition(" ")
                looks[content][look] = tensor
        return looks

    def write_looks(self, photos: Mapping[str, Photo]) -> str:
        tensors = {
            f"{content} {look}": tensor.cpu().contiguous().clone()  # safetensors refuses views of one tensor.
            for content, photo in photos.items()
            for look, tensor in photo.looks.items()
        }
        name = f"{self.folder}/{uuid.uuid4().hex}.looks"
        write_checked(self.work / name, safetensors.torch.save(tensors))
        return name

    def prune_looks(self, used: Collection[str]) -> None:
        """Delete the files of looks that later ones have replaced."""
        for name in (f"{self.folder}/{child}" for child in (self.work / self.folder).children()):
            if name.endswith(".looks") and name not in used:
                (self.work / name).delete()

    def vectors(self, contents: Iterable[str], extractor: ExtractorSpec) -> dict[str, np.ndarray]:
        """Return the `index_vector` of each picture whose shard can be read."""
        shards, vectors = defaultdict(set), dict[str, np.ndarray]()
        for content in contents:
            shards[self.files_of(content)[0]].add(content)
        for shard, wanted in shards.items():
            with suppress(Damaged):  # The worker that encodes its pictures again names it.
                examples = self.read_regions(shard)
                vectors |= {key: index_vector(examples[key].regions, extractor) for key in wanted & examples.keys()}
        return vectors
