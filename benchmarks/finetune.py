"""Fine-tunes the starter on three draws of 200 photos: "Fine-tuning" in docs/results.md."""

import argparse
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

import nocrek
from benchmarks.tables import table
from nocrek.cluster.runtime import ray_session
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import AnnotatedPhoto
from nocrek.data.shards import Split, write_shard
from nocrek.vision.regions import Scenes

_PHOTOS, _DRAWS = 200, 3


def write_draw(source: Split, seed: int, folder: Location) -> None:
    drawn = random.Random(seed).sample(list(source.examples()), _PHOTOS)
    photos = [AnnotatedPhoto(example.id, "", example.captions) for example in drawn]
    scenes = Scenes(torch.stack([example.regions for example in drawn]), [[] for _ in drawn])
    write_shard(folder / "part.parquet", photos, scenes)
    replace(source.manifest, shards={"part.parquet": _PHOTOS}).write(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="shards with the splits val, which is drawn from, and test")
    data = parser.parse_args().data
    source, before = Split.open(Location.parse(data), "val"), nocrek.evaluate(data=data, split="test")["CIDEr"]
    rows = []
    with tempfile.TemporaryDirectory() as scratch, ray_session(torch.get_num_threads()):
        for seed in range(_DRAWS):
            write_draw(source, seed, Location.parse(Path(scratch, f"draw{seed}/train")))
            tuned = nocrek.finetune(Path(scratch, f"draw{seed}"), Path(scratch, f"run{seed}"))
            after = nocrek.evaluate(data=data, split="test", model=tuned.model)["CIDEr"]
            rows.append([seed, before, after, after - before])
    table(["Draw", "CIDEr before", "After", "Gain"], rows)


if __name__ == "__main__":
    main()
