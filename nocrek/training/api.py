"""`train`, `finetune` and `tune`. They import what they need after the settings are checked, since that is slow."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nocrek.cluster.runtime import at_address

if TYPE_CHECKING:
    from nocrek.training.run.launch import TrainingResult
    from nocrek.training.sweeps.launch import SweepResult


def _as_changes(settings: Mapping[str, Any], section: str = "") -> list[str]:
    """Write keyword arguments as the command line's key=value."""
    changes = []
    for key, value in settings.items():
        changes += _as_changes(value, f"{section}{key}.") if isinstance(value, Mapping) else [f"{section}{key}={value}"]
    return changes


def train(
    recipe: str | os.PathLike[str],
    *changes: str,
    resume: bool = False,
    dry_run: bool = False,
    address: str | None = None,
    **settings: Any,
) -> "TrainingResult":
    """Train a model on prepared shards, as `nocrek train` does.

    `recipe` is a built-in name or a YAML file. Change its keys with "key=value" texts or with keyword arguments, as in
    `train("open", data="shards", output="run", optim={"epochs": 4})`; `data` and `output` are needed. `resume` goes on
    with the run in `output`. `dry_run` only checks and estimates. `address` names a Ray cluster.
    """
    from nocrek.training.recipe import load_recipe

    loaded = load_recipe(os.fspath(recipe), [*changes, *_as_changes(settings)])
    from nocrek.training.run.launch import run_recipe

    with at_address(address):
        return run_recipe(loaded, resume, dry_run)


def finetune(data: str | os.PathLike[str], output: str | os.PathLike[str], **settings: Any) -> "TrainingResult":
    """Teach the starter, or the model `start`, the words and style of your captions.

    This is `train` with the recipe "finetune", and takes its keyword arguments.
    """
    return train("finetune", data=data, output=output, **settings)


def tune(
    sweep: str | os.PathLike[str],
    *changes: str,
    model: str | os.PathLike[str] | None = None,
    trials: int | None = None,
    concurrent: int | None = None,
    resume: bool = False,
    dry_run: bool = False,
    address: str | None = None,
    **settings: Any,
) -> "SweepResult":
    """Sweep settings and keep the best trial, as `nocrek tune` does.

    `sweep` is a built-in name or a YAML file, whose `trials` and `concurrent` the arguments replace. `model` is the
    model of a decoding sweep. The other arguments are those of `train`.
    """
    from nocrek.training.sweeps.definition import find_sweep, read_sweep

    sizes = {key: value for key, value in (("trials", trials), ("concurrent", concurrent)) if value is not None}
    source, name = find_sweep(os.fspath(sweep)), os.fspath(model) if model else None
    loaded = read_sweep(source, [*changes, *_as_changes(settings)], name, **sizes)
    from nocrek.training.sweeps.launch import run_sweep

    with at_address(address):
        return run_sweep(loaded, resume, dry_run)
