"""What `nocrek prepare` will write, worked out and checked before any features are extracted."""

import hashlib
import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

from tqdm import tqdm

from nocrek.common import formats
from nocrek.common.documents import read_document
from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto, split_name, split_of_file, split_of_folder
from nocrek.data.held_out import HeldOutWords
from nocrek.data.parquet import is_whole
from nocrek.data.shards import MANIFEST, Manifest
from nocrek.data.texts import is_text
from nocrek.errors import NocrekError
from nocrek.photos.images import MAX_BYTES, decode_image
from nocrek.vision.precision import asked_precision
from nocrek.vision.spec import ExtractorSpec

_SHARD_NAME = re.compile(r"part-\d+-[0-9a-f]{16}\.parquet")


@dataclass(frozen=True)
class ShardJob:
    target: Location
    photos: list[AnnotatedPhoto]
    hidden: HeldOutWords
    """Words to drop from the detected tags."""


def assign_splits(
    photos: Sequence[AnnotatedPhoto], source: Location, split: str | None, val_share: float, folder: str = ""
) -> dict[str, list[AnnotatedPhoto]]:
    """Group photos by their own splits, or else under `split`, the split that `source` or `folder` names, or train."""
    if not 0 <= val_share < 1:
        raise NocrekError(f"--val-share must be at least 0 and below 1, not {val_share}")
    wanted = split_name(split, "--split") if split else None
    by_name = None if source.name == folder else split_of_file(source.name)
    # Who asks for a share of train means the folder for training, whatever it is called.
    default = wanted or by_name or (None if val_share else split_of_folder(folder)) or "train"
    splits: dict[str, list[AnnotatedPhoto]] = {}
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


def check_photos(photos: Sequence[AnnotatedPhoto], images: Location) -> tuple[dict[str, str], list[str]]:
    """Decode every photo. Returns the digests of the good ones by id, and a message for each bad one."""

    def check(photo: AnnotatedPhoto) -> str | NocrekError:
        try:
            if not photo.file:
                raise NocrekError(f"image {photo.id} has no file_name")
            data = (images / photo.file).read(MAX_BYTES)
            decode_image(data, str(images / photo.file), at_least=1)
        except NocrekError as error:
            return error
        return hashlib.sha256(data).hexdigest()

    if not images.is_folder():
        raise NocrekError(f"{images}: no such folder of photos")
    with ThreadPoolExecutor(16 if images.on_s3 else 4) as pool:
        progress = tqdm(pool.map(check, photos), "Checking photos", len(photos), leave=False, disable=None)
        results = dict(zip((photo.id for photo in photos), progress, strict=True))
    digests = {key: result for key, result in results.items() if isinstance(result, str)}
    return digests, [str(result) for key, result in results.items() if key not in digests]


def shard_precision(spec: ExtractorSpec) -> str:
    """Return the precision to extract in. The default is fp32, since shards outlive the machine that made them."""
    if is_text(spec):  # Training adds far more noise to these than rounding does.
        return asked_precision("auto")
    return "fp32" if spec.has_boxes else asked_precision("fp32")  # Detectors have no other.


def plan_shards(
    folder: Location,
    photos: Sequence[AnnotatedPhoto],
    digests: dict[str, str],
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
            [(p.id, p.file, p.captions, p.tags, p.boxes, digests[p.id]) for p in chunk],
        ]
        content += [[photo.domain for photo in chunk]] if any(photo.domain for photo in chunk) else []
        content += [hidden] if spec.has_boxes else []
        content += [precision] if precision else []
        digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
        jobs.append(ShardJob(folder / f"part-{number:05d}-{digest}.parquet", chunk, hidden))
    return jobs


def unfinished(jobs: Sequence[ShardJob]) -> list[ShardJob]:
    """Return the jobs whose shards are missing or damaged."""
    with ThreadPoolExecutor(4) as pool:
        whole = list(pool.map(lambda job: is_whole(job.target, len(job.photos)), jobs))
    return [job for job, done in zip(jobs, whole, strict=True) if not done]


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
