"""Measures how well taught names are said: the table "Right names" in docs/results.md.

Every thing is taught through a real store under a made-up name, beside the default vocabulary. `--part val` measures
what the settings were chosen on, and `--part test` the rest.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from benchmarks.caltech import EXAMPLES, Caltech
from benchmarks.tables import table
from benchmarks.things import Features, Picture, Thing, pairs, personal_things, products
from nocrek import Caption, KnowledgeStore
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline, all_captions
from nocrek.common.storage import Location
from nocrek.data.shards import Split
from nocrek.knowledge.exchange.files import default_entries
from nocrek.language.word_lists import DETERMINERS
from nocrek.language.words import holds, number_forms, split_words
from nocrek.vision.photo import Photo
from nocrek.vision.siglip import Siglip

_COUNTING = (*DETERMINERS, "two", "three", "several", "many", "another")
_BINS = (0.0, 0.7, 0.9, 1.0)


@dataclass(frozen=True)
class Trial:
    shown: tuple[Thing, ...]
    caption: Caption

    @property
    def said(self) -> set[str]:
        return {mention.name for mention in self.caption.mentions}

    @property
    def is_named(self) -> bool:
        return all(thing.name in self.said for thing in self.shown)

    def is_right(self, name: str) -> bool:
        return any(thing.name == name for thing in self.shown)


def misuses(caption: str, name: str, kind: str) -> bool:
    """Whether the proper name has an article or a count before it, is in the plural, or has its kind beside it."""
    counted = re.search(rf"\b({'|'.join(_COUNTING)}|(bunch|group|couple|pair|pile) of) {re.escape(name)}", caption)
    return bool(counted or f"{name}s" in caption or holds(split_words(caption), number_forms(kind)))


def _share(flags: Iterable[bool]) -> tuple[float, int]:
    own = list(flags)
    return 100 * fmean(own or [0]), len(own)


class Benchmark:
    def __init__(self, model: str | None, cache: Path, min_confidence: float | None) -> None:
        folder = cache / "names-store"
        self.store = KnowledgeStore(folder) if folder.exists() else KnowledgeStore.create(folder)
        self.pipeline, self.options = Pipeline.open(model, folder, "cpu"), CaptionOptions(min_confidence=min_confidence)
        assert isinstance(self.pipeline.encoder.extractor, Siglip)
        self.features = Features(cache, self.pipeline.encoder.extractor)
        self.rows: list[tuple[str, float, int]] = []
        self.trials: list[Trial] = []

    def teach(self, things: Sequence[Thing]) -> None:
        """Leave the default vocabulary and these things in the store."""
        default = {entry.name for entry in default_entries()}
        if others := [entry.name for entry in self.store.entries() if entry.name not in default]:
            self.store.remove(*others)
        for thing in things:
            self.store.add(thing.name, photos=thing.examples, kind=thing.kind, definition=thing.definition)

    def caption(self, cases: Sequence[tuple[tuple[Thing, ...], Picture]]) -> list[Trial]:
        photos = list(map(Photo, self.features([picture for _, picture in cases])))
        constraints = self.pipeline.constraints(self.options, self.pipeline.vocabulary())
        captions = all_captions(self.pipeline.run(photos, constraints))
        trials = [Trial(shown, caption) for (shown, _), caption in zip(cases, captions, strict=True)]
        self.trials += trials
        return trials

    def photos_of(self, things: Iterable[Thing]) -> list[Trial]:
        return self.caption([((thing,), (photo,)) for thing in things for photo in thing.photos])

    def note(self, label: str, flags: Iterable[bool]) -> None:
        self.rows.append((label, *_share(flags)))

    def personal(self, known: Sequence[Thing], shown: Sequence[Thing]) -> None:
        """Teach every second of the `known` things, then the others. Then paste two of the `shown` side by side."""
        taught, strangers = [], []
        for half in (known[::2], known[1::2]):
            self.teach(half)
            taught += self.photos_of(thing for thing in shown if thing in half)
            strangers += self.photos_of(thing for thing in shown if thing not in half)
        self.note("MyVLM, every second thing taught: named", (trial.is_named for trial in taught))
        self.note("MyVLM: strangers named", (bool(trial.said) for trial in strangers))
        self.teach(known)
        self.note("Two things side by side: both named", (trial.is_named for trial in self.caption(pairs(shown))))

    def grocery(self, things: Sequence[Thing]) -> None:
        self.teach(things)
        trials = self.photos_of(things)
        self.note("Grocery, all taught: named", (trial.is_named for trial in trials))
        self.note("Grocery: names said that are right", (it.is_right(name) for it in trials for name in it.said))
        own, others = [], []
        for thing in (thing for thing in things if thing.brand):
            self.teach([thing])
            own += self.photos_of([thing])
            others += self.photos_of(it for it in things if it.kind == thing.kind and it.brand != thing.brand)
        self.note("Grocery, one carton taught alone: named", (trial.is_named for trial in own))
        self.note("Grocery, one carton taught alone: on other brands", (bool(trial.said) for trial in others))

    def look_alikes(self, things: Sequence[Thing]) -> None:
        """Teach every second product, then the others. Most of the rest have a taught twin of their brand or fruit."""
        strangers = []
        for half in (things[::2], things[1::2]):
            self.teach(half)
            strangers += self.photos_of(thing for thing in things if thing not in half)
        self.note("Grocery, every second product taught: the others named", (bool(it.said) for it in strangers))

    def grammar(self, things: Sequence[Thing]) -> None:
        kinds = {thing.name: thing.kind for thing in things}
        said = [(trial.caption.caption, name) for trial in self.trials for name in trial.said]
        self.note("Proper names that are misused", (misuses(text, name, kinds[name]) for text, name in said))

    def classes(self, caltech: Caltech, part: slice, others: Tensor | None) -> None:
        """Teach all classes in place of their real names. Caption a part of them, and the regions of `others`."""
        real = [entry for entry in self.store.entries() if caltech.is_real_name(entry)]
        self.store.remove(*(entry.name for entry in real))
        by_photos = [Thing(it.alias, "", it.pictures[:EXAMPLES], it.pictures[EXAMPLES:]) for it in caltech.classes]
        by_text = [Thing(it.alias, "", [], it.pictures, definition=it.definition) for it in caltech.classes]
        try:
            for label, things in ((f"{EXAMPLES} photos", by_photos), ("definition alone", by_text)):
                self.teach(things)
                self.note(f"Caltech, {label}: named", (trial.is_named for trial in self.photos_of(things[part])))
                if others is not None:
                    said = (bool(caption.mentions) for caption in self.pipeline.caption_regions(others))
                    self.note(f"Caltech, {label}: COCO captions with such a name", said)
        finally:
            for entry in real:
                self.store.add(entry.name, definition=entry.definition, plural=entry.plural, synonyms=entry.synonyms)

    def calibration(self) -> None:
        """Bin the mentions of the tests so far."""
        said = [(it.confidence, trial.is_right(it.name)) for trial in self.trials for it in trial.caption.mentions]
        for low, high in pairwise(_BINS):
            within = (right for confidence, right in said if low <= confidence and (confidence < high or high == 1))
            self.note(f"Mentions with a confidence of {low} to {high}: right", within)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--myvlm", type=Path, help="a folder with a folder of photos for each thing")
    parser.add_argument("--grocery", type=Path, help="a folder with products.csv, examples/, val/ and test/")
    parser.add_argument("--caltech", type=Path, help="a folder with a folder of pictures for each class")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet/data.noun"), help="of WordNet 3.0")
    parser.add_argument("--data", help="shards of coco-mini, whose captions should hold no Caltech name")
    parser.add_argument("--part", choices=("val", "test"), default="val")
    parser.add_argument("--model")
    parser.add_argument("--min-confidence", type=float)
    parser.add_argument("--cache", type=Path, help="keeps keys and features between runs")
    parser.add_argument("--captions", type=Path, help="write every caption to this JSONL file")
    options = parser.parse_args()

    def part(count: int) -> slice:
        return slice(count // 2) if options.part == "val" else slice(count // 2, None)

    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        benchmark, things = Benchmark(options.model, options.cache or Path(scratch), options.min_confidence), []
        if options.myvlm:
            things = personal_things(options.myvlm)
            shown = things[part(len(things))]
            benchmark.personal(shown if options.part == "val" else things, shown)
        if options.grocery:
            goods = products(options.grocery, options.part)
            benchmark.grocery(goods)
            things += goods
        benchmark.grammar(things)
        if options.caltech:
            caltech = Caltech(options.caltech, options.wordnet)
            split = options.data and Split.open(Location.parse(options.data), options.part)
            others = torch.stack([example.regions for example in split.examples()]) if split else None
            benchmark.classes(caltech, part(len(caltech.classes)), others)
        benchmark.calibration()
        if options.grocery:
            benchmark.look_alikes(goods)
    table(["Test", "%", "Of"], benchmark.rows)
    if options.captions:
        lines = (
            json.dumps({"shown": [it.name for it in own.shown], **asdict(own.caption)}) for own in benchmark.trials
        )
        options.captions.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
