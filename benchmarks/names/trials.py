"""Teaches things through a real store, beside the default vocabulary, and captions pictures of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.names.things import Picture, Thing
from nocrek import Caption, KnowledgeStore
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline, all_captions
from nocrek.vision.photo import Photo


@dataclass(frozen=True)
class Trial:
    picture: Picture
    caption: Caption

    @property
    def said(self) -> set[str]:
        return {mention.name for mention in self.caption.mentions}

    @property
    def is_named(self) -> bool:
        return all(thing.name in self.said for thing in self.picture.shown)

    def is_right(self, name: str) -> bool:
        return any(thing.name == name for thing in self.picture.shown)


class Trials:
    def __init__(self, model: str | None, store: Path, min_confidence: float | None, most_photos: int | None) -> None:
        self.store = KnowledgeStore(store) if store.exists() else KnowledgeStore.create(store)
        self.pipeline, self.options = Pipeline.open(model, store, "cpu"), CaptionOptions(min_confidence=min_confidence)
        self.most_photos = most_photos
        self.done: list[Trial] = []
        self._photos: dict[Picture, Photo] = {}

    def teach(self, things: Sequence[Thing]) -> None:
        """Leave the default vocabulary and these things in the store."""
        if earlier := [entry.name for entry in self.store.entries() if entry.name != entry.name.lower()]:
            self.store.remove(*earlier)
        for thing in things:
            self.store.add(thing.name, photos=thing.examples, kind=thing.kind, definition=thing.definition)

    def caption(self, pictures: Sequence[Picture]) -> list[Trial]:
        for picture in set(pictures) - self._photos.keys():
            self._photos[picture] = Photo.open(picture.load, self.pipeline.encoder.extractor)
        constraints = self.pipeline.constraints(self.options, self.pipeline.vocabulary())
        captions = all_captions(self.pipeline.run([self._photos[picture] for picture in pictures], constraints))
        self.done += (trials := list(map(Trial, pictures, captions)))
        return trials

    def photos_of(self, things: Iterable[Thing]) -> list[Trial]:
        return self.caption(
            [Picture((file,), (thing,)) for thing in things for file in thing.photos[: self.most_photos]]
        )

    def in_groups(self, groups: Iterable[Sequence[Thing]], shown: Sequence[Thing]) -> tuple[list[Trial], list[Trial]]:
        """Teach each group in turn. Returns the trials of the `shown` things that were taught, and of the others."""
        taught, strangers = list[Trial](), list[Trial]()
        for group in groups:
            self.teach(group)
            for trial in self.photos_of(shown):
                (taught if trial.picture.shown[0] in group else strangers).append(trial)
        return taught, strangers


def report(label: str, flags: Iterable[bool]) -> None:
    """Print a row of the table at once, since a whole run takes long."""
    counted = list(flags)
    print(f"| {label} | {100 * fmean(counted or [0]):.1f} | {len(counted)} |", flush=True)
