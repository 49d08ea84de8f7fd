"""Captions one batch of a library's photos, in this process or in a Ray actor."""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nocrek.captioning.constraints import Constraints
from nocrek.captioning.pipeline import Pipeline
from nocrek.errors import NocrekError
from nocrek.library.features import Features, index_vector
from nocrek.library.index import Damaged
from nocrek.library.record import Basis, Record, as_text
from nocrek.photos.files import PhotoFile
from nocrek.photos.images import decode_image, load_image
from nocrek.photos.limits import MAX_BYTES
from nocrek.vision.photo import Photo

_READERS = 4


class Task(NamedTuple):
    photo: PhotoFile
    old: Record | None
    again: bool
    """Whether to caption it even if its content is what `old` records."""


@dataclass
class Done:
    records: list[Record] = field(default_factory=list)
    """One for each task. A file that can't be read has its error."""
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    """For the index, by `Record.content`."""
    damaged: list[str] = field(default_factory=list)
    """A message for each kept file that could not be used."""


class Worker:
    def __init__(self, pipeline: Pipeline, constraints: Constraints, basis: Basis, features: Features) -> None:
        self._pipeline, self._constraints, self._basis, self._features = pipeline, constraints, basis, features
        self._captioned: dict[str, Record] = {}
        """By `Record.content`, for identical files."""

    def __call__(self, tasks: Sequence[Task]) -> Done:
        done, opened, lock = Done(), dict[str, Photo](), threading.Lock()

        @cache
        def read(reader: Callable[[str], Mapping[str, Any]], name: str) -> Mapping[str, Any]:
            try:
                return reader(name)
            except Damaged as error:
                done.damaged.append(str(error))
                return {}

        def kept(content: str) -> Photo | None:
            """Return a picture from its kept features, without reading its file."""
            shard, looks = self._features.files_of(content)
            with lock:  # So that each file is read once.
                example = read(self._features.read_regions, shard).get(content)
                seen = read(self._features.read_looks, looks).get(content, {})
            return Photo(example.regions, example.detected, looks=seen) if example else None

        with ThreadPoolExecutor(_READERS) as pool:  # Threads hide the wait for S3 or a NAS.
            records = list(pool.map(partial(self._fetch, kept, opened), tasks))
        waiting = {record.content: record for record in records if record.content in opened and _waits(record)}
        failed = self._caption(waiting, {content: opened[content] for content in waiting}, done)
        for record in records:
            same = (self._captioned.get(record.content) or failed[record.content]) if _waits(record) else record
            done.records.append(replace(same, file=record.file))
        return done

    def _fetch(self, kept: Callable[[str], Photo | None], opened: dict[str, Photo], task: Task) -> Record:
        """Return the photo's record, and add its picture to `opened` if that needs a caption."""
        (file, old, again), data = task, None
        record = Record(as_text(file.location), file.stamp, self._basis, orientation=file.orientation)
        try:
            if old and old.sha256 and file.stamp and file.stamp == old.stamp:
                record = replace(record, sha256=old.sha256)
            else:
                record = replace(record, sha256=hashlib.sha256(data := file.location.read(MAX_BYTES)).hexdigest())
            if old and not again and old.content == record.content:
                return old
            if record.content not in self._captioned and record.content not in opened:
                load = partial(load_image, file)
                decode = partial(decode_image, data, str(file.location), orientation=file.orientation) if data else load
                photo = kept(record.content) or Photo.open(decode, self._pipeline.encoder.extractor)
                photo.load = load  # Without the file's bytes, which a batch must not hold.
                photo.sha256 = record.sha256 or ""
                opened.setdefault(record.content, photo)
        except NocrekError as error:
            return replace(record, error=as_text(error))
        return record

    def _caption(self, records: Mapping[str, Record], photos: Mapping[str, Photo], done: Done) -> dict[str, Record]:
        """Caption pictures and keep their features. Returns those whose pixels could not be read for a closer look."""
        new = {content: photo for content, photo in photos.items() if photo.reduced}
        known = {content: set(photo.looks) for content, photo in photos.items()}
        results = self._pipeline.run(list(photos.values()), self._constraints)
        looked = {content: photo for content, photo in photos.items() if set(photo.looks) != known[content]}
        new_shard = self._features.write_regions(new) if new else ""
        new_looks = self._features.write_looks(looked) if looked else ""
        failed = {}
        for (content, photo), result in zip(photos.items(), results, strict=True):
            shard, looks = self._features.files_of(content)
            looks = new_looks if content in looked else looks if photo.looks else ""
            record = replace(records[content], features=new_shard if content in new else shard, looks=looks)
            done.vectors[content] = index_vector(photo.regions, self._pipeline.model.settings.extractor)
            if isinstance(result, NocrekError):
                failed[content] = replace(record, error=as_text(result))
            else:
                self._captioned[content] = record.with_result(result)
        return failed


def _waits(record: Record) -> bool:
    return record.caption is None and record.error is None
