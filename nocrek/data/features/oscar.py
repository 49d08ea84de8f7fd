"""Oscar's and VinVL's sets: a YAML file that names a feature file, a label file and captions."""

import json
from collections.abc import Iterator

from nocrek.common.records import read_yaml
from nocrek.common.storage import Location
from nocrek.data.captions.photo import key_of
from nocrek.data.features.rows import WIDTH, FeatureRow, decoded, reading, surest_first, tsv_rows
from nocrek.errors import NocrekError
from nocrek.vision.spec import BOX_VALUES


def is_oscar(source: Location) -> bool:
    return source.name.lower().endswith((".yaml", ".yml"))


def named_file(source: Location, key: str) -> Location | None:
    document = read_yaml(source)
    return source.parent / str(document[key]) if isinstance(document, dict) and document.get(key) else None


def needed_file(source: Location, key: str) -> Location:
    file = named_file(source, key)
    if file is None or not file.exists():
        raise NocrekError(f"{source}: " + (f"its {key} file {file} is not there" if file else f"names no {key} file"))
    return file


def read_labels(source: Location) -> dict[str, list[str]]:
    labels = {}
    for where, fields in tsv_rows(source):
        with reading(where):
            items = json.loads(_value(fields))
            items = items["objects"] if isinstance(items, dict) else items
            labels[key_of(fields[0])] = surest_first((str(item["class"]), item.get("conf", 1.0)) for item in items)
    return labels


def read_oscar(source: Location, labels: Location | None) -> Iterator[FeatureRow]:
    features, named = needed_file(source, "feature"), named_file(source, "label")
    labels = labels or (named if named and named.exists() else None)  # Some sets name files that were never shipped.
    detected = read_labels(labels) if labels else None
    for where, fields in tsv_rows(features):
        with reading(where):
            key, item = key_of(fields[0]), json.loads(_value(fields))
            if detected is not None and key not in detected:
                raise ValueError(f"{labels} has no row for the id {key!r}")
            values = decoded(item["features"], int(item["num_boxes"]), WIDTH + BOX_VALUES, "features")
            # The last two values are (w, h) in some sets and (h, w) in others, so only the corners are kept.
            row = FeatureRow(key, where, values[:, :WIDTH], values[:, WIDTH:-2], detected[key] if detected else [])
        yield row


def _value(fields: list[str]) -> str:
    if len(fields) != 2 or not fields[1].rstrip().endswith(("}", "]")):
        raise ValueError("it is cut short or lacks its id: a row is an id, a tab and JSON")
    return fields[1]
