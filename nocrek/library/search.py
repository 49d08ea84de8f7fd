"""Finds photos in a captioned library: by words, by the user's names, and by likeness to a photo."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from nocrek.common.hub import file_of
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.language.words import tidy
from nocrek.library.index import Index
from nocrek.library.table import read_table, work_folder
from nocrek.vision.int8 import Int8Tower
from nocrek.vision.spec import ExtractorSpec

if TYPE_CHECKING:
    from nocrek.photos.images import ImageSource
    from nocrek.vision.extractors import Extractor
    from nocrek.vocabulary.scorers.protocol import TextEncoder

DEFAULT_LIMIT = 20
MAX_QUERY_LENGTH = 1000
_TOKENS = 64


@dataclass(frozen=True)
class Found:
    """A photo that a search has found."""

    path: str
    """As in the table."""
    score: float
    """Higher is better. It compares only with the scores of the same search."""
    caption: str | None
    names: tuple[str, ...]
    """The user's names that were said or found in it."""


class Library:
    """A table that `nocrek caption --output` wrote, opened for searching. It does not follow later runs.

    The first search by words or by a photo loads the encoder. Several threads may search at once.
    """

    def __init__(self, table: str | os.PathLike[str]) -> None:
        self._source, self._encoding = Location.parse(table), threading.Lock()
        self._table = read_table(self._source).combine_chunks()  # Or each `take` would join them again.

    def __len__(self) -> int:
        return len(self._table)

    def find(
        self,
        text: str | None = None,
        *,
        names: str | Iterable[str] = (),
        like: "ImageSource | None" = None,
        limit: int | None = None,
    ) -> list[Found]:
        """Return photos, the best first.

        Only photos that have all `names` count. They are ranked by how well they fit `text` and resemble the photo
        `like`, or without those by the names' confidence. `limit` defaults to 20, and for names alone to all.
        """
        names, text = [names] if isinstance(names, str) else list(names), tidy(text or "")
        if not (text or names or like is not None):
            raise NocrekError("give words, a name or a photo to search for")
        if limit is not None and limit < 1:
            raise NocrekError(f"the limit must be at least 1, not {limit}")
        rows, scores = self._ranked(text, names, like)
        rows = rows[: limit or (DEFAULT_LIMIT if text or like is not None else None)]
        found = self._table.select(["path", "caption", "mentions", "detections"]).take(rows).to_pylist()
        return [
            Found(row["path"], round(score, 4), row["caption"], tuple(dict.fromkeys(_names(row))))
            for row, score in zip(found, scores[rows].tolist(), strict=True)
        ]

    def _ranked(self, text: str, names: Iterable[str], like: "ImageSource | None") -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that a search finds, the best first, and the scores of all rows."""
        if len(text) > MAX_QUERY_LENGTH:
            raise NocrekError(f"a search can have at most {MAX_QUERY_LENGTH} characters, not {len(text)}")
        scores = np.min([np.ones(len(self)), *map(self._confidences, names)], axis=0)
        if text or like is not None:
            scores = np.where(np.isnan(scores), np.nan, self._similarities(text, like))
        rows = np.flatnonzero(~np.isnan(scores))
        return rows[np.argsort(-scores[rows], kind="stable")], scores

    def _confidences(self, name: str) -> np.ndarray:
        """Each row's confidence in a name, or NaN where it doesn't have the name."""
        scores, wanted = np.full(len(self), np.nan), tidy(name).casefold()
        for column in (self._table[key].combine_chunks() for key in ("mentions", "detections")):
            items = column.flatten()
            spellings = [known for known in items.field("name").unique().to_pylist() if known.casefold() == wanted]
            chosen = pc.is_in(items.field("name"), pa.array(spellings, pa.string()))
            rows = pc.list_parent_indices(column).filter(chosen).to_numpy()
            np.fmax.at(scores, rows, items.field("confidence").filter(chosen).to_numpy())
        return scores

    @cached_property
    def _index(self) -> Index:
        try:
            return Index.read(work_folder(self._source))
        except NocrekError as error:
            raise NocrekError(f"{error}; run the table's `nocrek caption` command again to make it") from error

    @cached_property
    def _places(self) -> np.ndarray:
        """Where each row's vector is in the index, or -1."""
        digests = pc.utf8_slice_codeunits(self._index.contents, 0, 64)
        return pc.index_in(self._table["sha256"], digests, skip_nulls=True).fill_null(-1).to_numpy()

    @cached_property
    def _is_read(self) -> np.ndarray:
        return np.asarray(pc.and_(self._table["sha256"].is_valid(), self._table["error"].is_null()))

    def count_unindexed(self) -> int:
        """Count the rows that only a search for names can find, since their features are lost."""
        return int(np.sum(self._is_read & (self._places < 0)))

    @cached_property
    def _extractor(self) -> "Extractor":
        from nocrek.common.hardware import pick_device
        from nocrek.vision.extractors import open_extractor
        from nocrek.vision.precision import asked_precision

        return open_extractor(self._index.extractor, pick_device("cpu"), asked_precision("auto"))

    def _text_vector(self, text: str) -> np.ndarray:
        if self._index.extractor.checkpoint == ExtractorSpec.checkpoint:
            return _default_text_encoder()(text)
        if not self._extractor.reads_text:
            raise NocrekError(f"{self._source}: its features come from {self._index.extractor}, which reads no words")
        return cast("TextEncoder", self._extractor).texts([text])[0].float().numpy()

    def _photo_vector(self, photo: "ImageSource") -> np.ndarray:
        from nocrek.library.features import index_vector
        from nocrek.photos.images import load_image

        return index_vector(self._extractor.scenes([load_image(photo)]).regions[0], self._index.extractor)

    def _similarities(self, text: str, like: "ImageSource | None") -> np.ndarray:
        """Each row's cosine with the query. For two queries, the mean of their standard scores."""
        with self._encoding:
            index, places = self._index, self._places
            queries = ([self._text_vector(text)] if text else []) + ([] if like is None else [self._photo_vector(like)])
        if not len(index.vectors):
            return np.full(len(self), np.nan)
        scores = index.cosines(np.stack(queries))
        if len(queries) > 1:  # A photo's cosines with other photos are much larger than those with words.
            scores = (scores - scores.mean(0)) / np.maximum(scores.std(0), 1e-6)
        return np.where(places < 0, np.nan, scores.mean(1)[places])


@cache
def _default_text_encoder() -> Callable[[str], np.ndarray]:
    """The default SigLIP's text tower without transformers, which would take most of a search to import."""
    tokenizer, tower = Tokenizer.from_file(str(file_of(ExtractorSpec.checkpoint, "tokenizer.json"))), Int8Tower(None)
    tokenizer.enable_truncation(_TOKENS)
    tokenizer.enable_padding(length=_TOKENS, pad_id=tokenizer.token_to_id("</s>"))
    return lambda text: tower.embed(np.array([tokenizer.encode(text).ids]))[0]


def _names(row: dict) -> list[str]:
    return [item["name"] for item in (*row["mentions"], *row["detections"])]
