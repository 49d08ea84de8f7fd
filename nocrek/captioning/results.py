"""Reads, writes and checks results files in COCO's format: one caption for each photo."""

import json
from collections.abc import Collection, Mapping, Sequence

from nocrek.common.pasted import without_fence
from nocrek.common.records import read_text
from nocrek.common.rows import is_json, json_items, object_rows
from nocrek.common.storage import Location
from nocrek.data.layouts import FIELDS, file_and_id, table_of_captions, unwrapped
from nocrek.data.matching import pair_photos
from nocrek.data.photo import Photo
from nocrek.errors import NocrekError

_FIELDS = {
    "image": FIELDS["image"],
    "image_id": (*FIELDS["image_id"], "id"),
    "caption": ("prediction", "generated_text", "text", "captions"),
}


def read_results(source: Location, photos: Sequence[Photo], references: Location) -> dict[str, str]:
    """Read one caption for each of some of `photos`, and return them by the photos' ids."""
    text = without_fence(read_text(source), source)
    if is_json(text, source):
        rows = object_rows(unwrapped(json_items(text, source), source), source, _FIELDS, required=("caption",))
    else:
        rows = table_of_captions(text, source, _FIELDS)
    if not rows:
        raise NocrekError(f'{source}: expected a non-empty list of {{"image_id", "caption"}} objects')
    files, captions = {}, {}
    for row in rows:
        file, key = file_and_id(row)
        key = key or file
        if key in captions or len(row.texts("caption")) > 1:
            raise NocrekError(f"{row.where}: image {key} has more than one caption")
        if "caption" not in row.given:
            raise NocrekError(f"{row.where}: the caption of image {key} is not text")
        files[key], captions[key] = file, "".join(row.texts("caption"))
    known = {photo.id: photo.file for photo in photos}
    # Flickr's photos are numbered in two ways: in order, and by their file names. A file uses one throughout.
    by_name = {key: file or key for key, file in files.items()}
    pairs = max(pair_photos(files, known), pair_photos(by_name, known), key=len)
    if unknown := [key for key in captions if key not in pairs]:
        raise NocrekError(f"{source}: image {unknown[0]} has no references in {references}")
    return {pairs[key]: caption for key, caption in captions.items()}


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
