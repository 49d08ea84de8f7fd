"""What one trial does. Each report holds all of the trial's epochs so far, so that a restored sweep knows them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from ray import tune

from nocrek.captioner import Captioner
from nocrek.cluster.layout import Layout
from nocrek.data.shards import Split
from nocrek.evaluation import caption_split
from nocrek.hardware import pick_device
from nocrek.knowledge.keys import Snapshot
from nocrek.models.bundle import Model
from nocrek.storage import Location
from nocrek.sweeps.definition import Sweep
from nocrek.training.job import make_job
from nocrek.training.launch import fit
from nocrek.training.logs import read_epochs
from nocrek.training.recipe import Recipe
from nocrek.training.validation import merit, val_scores


def trial_folder(output: Location, trial: str) -> Location:
    return output / "trials" / trial


def _report(epochs: Sequence[dict[str, float]], sweep: Sweep, finished: bool) -> None:
    merits = [merit(metrics, sweep.file.f1_weight) for metrics in epochs]
    scores = {name: value for name, value in epochs[-1].items() if name.startswith("val_")}
    # Tune's own counter starts again when a trial is restored.
    tune.report({**scores, "merit": merits[-1], "merits": merits, "epochs": len(epochs), "finished": finished})


def training_trial(values: dict[str, Any], sweep: Sweep, layout: Layout, output: Location, folder: Path) -> None:
    os.chdir(folder)  # The recipe's paths start from the user's folder, and Tune has left it.
    recipe = sweep.recipe_of(values, trial_folder(output, tune.get_context().get_trial_id()))
    job, reported = make_job(recipe, lambda message: None), 0
    last = recipe.scst.epochs + (0 if recipe.start else recipe.optim.epochs)

    def history() -> list[dict[str, float]]:
        return [metrics for folder in job.outputs for metrics in read_epochs(folder)]

    def catch_up(message: str) -> None:
        nonlocal reported
        epochs = history()[: last - 1]  # The last one waits for the export, which ASHA must not cut short.
        while reported < len(epochs):
            reported += 1
            _report(epochs[:reported], sweep, finished=False)

    fit(job, layout, catch_up)
    _report(history(), sweep, finished=True)


def tuned(model: Model, recipe: Recipe) -> Model:
    return replace(model, settings=replace(model.settings, retrieval=recipe.retrieval, decoding=recipe.decoding))


def decoding_trial(
    values: dict[str, Any], sweep: Sweep, layout: Layout, model: Model, knowledge: Snapshot, val: Split
) -> None:
    torch.set_num_threads(layout.threads)
    model = tuned(model, sweep.recipe_of(values, val.folder))
    captioner = Captioner._of(model, knowledge, pick_device("cuda" if layout.gpu else "cpu"))
    held_out = model.settings.held_out or val.manifest.held_out
    _report([val_scores(*caption_split(captioner, val), held_out)], sweep, finished=True)
