"""Captions photos whose true names are known, to check a store's names."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from PIL import Image

from nocrek.captioning.caption import Caption
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline, all_captions
from nocrek.common.folders import files_in
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.evaluation.names import score_names
from nocrek.knowledge.entry import Entry, folder_key, identity
from nocrek.knowledge.snapshot import Snapshot
from nocrek.language.words import holds, split_words
from nocrek.photos.images import load_image
from nocrek.photos.suffixes import is_photo
from nocrek.recognition.roles import role_of
from nocrek.vision.photo import Photo, first_pass
from nocrek.vocabulary.building import build_segment
from nocrek.vocabulary.embedding import gather_vectors
from nocrek.vocabulary.key_cache import KeyCache
from nocrek.vocabulary.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Case:
    """A photo and its true name."""

    image: str
    truth: Entry | None
    """None for a stranger."""
    load: Callable[[], Image.Image]


@dataclass(frozen=True)
class Batch:
    cases: list[Case]
    photos: list[Photo]
    left_out: frozenset[str] = frozenset()
    """The digests of the examples that are on trial, and so may not teach."""


@dataclass(frozen=True)
class Trial:
    case: Case
    caption: Caption
    said: frozenset[str]

    @property
    def truth(self) -> str | None:
        return self.case.truth.name if self.case.truth else None

    @property
    def is_right(self) -> bool:
        return self.said == {self.truth} - {None}


class Examiner:
    """One version of a store, with the vectors of its entries."""

    def __init__(self, pipeline: Pipeline, snapshot: Snapshot) -> None:
        self._pipeline, self._snapshot, self.entries = pipeline, snapshot, snapshot.entries()
        self._vectors = KeyCache(snapshot.location, pipeline.encoder).vectors(self.entries, snapshot.photos)
        self._vocabulary = self._changed(Vocabulary(snapshot.version), self.entries)

    def _changed(self, base: Vocabulary, entries: Sequence[Entry]) -> Vocabulary:
        if not entries:
            return base
        embedded = gather_vectors(base.version, entries, self._vectors, self._pipeline.encoder)
        segment = build_segment(embedded, self._pipeline.model, self._pipeline.device)
        return base.changed(base.version, [entry.name for entry in entries], segment)

    def example_batches(self) -> Iterator[Batch]:
        """Put each entry's first example on trial, then each one's second, and so on. A lone example is skipped."""
        entries = [entry for entry in self.entries if len(entry.photos) > 1]
        for turn in range(max((len(entry.photos) for entry in entries), default=0)):
            due = [(entry, entry.photos[turn]) for entry in entries if turn < len(entry.photos)]
            cells = gather_vectors(0, [entry for entry, _ in due], self._vectors, self._pipeline.encoder).cells
            regions = self._pipeline.model.settings.extractor.regions
            if due := [(entry, key) for entry, key in due if len(cells.get(key, ())) == regions]:
                cases = [
                    Case(f"example {turn + 1} of {entry.name}", entry, partial(self._photo, entry, key))
                    for entry, key in due
                ]
                photos = [Photo(cells[key], load=case.load) for case, (_, key) in zip(cases, due, strict=True)]
                yield Batch(cases, photos, frozenset(key for _, key in due))

    def _photo(self, entry: Entry, key: str) -> Image.Image:
        return load_image(self._snapshot.photos(entry)[key])

    def trials(self, batches: Sequence[Batch], options: CaptionOptions) -> list[Trial]:
        # Mentions leave out the words of the default vocabulary, which count here if a folder has their name.
        truths = {case.truth for batch in batches for case in batch.cases}
        words = {truth for truth in truths if truth and not role_of(truth).is_users}
        trials = []
        for batch in batches:
            lessened = [
                replace(entry, photos=tuple(key for key in entry.photos if key not in batch.left_out))
                for entry in self.entries
                if batch.left_out.intersection(entry.photos)
            ]
            constraints = self._pipeline.constraints(options, self._changed(self._vocabulary, lessened))
            captions = all_captions(self._pipeline.run(batch.photos, constraints))
            for case, caption in zip(batch.cases, captions, strict=True):
                said = {word.name for word in words if holds(split_words(caption.caption), word.forms)}
                trials.append(Trial(case, caption, frozenset(said | {mention.name for mention in caption.mentions})))
        return trials

    def report(self, trials: Sequence[Trial]) -> dict[str, Any]:
        examples = {entry.name: len(entry.photos) for entry in self.entries if entry.photos}
        scores = score_names([(trial.truth, trial.said) for trial in trials], examples)
        return {"version": self._snapshot.version, **scores}


def check_examples(pipeline: Pipeline, snapshot: Snapshot) -> dict[str, Any]:
    """Report on a store's names by leaving out each example in turn."""
    examiner = Examiner(pipeline, snapshot)
    return examiner.report(examiner.trials(list(examiner.example_batches()), CaptionOptions()))


def cases_in(folder: Location, entries: Collection[Entry], warn: Callable[[str], None]) -> list[Case]:
    """List the photos in the folder's subfolders. A subfolder that matches no entry's name or id holds strangers."""
    if not folder.is_folder():
        raise NocrekError(f"{folder}: no such folder")
    paths = list(filter(is_photo, files_in(folder)))
    if loose := sum("/" not in path for path in paths):
        warn(f"{folder}: {loose} photos are in no subfolder that gives their true name, and are left out")
    paths = [path for path in paths if "/" in path]
    if not paths:
        raise NocrekError(f"{folder}: holds no subfolder of photos; make one for each true name")
    # The later ones win: an exact name comes before a loose match, and that before an id.
    loosely = {folder_key(entry.id): entry for entry in entries if entry.id}
    loosely |= {folder_key(entry.name): entry for entry in entries}
    exactly = {identity(entry.name): entry for entry in entries}
    names = sorted({path.partition("/")[0] for path in paths})
    truths = {name: exactly.get(identity(name)) or loosely.get(folder_key(name)) for name in names}
    if strangers := [name for name in names if not truths[name]]:
        warn(f"these folders match no entry, so they hold strangers: {', '.join(strangers)}")
    files = {str(folder / path): truths[path.partition("/")[0]] for path in paths}
    return [Case(file, truth, partial(load_image, file)) for file, truth in files.items()]


def extracted(cases: Iterable[Case], pipeline: Pipeline, warn: Callable[[str], None]) -> list[Batch]:
    """Open the photos, as one batch or none. A photo that can't be read is left out."""
    photos = {}
    for case in cases:
        try:
            photos[case] = Photo.open(case.load, pipeline.encoder.extractor)
        except NocrekError as error:
            warn(f"{error}; it is left out")
        else:
            first_pass([photos[case]], pipeline.encoder.extractor)  # Now, so that only its regions stay in memory.
    return [Batch(list(photos), list(photos.values()))] if photos else []
