"""Dataclasses as checked JSON: manifests, model settings and recipes."""

import json
from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from nocrek.common.formats import Format
from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.errors import NocrekError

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


def write_document(target: Location, document: Any, stored_as: Format) -> None:
    values = {"format_version": stored_as.version, **asdict(document)}
    target.write(json.dumps(values, indent=1, ensure_ascii=False).encode() + b"\n")


def read_document(source: Location, kind: type[T], stored_as: Format) -> T:
    """Read a document that this or any earlier release wrote."""
    values = read_json(source)
    version = stored_as.check(values.pop("format_version", None) if isinstance(values, dict) else None, source)
    return build(kind, stored_as.migrate(values, version), source)
