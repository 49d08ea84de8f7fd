"""The layouts of caption files. A new set usually needs only its field names in `FIELDS`."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nocrek.common.delimited import Header
from nocrek.common.markup import without_fence
from nocrek.common.records import read_bytes, read_text
from nocrek.common.rows import Columns, Row, is_json, json_items, numbered, object_rows, parse_rows, table_rows
from nocrek.common.storage import Location
from nocrek.data.captions.label_studio import UPLOAD_PREFIX, is_task, path_in, task_row
from nocrek.data.captions.photo import AnnotatedPhoto, expecting, photo_id, split_name
from nocrek.errors import NocrekError
from nocrek.language.words import tidy
from nocrek.photos.suffixes import SUFFIXES, is_photo

FIELDS = {
    "image": ("file_name", "file", "photo", "image_path", "path", "file_path", "image_name", "image_file", "img"),
    "image_id": ("cocoid", "img_id"),
    "caption": (
        "captions",
        "reference_strs",  # TextCaps
        "caption_str",
        "text",  # Hugging Face's image folders
        "prompt",
        "raw",  # Flickr30k on the Hugging Face Hub
        "comment",  # Flickr30k on Kaggle
        "sentences",
        "sentence",
        "description",
    ),
    "comment_number": (),
    "tags": ("tag", "labels"),
    "split": ("set_name",),
    "domain": (),
    "is_rejected": (),
    "is_precanned": (),
    "was_cancelled": (),
}
"""Each field with its other names, the preferred first. Case, spaces and underscores don't matter."""

_UNUSABLE = ("is_rejected", "is_precanned", "was_cancelled")
"""VizWiz marks spam, and the stock sentence for a photo that can't be made out. Label Studio marks skipped tasks."""
_LISTS = ("annotations", "data", "images")
"""The keys under which a JSON object may hold its rows."""
_HEADERLESS = re.compile(
    rf"\s*\"?[^\t,;|\r\n]+(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})(?:\.\d+)?(?:#\d+)?\"? *([\t,;|])",
    re.IGNORECASE,
)
_COCO_FILE = re.compile(r"COCO_[a-z]+\d{4}_0*(\d+)\.\w+$")


def read_file(source: Location, names_photos: bool = True) -> tuple[list[AnnotatedPhoto], bool]:
    """Return a file's photos, and whether it is a test set that lists them without captions.

    Without `names_photos`, a row may name none, and a .txt file may be a plain list of captions.
    """
    if is_parquet(source):
        return _from_objects(parquet_items(source), source, names_photos)
    text = without_fence(read_text(source), source)
    if not is_json(text, source):
        if not names_photos and source.name.lower().endswith(".txt") and not _is_table(text):
            return [
                AnnotatedPhoto(f"#{number}", "", [tidy(line)]) for number, line in enumerate(text.splitlines(), 1)
            ], False
        return photos_of_rows(_with_images(lambda fields: table_of_captions(text, source, fields)), names_photos), False
    items = json_items(text, source)
    if items and is_task(items[0][1]):
        with expecting(source, "a Label Studio export"):
            items = [(where, task_row(task, ("caption", *FIELDS["caption"]))) for where, task in items]
    document = items[0][1] if len(items) == 1 and isinstance(items[0][1], dict) else {}
    images = document.get("images")
    first = images[0] if isinstance(images, list) and images and isinstance(images[0], dict) else {}
    if "sentences" in first:
        with expecting(source, "Karpathy JSON"):
            return [_from_karpathy(image) for image in document["images"]], False
    lists_only = "file_name" in first and first.keys().isdisjoint(("caption", *FIELDS["caption"]))
    if images is not None and (lists_only or "annotations" in document):
        with expecting(source, "COCO caption JSON"):
            return _from_coco(document), "annotations" not in document
    if not names_photos and all(isinstance(item, str) for _, item in items):
        items = [(where, {"caption": item}) for where, item in items]
    return _from_objects(unwrapped(items, source), source, names_photos)


def _is_table(text: str) -> bool:
    cells = re.split(r"[\t,;|]", text.lstrip().partition("\n")[0].lower())
    return bool(_HEADERLESS.match(text)) or any(cell.strip('" \r') in ("caption", *FIELDS["caption"]) for cell in cells)


