"""Captions photos of known subjects, with nothing taught: "Pets, things and products" in docs/results.md.

The captions are judged by word rules, which can't see every falsehood. `--captions` writes them out for reading.
"""

import argparse
import csv
import json
import random
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.tables import table
from nocrek import Captioner
from nocrek.language.grammar import ends_badly
from nocrek.language.word_lists import ARTICLES, COLOURS, COUNTS, PREPOSITIONS
from nocrek.language.words import holds, number_forms, split_words

# Model-written.
_SYNONYMS = {
    "cat": ("kitten", "tabby"),
    "dog": ("puppy", "terrier", "bulldog", "hound", "spaniel", "chihuahua", "pomeranian", "boxer"),
    "airplane": ("plane", "jet", "aircraft", "airliner"),
    "computer keyboard": ("keyboard",),
    "laptop": ("computer",),
    "taxi": ("car", "cab"),
    "watch": ("wristwatch",),
    "box": ("carton", "package"),
    "fish": ("goldfish", "clownfish"),
    "monkey": ("ape", "primate"),
    "melon": ("watermelon", "cantaloupe"),
    "red grapefruit": ("grapefruit",),
    "satsumas": ("orange", "tangerine", "mandarin"),
    "nectarine": ("peach",),
    "juice": ("carton",),
    "milk": ("carton",),
}
_ANIMALS = ("cat", "dog", "bird", "bear", "horse", "cow", "sheep", "rabbit", "monkey", "fish", "elephant", "giraffe")
_GOODS = ("apple", "banana", "lemon", "lime", "pear", "peach", "pineapple", "avocado", "broccoli", "carrot", "bottle")
_UNFINISHED = (*COLOURS, "wooden", "large", "small")


class Subject(NamedTuple):
    photo: Path
    kind: str
    is_alone: bool
    """Whether it is the only one of its kind in the photo."""


def half_of(classes: Iterable[str], split: str) -> list[str]:
    names = sorted(set(classes))
    return names[len(names) // 2 :] if split == "test" else names[: len(names) // 2]


def subjects(data: Path, split: str) -> list[Subject]:
    """Breeds and things are halved by class, and groceries have their own splits. The cats are in both."""
    found = [Subject(photo, "cat", False) for photo in sorted(data.glob("cats/*/*.jpg"))]
    for breed in half_of((folder.name for folder in data.glob("breeds/*/*")), split):
        found += [Subject(photo, photo.parts[-3][:-1], True) for photo in sorted(data.glob(f"breeds/*/{breed}/*"))]
    for kind in half_of((folder.name.rpartition("-")[0] for folder in data.glob("things/test/*")), split):
        photos = sorted(data.glob(f"things/test/{kind}-*/*"))
        found += [Subject(photo, kind.replace("-", " "), False) for photo in photos]
    for row in csv.DictReader((data / "grocery/products.csv").read_text(encoding="utf-8").splitlines()):
        photos = sorted(data.glob(f"grocery/{split}/{row['folder']}/*"))
        found += [Subject(photo, row["category"], False) for photo in photos]
    return found


def judge(caption: str, subject: Subject) -> tuple[bool, bool, bool]:
    """Tell whether the caption says the subject, invents an animal, a count or a product, and is broken."""
    words, names = split_words(caption), (subject.kind, *_SYNONYMS.get(subject.kind, ()))
    right = {form for name in names for form in number_forms(name)}
    flavours = subject.kind == "juice"
    others = {form for name in (*_ANIMALS, *_GOODS) for form in number_forms(name)} - right
    others -= {form for name in _GOODS[:-1] for form in number_forms(name) if flavours}
    several = subject.is_alone and (set(words) & set(COUNTS) or sum(word in names[:2] for word in words) > 1)
    stray = any(one in ARTICLES and other in (*PREPOSITIONS, "that", "and", "is") for one, other in pairwise(words))
    return (
        holds(words, right),
        bool(holds(words, others) or several),
        ends_badly(caption) or words[-1] in _UNFINISHED or stray,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cats/, breeds/, things/ and grocery/")
    parser.add_argument("--writer", action="append", default=[], help="a pretrained writer to set beside the starter")
    parser.add_argument("--photos", type=int, help="draw so many; default: all")
    parser.add_argument("--model", help="in place of the starter")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--captions", type=Path, help="write every caption to this JSONL file")
    options = parser.parse_args()
    known, rows, lines = subjects(options.data, options.split), [], []
    drawn = random.Random(2).sample(known, len(known))[: options.photos]
    for writer in ("starter", *options.writer):
        results = Captioner(options.model, writer=writer).caption_many(subject.photo for subject in drawn)
        captions = [result.caption for result in results]
        shares = [100 * fmean(flags) for flags in zip(*map(judge, captions, drawn), strict=True)]
        rows.append([writer, *shares, fmean(len(caption.split()) for caption in captions)])
        lines += [
            {"writer": writer, "image": str(subject.photo), "caption": text}
            for subject, text in zip(drawn, captions, strict=True)
        ]
    table(["Writer", "Subject said, %", "Invented, %", "Broken, %", "Words"], rows)
    if options.captions:
        options.captions.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
