"""The data sets, as things with made-up names and as photos of them."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from PIL import Image

from nocrek.photos.files import photos_in
from nocrek.photos.images import load_image
from nocrek.vision.photo import Box

EXAMPLES = 3
_SIDE = 448
# Model-labelled, from the names of the folders.
_KINDS = {
    "billy_dog": "dog",
    "boy_funko_pop": "toy",
    "bull": "figurine",
    "cat_statue": "statue",
    "ceramic_head": "vase",
    "colorful_teapot": "teapot",
    "dangling_child": "figurine",
    "gengar_toy": "toy",
    "gold_pineapple": "ornament",
    "iverson_funko_pop": "toy",
    "maeve_dog": "dog",
    "minion_toy": "toy",
    "rabbit_toy": "toy",
    "red_piggy_bank": "piggy bank",
    "robot_toy": "toy",
    "running_shoes": "shoe",
    "sheep_pillow": "pillow",
    "sheep_plush": "stuffed animal",
    "sheep_toy": "toy",
    "small_penguin": "toy",
}


@dataclass(frozen=True, eq=False)
class Thing:
    name: str
    kind: str
    examples: list[Path]
    photos: list[Path]
    """The photos to caption."""
    definition: str = ""
    boxes: dict[Path, Box] = field(default_factory=dict)


@dataclass(frozen=True)
class Picture:
    files: tuple[Path, ...]
    """One photo, or several to paste side by side."""
    shown: tuple[Thing, ...] = field(compare=False)

    def load(self) -> Image.Image:
        if len(self.files) == 1:
            return load_image(self.files[0])
        sheet = Image.new("RGB", (_SIDE * len(self.files), _SIDE))
        for place, file in enumerate(self.files):
            sheet.paste(load_image(file).resize((_SIDE, _SIDE)), (_SIDE * place, 0))
        return sheet


def made_up_name(number: int) -> str:
    start, vowel = ("Zor", "Vim", "Quel", "Brax", "Osk", "Tev", "Jun")[number % 7], "aeiou"[number // 7 % 5]
    return start + vowel + ("ldo", "nka")[number // 35]


def _by_first_photos(kinds: dict[Path, str]) -> list[Thing]:
    """Make a thing of each folder. Its first three photos are its examples."""
    return [
        Thing(made_up_name(number), kind, photos_in(folder)[:EXAMPLES], photos_in(folder)[EXAMPLES:])
        for number, (folder, kind) in enumerate(kinds.items())
    ]


def cats(folder: Path) -> list[Thing]:
    return _by_first_photos(dict.fromkeys(sorted(folder.glob("cat*")), "cat"))


def personal_things(folder: Path) -> list[Thing]:
    """MyVLM's 20 things, by name."""
    return _by_first_photos({folder / name: kind for name, kind in _KINDS.items()})


def individuals(folder: Path) -> list[Thing]:
    """Three of each of 16 kinds, by name. Each has photos in test/, and the same cut out and put in pasted/."""
    boxes = {folder / path: tuple(box) for path, box in json.loads((folder / "boxes.json").read_text()).items()}
    return [
        Thing(
            made_up_name(number),
            examples.name[:-2].replace("-", " "),
            photos_in(examples),
            [*photos_in(folder / "test" / examples.name), *photos_in(folder / "pasted" / examples.name)],
            boxes=boxes,
        )
        for number, examples in enumerate(sorted((folder / "examples").iterdir()))
    ]


def products(folder: Path, split: str) -> list[Thing]:
    """The Grocery Store Dataset's products. The examples are three shelf photos."""
    rows = csv.DictReader((folder / "products.csv").read_text(encoding="utf-8").splitlines())
    return [
        Thing(
            made_up_name(number),
            row["category"],
            photos_in(folder / "examples" / row["folder"]),
            photos_in(folder / split / row["folder"]),
        )
        for number, row in enumerate(rows)
    ]


def shelves(folder: Path) -> tuple[list[Thing], list[Picture]]:
    """Cereal boxes by their catalogue picture alone, and scenes. shelves.csv, which is model-labelled, joins them."""
    files = enumerate(photos_in(folder / "catalogue"))
    boxes = {file.stem: Thing(made_up_name(number), "cereal box", [file], []) for number, file in files}
    rows = csv.DictReader(Path(__file__).with_name("shelves.csv").read_text().splitlines())
    return list(boxes.values()), [
        Picture((folder / f"scenes/{row['scene']}.jpg",), tuple(boxes[name] for name in row["products"].split()))
        for row in rows
    ]


def pairs(things: Sequence[Thing]) -> list[Picture]:
    """Each two things once, side by side. The photos and the sides vary."""
    both = [two[:: 1 if turn % 2 else -1] for turn, two in enumerate(combinations(things, 2))]
    return [
        Picture(tuple(thing.photos[turn % len(thing.photos)] for thing in two), two) for turn, two in enumerate(both)
    ]
