"""One run over a library: find what is left to do, caption it batch by batch, then write the table."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from tqdm import tqdm

from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import digest
from nocrek.library.distributed import WorkerSetup, caption_on_cluster
from nocrek.library.journal import Journal
from nocrek.library.record import Basis, Record, as_text
from nocrek.library.sidecars import Captioned, Sidecars
from nocrek.library.table import write_output
from nocrek.library.worker import Features, Task, Worker
from nocrek.photos.files import PhotoFile, find_photos
from nocrek.photos.images import is_photo
from nocrek.vision.precision import asked_precision

BATCH = 32
"""Photos that are saved together. A run that is killed loses at most so many for each worker."""
_OUTAGE_SECONDS = 120
_SIDECARS_AT_ONCE = 512


@dataclass(frozen=True)
class Summary:
    photos: int
    captioned: int
    """In this run."""
    from_kept_features: int
    """Of those."""
    failed: int
    outdated: int
    """Captions that were kept, and come from other knowledge than this run's."""
    left_out: int
    """Files of earlier runs that are not among this run's."""
    knowledge_version: int


def list_library(paths: Iterable[str]) -> dict[str, PhotoFile]:
    """Return each photo once, by `Record.file`."""
    photos: dict[str, PhotoFile] = {}
    for photo in (photo for path in paths for photo in find_photos(path)):
        # A mistyped or unmounted folder must not replace the table with one row.
        if not photo.stamp and not is_photo(photo.location.name):
            raise NocrekError(f"{photo.path}: no such file or folder")
        photos.setdefault(as_text(photo.location), photo)
    return photos


class LibraryJob:
    """Captions photos into the table `output`. Its work folder lies beside that, with ".nocrek" added to the name."""

    def __init__(
        self, pipeline: Pipeline, store: str, options: CaptionOptions, output: Location, say: Callable[[str], None]
    ) -> None:
        self._pipeline, self._options, self._say = pipeline, options, say
        self._output = replace(output, patience=_OUTAGE_SECONDS)
        self._work = self._output.parent / f"{output.name}.nocrek"
        self._journal = Journal(self._work, say)
        self.vocabulary = pipeline.vocabulary()
        """The one version of the knowledge that the whole run uses."""
        # Without the defaults, so that an option of a later release changes no digest.
        asked = {name: value for name, value in asdict(options).items() if value != getattr(CaptionOptions, name)}
        self._basis = Basis(pipeline.model.id, digest(repr(asked))[:16], as_text(store), self.vocabulary.version)

    def run(
        self, photos: Mapping[str, PhotoFile], sidecars: Sidecars, recaption: bool = False, pool: str | None = None
    ) -> Summary:
        """Bring the table and the sidecars up to date. `pool` ("auto", "cpu" or "gpu") runs the work on Ray."""
        journal = self._journal
        recaption = recaption or journal.recaptioning
        tasks, features = self._tasks(photos, recaption), self._features()
        if done := len(journal.unfinished & photos.keys() - {as_text(task.photo.location) for task in tasks}):
            self._say(f"going on after {done} photo(s) of a run that was stopped")
        if recaption:
            journal.add([], recaption)  # A run that is killed before its first batch is to go on as this one.
        olds = {as_text(task.photo.location): task for task in tasks}
        captioned = from_kept = 0
        kept_shards = set(features.shards.values())
        # A log file gets a line now and then, where a terminal gets a moving bar.
        pause = 0.1 if sys.stderr.isatty() else 10
        bar = tqdm(desc="Captioning", total=len(tasks), unit=" photos", mininterval=pause, disable=not tasks)
        with bar:
            for records in self._captioned(tasks, features, pool):
                journal.add(records, recaption)
                sidecars.write(_for_sidecars(records, photos))
                for record in records:
                    if record.error:
                        self._say(record.error)
                    elif not _only_touched(olds[record.file], record):
                        captioned, from_kept = captioned + 1, from_kept + (record.features in kept_shards)
                bar.update(len(records))
        rows = [journal.records[file] for file in photos]
        write_output(self._output, ((photos[record.file].path, record) for record in rows))
        journal.finish()
        others = [record for record in rows if record.file not in olds]
        with tqdm(desc="Sidecars", total=len(others), unit=" photos", delay=2, mininterval=pause) as bar:
            for start in range(0, len(others), _SIDECARS_AT_ONCE):
                sidecars.write(_for_sidecars(records := others[start : start + _SIDECARS_AT_ONCE], photos))
                bar.update(len(records))
        return Summary(
            photos=len(rows),
            captioned=captioned,
            from_kept_features=from_kept,
            failed=sum(record.error is not None for record in rows),
            outdated=sum(record.basis != self._basis for record in rows),
            left_out=len(journal.records) - len(rows),
            knowledge_version=self._basis.knowledge_version,
        )

    def _tasks(self, photos: Mapping[str, PhotoFile], recaption: bool) -> list[Task]:
        tasks, basis = [], self._basis
        for file, photo in photos.items():
            old = self._journal.records.get(file)
            if old is None or old.error is not None:
                tasks.append(Task(photo, old, again=True))
                continue
            # A run that goes on with newer knowledge does its first part again, to have one version throughout.
            again = old.basis != basis if file in self._journal.unfinished else recaption
            if not again and (old.basis.model_id, old.basis.options) != (basis.model_id, basis.options):
                other = "other options" if old.basis.model_id == basis.model_id else "another model"
                advice = "pass --recaption to replace them, or choose another --output"
                raise NocrekError(f"{self._output}: holds captions that were made with {other}; {advice}")
            if again or not photo.stamp or photo.stamp != old.stamp:
                tasks.append(Task(photo, old, again))
        # Photos whose regions lie in one shard come together, so that it is read once.
        return sorted(tasks, key=lambda task: task.old.features if task.old else "")

    def _features(self) -> Features:
        encoder = f"{self._pipeline.model.settings.extractor} {asked_precision('auto')}"
        folder = f"features/{digest(encoder)[:16]}"
        records = self._journal.records.values()
        shards = {it.sha256: it.features for it in records if it.sha256 and it.features.startswith(folder)}
        return Features(self._work, folder, shards)

    def _captioned(self, tasks: Sequence[Task], features: Features, pool: str | None) -> Iterator[list[Record]]:
        if not tasks:
            return
        batches = [tasks[start : start + BATCH] for start in range(0, len(tasks), BATCH)]
        constraints = self._pipeline.constraints(self._options, self.vocabulary)  # Refuses bad options before Ray.
        if pool is None:
            yield from map(Worker(self._pipeline, constraints, self._basis, features), batches)
        else:
            model, precision = self._pipeline.model, asked_precision("auto")
            setup = WorkerSetup(model, self.vocabulary, self._options, self._basis, features, precision)
            yield from caption_on_cluster(setup, batches, pool, self._say)


def _only_touched(task: Task, record: Record) -> bool:
    return not task.again and task.old is not None and task.old.sha256 == record.sha256


def _for_sidecars(records: Collection[Record], photos: Mapping[str, PhotoFile]) -> list[Captioned]:
    return [
        Captioned(photos[it.file].location, it.caption, [mention["name"] for mention in it.mentions], it.earlier)
        for it in records
        if it.caption
    ]