def is_parquet(source: Location) -> bool:
    return source.name.lower().endswith(".parquet")


def parquet_items(source: Location) -> list[tuple[str, Any]]:
    """Return a Parquet table's rows as objects, each with its place."""
    with expecting(source, "a Parquet table"):
        return numbered(pq.ParquetFile(pa.BufferReader(read_bytes(source))).read().to_pylist(), source)


def table_of_captions(text: str, source: Location, fields: Columns = FIELDS) -> list[Row]:
    """Parse a table. One that starts with a photo's name, as Flickr8k's token file does, has no header."""
    if found := _HEADERLESS.match(text):
        return table_rows(text, Header(["image", "caption"], found[1], 0), source, fields)
    return parse_rows(text, source, fields, required=("caption",))


def unwrapped(items: list[tuple[str, Any]], source: Location) -> list[tuple[str, Any]]:
    """Return the rows in a JSON object that holds them in a list, or that maps photos to captions."""
    document = items[0][1] if len(items) == 1 else None
    if not (document and isinstance(document, dict)):
        return items
    for key in _LISTS:
        if isinstance(document.get(key), list):
            return numbered(document[key], source)
    if all(is_photo(key) or key.isdecimal() for key in document):
        return [(f"{source}, {key}", {"image_id": key, "caption": value}) for key, value in document.items()]
    return items


def _from_objects(
    items: Sequence[tuple[str, Any]], source: Location, names_photos: bool
) -> tuple[list[AnnotatedPhoto], bool]:
    rows = _with_images(lambda fields: object_rows(items, source, fields, required=()))
    if rows and not any("caption" in row.given for row in rows):
        # A test set has ids and files, and no sentences under some unknown key.
        prose = any(isinstance(value, str) and value.count(" ") > 1 for value in items[0][1].values())
        if rows[0].given >= {"image", "image_id"} and not prose:
            return photos_of_rows(rows), True
        object_rows(items, source, FIELDS, required=("caption",))  # Names the keys.
    return photos_of_rows(rows, names_photos), False


def _with_images(parse: Callable[[Columns], list[Row]]) -> list[Row]:
    """Parse rows. If no known column names the photos, the one other column that holds photos' paths does."""
    rows = parse(FIELDS)
    if not rows or not rows[0].given.isdisjoint(("image", "image_id")):
        return rows
    tried = (parse({**FIELDS, "image": (heading,)}) for heading in rows[0].ignored)
    found = [other for other in tried if is_photo(path_in(str(other[0].values.get("image"))))]
    return found[0] if len(found) == 1 else rows


def file_and_id(row: Row) -> tuple[str, str]:
    """Return the file and the id that a row gives. One of them may be empty."""
    file, key = row.text("image"), photo_id(row.text("image_id"))
    if not file and is_photo(_without_number(key)):
        file, key = key, ""
    if not (file or key):
        names = ", ".join(("image", *FIELDS["image"], "image_id"))
        hint = f"; use {names}, or prepare captions that have no photos with --text-only"
        raise NocrekError(f"{row.where}: the image is missing{'' if 'image' in row.given else hint}")
    file = _without_number(path_in(file)).replace("\\", "/")
    in_name = _COCO_FILE.search(file)  # BLIP's val and test files give the id only here.
    return file, key or (in_name[1] if in_name else "")


def _without_number(file: str) -> str:
    """Flickr's token files number a photo's captions: house.jpg#0."""
    return re.sub(r"(\.\w+)#\d+$", r"\1", file) if "#" in file else file


