"""What the page shows of a library: its photos, the close calls, and groups of like photos that have no name yet."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from nocrek.errors import NocrekError, NotFound
from nocrek.knowledge.verdicts import PHOTO_DIGITS
from nocrek.language.word_lists import KINDS_WITH_NAMES, PEOPLE
from nocrek.library.index import SCALE
from nocrek.library.journal import addresses
from nocrek.library.search import Library
from nocrek.library.table import Row, work_folder
from nocrek.photos.files import PhotoFile, photo_file
from nocrek.photos.limits import MAX_BYTES
from nocrek.recognition.config import CONFIG
from nocrek.recognition.whitening import shipped_whitening
from nocrek.vision.spec import ExtractorSpec

MOST_IN_GROUP = 24
"""Of a larger group, only so many photos are offered."""
_FEWEST = 3
_MOST_SPREAD = 1000  # Only so many close calls are compared with each other.
_ALIKE = 0.65  # The mean cosine within a group, after whitening.
_MOST_OF_A_KIND = 3000  # Clustering takes the square of this.
_PEOPLE = {*PEOPLE, "baby"}
_KINDS = set(KINDS_WITH_NAMES) - _PEOPLE

Verdicts = Mapping[str, Mapping[str, str]]
"""By the name of each entry that the user has taught: the answer about each photo, by the start of its SHA-256."""


def _subject(keywords: Sequence[str]) -> str:
    """Guess the kind of thing that a photo is of. People are left to face recognition."""
    others = keywords if _PEOPLE.isdisjoint(keywords) else []
    return next(iter([*(word for word in keywords if word in _KINDS), *others]), "")


def _doubt(call: Row) -> float:
    """1 at the bar, and less the further a confidence is from it."""
    return max(0.01, 1 - abs(float(call["confidence"]) / CONFIG.min_confidence - 1))


def _spread(doubts: np.ndarray, cosines: np.ndarray) -> list[int]:
    """Order questions by their doubt, less the share that an earlier question about a like photo will settle."""
    order, settled = list[int](), np.zeros(len(doubts))
    for _ in doubts:
        order.append(best := int((doubts * (1 - settled)).argmax()))
        settled = np.maximum(settled, cosines[best] ** 2)
        settled[best] = np.inf
    return order


class Review(Library):
    """A photo goes by its SHA-256, which stays the same when a later run moves its row."""

    def warm_up(self) -> None:
        """Do beforehand what the first screen and the first search would wait for."""
        _ = self._addresses, self.photos("", [], 0, 1, {})
        with suppress(NocrekError):  # The search that needs what is missing names it.
            self.find("a photo")

    def _shown(self, rows: Sequence[int] | np.ndarray, verdicts: Verdicts) -> list[Row]:
        columns = self._table.select(["sha256", "path", "caption", "detections"])
        shown = columns.take(pa.array(rows, pa.int64())).to_pylist()
        for row in shown:
            photo = row["sha256"][:PHOTO_DIGITS]
            row["verdicts"] = {name: answers[photo] for name, answers in verdicts.items() if photo in answers}
        return shown

    def photos(self, text: str, names: Sequence[str], offset: int, limit: int, verdicts: Verdicts) -> dict[str, Any]:
        """Return a page of the photos that have all `names`, ranked by `text` if there is one."""
        rows, _ = self._ranked(text, names, None)
        rows = rows[self._is_read[rows]]
        return {"total": len(rows), "photos": self._shown(rows[offset : offset + limit], verdicts), "names": self.names}

    def _listed(self, *columns: str) -> pa.Table:
        """Return the name, confidence, box and row of each item in some columns of lists."""
        parts = []
        for lists in (self._table[column].combine_chunks() for column in columns):
            fields = {key: lists.flatten().field(key) for key in ("name", "confidence", "box")}
            parts.append(pa.table(fields | {"row": pc.list_parent_indices(lists)}))
        return pa.concat_tables(parts)

    @cached_property
    def names(self) -> dict[str, int]:
        """The number of photos that have each name."""
        counts = self._listed("mentions", "detections").group_by("name").aggregate([("row", "count_distinct")])
        return {row["name"]: row["row_count_distinct"] for row in counts.sort_by("name").to_pylist()}

    def _points(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' whitened vectors, or zeros where there is none. Only the default encoder has a whitening."""
        with suppress(NocrekError):  # The index is lost.
            if self._index.extractor.space == ExtractorSpec().space and len(self._index.vectors):
                places = self._places[rows]
                points = shipped_whitening()(torch.from_numpy(self._index.vectors[places] / SCALE)).numpy()
                return points * (places >= 0)[:, None]
        return np.zeros((len(rows), 0), np.float32)

    @cached_property
    def _queue(self) -> list[Row]:
        """The likeliest thing for each picture and name, those whose answer would teach the most first."""
        items, likeliest = self._listed("detections", "candidates"), dict[tuple[str, str], Row]()
        items = items.append_column("sha256", self._table["sha256"].take(items["row"]))
        for item in items.sort_by([("confidence", "descending")]).to_pylist():
            likeliest.setdefault((item["sha256"], item["name"]), item)
        calls = [item for item in likeliest.values() if item["confidence"] < CONFIG.sure_confidence]
        calls.sort(key=_doubt, reverse=True)
        if first := calls[:_MOST_SPREAD]:
            points, names = self._points(np.array([call["row"] for call in first])), [call["name"] for call in first]
            cosines = (points @ points.T).clip(0) * np.equal.outer(names, names)
            calls[:_MOST_SPREAD] = [first[place] for place in _spread(np.array(list(map(_doubt, first))), cosines)]
        return calls

    def close_calls(self, limit: int, verdicts: Verdicts) -> dict[str, Any]:
        """Return the first close calls that have no verdict yet."""
        calls = [call for call in self._queue if call["name"] in verdicts]
        calls = [call for call in calls if call["sha256"][:PHOTO_DIGITS] not in verdicts[call["name"]]]
        shown = self._shown([item["row"] for item in calls[:limit]], verdicts)
        return {"total": len(calls), "calls": [item | {"photo": row} for item, row in zip(calls, shown, strict=False)]}

    @cached_property
    def _clusters(self) -> list[tuple[str, np.ndarray]]:
        """The kind and rows of each group, pets and belongings first."""
        from scipy.cluster.hierarchy import fclusterdata

        if self._index.extractor.space != ExtractorSpec().space:
            return []
        by_kind = defaultdict[str, dict[int, int]](dict)  # One row for each place in the index.
        keywords, names = self._table["keywords"].to_pylist(), pc.list_value_length(self._table["detections"])
        for row in np.flatnonzero((self._places >= 0) & (names.to_numpy() == 0)):
            if kind := _subject(keywords[row]):
                by_kind[kind].setdefault(self._places[row], int(row))
        clusters = []
        for kind, found in by_kind.items():
            if len(rows := np.array(list(found.values())[-_MOST_OF_A_KIND:])) >= _FEWEST:
                labels = fclusterdata(self._points(rows), 1 - _ALIKE, "distance", "cosine", method="average")
                clusters += [(kind, rows[labels == label]) for label in np.flatnonzero(np.bincount(labels) >= _FEWEST)]
        return sorted(clusters, key=lambda cluster: (cluster[0] not in _KINDS, -len(cluster[1])))

    def groups(self, limit: int, verdicts: Verdicts) -> list[dict[str, Any]]:
        """Return groups of like photos of a pet or a thing. One is done once any of its photos is confirmed."""
        groups: list[dict[str, Any]] = []
        for kind, rows in self._clusters:
            photos = self._shown(rows[:MOST_IN_GROUP], verdicts) if len(groups) < limit else []
            if photos and not any("yes" in photo["verdicts"].values() for photo in photos):
                groups.append({"kind": kind, "photos": photos})
        return groups

    @cached_property
    def _addresses(self) -> dict[str, str]:
        return addresses(work_folder(self._source))

    def read(self, sha256: str) -> tuple[PhotoFile, bytes]:
        """Return a row's file and its bytes. No other content is given out, wherever the row's path leads."""
        if not (paths := self._table["path"].filter(pc.equal(self._table["sha256"], sha256)).to_pylist()):
            raise NotFound("the library has no such photo")
        # A table that was moved along with its photos finds them beside itself.
        for place in (at for path in paths for at in (self._addresses.get(path, path), self._source.parent / path)):
            with suppress(NocrekError):
                file = photo_file(place)
                if hashlib.sha256(data := file.location.read(MAX_BYTES)).hexdigest() == sha256:
                    return file, data
        raise NotFound(f"{paths[0]} is gone, or has changed since it was captioned")
