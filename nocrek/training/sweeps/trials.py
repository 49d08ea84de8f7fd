"""What one trial does. Each report holds all of the trial's epochs so far, so that a restored sweep knows them."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from queue import Queue
from typing import Any

import torch
from ray import tune

from nocrek.captioning.pipeline import Pipeline
from nocrek.cluster.layout import Layout
from nocrek.common.hardware import pick_device
from nocrek.common.storage import Location
from nocrek.data.shards import Split
from nocrek.evaluation.splits import caption_split
from nocrek.models.bundle import Model
from nocrek.training.job import make_job
from nocrek.training.recipe import Recipe
from nocrek.training.run.launch import fit
from nocrek.training.run.logs import read_epochs
from nocrek.training.sweeps.definition import Sweep
from nocrek.training.validation import merit, val_scores
from nocrek.vocabulary.embedding import EmbeddedEntries


def trial_folder(output: Location, trial: str) -> Location:
    return output / "trials" / trial


def _result(epochs: Sequence[dict[str, float]], sweep: Sweep, finished: bool) -> dict[str, Any]:
    merits = [merit(metrics, sweep.file.f1_weight) for metrics in epochs]
    keeps_best = finished and sweep.recipe.finetune and not sweep.recipe.scst.epochs
    exported = max(epochs, key=merit) if keeps_best else epochs[-1]
    scores = {name: value for name, value in exported.items() if name.startswith("val_")}
    # Tune's own counter starts again when a trial is restored.
    counts = {"epochs": len(epochs), "finished": finished, "done": finished}
    return {**scores, "merit": merit(exported, sweep.file.f1_weight), "merits": merits, **counts}


class _Stopped(Exception):
    pass


class TrainingTrial(tune.Trainable):
    """Runs the trainer in a thread, and reports to Tune after each epoch.

    It is a class for the sake of `cleanup`. Tune would kill a function, and its workers would keep their cores.
    """

    def setup(self, config: dict[str, Any], sweep: Sweep, layout: Layout, output: Location, folder: Path) -> None:
        os.chdir(folder)  # The recipe's paths start from the user's folder, and Tune has left it.
        self._results: Queue[dict[str, Any] | Exception] = Queue()
        self._go_on: Queue[bool] = Queue()
        recipe = sweep.recipe_of(config, trial_folder(output, self.trial_id))
        self._thread = threading.Thread(target=self._train, args=(recipe, sweep, layout, output), daemon=True)

    def step(self) -> dict[str, Any]:
        if self._thread.ident:
            self._go_on.put(True)
        else:
            self._thread.start()
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        return result

    def cleanup(self) -> None:
        self._go_on.put(False)
        if self._thread.ident:
            self._thread.join()

    def _train(self, recipe: Recipe, sweep: Sweep, layout: Layout, output: Location) -> None:
        last, reported = recipe.scst.epochs + (0 if recipe.skips_stage_one else recipe.optim.epochs), 0

        def history() -> list[dict[str, float]]:
            return [metrics for folder in job.outputs for metrics in read_epochs(folder)]

        def catch_up(message: str) -> None:
            nonlocal reported
            epochs = history()[: last - 1]  # The last one waits for the export, which ASHA must not cut short.
            while reported < len(epochs):
                reported += 1
                self._results.put(_result(epochs[:reported], sweep, finished=False))
                if not self._go_on.get():
                    raise _Stopped

        try:
            job = make_job(recipe, lambda message: None)
            fit(job, layout, catch_up, output)
            self._results.put(_result(history(), sweep, finished=True))
        except Exception as error:
            self._results.put(error)


def tuned(model: Model, recipe: Recipe) -> Model:
    """Give the model the recipe's retrieval and decoding settings."""
    return replace(model, settings=replace(model.settings, retrieval=recipe.retrieval, decoding=recipe.decoding))


def decoding_trial(
    values: dict[str, Any], sweep: Sweep, layout: Layout, model: Model, knowledge: EmbeddedEntries, val: Split
) -> None:
    """Caption the validation split with these settings, and report the scores to Tune."""
    torch.set_num_threads(layout.threads)
    model = tuned(model, sweep.recipe_of(values, val.folder))
    pipeline = Pipeline(model, knowledge, pick_device("cuda" if layout.gpu else "cpu"))
    held_out = model.settings.held_out or val.manifest.held_out
    tune.report(_result([val_scores(*caption_split(pipeline, val), held_out)], sweep, finished=True))
