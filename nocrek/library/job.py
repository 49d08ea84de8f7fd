"""One run over a library: find what is left to do, caption it batch by batch, then write the table."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib.metadata import version
from itertools import count

from tqdm import tqdm

from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.lock import run_lock
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import digest, fingerprint
from nocrek.library.distributed import WorkerSetup, caption_on_cluster
from nocrek.library.features import Features, features_folder
from nocrek.library.index import INDEX, Damaged, Index
from nocrek.library.journal import Journal
from nocrek.library.listing import LibraryListing, size_of
from nocrek.library.record import Basis, Record, as_text
from nocrek.library.rows import Rows, name_changes
from nocrek.library.sidecars import Sidecars
from nocrek.library.table import existing_table, work_folder, write_table
from nocrek.library.worker import Done, Task, Worker
from nocrek.photos.files import PhotoFile
from nocrek.vision.precision import asked_precision

BATCH = 32
"""Photos that are saved together. A run that is killed loses at most so many for each worker."""
_OUTAGE_SECONDS = 120


@dataclass(frozen=True)
class LibrarySettings:
    output: Location
    options: CaptionOptions
    model: str = ""
    store: str = ""
    """The addresses of the model and the knowledge, if they are not the defaults."""
    recaption: bool = False
    tags_only: bool = False
    pool: str | None = None
    """The kind of Ray's workers: "auto", "cpu" or "gpu". None runs the work in this process."""


