"""Turns each of recognition's rules off, on the photos that settings are chosen on: a table in docs/names.md."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.names import things as sets
from benchmarks.names.cache import cached_networks
from benchmarks.names.things import Thing
from benchmarks.names.trials import Trials
from nocrek.photos.images import load_image
from nocrek.recognition.config import CONFIG
from nocrek.recognition.gallery import Gallery
from nocrek.vision.photo import Photo, first_pass

_OF_EVIDENCE: dict[str, object] = {
    "nearest_examples": 2,
    "agreement_share": 0,
    "agreement_range": (0, 1),
    "colour_weight": 0,
    "print_weight": 0,
    "blur_weight": 0,
    "rivalry": 1,
    "crops_per_name": 0,
}
_OF_PROPOSALS: dict[str, object] = {"margin": 99, "least_score": -99}
_OF_EXAMPLES: dict[str, object] = {"size_weight": 0, "most_example_boxes": 1}
_PHOTOS = {"cats": 6, "things": 4, "myvlm": 4, "grocery": 2}  # Of each thing.

Groups = list[Sequence[Thing]]


def _groups(data: Path) -> Iterator[Groups]:
    """For each set, yield the groups that are taught in turn."""
    cats, products = sets.cats(data / "cats"), sets.products(data / "grocery", "val")
    things, personal = sets.individuals(data / "things"), sets.personal_things(data / "myvlm")
    yield [cats[start : start + 2] for start in range(0, len(cats), 2)]
    for every, turns in ((things[: len(things) // 2], 3), (personal[: len(personal) // 2], 2), (products, 2)):
        yield [every[turn::turns] for turn in range(turns)]


class Ablation:
    def __init__(self, data: Path, scratch: Path) -> None:
        self._sets, self._scratch = dict(zip(_PHOTOS, _groups(data), strict=True)), scratch
        self._pipeline = Trials(None, scratch / "words", None, None).pipeline
        self._photo, self._galleries = cache(self._open), cache(self._teach)

    def _open(self, file: Path, rule: str) -> Photo:
        """A photo keeps its proposals, so a rule for those needs photos of its own."""
        photo = Photo.open(partial(load_image, file), self._pipeline.encoder.extractor)
        first_pass([photo], self._pipeline.encoder.extractor)
        return photo

    def _teach(self, name: str, rule: str) -> list[Gallery]:
        trials, galleries = Trials(None, self._scratch / f"{name}-{rule}", None, None), []
        for group in self._sets[name]:
            trials.teach(group)
            galleries.append(trials.pipeline.vocabulary().gallery)
        return galleries

    def counts(self, name: str, rule: str) -> str:
        """Count the photos of one set that get their name, and those that get another."""
        right, wrong, groups = 0, 0, self._sets[name]
        shown = [(thing, file) for group in groups for thing in group for file in thing.photos[: _PHOTOS[name]]]
        for gallery in self._galleries(name, rule if rule in _OF_EXAMPLES else ""):
            for thing, file in shown:
                photo = self._photo(file, rule if rule in _OF_PROPOSALS else "")
                best = (sighting.best for sighting in self._pipeline.recogniser.sightings(photo, gallery))
                found = {entry.name for entry, confidence in best if confidence >= CONFIG.min_confidence}
                right, wrong = right + (thing.name in found), wrong + bool(found - {thing.name})
                photo.release()
        return f"{right}; {wrong}" + ("" if rule else f", of {len(shown)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with cats/, things/, myvlm/ and grocery/")
    parser.add_argument("--only", nargs="+", choices=_PHOTOS, default=list(_PHOTOS))
    parser.add_argument("--cache", type=Path, required=True, help="keeps the networks' outputs")
    options = parser.parse_args()
    print(f"| Setting | {' | '.join(options.only)} |\n|{' --- |' * (1 + len(options.only))}")
    with tempfile.TemporaryDirectory() as scratch, cached_networks(options.cache / "outputs"):
        ablation = Ablation(options.data, Path(scratch))
        for rule, value in ({"": None} | _OF_EVIDENCE | _OF_PROPOSALS | _OF_EXAMPLES).items():
            with patch.dict(vars(CONFIG), {rule: value} if rule else {}):
                counts = [ablation.counts(name, rule) for name in options.only]
            print(f"| {f'`{rule}` = {value}' if rule else 'The defaults'} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main()
