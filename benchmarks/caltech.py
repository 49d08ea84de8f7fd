"""Caltech-101 classes under made-up names, with WordNet's definitions."""

import csv
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.common.words import holds, number_forms, split_words
from nocrek.knowledge.entry import Entry
from nocrek.vision.images import load_image, photos_in
from nocrek.vision.siglip import Siglip
from nocrek.vocabulary.embedding import default_encoder

EXAMPLES = 5
_SENSES = Path(__file__).with_name("caltech_senses.csv")


@dataclass(frozen=True)
class Kind:
    name: str
    alias: str
    definition: str
    pictures: list[Path]


class Caltech:
    def __init__(self, folder: Path, wordnet: Path, cache: Path) -> None:
        self._cache = cache
        glosses = {line[:8]: line.partition("|")[2] for line in wordnet.read_text().splitlines()}
        self.classes = []
        for number, row in enumerate(csv.DictReader(_SENSES.read_text().splitlines()), 101):
            name = row["class"].replace("_", " ")
            clauses = glosses[row["wordnet_offset"]].partition('; "')[0].strip().split("; ")
            definition = "; ".join(text for text in clauses if not holds(split_words(text), number_forms(name)))
            self.classes.append(Kind(name, f"ZX-{number}", definition, photos_in(folder / row["class"])))
        self._real = {form for kind in self.classes for form in number_forms(kind.name)} | {("rhinoceros",)}

    def is_real_name(self, entry: Entry) -> bool:
        return entry.forms[0] in self._real

    def regions(self, encoder: Siglip) -> list[Tensor]:
        """The features of each class's pictures."""
        file = self._cache / f"caltech-{default_encoder(encoder.device).id}.safetensors"
        if not file.exists():
            save_file({k.name: encoder.regions([load_image(p) for p in k.pictures]) for k in self.classes}, file)
        features = load_file(file)
        return [features[kind.name] for kind in self.classes]
