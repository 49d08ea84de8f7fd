"""Captioned photos from COCO JSON, Karpathy JSON, CSV or JSONL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from nocrek.common.records import Row, read_json, read_rows
from nocrek.common.storage import Location
from nocrek.common.words import split_words, tidy
from nocrek.errors import NocrekError

_COLUMNS = {
    "image": ("file", "file name", "photo", "path", "image path", "image name"),
    "caption": ("captions", "text"),
    "tags": ("tag", "labels"),
    "split": (),
}
_SPLIT_NAMES = {"restval": "train", "training": "train", "valid": "val", "validation": "val", "dev": "val"}


@dataclass
class Photo:
    id: str
    file: str
    captions: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    """The class of each annotated object."""
    boxes: list[list[float]] = field(default_factory=list)
    """Empty, or for each tag x1, y1, x2, y2 as fractions of the photo."""
    split: str | None = None
    domain: str = ""
    """nocaps' "in", "near" or "out"."""


@contextmanager
def expecting(source: Location, layout: str) -> Iterator[None]:
    """Turn the lookups that fail in a file of another layout into a message."""
    try:
        yield
    except KeyError as error:
        raise NocrekError(f"{source}: not {layout}: {error} is missing") from error
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise NocrekError(f"{source}: not {layout}: {error}") from error


def photo_id(value: object) -> str:
    """42, 42.0 and "42" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def split_name(text: str, where: object) -> str:
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,40}", name):
        raise NocrekError(f"{where}: {text!r} can't name a split; use letters, digits, - and _")
    return _SPLIT_NAMES.get(name, name)


def find_captions(source: Location) -> Location:
    """The file itself, or a folder's only file of captions."""
    if not source.is_folder():
        return source
    names = [name for name in source.children() if re.fullmatch(r"[^.~].*\.(csv|tsv|jsonl|json)", name.lower())]
    if len(names) != 1:
        raise NocrekError(f"{source}: holds {len(names)} CSV or JSON files; name the one with the captions")
    return source / names[0]


def read_photos(source: Location) -> list[Photo]:
    """The format is told from the content. Photos without a caption are kept."""
    document = read_json(source) if source.name.lower().endswith(".json") else None
    if isinstance(document, list) and document and _is_note(document[0]):
        document = {"annotations": document}  # Oscar's flat list.
    if not isinstance(document, dict):
        photos = _from_rows(read_rows(source, _COLUMNS, required=("image", "caption")))
    elif "annotations" in document or _lists_photos_only(document):
        with expecting(source, "COCO caption JSON"):
            photos = _from_coco(document)
    else:
        with expecting(source, "COCO or Karpathy JSON"):
            photos = [_from_karpathy(image) for image in document["images"]]
    if len({photo.id for photo in photos}) < len(photos):
        raise NocrekError(f"{source}: two photos have the same id")
    for photo in photos:
        photo.captions = [caption for caption in photo.captions if split_words(caption)]
    if not (any(photo.captions for photo in photos) or _lists_photos_only(document)):
        raise NocrekError(f"{source}: holds no captions")
    return photos


def captioned(photos: list[Photo]) -> list[Photo]:
    """Those with a caption, or all of a test set that has none."""
    return [photo for photo in photos if photo.captions] or photos


def _is_note(item: Any) -> bool:
    return isinstance(item, dict) and "image_id" in item and item.keys() <= {"image_id", "id", "caption"}


def _lists_photos_only(document: Any) -> bool:
    """As nocaps' image_info files do."""
    images = document.get("images") if isinstance(document, dict) and "annotations" not in document else None
    return bool(isinstance(images, list) and images and isinstance(images[0], dict) and "file_name" in images[0])


def _domain(image: dict[str, Any]) -> str:
    found = re.fullmatch(r"(in|near|out)(?:[-_ ]of)?[-_ ]domain", str(image.get("domain")).lower())
    return found[1] if found else ""


def _from_coco(document: dict[str, Any]) -> list[Photo]:
    photos = [
        Photo(photo_id(image["id"]), str(image.get("file_name", "")), domain=_domain(image))
        for image in document.get("images", [])
    ]
    by_id = {photo.id: photo for photo in photos}
    for note in document.get("annotations", []):
        key = photo_id(note["image_id"])
        if key not in by_id:
            if "images" in document:
                raise ValueError(f"a caption belongs to image {key}, which is not under 'images'")
            photos.append(by_id.setdefault(key, Photo(key, "")))
        if not isinstance(note["caption"], str):
            raise ValueError(f"a caption of image {key} is not text")
        by_id[key].captions.append(tidy(note["caption"]))
    return photos


def _from_karpathy(image: dict[str, Any]) -> Photo:
    return Photo(
        id=photo_id(image.get("cocoid", image.get("imgid", image["filename"]))),
        file="/".join(part for part in (image.get("filepath"), image["filename"]) if part),
        captions=[tidy(sentence.get("raw") or " ".join(sentence["tokens"])) for sentence in image["sentences"]],
        split=split_name(image["split"], image["filename"]),
    )


def _from_rows(rows: list[Row]) -> list[Photo]:
    photos: dict[str, Photo] = {}
    for row in rows:
        file = row.text("image").replace("\\", "/")
        if not file:
            raise NocrekError(f"{row.where}: the image is missing")
        split = split_name(row.text("split"), row.where) if row.text("split") else None
        photo = photos.setdefault(file, Photo(file, file, split=split))
        if split and photo.split not in (None, split):
            raise NocrekError(f"{row.where}: {file} is in both {photo.split} and {split}")
        photo.split = photo.split or split
        photo.captions += map(tidy, row.texts("caption"))
        photo.tags = list(dict.fromkeys([*photo.tags, *row.items("tags")]))
    return list(photos.values())


def keep_listed(photos: list[Photo], source: Location, key: str | None) -> list[Photo]:
    """The photos whose ids a JSON file lists: as a list, as an object's keys, or as either under `key`."""
    listed = read_json(source)
    with expecting(source, "a JSON list of ids"):
        ids = {photo_id(item) for item in (listed[key] if key else listed)}
    if absent := sorted(ids - {photo.id for photo in photos}):
        hint = "" if key or absent[0].isdecimal() else "; choose one of its lists with --id-list"
        raise NocrekError(f"{source}: {len(absent)} of its ids have no captions here, such as {absent[0]!r}{hint}")
    return [photo for photo in photos if photo.id in ids]


def attach_boxes(photos: list[Photo], source: Location) -> None:
    """Add the objects of a COCO instances file."""
    document = read_json(source)
    by_id = {photo.id: photo for photo in photos}
    with expecting(source, "COCO instances JSON"):
        names = {category["id"]: tidy(category["name"]) for category in document["categories"]}
        sizes = {photo_id(image["id"]): (image["width"], image["height"]) for image in document["images"]}
        if by_id.keys().isdisjoint(sizes):
            raise NocrekError(f"{source}: none of its image ids is among the captioned photos")
        for note in document["annotations"]:
            if photo := by_id.get(photo_id(note["image_id"])):
                x, y, w, h = note["bbox"]
                width, height = sizes[photo.id]
                photo.tags.append(names[note["category_id"]])
                photo.boxes.append([x / width, y / height, (x + w) / width, (y + h) / height])
