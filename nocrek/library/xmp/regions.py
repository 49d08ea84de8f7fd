"""Writes the boxes of named things as regions of the Metadata Working Group. The regions of others stay."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from nocrek.captioning.caption import Detection
from nocrek.library.xmp.document import NAMESPACES, Document, add_element, tag

REGIONS = "mwg-rs:Regions"
_PETS = {"cat", "dog", "kitten", "puppy", "pet", "rabbit", "hamster", "guinea pig", "parrot", "horse"}


def remove_regions(document: Document) -> set[str]:
    """Remove the last run's regions, and return the names of those that the user has deleted or changed."""
    written, found = [json.loads(text) for text in document.values("nocrek:AddedRegions")], set()
    for region in _regions(document):
        if _summary(region) in written:
            found.add(_field(region, "mwg-rs:Name"))
            region.getparent().remove(region)
    if found and not _regions(document):
        document.clear(REGIONS)
    document.clear("nocrek:AddedRegions")
    return {summary[0] for summary in written} - found


def add_regions(
    document: Document, detections: Iterable[Detection], left_out: set[str], size: tuple[int, int], orientation: int
) -> None:
    """Add a region for each detection, unless its name has one or is `left_out`. `size` is of the stored pixels."""
    taken, written = {_field(region, "mwg-rs:Name") for region in _regions(document)}, []
    for detection in detections:
        if detection.name in left_out:
            written.append(json.dumps([detection.name]))
        elif detection.box and detection.name not in taken:
            pet = {"mwg-rs:Type": "Pet"} if detection.kind in _PETS else {}
            region = _struct(add_element(_list(document, size), "rdf:li"), {"mwg-rs:Name": detection.name, **pet})
            area = {f"stArea:{key}": f"{value:.4f}" for key, value in _area(detection.box, orientation).items()}
            _struct(add_element(region, "mwg-rs:Area"), {**area, "stArea:unit": "normalized"})
            written.append(json.dumps(_summary(region)))
    document.set_list("nocrek:AddedRegions", written)


def _area(box: tuple[float, float, float, float], orientation: int) -> dict[str, float]:
    """Turn a box of the upright photo into the centre and the size that it has in the stored pixels."""
    left, top, right, bottom = box
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    if orientation >= 5:
        x, y, width, height = y, x, height, width
    x, y = 1 - x if orientation in (2, 3, 7, 8) else x, 1 - y if orientation in (3, 4, 6, 7) else y
    return {"x": x, "y": y, "w": width, "h": height}


def _regions(document: Document) -> list[Any]:
    path = ".//mwg-rs:RegionList/*/rdf:li"
    return [region for element in document.elements(REGIONS) for region in element.iterfind(path, NAMESPACES)]


def _field(region: Any, name: str) -> str:
    return str(region.xpath(f"string(.//@{name} | .//{name})", namespaces=NAMESPACES)).strip()


def _summary(region: Any) -> list[str]:
    """A region's name and area. Programs that save a sidecar may spell the numbers with other digits."""
    numbers = (region.xpath(f"number(.//@stArea:{key} | .//stArea:{key})", namespaces=NAMESPACES) for key in "xywh")
    return [_field(region, "mwg-rs:Name"), *(f"{number:.4f}" for number in numbers)]


def _list(document: Document, size: tuple[int, int]) -> Any:
    if regions := _regions(document):
        return regions[0].getparent()
    info = _struct(document.new(REGIONS), {})
    if all(size):
        fields = {"stDim:w": str(size[0]), "stDim:h": str(size[1]), "stDim:unit": "pixel"}
        _struct(add_element(info, "mwg-rs:AppliedToDimensions"), fields)
    return add_element(add_element(info, "mwg-rs:RegionList"), "rdf:Bag")


def _struct(element: Any, fields: Mapping[str, str]) -> Any:
    element.set(tag("rdf:parseType"), "Resource")
    for name, text in fields.items():
        add_element(element, name).text = text
    return element