def photos_of_rows(rows: list[Row], names_photos: bool = True) -> list[AnnotatedPhoto]:
    """Join the rows of each photo."""
    photos: dict[str, AnnotatedPhoto] = {}
    one_id_each = True
    for number, row in enumerate(rows, 1):
        is_nameless = not (names_photos or row.text("image") or row.text("image_id"))
        file, key = ("", f"#{number}") if is_nameless else file_and_id(row)
        split = split_name(row.text("split"), row.where) if row.text("split") else None
        photo = photos.setdefault(file or key, AnnotatedPhoto(key or file, file, domain=_domain(row.values)))
        one_id_each &= key in ("", photo.id)
        if split and photo.split not in (None, split):
            raise NocrekError(f"{row.where}: {file or key} is in both {photo.split} and {split}")
        photo.split = photo.split or split
        captions = _captions(row)
        if len(captions) < 2 or captions != photo.captions:  # TextCaps repeats all of a photo's in each row.
            photo.captions += captions
        if "tags" in row.values:
            photo.tags = list(dict.fromkeys([*photo.tags, *row.items("tags")]))
    found = _without_upload_prefixes(list(photos.values()))
    return found if one_id_each and has_unique_ids(found) else named_by_file(found)


def _without_upload_prefixes(photos: list[AnnotatedPhoto]) -> list[AnnotatedPhoto]:
    """Give uploads their own names back. Two of one name are two photos, and keep the prefix that tells them apart."""
    names = Counter(UPLOAD_PREFIX.sub("", photo.file) for photo in photos)
    for photo in photos:
        if (name := UPLOAD_PREFIX.sub("", photo.file)) != photo.file:
            name = name if names[name] == 1 else posixpath.basename(photo.file)
            photo.id, photo.file = name if photo.id == photo.file else photo.id, name
    return photos


def _captions(row: Row) -> list[str]:
    if _is_unusable(row.values):
        return []
    if "caption" in row.values:
        row = replace(row, values=row.values | {"caption": _without_objects(row.values["caption"])})
    # A row of Flickr30k's results.csv lacks the bar between the caption's number and the caption.
    return [tidy(text) for text in row.texts("caption") or row.text("comment_number").split(maxsplit=1)[1:]]


def _without_objects(value: Any) -> Any:
    """Label Studio wraps several captions in {"text": [...]}, and the Hub's COCO sets wrap each in {"raw": ...}."""
    if isinstance(value, str) and value.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        return value.get("text", value.get("raw", value))
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        parts = [_without_objects(item) if isinstance(item, dict) else item for item in value]
        return [text for part in parts for text in (part if isinstance(part, list) else [part])]
    return value


def has_unique_ids(photos: Sequence[AnnotatedPhoto]) -> bool:
    return len({photo.id for photo in photos}) == len(photos)


def named_by_file(photos: list[AnnotatedPhoto]) -> list[AnnotatedPhoto]:
    """Give photos their files as ids, where their own ids don't tell them apart."""
    for photo in photos:
        photo.id = photo.file or photo.id
    return photos


def _is_unusable(values: dict[str, Any]) -> bool:
    return any(str(values[flag]).lower() in ("true", "1", "yes") for flag in _UNUSABLE if flag in values)


def _domain(image: dict[str, Any]) -> str:
    found = "domain" in image and re.fullmatch(r"(in|near|out)(?:[-_ ]of)?[-_ ]domain", str(image["domain"]).lower())
    return found[1] if found else ""


def _from_coco(document: dict[str, Any]) -> list[AnnotatedPhoto]:
    photos = [
        AnnotatedPhoto(
            photo_id(image["id"]), str(image.get("file_name") or "").strip().replace("\\", "/"), domain=_domain(image)
        )
        for image in document["images"]
    ]
    by_id = {photo.id: photo for photo in photos}
    for note in document.get("annotations", []):
        key = photo_id(note["image_id"])
        if key not in by_id:
            raise ValueError(f"a caption belongs to image {key}, which is not under 'images'")
        if not isinstance(note["caption"], str):
            raise ValueError(f"a caption of image {key} is not text")
        if not _is_unusable(note):
            by_id[key].captions.append(tidy(note["caption"]))
    return photos


def _from_karpathy(image: dict[str, Any]) -> AnnotatedPhoto:
    ids = (image.get("cocoid"), image.get("imgid"), image["filename"])
    return AnnotatedPhoto(
        id=photo_id(next((key for key in ids if key is not None), "")),
        file="/".join(part.strip() for part in (image.get("filepath"), image["filename"]) if part),
        captions=[tidy(sentence.get("raw") or " ".join(sentence["tokens"])) for sentence in image["sentences"]],
        split=split_name(image["split"], image["filename"]),
    )
