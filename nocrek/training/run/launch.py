"""Runs a job on Ray Train, and starts it again when a worker or a node dies."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from nocrek.cluster.capacity import capacity, fit_workers, require_shared, running
from nocrek.cluster.layout import Layout, totals
from nocrek.cluster.runtime import last_cause, on_cluster, quiet_ray_data, ray_session
from nocrek.common.hardware import usable_cores
from nocrek.common.lock import run_lock
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.training.input.batches import with_whole_batches
from nocrek.training.job import Job, make_job
from nocrek.training.recipe import Recipe
from nocrek.training.run.checkpoints import Checkpoints
from nocrek.training.run.folder import check_inputs, open_output, write_recipe
from nocrek.training.run.messages import message_channel

Say = Callable[[str], None]


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def training_session(recipe: Recipe, runs: int = 1) -> Iterator[Layout]:
    """Start or join Ray, and lay out the workers of `runs` runs at once."""
    workers = runs * recipe.workers
    with ray_session(cpus=max(1, usable_cores() // workers) * workers):
        if runs > 1 and recipe.device != "cpu" and recipe.workers <= (gpus := totals(capacity()).gpus) < workers:
            workers = gpus - gpus % recipe.workers
            tell(f"The GPUs are enough for {gpus // recipe.workers} trial(s) at once, so the others wait their turn")
        layout = fit_workers(workers, recipe.device, tell)
        require_shared({"data": Location.parse(recipe.data), "output": Location.parse(recipe.output)}, tell)
        if layout.gpu and totals(running()).gpus < workers:
            tell("Nodes with GPUs must start first, which takes minutes; `ray status` shows how far it is")
        if on_cluster():
            import ray.data

            # Ray Data's own actors stay on the node that first uses it, which must not be one that may go away.
            quiet_ray_data()
            ray.data.from_items([0]).map(lambda row: row, num_cpus=0).take_all()
        yield layout


def require_deepspeed() -> None:
    if not find_spec("deepspeed"):
        raise NocrekError("training needs DeepSpeed, which is not installed; on Windows, use WSL")


def train(recipe: Recipe, resume: bool = False) -> Location:
    """Run a recipe, and return the folder of the exported model."""
    require_deepspeed()
    recipe = with_whole_batches(open_output(recipe, resume, tell), tell)
    # On a cluster, a request that doesn't fit is refused before the shards are read. A private Ray is made to fit.
    job = None if on_cluster() else make_job(recipe, tell)
    with training_session(recipe) as layout:
        job = job or make_job(recipe, tell)
        with run_lock(job.output):
            open_output(recipe, resume, lambda message: None)  # Another run may have used the folder meanwhile.
            return fit(job, layout, tell)


def fit(job: Job, layout: Layout, say: Say) -> Location:
    """Train what is left of the job, starting again after failures. Hold the run lock. Returns the model's folder."""
    import ray.train

    check_inputs(job)
    with message_channel(say) as channel:
        write_recipe(job.recipe, job.output)
        say(f"Training on {job.recipe.workers} {'GPU' if layout.gpu else 'CPU'} worker(s)")
        reached, failures = _reached(job), 0
        # Ray Train's own retries would repeat a bad setting too, and count failures that are days apart together.
        while True:
            try:
                _attempt(job, layout, channel)
                return job.output / "model"
            except ray.train.TrainingFailedError as error:
                if "nocrek.errors." in str(error):
                    raise NocrekError(f"training failed: {last_cause(error)}") from error
                before, reached = reached, _reached(job)
                failures = 1 if reached != before else failures + 1
                if failures > job.recipe.restarts:
                    raise NocrekError(f"training failed: {last_cause(error)}; --resume goes on from here") from error
                say(f"A worker failed ({last_cause(error)}); starting again, try {failures} of {job.recipe.restarts}")


def _reached(job: Job) -> list[object]:
    return [Checkpoints(output).latest() for output in job.outputs]


def _attempt(job: Job, layout: Layout, channel: Any) -> None:
    import ray.train
    from ray.train.torch import TorchTrainer

    from nocrek.training.run.backend import ProbingTorchConfig

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": ray.put(job), "channel": channel, "threads": layout.threads, "gpu": layout.gpu},
        torch_config=ProbingTorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.recipe.workers,
            use_gpu=layout.gpu,
            resources_per_worker={"CPU": layout.threads},
            placement_strategy="PACK" if layout.gpu else "SPREAD",
        ),
        run_config=ray.train.RunConfig(
            name="ray", storage_path=job.output.path, storage_filesystem=job.output.lasting_filesystem
        ),
    )
    handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit()
    except SystemExit as error:  # After Ctrl-C, Ray Train exits as if all were well.
        raise KeyboardInterrupt from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def _work(config: dict[str, Any]) -> None:
    from nocrek.training.run.worker import train_worker

    train_worker(config)
