"""Reads, writes and checks results files in COCO's format: one caption for each photo."""

import json
from collections.abc import Collection, Mapping

from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.data.annotations import expecting, photo_id
from nocrek.errors import NocrekError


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
