"""Pairs captions with their references: from a results file, or by captioning a prepared split."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.data.annotations import Photo, expecting, photo_id
from nocrek.errors import NocrekError
from nocrek.metrics.scores import Truth

if TYPE_CHECKING:
    from nocrek.captioning.caption import Caption
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.data.example import Example
    from nocrek.data.shards import Split


def truths_of(photos: "Iterable[Photo | Example]") -> dict[str, Truth]:
    return {photo.id: Truth(photo.captions, photo.tags, photo.domain) for photo in photos}


def read_results(source: Location, known: Collection[str], references: Location) -> dict[str, str]:
    document, results = read_json(source), {}
    if not isinstance(document, list) or not document:
        raise NocrekError(f'{source}: expected a non-empty list of {{"image_id", "caption"}} objects')
    with expecting(source, "COCO results JSON"):
        for item in document:
            key = photo_id(item["image_id"])
            if key in results:
                raise NocrekError(f"{source}: image {key} has more than one caption")
            if key not in known:
                raise NocrekError(f"{source}: image {key} has no references in {references}")
            if not isinstance(item["caption"], str):
                raise NocrekError(f"{source}: the caption of image {key} is not text")
            results[key] = item["caption"]
    return results


def _as_in_coco(key: str) -> int | str:
    return int(key) if key.isascii() and key.isdecimal() and str(int(key)) == key else key


def write_results(target: Location, results: Mapping[str, str]) -> None:
    target.write(
        json.dumps([{"image_id": _as_in_coco(key), "caption": text} for key, text in results.items()]).encode()
    )


def check_submission(results: Mapping[str, str], photos: Collection[str]) -> None:
    """nocaps' server takes one caption for each photo, under a whole number."""
    faults = {
        "have no caption": [key for key in photos if not results.get(key, "").strip()],
        "have an id that is not a whole number": [key for key in photos if isinstance(_as_in_coco(key), str)],
    }
    for fault, keys in faults.items():
        if keys:
            raise NocrekError(f"not a valid submission: {len(keys)} of {len(photos)} photos {fault}, such as {keys[0]}")


def caption_examples(
    pipeline: "Pipeline", examples: "list[Example]", force: bool = True, tags: str = "detected"
) -> "list[Caption]":
    """`tags` says what a vis2w model is told: "detected", "truth" or "none"."""
    import torch

    from nocrek.data.boxes import tags_by_size

    told = [{"detected": it.detected, "truth": tags_by_size(it), "none": []}[tags] for it in examples]
    return pipeline.caption_regions(torch.stack([it.regions for it in examples]), force, told) if examples else []


def caption_split(
    pipeline: "Pipeline", split: "Split", force: bool = True, part: tuple[int, int] = (0, 1), tags: str = "detected"
) -> tuple[dict[str, Truth], dict[str, str]]:
    """By photo id. `part` (i, n) takes every n-th photo of each shard, starting with the i-th."""
    pipeline.model.settings.extractor.require(split.manifest.extractor, split.folder)
    truths: dict[str, Truth] = {}
    results: dict[str, str] = {}
    for shard in split.shards():
        examples = shard[part[0] :: part[1]]
        truths |= truths_of(examples)
        captions = caption_examples(pipeline, examples, force, tags)
        results |= {example.id: caption.caption for example, caption in zip(examples, captions, strict=True)}
    return truths, results
