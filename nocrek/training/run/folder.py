"""A run's folder: it is resumed only on request, with the same settings and inputs, and by one process at a time."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import yaml

from nocrek.common.lock import LOCK_FILE
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.training.input.batches import STAGES, whole_batch
from nocrek.training.recipe import Recipe, changed, load_recipe, settings_of
from nocrek.training.run.checkpoints import Checkpoints

if TYPE_CHECKING:
    from nocrek.training.job import Job

_RECIPE = "recipe.yaml"
_LAYOUT = ("workers", "device", "precision", "zero", "compile", "optim.accumulation", "scst.accumulation")
PLACES = ("output", "data", "knowledge")
# The places may change too: `check_inputs` compares what is in them.
_FREE = (*_LAYOUT, "keep_checkpoints", "checkpoint_seconds", "restarts", "track", *PLACES)


def write_recipe(recipe: Recipe, folder: Location) -> None:
    (folder / _RECIPE).write(yaml.safe_dump(asdict(recipe), sort_keys=False).encode())


def checked_output(recipe: Recipe, resume: bool, marker: str) -> Location:
    """Check that the output is empty, or for `resume` that it holds the file `marker`. Returns the output."""
    for key in ("data", "output"):
        if not getattr(recipe, key):
            raise NocrekError(f"{key} is not set; add {key}=PATH, with a folder or an s3:// address")
    output = Location.parse(recipe.output)
    ours = output.is_folder() and (output / marker).exists()
    if resume and not ours:
        raise NocrekError(f"{output}: there is nothing to resume here ({marker} is missing)")
    if not resume and output.exists() and (not output.is_folder() or set(output.children()) - {LOCK_FILE}):
        raise NocrekError(f"{output}: already holds files; choose another output{', or add --resume' if ours else ''}")
    return output


def require_same(before: Mapping[str, Any], now: Mapping[str, Any], output: Location) -> None:
    """Refuse to resume if a setting that affects the result has changed."""
    if different := [key for key in now if key not in _FREE and before.get(key, now[key]) != now[key]]:
        key = different[0]
        raise NocrekError(f"{output}: was started with {key}={before.get(key)}, so it can't resume with {now[key]}")


def open_output(recipe: Recipe, resume: bool, say: Callable[[str], None]) -> Recipe:
    """Check the run's folder, and return the recipe. A resumed run keeps the rounded batch sizes that it began with."""
    output = checked_output(recipe, resume, _RECIPE)
    if not resume:
        return recipe
    before = load_recipe((output / _RECIPE).uri)
    rounded = {f"{stage}.batch_size": whole_batch(getattr(recipe, stage).batch_size, before, stage) for stage in STAGES}
    kept = {key: size for key, size in rounded.items() if size == settings_of(before)[key]}
    recipe = changed(recipe, kept, output)
    require_same(settings_of(before), settings_of(recipe), output)
    if (output / "model/model.json").exists():
        raise NocrekError(f"{output}: this run is finished; its model is in {output / 'model'}")
    folders = {"optim": output / "stage1", "scst": output} if recipe.scst.epochs else {"optim": output}
    begun = {stage: folder for stage, folder in folders.items() if Checkpoints(folder).latest()}
    for stage, folder in begun.items():
        size = getattr(recipe, stage).batch_size
        if whole_batch(size, recipe, stage) != size and not (folder / "model/model.json").exists():
            raise NocrekError(f"{output}: began with batches of {size}; workers × {stage}.accumulation must divide it")
    if not begun:
        say("This run has no checkpoint yet, so it starts from the beginning")
    return recipe


def check_inputs(job: "Job") -> None:
    """Refuse to resume from a checkpoint that was trained on other shards, words or entries."""
    for output in job.outputs:
        if (found := Checkpoints(output).latest()) and found.inputs != job.inputs:
            raise NocrekError(f"{job.output}: the shards or the knowledge have changed since this run was started")
