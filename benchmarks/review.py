"""Measures what ten verdicts teach: those from the top of the queue, against random ones.

    python -m benchmarks.review CATS [--cache FOLDER] [--pairs N]

CATS has a folder of photos for each cat. Two cats are taught at a time, by their first three photos. The library is
every cat's other photos. An error is a missed name or a wrong one, in the photos that got no verdict in that pair's
trials. No sentence is written, since a caption says what is detected.
"""

import argparse
import hashlib
import random
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.names import things as sets
from benchmarks.names.cache import cached_networks
from benchmarks.names.things import Thing
from benchmarks.names.trials import Trials
from nocrek.captioning.planning.naming import Names, name_things
from nocrek.common.storage import Location
from nocrek.library.features import index_vector
from nocrek.library.index import Index
from nocrek.library.record import Record
from nocrek.library.review import Review
from nocrek.library.table import work_folder, write_table
from nocrek.photos.images import load_image
from nocrek.recognition.config import CONFIG
from nocrek.recognition.second_look import SecondLook
from nocrek.recognition.sightings import Sighting
from nocrek.vision.photo import Box, Photo, first_pass

VERDICTS = 10
ARMS = ("None", "From the top of the queue", "On random photos")

Question = tuple[Path, str, Box | None]


def as_item(thing: Sighting) -> dict:
    box = [round(share, 4) for share in thing.box]
    return {"name": thing.best.entry.name, "confidence": round(thing.best.confidence, 3), "box": box}


class CatLibrary:
    def __init__(self, cats: Sequence[Thing], scratch: Path, store: Path) -> None:
        self.trials, self.table = Trials(None, store, None, None), Location.parse(scratch / "table.parquet")
        self.truth = {file: cat.name for cat in cats for file in cat.photos}
        self.digests = {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in self.truth}
        pipeline, spec = self.trials.pipeline, self.trials.pipeline.model.settings.extractor
        extractor = pipeline.encoder.extractor
        self.photos = {file: Photo.open(partial(load_image, file), extractor) for file in self.truth}
        first_pass(list(self.photos.values()), extractor)
        vectors = {self.digests[file]: index_vector(photo.regions, spec) for file, photo in self.photos.items()}
        Index.empty(spec, "").write(work_folder(self.table), (), vectors)

    def recognise(self, pair: Sequence[Thing], questions: Sequence[Question] = ()) -> dict[Path, Names]:
        self.trials.teach(pair)
        for file, name, box in questions:
            self.trials.store.correct(file, name, shows=self.truth[file] == name, box=box)
        sightings = partial(
            self.trials.pipeline.recogniser.sightings, gallery=self.trials.pipeline.vocabulary().gallery
        )
        return {file: name_things(sightings(photo), CONFIG.min_confidence) for file, photo in self.photos.items()}

    def queue(self, found: dict[Path, Names], names: Sequence[str]) -> list[Question]:
        records = []
        for file, things in found.items():
            sure, unsure = (list(map(as_item, some)) for some in (things.found, things.candidates))
            records.append(Record("", path=str(file), sha256=self.digests[file], detections=sure, candidates=unsure))
        write_table(self.table, records)
        calls = Review(self.table.uri).close_calls(VERDICTS, {name: {} for name in names})["calls"]
        return [(Path(call["photo"]["path"]), call["name"], call["box"]) for call in calls]

    def at_random(self, pair: Sequence[Thing]) -> list[Question]:
        """A taught cat's photo gets its true name. A stranger's gets a "no" for either name."""
        names, gallery = [cat.name for cat in pair], self.trials.pipeline.vocabulary().gallery
        draw, sought = random.Random(str(names)), [look.individual for look in gallery.appearances if look.individual]
        questions, second_look = list[Question](), self.trials.pipeline.encoder.second_look
        assert second_look
        for file in draw.sample(sorted(self.truth), VERDICTS):
            boxes = second_look.proposals(self.photos[file], sought)
            name = self.truth[file] if self.truth[file] in names else draw.choice(names)
            questions.append((file, name, boxes[0] if boxes else None))
        return questions

    def errors(self, pair: Sequence[Thing]) -> np.ndarray:
        """Count the missed and the wrong names of each arm, as (arms, 2)."""
        names, before = [cat.name for cat in pair], self.recognise(pair)
        asked = self.queue(before, names), self.at_random(pair)
        counts = np.zeros((len(ARMS), 2), int)
        for arm, found in enumerate([before, *(self.recognise(pair, questions) for questions in asked)]):
            for file in found.keys() - {file for questions in asked for file, _, _ in questions}:
                said, truth = {thing.best.entry.name for thing in found[file].found}, {self.truth[file]} & set(names)
                counts[arm] += len(truth - said), len(said - truth)
        print(*names, counts.tolist(), flush=True)
        return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cats", type=Path)
    parser.add_argument("--cache", type=Path, help="keeps the store and the networks' outputs between runs")
    parser.add_argument("--pairs", type=int, help="a seeded sample of all pairs")
    options = parser.parse_args()
    cats = sets.cats(options.cats)
    pairs = list(combinations(cats, 2))
    random.Random(0).shuffle(pairs)
    with tempfile.TemporaryDirectory() as scratch:
        kept, detect = options.cache or Path(scratch), cache(SecondLook._objects)  # noqa: SLF001
        with cached_networks(kept / "outputs"), patch.object(SecondLook, "_objects", detect):
            library = CatLibrary(cats, Path(scratch), kept / "store")
            counts = np.stack([library.errors(pair) for pair in pairs[: options.pairs]])
    # The pairs are drawn again with replacement.
    drawn = counts.sum(2)[np.random.default_rng(0).integers(len(counts), size=(2000, len(counts)))].sum(1)
    print("| Verdicts | Missed | Wrong | Fall in errors | 90% interval |\n|---|---|---|---|---|")
    for arm, (missed, wrong) in enumerate(counts.sum(0)):
        low, high = np.quantile(1 - drawn[:, arm] / drawn[:, 0].clip(1), [0.05, 0.95])
        fall = 1 - (missed + wrong) / counts[:, 0].sum()
        print(f"| {ARMS[arm]} | {missed} | {wrong} | {fall:.0%} | {low:.0%} to {high:.0%} |")


if __name__ == "__main__":
    main()
