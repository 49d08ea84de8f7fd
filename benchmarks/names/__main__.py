"""Measures how well taught names are said: the table in docs/names.md.

`--part val` measures what the settings were chosen on, and `--part test` the rest. Cats and shelves have one part.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import torch

from benchmarks.names import things as sets
from benchmarks.names.cache import cached_networks
from benchmarks.names.caltech import EXAMPLES, Caltech
from benchmarks.names.things import Picture, Thing
from benchmarks.names.trials import Trial, Trials, report
from nocrek.vision.regions import overlaps

T = TypeVar("T")
_BINS = (0.55, 0.7, 0.9, 1.01)
_CLASSES, _TIMED = 20, 12
_TESTS = ("cats", "things", "myvlm", "pairs", "grocery", "shelves", "caltech", "time")


def _has_true_box(trial: Trial) -> bool:
    thing = trial.picture.shown[0]
    box = next(mention.box for mention in trial.caption.mentions if mention.name == thing.name)
    return bool(overlaps(torch.tensor([box]), torch.tensor([thing.boxes[trial.picture.files[0]]])) > 0.5)


class Benchmark:
    def __init__(self, trials: Trials, options: argparse.Namespace) -> None:
        self.trials, self.options, self.data = trials, options, options.data

    def part(self, items: Sequence[T]) -> Sequence[T]:
        return items[: len(items) // 2] if self.options.part == "val" else items[len(items) // 2 :]

    def coco(self) -> list[Path]:
        """A seeded sample of coco-mini's photos."""
        listed = json.loads((self.data / f"coco-mini/annotations/captions_{self.options.part}.json").read_text())
        files = {file.name: file for file in (self.data / "coco-mini/images").rglob("*.jpg")}
        sample = random.Random(0).sample(listed["images"], min(self.options.coco, len(listed["images"])))
        return [files[Path(image["file_name"]).name] for image in sample]

    def cats(self) -> None:
        cats = sets.cats(self.data / "cats")
        taught, strangers = self.trials.in_groups(zip(cats[::2], [*cats, cats[0]][1::2], strict=True), cats)
        report("Cats, two taught at a time: named", (trial.is_named for trial in taught))
        report("Cats: other cats named", (bool(trial.said) for trial in strangers))

    def things(self) -> None:
        things = self.part(sets.individuals(self.data / "things"))
        taught, strangers = self.trials.in_groups((things[turn::3] for turn in range(3)), things)
        for split in ("test", "pasted"):
            within = (trial for trial in taught if trial.picture.files[0].parents[1].name == split)
            report(f"Things, one of each kind taught: named in {split}", (trial.is_named for trial in within))
        report("Things: others named", (bool(trial.said) for trial in strangers))
        report("Things: boxes with an IoU over 0.5", (_has_true_box(trial) for trial in taught if trial.is_named))

    def myvlm(self) -> None:
        things = self.part(sets.personal_things(self.data / "myvlm"))
        taught, strangers = self.trials.in_groups((things[::2], things[1::2]), things)
        report("MyVLM, every second thing taught: named", (trial.is_named for trial in taught))
        report("MyVLM: strangers named", (bool(trial.said) for trial in strangers))

    def pairs(self) -> None:
        for label, things, step in (
            ("MyVLM things", self.part(sets.personal_things(self.data / "myvlm")), 2),
            ("cats", sets.cats(self.data / "cats"), 4),
        ):
            self.trials.teach(things)
            trials = self.trials.caption(sets.pairs(things)[::step])
            report(f"Two {label} side by side: both named", (trial.is_named for trial in trials))

    def grocery(self) -> None:
        things = sets.products(self.data / "grocery", self.options.part)
        trials, _ = self.trials.in_groups([things], things)
        _, strangers = self.trials.in_groups((things[::2], things[1::2]), things)
        report("Grocery, all taught: names right", (trial.is_right(name) for trial in trials for name in trial.said))
        report("Grocery, every second product taught: the others named", (bool(trial.said) for trial in strangers))
        for label, is_carton in (("cartons", True), ("fruit", False)):
            ours, others = (
                [trial for trial in some if (trial.picture.shown[0].kind in ("juice", "milk")) == is_carton]
                for some in (trials, strangers)
            )
            report(f"Grocery, {label}: named", (trial.is_named for trial in ours))
            report(f"Grocery, {label}: names right", (trial.is_right(name) for trial in ours for name in trial.said))
            report(f"Grocery, {label}: untaught ones named", (bool(trial.said) for trial in others))

    def shelves(self) -> None:
        boxes, scenes = sets.shelves(self.data / "shelves")
        self.trials.teach(boxes)
        for label, letters in (("close scenes", "em"), ("whole shelves", "h")):
            trials = self.trials.caption([scene for scene in scenes if scene.files[0].name[0] in letters])
            found = [(trial, {thing.name for thing in trial.caption.detections}) for trial in trials]
            shown = (thing.name in names for trial, names in found for thing in trial.picture.shown)
            report(f"Shelves, {label}: products found", shown)
            report(f"Shelves, {label}: right", (trial.is_right(name) for trial, names in found for name in names))

    def caltech(self) -> None:
        """Teach classes in place of their real names."""
        caltech, store = Caltech(self.data / "caltech", self.options.wordnet), self.trials.store
        classes, coco = self.part(caltech.classes)[:_CLASSES], [Picture((file,), ()) for file in self.coco()]
        real = [entry for entry in store.entries() if caltech.is_real_name(entry)]
        by_photos = [Thing(kind.alias, "", kind.pictures[:EXAMPLES], kind.pictures[EXAMPLES:]) for kind in classes]
        by_text = [Thing(kind.alias, "", [], kind.pictures[EXAMPLES:], kind.definition) for kind in classes]
        store.remove(*(entry.name for entry in real))
        try:
            for label, things in ((f"{EXAMPLES} photos", by_photos), ("definition alone", by_text)):
                trials, _ = self.trials.in_groups([things], things)
                report(f"Caltech, {label}: named", (trial.is_named for trial in trials))
                said = (bool(trial.said) for trial in self.trials.caption(coco))
                report(f"Caltech, {label}: COCO photos with such a name", said)
        finally:
            for entry in real:
                store.add(entry.name, definition=entry.definition, plural=entry.plural, synonyms=entry.synonyms)

    def calibration(self) -> None:
        """Bin the mentions of the tests so far."""
        said = [(trial, mention) for trial in self.trials.done for mention in trial.caption.mentions]
        for low, high in pairwise(_BINS):
            within = (trial.is_right(mention.name) for trial, mention in said if low <= mention.confidence < high)
            report(f"Mentions with a confidence from {low}: right", within)

    def time(self) -> None:
        """Compare the CPU time of whole captions with nothing taught, and with two cats and three things."""
        things = [*sets.cats(self.data / "cats")[:2], *self.part(sets.individuals(self.data / "things"))[::9]]
        for number, thing in enumerate(things):
            things[number] = Thing(sets.made_up_name(number), thing.kind, thing.examples, thing.photos)
        with_kind = [file for thing in things for file in thing.photos[1:4]]
        for taught in ([], things):
            self.trials.teach(taught)
            for label, files in (("COCO photos", self.coco()[: 2 * _TIMED]), ("photos of the things", with_kind)):
                list(self.trials.pipeline.caption_photos(with_kind[:1], self.trials.options))  # Loads the networks.
                start = time.process_time()
                list(self.trials.pipeline.caption_photos(files, self.trials.options))
                each = 1000 * (time.process_time() - start) / len(files)
                print(f"| CPU ms each for {label}, {len(taught)} taught | {each:.0f} | {len(files)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with cats/, things/, myvlm/, grocery/ and so on")
    parser.add_argument("--only", nargs="+", choices=_TESTS, default=_TESTS)
    parser.add_argument("--part", choices=("val", "test"), default="val")
    parser.add_argument("--photos", type=int, help="caption only the first photos of each thing")
    parser.add_argument("--coco", type=int, default=1000, help="the size of the sample of COCO photos")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet/data.noun"), help="of WordNet 3.0")
    parser.add_argument("--model")
    parser.add_argument("--min-confidence", type=float)
    parser.add_argument("--cache", type=Path, help="keeps the store and the networks' outputs between runs")
    parser.add_argument("--captions", type=Path, help="write every caption to this JSONL file")
    options = parser.parse_args()

    print("| Test | % | Of |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        trials = Trials(options.model, cache / "store", options.min_confidence, options.photos)
        benchmark = Benchmark(trials, options)
        with cached_networks(cache / "outputs"):
            for test in (test for test in options.only if test != "time"):
                getattr(benchmark, test)()
        benchmark.calibration()
        if "time" in options.only:
            benchmark.time()
    if options.captions:
        lines = (
            {"files": list(map(str, trial.picture.files)), "shown": [thing.name for thing in trial.picture.shown]}
            | asdict(trial.caption)
            for trial in trials.done
        )
        options.captions.write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")


if __name__ == "__main__":
    main()
