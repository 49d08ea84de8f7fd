"""Captioned photos from COCO JSON, Karpathy JSON, CSV or JSONL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from nocrek.errors import NocrekError
from nocrek.records import Row, read_json, read_rows
from nocrek.storage import Location
from nocrek.words import split_words, tidy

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
    if not isinstance(document, dict):
        photos = _from_rows(read_rows(source, _COLUMNS, required=("image", "caption")))
    elif "annotations" in document:
        with expecting(source, "COCO caption JSON"):
            photos = _from_coco(document)
    else:
        with expecting(source, "COCO or Karpathy JSON"):
            photos = [_from_karpathy(image) for image in document["images"]]
    if len({photo.id for photo in photos}) < len(photos):
        raise NocrekError(f"{source}: two photos have the same id")
    for photo in photos:
        photo.captions = [caption for caption in photo.captions if split_words(caption)]
    if not any(photo.captions for photo in photos):
        raise NocrekError(f"{source}: holds no captions")
    return photos


def _from_coco(document: dict[str, Any]) -> list[Photo]:
    photos = [Photo(photo_id(image["id"]), str(image.get("file_name", ""))) for image in document.get("images", [])]
    by_id = {photo.id: photo for photo in photos}
    for note in document["annotations"]:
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
