"""Captions one batch of a library's photos, in this process or in a Ray actor."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import torch

from nocrek.captioning.constraints import Constraints
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.records import Upload
from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.data.example import Example
from nocrek.data.shards import read_shard, write_shard
from nocrek.errors import NocrekError
from nocrek.library.record import Basis, Record, as_text
from nocrek.photos.files import PhotoFile
from nocrek.photos.images import MAX_BYTES, load_image
from nocrek.vision.photo import Photo
from nocrek.vision.regions import Scenes

_READERS = 4


class Task(NamedTuple):
    photo: PhotoFile
    old: Record | None
    again: bool
    """Whether to caption it even if its content is what `old` records."""


@dataclass(frozen=True)
class Features:
    """The regions that a library keeps of its photos, so that no content goes through the encoder twice."""

    work: Location
    folder: str
    """In `work`. Each encoder and precision has its own."""
    shards: Mapping[str, str]
    """The shard, relative to `work`, of each photo's SHA-256."""

    def read(self, shard: str) -> dict[str, Example]:
        """Return a shard's photos by their SHA-256. One that is damaged or was deleted has none."""
        with suppress(NocrekError):
            rows = int(shard.removesuffix(".parquet").rpartition("-")[2])
            return {example.id: example for example in read_shard(self.work / shard, rows)}
        return {}

    def write(self, digests: Sequence[str], photos: Sequence[Photo]) -> str:
        scenes = Scenes(torch.stack([photo.regions for photo in photos]), [list(photo.tags) for photo in photos])
        shard = f"{self.folder}/{uuid.uuid4().hex}-{len(digests)}.parquet"
        write_shard(self.work / shard, [AnnotatedPhoto(digest, "") for digest in digests], scenes)
        return shard


class Worker:
    def __init__(self, pipeline: Pipeline, constraints: Constraints, basis: Basis, features: Features) -> None:
        self._pipeline, self._constraints, self._basis, self._features = pipeline, constraints, basis, features

    def __call__(self, tasks: Sequence[Task]) -> list[Record]:
        """Return a record for each task. A file that can't be read gets one with its error."""
        read_kept = cache(self._features.read)

        def fetch(task: Task) -> tuple[Record, Photo | None]:
            """Return the photo's record, and the photo itself if it needs a caption."""
            (_, location, stamp), old = task.photo, task.old
            earlier = list(dict.fromkeys(filter(None, [*old.earlier, old.caption]))) if old else []
            record, data = Record(as_text(location), stamp, self._basis, earlier=earlier), None
            load = partial(load_image, location)
            try:
                if old and old.caption is not None and stamp and stamp == old.stamp:
                    record = replace(record, sha256=old.sha256)
                else:
                    record = replace(record, sha256=hashlib.sha256(data := location.read(MAX_BYTES)).hexdigest())
                if old and old.caption is not None and old.sha256 == record.sha256 and not task.again:
                    return replace(old, stamp=stamp), None
                shard = self._features.shards.get(record.sha256 or "")
                if shard and (kept := read_kept(shard).get(record.sha256 or "")):
                    return replace(record, features=shard), Photo(kept.regions, kept.detected, load)
                photo = self._pipeline.open_photo(location if data is None else Upload(str(location), data))
                return record, replace(photo, load=load)  # Without the file's bytes, which a batch must not hold.
            except NocrekError as error:
                return replace(record, error=as_text(error)), None

        # Threads hide the wait for S3 or a NAS. With only kept regions to read, they would load a shard twice.
        all_kept = all(task.old and task.old.features and task.old.stamp == task.photo.stamp for task in tasks)
        with ThreadPoolExecutor(1 if all_kept else _READERS) as pool:
            fetched = list(pool.map(fetch, tasks))
        records = [record for record, _ in fetched]
        photos = {place: photo for place, (_, photo) in enumerate(fetched) if photo}
        new = {place: photo for place, photo in photos.items() if photo.reduced}
        results = self._pipeline.run(list(photos.values()), self._constraints)
        if new:
            shard = self._features.write([records[place].sha256 or "" for place in new], list(new.values()))
            for place in new:
                records[place] = replace(records[place], features=shard)
        for place, result in zip(photos, results, strict=True):
            if isinstance(result, NocrekError):
                records[place] = replace(records[place], error=as_text(result))
            else:
                mentions = [asdict(mention) for mention in result.mentions]
                records[place] = replace(records[place], caption=result.caption, mentions=mentions)
        return records
