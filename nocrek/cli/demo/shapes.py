"""A small captioned data set of drawn shapes, which needs no download."""

import csv
import math
import random
from itertools import product
from pathlib import Path

from PIL import Image, ImageDraw

SHAPES = {
    "circle": "a perfectly round flat shape",
    "square": "a flat shape with four equal sides and right angles",
    "triangle": "a flat shape with three straight sides",
    "hexagon": "a flat shape with six straight sides",
    "star": "a flat shape with five sharp points",
}
_CORNERS = {"circle": 60, "square": 4, "triangle": 3, "hexagon": 6, "star": 10}
_COLOURS = ("red", "green", "blue", "orange")
_BACKGROUNDS = ("white", "black")
_CAPTIONS = (
    "{colour} {shape} on a {background} background",
    "{colour} {shape} on a plain {background} background",
    "{colour} {shape} drawn on {background}",
)
_SIZE = 224


def _picture(shape: str, colour: str, background: str, rng: random.Random) -> Image.Image:
    x, y, radius = rng.uniform(95, 130), rng.uniform(95, 130), rng.uniform(55, 90)
    corners, points = _CORNERS[shape], []
    for corner in range(corners):
        angle = 2 * math.pi * (corner + (0.5 if shape == "square" else 0)) / corners
        reach = radius * (0.4 if shape == "star" and corner % 2 else 1)
        points.append((x + reach * math.sin(angle), y - reach * math.cos(angle)))
    image = Image.new("RGB", (_SIZE, _SIZE), background)
    ImageDraw.Draw(image).polygon(points, fill=colour)
    return image


def draw_shapes(folder: Path, splits: tuple[str, ...] = ("train", "train", "val")) -> None:
    """Writes captions.csv, and 40 pictures for each item of `splits`."""
    folder.mkdir(parents=True)
    rng = random.Random(0)
    with (folder / "captions.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", "split"])
        for number, (split, shape, colour, background) in enumerate(product(splits, SHAPES, _COLOURS, _BACKGROUNDS)):
            name = f"{number:03d}.png"
            _picture(shape, colour, background, rng).save(folder / name)
            for template in _CAPTIONS:
                text = template.format(colour=colour, shape=shape, background=background)
                rows.writerow([name, f"{'an' if colour == 'orange' else 'a'} {text}", split])


def write_vocabulary(path: Path) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("name", "definition"), *SHAPES.items()])
