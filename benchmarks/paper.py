"""Overfits the `paper` recipe's BERT-base on a few photos, and takes SCST steps."""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import islice

import torch

from benchmarks.tables import hardware, table
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.hardware import pick_device
from nocrek.data.example import Example
from nocrek.evaluation.splits import caption_examples
from nocrek.training.job import Job, make_job
from nocrek.training.recipe import load_recipe


def take_steps(job: Job, batch: list[Example], steps: int, rate: float) -> list[dict[str, float]]:
    objective = job.objective(pick_device()).to(pick_device()).train()
    optimizer, history = torch.optim.AdamW(objective.parameters(), rate, betas=(0.9, 0.98), fused=True), []
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 5, 1, 2 - 2 * step / steps))
    for step in range(steps):
        started = time.monotonic()
        losses = objective(batch, (0, step))
        losses["loss"].backward()
        torch.nn.utils.clip_grad_norm_(objective.parameters(), job.recipe.optim.clip)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        history.append({name: loss.item() for name, loss in losses.items()} | {"seconds": time.monotonic() - started})
    objective.eval()
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", metavar="key=value", help="data= and knowledge=, as for `nocrek train`")
    parser.add_argument("--photos", type=int, default=3)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rate", type=float, default=1.5e-4, help="for stage 1: higher than the paper's, to be quick")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        first = make_job(load_recipe("paper", [*options.settings, f"output={scratch}", "val_split=null"]), print)
    batch = [replace(it, captions=it.captions[:1]) for it in islice(first.train.examples(), options.photos)]
    # A step masks about two words, so each photo's one caption stands five times, under different masks.
    repeated = replace(first, recipe=replace(first.recipe, loss=replace(first.recipe.loss, captions_per_photo=5)))
    history = take_steps(repeated, [replace(it, captions=5 * it.captions) for it in batch], options.steps, options.rate)
    print(f"{hardware()}\nStage 1, first step: {history[0]}\nlast step: {history[-1]}")
    pipeline = Pipeline(first.model, first.training_knowledge, pick_device())
    captions = caption_examples(pipeline, batch, force=False)
    table(["Reference", "Caption"], [[it.captions[0], said] for it, said in zip(batch, captions, strict=True)])
    second = first.stage_two(first.model)
    print("Stage 2:", *take_steps(second, batch, 2, second.recipe.optim.lr), sep="\n")


if __name__ == "__main__":
    main()
