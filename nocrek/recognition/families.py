"""Sorts things into four families, by what tells their members apart and by how alike those are.

`python -m nocrek.recognition.families` writes the keys of the phrases below.
"""

from functools import cache
from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

Family = Literal["animal", "package", "produce", "object"]

_SHIPPED = Path(__file__).with_name("families.safetensors")
_PHRASES: dict[Family, str] = {
    "animal": "a cat, a dog, a horse, a cow, a sheep, a rabbit, a hamster, a bird, a fish, a lizard, a monkey",
    "package": "a carton of milk, a carton of juice, a box of cereal, a can of food, a bag of snacks, "
    "a bottle with a label, a jar with a label, a tube of cream, a packaged product",
    "produce": "fruit, vegetables, apples, pears, citrus fruit, melons, tropical fruit, potatoes",
    "object": "a toy, a stuffed animal, a figurine, a statue, a mug, a vase, a book, a box, a device, a tool, a car, "
    "a vehicle, an aircraft, a shoe, clothing, a bag, a watch, furniture, a musical instrument, a building, a plant, "
    "a person",
}


@cache
def _keys() -> dict[str, Tensor]:
    return load_file(_SHIPPED)


def family_of(look: Tensor) -> Family:
    """Return the family of the phrase that best fits a vector (width,) of the default SigLIP."""
    return max(_PHRASES, key=lambda family: float((_keys()[family].float() @ look.float()).max()))


if __name__ == "__main__":
    siglip = Siglip(ExtractorSpec(), torch.device("cpu"), "int8")
    texts = {family: [f"a photo of {noun}." for noun in nouns.split(", ")] for family, nouns in _PHRASES.items()}
    save_file({family: siglip.texts(phrases) for family, phrases in texts.items()}, _SHIPPED)