@dataclass
class Summary:
    photos: int = 0
    """Those that the run has listed."""
    captioned: int = 0
    """In this run."""
    from_kept_features: int = 0
    """Of those."""
    failed: int = 0
    other_rows: int = 0
    """Rows of photos that the run has not listed, and that are not known to be gone."""
    outdated: int = 0
    """Those of them that were made with other knowledge, options or weights."""
    left_out: int = 0
    """Rows that were removed, since their photos are gone."""
    knowledge_version: int = 0
    changes: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each name, how many photos have "gained" and "lost" it in this run."""


class LibraryJob:
    """Brings a table and the sidecars up to date with the photos of a listing."""

    def __init__(
        self, pipeline: Pipeline, settings: LibrarySettings, listing: LibraryListing, say: Callable[[str], None]
    ) -> None:
        self._pipeline, self._settings, self._listing, self._say = pipeline, settings, listing, say
        self._output = replace(settings.output, patience=_OUTAGE_SECONDS)
        self._work, self._extractor = work_folder(self._output), pipeline.model.settings.extractor
        self._folder, self._summary = features_folder(self._extractor), Summary()
        self._name_damage = cache(lambda message: say(f"{message}, so what it held is computed again"))
        self._photos: dict[str, PhotoFile] = {}
        for photo in listing.photos:
            self._photos.setdefault(as_text(photo.location), photo)
        self.vocabulary = vocabulary = pipeline.vocabulary()
        """The one version of the knowledge that the whole run uses."""
        self._constraints = pipeline.constraints(settings.options, vocabulary)
        # Without the defaults, so that an option of a later release changes no digest.
        asked = {key: value for key, value in asdict(settings.options).items() if value != getattr(CaptionOptions, key)}
        weights = pipeline.model.settings.keys.present_weights(self._extractor)
        inputs = digest(f"{fingerprint(vocabulary)} {self._folder} {weights} {version('nocrek')}")[:16]
        addresses = as_text(settings.model), as_text(settings.store)
        self._basis = Basis(pipeline.model.id, digest(repr(asked))[:16], vocabulary.version, inputs, *addresses)

    def run(self, sidecars: Sidecars) -> tuple[Summary, list[Record]]:
        """Returns the run's counts, and the rows of the listed photos."""
        with run_lock(self._work) as check_lock:
            journal = Journal(self._work, self._say)
            rows = Rows(journal.records, existing_table(self._output), self._listing)
            features, index = self._features(rows.records.values()), self._index()
            indexed = set(index.contents.to_pylist())
            olds = (record for file, record in rows.records.items() if record.path or file in self._photos)
            unindexed = {record.content for record in olds if record.features} - indexed
            vectors = features.vectors(unindexed, self._extractor)
            tasks = self._tasks(rows.records, journal.unfinished, unindexed - vectors.keys())
            for done in self._captioned(tasks, features):
                check_lock()
                batch = [rows.add(new, self._photos[new.file], new.file in journal.unfinished) for new in done.records]
                journal.add(batch)
                vectors |= {content: vector for content, vector in done.vectors.items() if content not in indexed}
                sidecars.write((self._photos[record.file], record) for record in batch)
            check_lock()
            listed = self._write_table(rows, journal.unfinished)
            index.write(self._work, {record.content for record in rows.records.values() if record.path}, vectors)
            journal.finish([record for file, record in rows.records.items() if record != journal.records.get(file)])
            features.prune_looks({record.looks for record in rows.records.values()})
            busy = {as_text(task.photo.location) for task in tasks}
            rest = [(photo, rows.records[file]) for file, photo in self._photos.items() if file not in busy]
            sidecars.write(_progress("Sidecars", rest, delay=2))
        return self._summary, listed

    def _features(self, records: Iterable[Record]) -> Features:
        usable = (record for record in records if record.features.startswith(self._folder))
        latest_last = sorted(usable, key=lambda record: (bool(record.path), record.basis.knowledge_version))
        files = {record.content: (record.features, record.looks) for record in latest_last}
        return Features(self._work, self._folder, files)

    def _index(self) -> Index:
        try:
            if (self._work / INDEX).exists() and (index := Index.read(self._work)).folder == self._folder:
                return index
        except Damaged as error:
            self._name_damage(str(error))
        return Index.empty(self._extractor, self._folder)

    def _tasks(self, olds: Mapping[str, Record], resumed: set[str], lost: set[str]) -> list[Task]:
        """`resumed` has the files that a stopped run has done, and `lost` the contents that lack their features."""
        tasks, spared, recaption = [], 0, self._settings.recaption
        for file, photo in self._photos.items():
            old = olds.get(file)
            if old is None or old.error is not None or not (old.stamp and old.sha256):
                tasks.append(Task(photo, old, again=True))
                continue
            if not recaption:
                self._require_same_settings(old.basis)
            again = old.basis != self._basis or old.content in lost or (recaption and file not in resumed)
            if again or not photo.stamp or photo.stamp != old.stamp:
                tasks.append(Task(photo, old, again))
            else:
                spared += file in resumed
        if spared:
            self._say(f"going on after {spared} photo(s) of a run that was stopped")
        sizes = defaultdict[str, int](count().__next__)
        # Photos of one shard come together, so that it is read once. So do files of one size, which may be identical.
        return sorted(tasks, key=lambda task: (task.old.features if task.old else "", sizes[size_of(task.photo)]))

    def _require_same_settings(self, old: Basis) -> None:
        """Refuse a command from which an option may have been left out by mistake."""
        new = self._basis
        if old.model_id != new.model_id and old.model != new.model:
            other = "another model"
        elif old.store and not new.store:
            other = f"--knowledge {old.store}"
        elif old.options != new.options:
            other = "other options"
        else:
            return
        advice = "pass --recaption to replace them, or choose another --output"
        raise NocrekError(f"{self._output}: holds captions that were made with {other}; {advice}")

    def _captioned(self, tasks: Sequence[Task], features: Features) -> Iterator[Done]:
        """Yield each batch's result as it comes, and count and report it."""
        if not tasks:
            return
        batches, settings = [tasks[start : start + BATCH] for start in range(0, len(tasks), BATCH)], self._settings
        if settings.pool is None:
            results: Iterable[Done] = map(Worker(self._pipeline, self._constraints, self._basis, features), batches)
        else:
            shared = self._pipeline.model, self.vocabulary, settings.options, self._basis, features
            setup = WorkerSetup(*shared, asked_precision("auto"))
            results = caption_on_cluster(setup, batches, settings.pool, self._say)
        touched = {as_text(task.photo.location): task.old.content for task in tasks if task.old and not task.again}
        with _progress("Captioning", None, total=len(tasks)) as bar:
            for done in results:
                for message in done.damaged:
                    self._name_damage(message)
                for record in done.records:
                    if record.error:
                        self._say(record.error)
                    elif touched.get(record.file) != record.content:
                        self._summary.captioned += (files := 1 + len(self._photos[record.file].raws))
                        if record.features == features.files_of(record.content)[0]:
                            self._summary.from_kept_features += files
                yield done
                bar.update(len(done.records))

    def _write_table(self, rows: Rows, done: set[str]) -> list[Record]:
        listed, summary = rows.listed(self._photos), self._summary
        others, summary.left_out = rows.others(listed, done)
        ordered = sorted(listed + others, key=lambda record: str(record.path).split("/")) if others else listed
        write_table(self._output, ordered, with_captions=not self._settings.tags_only)
        summary.photos, summary.failed = len(listed), sum(record.error is not None for record in listed)
        summary.other_rows, summary.outdated = len(others), sum(record.basis != self._basis for record in others)
        summary.knowledge_version = self._basis.knowledge_version
        done = done | {as_text(raw.location) for file in done & self._photos.keys() for raw in self._photos[file].raws}
        for name, changes in name_changes(record for record in listed if record.file in done).items():
            summary.changes[name] = {change: len(paths) for change, paths in changes.items()}
        return listed


def _progress(title: str, items: Iterable | None, **options: float) -> tqdm:
    # A log file gets a line now and then, where a terminal gets a moving bar.
    return tqdm(items, title, unit=" photos", mininterval=0.1 if sys.stderr.isatty() else 10, **options)
