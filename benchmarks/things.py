"""Personal things and shop products under made-up names, and a cache of their photos' features."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.knowledge.entry import digest
from nocrek.photos.images import load_image, photos_in
from nocrek.vision.siglip import Siglip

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

Picture = tuple[Path, ...]
"""One photo, or several to paste side by side."""


@dataclass(frozen=True)
class Thing:
    name: str
    kind: str
    examples: list[Path]
    photos: list[Path]
    """The photos to caption."""
    brand: str = ""
    definition: str = ""


def made_up_name(number: int) -> str:
    return (
        ("Zor", "Vim", "Quel", "Brax", "Osk", "Tev", "Jun")[number % 7]
        + "aeiou"[number // 7 % 5]
        + ("ldo", "nka")[number // 35]
    )


def personal_things(folder: Path) -> list[Thing]:
    """MyVLM's 20 things by name. The first three photos of each are its examples."""
    photos = {name: photos_in(folder / name) for name in _KINDS}
    return [
        Thing(made_up_name(number), kind, photos[name][:EXAMPLES], photos[name][EXAMPLES:])
        for number, (name, kind) in enumerate(_KINDS.items())
    ]


def products(folder: Path, split: str) -> list[Thing]:
    """The Grocery Store Dataset's products. The examples are a catalogue picture and three shelf photos."""
    rows = csv.DictReader((folder / "products.csv").read_text(encoding="utf-8").splitlines())
    return [
        Thing(
            made_up_name(len(_KINDS) + number),
            row["category"],
            [folder / row["image"], *photos_in(folder / "examples" / row["folder"])],
            photos_in(folder / split / row["folder"]),
            brand=row["name"].split()[0] if row["category"] in ("juice", "milk") else "",
        )
        for number, row in enumerate(rows)
    ]


def pairs(things: Sequence[Thing]) -> list[tuple[tuple[Thing, ...], Picture]]:
    """Each two things once, with a photo of each. The photos and the sides vary."""
    both = [two[:: 1 if turn % 2 else -1] for turn, two in enumerate(combinations(things, 2))]
    return [
        ((left, right), (left.photos[turn % len(left.photos)], right.photos[turn % len(right.photos)]))
        for turn, (left, right) in enumerate(both)
    ]


def _pasted(picture: Picture) -> Image.Image:
    if len(picture) == 1:
        return load_image(picture[0])
    sheet = Image.new("RGB", (_SIDE * len(picture), _SIDE))
    for place, photo in enumerate(picture):
        sheet.paste(load_image(photo).resize((_SIDE, _SIDE)), (_SIDE * place, 0))
    return sheet


class Features:
    """Extracts each picture's regions once, and keeps them in a file under a digest of its content."""

    def __init__(self, cache: Path, encoder: Siglip) -> None:
        self._file = cache / f"regions-{digest(str(encoder.spec))}-{encoder.precision}.safetensors"
        self._encoder = encoder
        self._known = {key: own.clone() for key, own in load_file(self._file).items()} if self._file.exists() else {}

    def __call__(self, pictures: Sequence[Picture]) -> Tensor:
        """Return (pictures, regions, width)."""
        keys = [digest(b"".join(photo.read_bytes() for photo in picture)) for picture in pictures]
        if lacking := {key: picture for key, picture in zip(keys, pictures, strict=True) if key not in self._known}:
            self._known |= {key: self._encoder.scenes([_pasted(own)]).regions[0] for key, own in lacking.items()}
            save_file(self._known, self._file)
        return torch.stack([self._known[key] for key in keys])
