"""Counts a recipe's operations and bytes on real photos, and estimates from them what it costs on full COCO."""

import argparse
import tempfile
from itertools import islice

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.tables import table
from nocrek.data.example import Example
from nocrek.training.job import Job, make_job
from nocrek.training.recipe import load_recipe

_GPUS, _GPUS_A_NODE, _PHOTOS_A_GPU = (1, 8, 64), 4, 128
_SAMPLE = 4


def operations(job: Job, batch: list[Example]) -> float:
    """Count the operations of a training step, for one photo."""
    objective = job.objective(torch.device("cpu"))
    with FlopCounterMode(display=False) as counter:
        objective(batch, (0, 0))["loss"].backward()
    return float(counter.get_total_flops()) / len(batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("settings", nargs="+", metavar="key=value", help="data= and knowledge=, as for `nocrek train`")
    parser.add_argument("--photos", type=int, default=70_194, help="default: held-out COCO's")
    parser.add_argument("--tflops", type=float, default=25, help="assumed for one GPU, sustained")
    parser.add_argument("--network", type=float, default=3, help="assumed between nodes, in GB/s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        first = make_job(load_recipe(options.recipe, [*options.settings, f"output={scratch}", "val_split=null"]), print)
    batch = list(islice(first.train.examples(), _SAMPLE))
    stages = [first, first.stage_two(first.model)] if first.recipe.scst.epochs else [first]
    work = [(operations(job, batch), options.photos * job.recipe.optim.epochs) for job in stages]
    size, gradients = batch[0].regions.nbytes, 2 * sum(weights.numel() for weights in first.model.network.parameters())
    table(["GFLOP a photo", "Million photos"], [[each / 1e9, photos / 1e6] for each, photos in work])
    print(f"{size / 1e3:.0f} KB a photo; {gradients / 1e6:.0f} MB of gradients\n")
    rows = []
    for gpus in _GPUS:
        # A ring sends the gradients twice, and none of that is taken to overlap with the step.
        exchange = 2 * gradients / (options.network * 1e9) / _PHOTOS_A_GPU if gpus > _GPUS_A_NODE else 0
        rates = [gpus / (each / (options.tflops * 1e12) + exchange) for each, _ in work]
        hours = sum(photos / rate for (_, photos), rate in zip(work, rates, strict=True)) / 3600
        rows.append([gpus, f"{hours:.2g}", hours * gpus, round(rates[0]), rates[0] * size / 1e6])
    table(["GPUs", "Hours", "GPU-hours", "Photos/s in stage 1", "MB/s from S3"], rows)


if __name__ == "__main__":
    main()
