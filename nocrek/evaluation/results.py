"""Reads, writes and checks results files, which hold one caption for each photo."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile

from nocrek.common.markup import without_fence
from nocrek.common.records import read_text
from nocrek.common.rows import Row, is_json, json_items, object_rows
from nocrek.common.storage import Location
from nocrek.data.captions.layouts import FIELDS, file_and_id, is_parquet, parquet_items, table_of_captions, unwrapped
from nocrek.data.captions.matching import Files, pair_photos
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.errors import NocrekError

_FIELDS = {
    "image": FIELDS["image"],
    "image_id": (*FIELDS["image_id"], "id"),
    "caption": ("prediction", "generated_text", "text", "captions"),
    "error": (),
}


def read_results(
    source: Location, photos: Sequence[AnnotatedPhoto], references: Location, say: Callable[[str], None] = print
) -> dict[str, str]:
    """Read one caption for each of some of `photos`, and return them by the photos' ids.

    A whole library may have been captioned, so a file that failed or has no references is only reported to `say`.
    An unknown id is refused.
    """
    rows = _rows_of(source)
    if failed := [row for row in rows if "error" in row.values and "caption" not in row.values]:
        say(f"left out {len(failed)} photo(s) with an error, such as {failed[0].text('error')}")
    files, captions, by_id = dict[str, str](), dict[str, str](), set()
    for row in (row for row in rows if "caption" in row.values or "error" not in row.values):
        file, key = file_and_id(row)
        if key and "image_id" in row.values:
            by_id.add(key)
        elif not key or files.get(key, file) != file:  # Two folders' files may have one COCO id in their names.
            key = file
        if key in captions or len(row.texts("caption")) > 1:
            raise NocrekError(f"{row.where}: image {key} has more than one caption")
        if "caption" not in row.given:
            raise NocrekError(f"{row.where}: the caption of image {key} is not text")
        files[key], captions[key] = file, "".join(row.texts("caption"))
    if not captions:
        raise NocrekError(f'{source}: expected a non-empty list of {{"image_id", "caption"}} objects')
    pairs = _pairs(files, {photo.id: photo.file for photo in photos})
    unknown = [key for key in captions if key not in pairs]
    if refused := [key for key in unknown if key in by_id or not pairs]:
        raise NocrekError(f"{source}: image {refused[0]} has no references in {references}")
    if unknown:
        say(f"left out {len(unknown)} photo(s) that have no references, such as {files[unknown[0]]}")
    return {pairs[key]: caption for key, caption in captions.items() if key in pairs}


def _rows_of(source: Location) -> list[Row]:
    if is_parquet(source):
        return object_rows(parquet_items(source), source, _FIELDS, required=("caption",))
    text = without_fence(read_text(source), source)
    if is_json(text, source):
        return object_rows(unwrapped(json_items(text, source), source), source, _FIELDS, required=("caption",))
    return table_of_captions(text, source, _FIELDS)


def _pairs(files: Files, known: Files) -> dict[str, str]:
    """Return the known id of each result. A file names its photos in one of these ways throughout."""
    # Flickr's photos are numbered in two ways: in order, and by their file names.
    by_name = {key: file or key for key, file in files.items()}
    # A library's paths start with its folder, which the references leave out.
    levels = zip(*(file.split("/")[:-1] for file in by_name.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    within = {key: file.split("/", shared)[-1] for key, file in by_name.items()}
    paired = [pair_photos(keys, known) for keys in (files, by_name)]
    return max(*paired, pair_photos(within, known) if any("/" in file for file in within.values()) else {}, key=len)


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
