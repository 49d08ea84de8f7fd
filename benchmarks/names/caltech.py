"""Caltech-101 classes under made-up names, with WordNet's definitions."""

import csv
from dataclasses import dataclass
from pathlib import Path

from nocrek.knowledge.entry import Entry
from nocrek.language.words import holds, number_forms, split_words
from nocrek.photos.files import photos_in

EXAMPLES = 5
_SENSES = Path(__file__).with_name("caltech_senses.csv")


@dataclass(frozen=True)
class Kind:
    name: str
    alias: str
    definition: str
    pictures: list[Path]


class Caltech:
    def __init__(self, folder: Path, wordnet: Path) -> None:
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
