"""What `nocrek prepare` will write, worked out and checked before any features are extracted."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

from nocrek.common import formats
from nocrek.common.documents import read_document
from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto, split_name, split_of_file, split_of_folder
from nocrek.data.held_out import HeldOutWords
from nocrek.data.parquet import is_whole
from nocrek.data.shards import MANIFEST, Manifest
from nocrek.data.sources import PhotoSource
from nocrek.data.texts import is_text
from nocrek.errors import NocrekError
from nocrek.vision.precision import asked_precision
from nocrek.vision.spec import ExtractorSpec

_SHARD_NAME = re.compile(r"part-\d+-[0-9a-f]{16}\.parquet")

Splits = dict[str, list[AnnotatedPhoto]]


@dataclass(frozen=True)
class ShardJob:
    target: Location
    photos: list[AnnotatedPhoto]
    sources: list[PhotoSource]
    hidden: HeldOutWords
    """Words to drop from the detected tags."""


def assign_splits(
    photos: Sequence[AnnotatedPhoto], source: Location, split: str | None, val_share: float, folder: str = ""
) -> Splits:
    """Group photos by their own splits, or else under `split`, the split that `source` or `folder` names, or train."""
    if not 0 <= val_share < 1:
        raise NocrekError(f"--val-share must be at least 0 and below 1, not {val_share}")
    wanted = split_name(split, "--split") if split else None
    by_name = None if source.name == folder else split_of_file(source.name)
    # Who asks for a share of train means the folder for training, whatever it is called.
    default = wanted or by_name or (None if val_share else split_of_folder(folder)) or "train"
    splits: Splits = {}
    for photo in photos:
        if wanted in (None, name := photo.split or default):
            splits.setdefault(name, []).append(photo)
    if not splits:
        raise NocrekError(f"{source}: has no photos in the split {wanted!r}")
    if val_share:
        if "val" in splits or "train" not in splits:
            raise NocrekError(f"{source}: --val-share needs a train split and no val split")
        ranked = sorted(splits["train"], key=lambda photo: hashlib.sha256(photo.id.encode()).digest())
        count = max(1, round(val_share * len(ranked)))
        splits["val"], splits["train"] = ranked[:count], ranked[count:]
    return splits


def shard_precision(spec: ExtractorSpec) -> str:
    """Return the precision to extract in. The default is fp32, since shards outlive the machine that made them."""
    if is_text(spec):  # Training adds far more noise to these than rounding does.
        return asked_precision("auto")
    return asked_precision("fp32") if spec.grids else "fp32"  # Detectors have no other.


def plan_shards(
    folder: Location,
    photos: Sequence[AnnotatedPhoto],
    sources: Mapping[str, PhotoSource],
    spec: ExtractorSpec,
    shard_size: int,
    hidden: HeldOutWords,
    precision: str,
) -> list[ShardJob]:
    """Divide photos into shards, each named after what goes into it, so that one that exists can be kept.

    An empty `precision` gives the names of shards whose manifest records none.
    """
    jobs = []
    for number, start in enumerate(range(0, len(photos), shard_size)):
        chunk = list(photos[start : start + shard_size])
        content: list[object] = [
            {key: value for key, value in asdict(spec).items() if value != ""},
            [(p.id, p.file, p.captions, p.tags, p.boxes, sources[p.id].digest) for p in chunk],
        ]
        content += [[photo.domain for photo in chunk]] if any(photo.domain for photo in chunk) else []
        content += [hidden] if spec.has_boxes else []
        content += [precision] if precision else []
        digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
        jobs.append(
            ShardJob(
                folder / f"part-{number:05d}-{digest}.parquet", chunk, [sources[photo.id] for photo in chunk], hidden
            )
        )
    return jobs


def unfinished(jobs: Sequence[ShardJob], warn: Callable[[str], None]) -> list[ShardJob]:
    """Return the jobs whose shards are missing or damaged."""

    def is_done(job: ShardJob) -> bool:
        if not (whole := is_whole(job.target, len(job.photos))) and job.target.exists():
            warn(f"{job.target} is damaged, and is extracted again")
        return whole

    with ThreadPoolExecutor(4) as pool:
        return [job for job, done in zip(jobs, pool.map(is_done, jobs), strict=True) if not done]


def old_manifest(folder: Location) -> Manifest | None:
    source = folder / MANIFEST
    return read_document(source, Manifest, formats.SHARD_MANIFEST) if source.exists() else None


def refuse_to_replace(folder: Location, manifest: Manifest) -> None:
    """Raise if the folder holds a finished split that differs from `manifest`."""
    old = old_manifest(folder)
    if old and (old.shards, old.held_out, old.extractor) != (manifest.shards, manifest.held_out, manifest.extractor):
        what = "other photos or settings" if old.extractor == manifest.extractor else f"features of {old.extractor}"
        if old.extractor == manifest.extractor and old.precision not in ("", manifest.precision):
            what = f"features made with other settings: in {old.precision}, not {manifest.precision}"
        if old.extractor == manifest.extractor and old.extractor.weights != manifest.extractor.weights:
            what = f"features that may come from other weights of {old.extractor.checkpoint}"
        raise NocrekError(f"{folder}: already holds {what}; choose another --output, or pass --overwrite")


def publish(folder: Location, manifest: Manifest) -> None:
    """Write the manifest, then delete the shards that it replaces."""
    manifest.write(folder)
    for name in folder.children():
        if _SHARD_NAME.fullmatch(name) and name not in manifest.shards:
            (folder / name).delete()
