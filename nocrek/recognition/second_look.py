"""Proposes boxes in a photo and describes their crops. Examples go the same way, so their background isn't learned."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from nocrek.knowledge.entry import digest
from nocrek.language.word_lists import MASS_NOUNS
from nocrek.recognition.appearance import Individual
from nocrek.recognition.views import ExampleViews, View, blur_of, colour_histogram, small_picture
from nocrek.vision.extractors import Extractor
from nocrek.vision.networks import CROP_SIDE, DETECTOR_SIDE, Networks, Objects, squashed
from nocrek.vision.photo import Box, Photo
from nocrek.vision.regions import overlaps

VERSION = "look-2"
"""In the keys of all that is cached from here. Raise it with any change to the results."""
# An example's boxes. Of two that fit the kind alike, the larger is more often the photo's subject.
_MOST_EXAMPLE_BOXES, _EXAMPLE_MARGIN, _SIZE_WEIGHT = 3, 1.5, 0.75
# A photo's boxes. Their score is the detector's logit for the kind, plus a weight for looking like the examples.
_MOST_BOXES, _MARGIN, _LEAST_SCORE, _LIKENESS_WEIGHT = 48, 3.5, 4.0, 15.0
_SAME_BOX = 0.5  # IoU

_shared_networks = cache(Networks)  # They take a gigabyte, so a process's pipelines share them.


def _distinct(boxes: Tensor, scores: Tensor, most: int) -> list[int]:
    """Suppress the boxes that overlap a better one. Returns the places of the rest with a finite score, best first."""
    kept: list[int] = []
    scores = scores.clone()
    while len(kept) < most and scores.max().isfinite():
        kept.append(best := int(scores.argmax()))
        scores[overlaps(boxes[best, None], boxes)[0] >= _SAME_BOX] = scores[best] = -torch.inf
    return kept


def as_box(corners: Tensor) -> Box:
    left, top, right, bottom = corners.tolist()
    return left, top, right, bottom


def _kept(photo: Photo, key: str, compute: Callable[[], Tensor]) -> Tensor:
    if (key := f"{VERSION}/{key}") not in photo.looks:
        photo.looks[key] = compute()
    return photo.looks[key]


class SecondLook:
    """What it computes of a photo stays in `photo.looks`, so the same question needs no pixels again."""

    def __init__(self, extractor: Extractor, device: torch.device, precision: str) -> None:
        self._extractor = extractor
        self._networks = _shared_networks(device, device.type == "cpu" and precision in ("auto", "int8"))

    def _objects(self, photo: Photo) -> Objects:
        return self._networks.objects(squashed(photo.crop(), DETECTOR_SIDE))

    def view(self, photo: Photo, box: Box, with_dino: bool = True) -> View:
        def part(name: str, describe: Callable[..., Tensor]) -> Tensor:
            return _kept(photo, f"{box}/{name}", lambda: describe(photo.crop(box)))

        return View(
            part("siglip", lambda crop: self._extractor.scenes([crop]).regions[0].float().mean(0).half()),
            part("dino", lambda crop: self._networks.token(squashed(crop, CROP_SIDE))) if with_dino else torch.empty(0),
            part("colours", colour_histogram),
            part("picture", small_picture),
            part("blur", blur_of),
        )

    def example(self, photo: Photo, kind: str) -> ExampleViews:
        """Describe the boxes of an example photo that may hold a thing of this kind."""
        # Asked for "juice", the detector finds the picture of a glass on the carton.
        query = self._networks.query(f"{kind} package" if kind.lower().rpartition(" ")[2] in MASS_NOUNS else kind)
        objects = self._objects(photo)
        areas = (objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(1).clamp(min=1e-4)
        scores = objects.logits(query[None])[:, 0] + _SIZE_WEIGHT * areas.log()
        scores -= scores.max()
        places = _distinct(
            objects.boxes, scores.masked_fill(scores < -_EXAMPLE_MARGIN, -torch.inf), _MOST_EXAMPLE_BOXES
        )
        views = tuple(self.view(photo, as_box(objects.boxes[place])) for place in places)
        return ExampleViews(views, scores[places], objects.embeddings[places], query)

    def proposals(self, photo: Photo, sought: Sequence[Individual]) -> list[Box]:
        """List the boxes that may hold any of these things, the most promising first."""
        queries, embeddings, colours = map(torch.stack, zip(*(thing.hints for thing in sought), strict=True))

        def propose() -> Tensor:
            objects = self._objects(photo)
            scores = objects.logits(queries) + _LIKENESS_WEIGHT * objects.embeddings @ embeddings.T  # (objects, sought)
            best = scores.amax(0)
            # Half of each thing's best score is taken off, since some kinds score higher than others in any photo.
            scores = (scores - best / 2).masked_fill(scores < (best - _MARGIN).clamp(min=_LEAST_SCORE), -torch.inf)
            if not (places := _distinct(objects.boxes, scores.amax(1), _MOST_BOXES)):
                return torch.empty(0, 4)
            # On a shelf, all boxes score alike. Their colours are a cheap hint.
            seen = torch.stack([colour_histogram(photo.crop(as_box(objects.boxes[place]))) for place in places])
            promise = (scores[places] + _LIKENESS_WEIGHT * seen.float() @ colours.T).amax(1)
            return objects.boxes[places][promise.argsort(descending=True, stable=True)]

        return list(map(as_box, _kept(photo, digest(torch.cat([queries, embeddings]).numpy().tobytes()), propose)))
