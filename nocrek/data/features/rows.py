"""One photo's imported features, checked."""

import base64
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason

WIDTH = 2048
_MAX_LINE = 64 << 20
_SURE = 0.3


@dataclass(frozen=True)
class FeatureRow:
    id: str
    where: str
    features: np.ndarray
    """(boxes, 2048)"""
    corners: np.ndarray
    """(boxes, 4) as fractions of the photo."""
    detected: list[str]

    def __post_init__(self) -> None:
        if not self.id:
            raise ValueError("the id is missing")
        if not (np.abs(self.features) <= np.finfo(np.float16).max).all() or not np.isfinite(self.corners).all():
            raise ValueError("it holds a value that is not finite, or too large for fp16")


def surest_first(labels: Iterable[tuple[str, float]]) -> list[str]:
    return [name for name, confidence in sorted(labels, key=lambda pair: -pair[1]) if confidence >= _SURE]


def shaped(values: np.ndarray, boxes: int, width: int, what: str) -> np.ndarray:
    if boxes < 1:
        raise ValueError("it has no boxes")
    if values.size != boxes * width:
        found = "are cut short" if values.size % boxes else f"are {values.size // boxes} wide"
        raise ValueError(f"the {what} {found}: {boxes} boxes need {width} values each, and there are {values.size}")
    return values.reshape(boxes, width)


def decoded(text: str, boxes: int, width: int, what: str, dtype: type = np.float32) -> np.ndarray:
    try:
        values: np.ndarray = np.frombuffer(base64.b64decode(text, validate=True), dtype)
    except ValueError as error:
        raise ValueError(f"the {what} are cut short or not base64") from error
    return shaped(values, boxes, width, what)


def as_fractions(pixels: np.ndarray, width: float, height: float) -> np.ndarray:
    if not (width > 0 and height > 0):
        raise ValueError(f"the photo's size is {width} × {height}")
    return pixels / np.array([width, height, width, height], np.float32)


@contextmanager
def reading(where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise NocrekError(f"{where}: {error} is missing") from error
    except (ValueError, TypeError, IndexError, AttributeError, OSError, RecursionError) as error:
        raise NocrekError(f"{where}: {reason(error)}") from error


def tsv_rows(source: Location) -> Iterator[tuple[str, list[str]]]:
    """Each row's place and fields. The csv module would refuse fields of a megabyte."""
    with source.naming_errors(), source.filesystem.open_input_file(source.path) as file:
        lines = io.BufferedReader(file, 1 << 20)
        for number, line in enumerate(iter(lambda: lines.readline(_MAX_LINE), b""), 1):
            if line.strip():
                yield f"{source}, row {number}", line.decode("utf-8-sig", "replace").rstrip("\r\n").split("\t")
