"""The HDF5 files of updown-baseline, which are nocaps' official features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.data.captions.photo import expecting, key_of
from nocrek.data.features.rows import WIDTH, FeatureRow, as_fractions, reading, shaped, surest_first

_LONGEST_SIDE = 1024
_ROUNDING = 2  # pixels


def _read_labels(source: Location) -> dict[str, list[str]]:
    """Read each photo's detected classes, surest first, from updown-baseline's JSON of boxes."""
    document = read_json(source)
    found: dict[str, list[tuple[str, float]]] = {}
    with expecting(source, "updown-baseline's JSON of boxes"):
        names = {category["id"]: str(category["name"]) for category in document["categories"]}
        for note in document["annotations"]:
            found.setdefault(key_of(note["image_id"]), []).append((names[note["category_id"]], note.get("score", 1.0)))
        return {key: surest_first(labels) for key, labels in found.items()}


def _values(dataset: Any, place: int, count: int) -> np.ndarray:
    """Read one photo's values. A dense array is padded beyond the photo's own boxes."""
    return np.asarray(dataset[place][:count] if dataset.ndim == 3 else dataset[place])


def _box_frames(sizes: np.ndarray, boxes: Any, counts: np.ndarray) -> np.ndarray:
    """Return the width and height (photos, 2) that each photo's boxes are measured in.

    nocaps' extractor scales a photo down to 1,024 px and writes its boxes at that scale, but with the original size.
    A box outside its scaled photo shows that another program wrote the file, in original pixels.
    """
    longest = sizes.max(1, keepdims=True)
    scaled = sizes * _LONGEST_SIDE / np.maximum(longest, _LONGEST_SIDE)
    for place in np.flatnonzero(longest > _LONGEST_SIDE).tolist():
        values = _values(boxes, place, counts[place]).ravel()
        if (values > np.resize(scaled[place], len(values)) + _ROUNDING).any():
            return sizes
    return np.asarray(scaled)


def read_hdf5(source: Location, labels: Location | None) -> Iterator[FeatureRow]:
    import h5py

    detected = _read_labels(labels) if labels else {}
    with source.naming_errors(), source.filesystem.open_input_file(source.path) as stream:
        with reading(f"{source}: cut short or not updown-baseline's HDF5"):
            file = h5py.File(stream, "r")
            ids, features, boxes = file["image_id"][:], file["features"], file["boxes"]
            if "num_boxes" in file:
                counts = file["num_boxes"][:].astype(int)
            else:
                counts = np.array([np.size(values) // 4 for values in boxes], int)
            frames = _box_frames(np.stack([file["width"][:], file["height"][:]], 1).astype(float), boxes, counts)
        with file:
            for place, key in enumerate(ids):
                where = f"{source}, row {place + 1}"
                with reading(where):
                    count = int(counts[place])
                    regions = shaped(_values(features, place, count), count, WIDTH, "features")
                    corners = as_fractions(shaped(_values(boxes, place, count), count, 4, "boxes"), *frames[place])
                    key = key_of(key.decode() if isinstance(key, bytes) else key)
                    row = FeatureRow(key, where, regions, corners, detected.get(key, []))
                yield row
