"""A captioned photo as an annotation file describes it, and the spelling of its id and split."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nocrek.common.storage import Location
from nocrek.errors import NocrekError

_SPLIT_NAMES = {
    "restval": "train",
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}


@dataclass
class AnnotatedPhoto:
    id: str
    file: str
    """Relative to the folder of photos. Empty if the annotations give only ids."""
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
    """Report a failed lookup in the block as "`source` is not `layout`"."""
    try:
        yield
    except KeyError as error:
        raise NocrekError(f"{source}: not {layout}: {error} is missing") from error
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise NocrekError(f"{source}: not {layout}: {error}") from error


def photo_id(value: object) -> str:
    """Spell an id as text. 42, 42.0, "42" and BLIP's "coco_42" are one id."""
    text = str(value).strip()
    number = None if text.isdecimal() else re.fullmatch(r"(?:coco_)?([0-9]+)(?:\.0+)?", text)
    return number[1] if number else text


def key_of(text: object) -> str:
    """What "COCO_val2014_000000000042.jpg", "000000000042" and 42 have in common."""
    name = re.sub(r"\.(jpe?g|png)$", "", str(text).strip().rpartition("/")[2], flags=re.IGNORECASE)
    number = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?0*([0-9]+)", name)
    return number[1] if number else name


def split_name(text: str, where: object) -> str:
    """Check a split's name, and spell the usual ones as train, val and test."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,40}", name):
        raise NocrekError(f"{where}: {text!r} can't name a split; use letters, digits, - and _")
    return _SPLIT_NAMES.get(name, name)


def split_of_file(name: str) -> str | None:
    """Return the split that is a word in a file's name, as in captions_val2017.json."""
    found = re.search(r"(?<![a-z])(train|val|valid|validation|test)(?![a-z])", name.lower())
    return split_name(found[1], name) if found else None


def split_of_folder(name: str) -> str | None:
    """Return the split that a folder is named for, as val2017 is. "test_run" is no split."""
    found = re.fullmatch(
        r"(train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?)(?:\d{4}|[-_ ]?(?:images|set))?", name.lower()
    )
    return split_name(found[1], name) if found else None


def split_of_path(folder: str) -> str | None:
    """Return the split that the first such folder of a relative path is named for."""
    return next(filter(None, map(split_of_folder, folder.split("/"))), None)
