"""A run's folder: it is resumed only on request, with the same settings and inputs, and by one process at a time."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from nocrek.cluster.capacity import on_this_node
from nocrek.cluster.runtime import on_cluster
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.training.checkpoints import Checkpoints
from nocrek.training.recipe import Recipe, load_recipe, settings_of

if TYPE_CHECKING:
    from nocrek.training.job import Job

_RECIPE = "recipe.yaml"
_LAYOUT = ("workers", "device", "precision", "zero", "compile", "optim.accumulation", "scst.accumulation")
PLACES = ("output", "data", "knowledge")
# The places may change too: `check_inputs` compares what is in them.
_FREE = (*_LAYOUT, "keep_checkpoints", "checkpoint_seconds", "restarts", *PLACES)


def write_recipe(recipe: Recipe, folder: Location) -> None:
    (folder / _RECIPE).write(yaml.safe_dump(asdict(recipe), sort_keys=False).encode())


def checked_output(recipe: Recipe, resume: bool, marker: str) -> Location:
    """`marker` is the file that shows a folder to be one that can be resumed."""
    for key in ("data", "output"):
        if not getattr(recipe, key):
            raise NocrekError(f"{key} is not set; add {key}=PATH, with a folder or an s3:// address")
    output = Location.parse(recipe.output)
    ours = output.is_folder() and (output / marker).exists()
    if resume and not ours:
        raise NocrekError(f"{output}: there is nothing to resume here ({marker} is missing)")
    if not resume and not output.is_vacant():
        raise NocrekError(f"{output}: already holds files; choose another output{', or add --resume' if ours else ''}")
    return output


def require_same(before: Mapping[str, Any], now: Mapping[str, Any], output: Location) -> None:
    if changed := [key for key in now if key not in _FREE and before.get(key) != now[key]]:
        key = changed[0]
        raise NocrekError(f"{output}: was started with {key}={before.get(key)}, so it can't resume with {now[key]}")


def open_output(recipe: Recipe, resume: bool, say: Callable[[str], None]) -> None:
    output = checked_output(recipe, resume, _RECIPE)
    if resume:
        require_same(settings_of(load_recipe((output / _RECIPE).uri)), settings_of(recipe), output)
        if (output / "model/model.json").exists():
            raise NocrekError(f"{output}: this run is finished; its model is in {output / 'model'}")
        if not any(Checkpoints(folder).latest() for folder in (output, output / "stage1")):
            say("This run has no checkpoint yet, so it starts from the beginning")


def check_inputs(job: "Job") -> None:
    for output in job.outputs:
        if (found := Checkpoints(output).latest()) and found.inputs != job.inputs:
            raise NocrekError(f"{job.output}: the shards or the knowledge have changed since this run was started")


@contextmanager
def claimed(output: Location) -> Iterator[None]:
    """Guards against processes on this machine or this cluster. Both kinds of claim end with their process."""
    import ray
    from ray.util.queue import Queue

    busy = NocrekError(f"{output}: another process is still running this")
    with ExitStack() as stack:
        if not output.on_s3:
            Path(output.path).mkdir(parents=True, exist_ok=True)
            descriptor = os.open(output.path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):  # Some network file systems have no locks.
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise busy from None
        elif on_cluster():
            try:  # Any actor will do: its name is the claim.
                holder = Queue(actor_options={"name": str(output), "namespace": "nocrek", **on_this_node()})
            except ValueError:
                raise busy from None
            stack.callback(ray.kill, holder.actor)
        yield
