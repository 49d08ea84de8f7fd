"""The HDF5 files of updown-baseline, which are nocaps' official features."""

from collections.abc import Iterator

import numpy as np

from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.data.annotations import expecting
from nocrek.data.features.rows import WIDTH, FeatureRow, as_fractions, key_of, reading, shaped, surest_first


def _read_labels(source: Location) -> dict[str, list[str]]:
    """From its JSON of detected boxes."""
    document = read_json(source)
    found: dict[str, list[tuple[str, float]]] = {}
    with expecting(source, "updown-baseline's JSON of boxes"):
        names = {category["id"]: str(category["name"]) for category in document["categories"]}
        for note in document["annotations"]:
            found.setdefault(key_of(note["image_id"]), []).append((names[note["category_id"]], note.get("score", 1.0)))
        return {key: surest_first(labels) for key, labels in found.items()}


def read_hdf5(source: Location, labels: Location | None) -> Iterator[FeatureRow]:
    import h5py

    detected = _read_labels(labels) if labels else {}
    with source.naming_errors(), source.filesystem.open_input_file(source.path) as stream:
        with reading(f"{source}: cut short or not updown-baseline's HDF5"):
            file = h5py.File(stream, "r")
            ids, features, boxes = file["image_id"][:], file["features"], file["boxes"]
            widths, heights = file["width"][:], file["height"][:]
            counts = file["num_boxes"][:] if "num_boxes" in file else [features.shape[1]] * len(ids)
        with file:
            for place, key in enumerate(ids):
                where = f"{source}, row {place + 1}"
                with reading(where):
                    count = int(counts[place])
                    # A dense array is filled up beyond each photo's own boxes.
                    own = [np.asarray(it[place][:count] if it.ndim == 3 else it[place]) for it in (features, boxes)]
                    corners = as_fractions(shaped(own[1], count, 4, "boxes"), widths[place], heights[place])
                    key = key_of(key.decode() if isinstance(key, bytes) else key)
                    row = FeatureRow(
                        key, where, shaped(own[0], count, WIDTH, "features"), corners, detected.get(key, [])
                    )
                yield row
