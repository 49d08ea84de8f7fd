"""Dataclasses as checked JSON: manifests, model settings and recipes."""

import json
from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from nocrek.errors import NocrekError
from nocrek.records import read_json
from nocrek.storage import Location

T = TypeVar("T")


def build(kind: type[T], values: Any, where: object) -> T:
    """An instance of a dataclass from nested plain values."""
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ")
        got = "" if isinstance(first["input"], dict) else f" (got {first['input']!r:.60})"
        raise NocrekError(f"{where}: {key}{': ' if key else ''}{cause}{got}") from error


def write_document(target: Location, document: Any, format_version: int) -> None:
    values = {"format_version": format_version, **asdict(document)}
    target.write(json.dumps(values, indent=1, ensure_ascii=False).encode() + b"\n")


def read_document(source: Location, kind: type[T], format_version: int) -> T:
    values = read_json(source)
    check_version(values.pop("format_version", None) if isinstance(values, dict) else None, format_version, source)
    return build(kind, values, source)


def check_version(found: object, known: int, where: object) -> None:
    if found is None:
        raise NocrekError(f"{where}: not written by nocrek (it has no format version)")
    if str(found) != str(known):
        raise NocrekError(f"{where}: has format version {found}, and this release reads {known}; upgrade nocrek")
