"""From JPEG to caption with the default settings: plain photos, taught names, large files and the pretrained writer."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.names import things
from benchmarks.speed import smolvlm
from benchmarks.speed.timing import Comparison
from nocrek import Captioner, KnowledgeStore
from nocrek.photos.files import photos_in

_WRITER = "HuggingFaceTB/SmolVLM-500M-Instruct"
_PHOTOS, _SLOW_PHOTOS = 64, 16
_LARGE, _GRAIN = (4000, 3000), 3


def _rate(captioner: Captioner, files: Sequence[Path]) -> float:
    captioner.caption_many(files[:2])
    started = time.perf_counter()
    captioner.caption_many(files)
    return len(files) / (time.perf_counter() - started)


def _enlarged(files: Sequence[Path], folder: Path) -> list[Path]:
    """Save photos at 12 megapixels. The grain keeps their files from being unusually small."""
    grain = np.random.default_rng(0).integers(-_GRAIN, _GRAIN + 1, (*_LARGE[::-1], 1), np.int16)
    for file in files:
        pixels = np.asarray(Image.open(file).convert("RGB").resize(_LARGE)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / file.name, quality=92)
    return [folder / file.name for file in files]


def compare(data: Path) -> Iterator[Comparison]:
    """`data` holds coco-mini/, cats/ and things/."""
    files, starter = photos_in(data / "coco-mini/images")[:_PHOTOS], Captioner(device="cpu")
    before, peer = _rate(starter, files), smolvlm.caption(files[:_SLOW_PHOTOS])[1]
    yield Comparison("The starter, beside SmolVLM-256M", "photos/s", (before + _rate(starter, files)) / 2, peer)

    with tempfile.TemporaryDirectory() as scratch:
        large = _enlarged(files[:_SLOW_PHOTOS], Path(scratch))
        size = {"MB a file": sum(file.stat().st_size for file in large) / len(large) / 1e6}
        copies = [Path(file) for file in large * (_PHOTOS // _SLOW_PHOTOS)]  # One object would be read only once.
        rates = _rate(starter, copies), _rate(starter, files)
        yield Comparison("12-megapixel JPEGs, beside small ones", "photos/s", *rates, size)

        store = KnowledgeStore.create(Path(scratch, "store"))
        taught = [*things.cats(data / "cats")[:2], *things.individuals(data / "things")[-9::3]]
        for number, thing in enumerate(taught):
            store.add(things.made_up_name(number), kind=thing.kind, photos=thing.examples)
        shown = [file for thing in taught for file in thing.photos[:6]]
        rate = _rate(Captioner(knowledge=store, device="cpu"), shown)
        yield Comparison("Photos of taught cats and things, beside SmolVLM-256M", "photos/s", rate, peer)

    rate = _rate(Captioner(writer=_WRITER, device="cpu"), files[:_SLOW_PHOTOS])
    plain = smolvlm.caption(
        files[: _SLOW_PHOTOS // 2], _WRITER, "Provide a one-sentence caption for the provided image."
    )
    yield Comparison("The pretrained writer, beside plain transformers", "photos/s", rate, plain[1])
