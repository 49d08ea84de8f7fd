"""Shards from feature files, which are read once, in their own order."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import torch
from tqdm import tqdm

from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto, key_of
from nocrek.data.features.hdf5 import read_hdf5
from nocrek.data.features.oscar import is_oscar, read_oscar
from nocrek.data.features.rows import FeatureRow
from nocrek.data.features.tsv import read_tsv
from nocrek.data.held_out import LeakFilter
from nocrek.data.parquet import is_whole
from nocrek.data.shards import write_shard
from nocrek.errors import NocrekError
from nocrek.vision.regions import Scenes, as_regions


def read_features(source: Location, labels: Location | None) -> Iterator[FeatureRow]:
    is_hdf5 = source.name.lower().endswith((".h5", ".hdf5"))
    return (read_oscar if is_oscar(source) else read_hdf5 if is_hdf5 else read_tsv)(source, labels)


class _Shards:
    """Of one split. As in extraction, a shard is named after its content, and counts only once a manifest lists it."""

    def __init__(self, folder: Location, size: int, hidden: LeakFilter) -> None:
        self._folder, self._size, self._hidden = folder, size, hidden
        self._pending: list[tuple[AnnotatedPhoto, FeatureRow]] = []
        self.written: dict[str, int] = {}

    def add(self, photo: AnnotatedPhoto, row: FeatureRow) -> None:
        self._pending.append((photo, row))
        if len(self._pending) == self._size:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        photos, rows = zip(*self._pending, strict=True)
        regions = torch.stack([as_regions(torch.tensor(row.features), torch.tensor(row.corners)) for row in rows])
        scenes = self._hidden.clean_scenes(Scenes(regions, [row.detected for row in rows]))
        described = json.dumps([[asdict(photo) for photo in photos], scenes.detected]).encode()
        digest = hashlib.sha256(described + regions.numpy().tobytes()).hexdigest()[:16]
        target = self._folder / f"part-{len(self.written):05d}-{digest}.parquet"
        if not is_whole(target, len(photos)):
            write_shard(target, photos, scenes)
        self.written[target.name] = len(photos)
        self._pending.clear()


def import_features(
    files: Sequence[Location],
    labels: Location | None,
    splits: Mapping[str, Sequence[AnnotatedPhoto]],
    output: Location,
    shard_size: int,
    leak_filter: LeakFilter,
) -> tuple[dict[str, dict[str, int]], list[str]]:
    """Each split's shards, and the ids of the photos that no file has."""
    shards = {
        name: _Shards(output / name, shard_size, leak_filter if name == "train" else LeakFilter({})) for name in splits
    }
    photos = [(name, photo) for name, part in splits.items() for photo in part]
    # A row names its photo by id or by file. Ids win, since nocaps' restart at 0.
    wanted = {key_of(photo.file): (name, photo) for name, photo in photos if photo.file}
    wanted |= {key_of(photo.id): (name, photo) for name, photo in photos}
    seen: dict[str, str] = {}
    with tqdm(desc="Importing features", total=len(photos), unit=" photos", disable=None) as progress:
        for row in (row for file in files for row in read_features(file, labels) if row.id in wanted):
            name, photo = wanted[row.id]
            if photo.id in seen:
                raise NocrekError(f"{row.where}: photo {photo.id} already has features, from {seen[photo.id]}")
            seen[photo.id] = row.where
            shards[name].add(photo, row)
            progress.update()
    for writer in shards.values():
        writer.flush()
    missing = [photo.id for _, photo in photos if photo.id not in seen]
    return {name: writer.written for name, writer in shards.items()}, missing
