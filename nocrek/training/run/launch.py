"""Runs a job on Ray Train, and starts it again when a worker or a node dies."""

import logging
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

import yaml

from nocrek.cluster.capacity import fit_workers, limit, require_shared, running
from nocrek.cluster.layout import Layout, totals
from nocrek.cluster.runtime import last_cause, on_cluster, quiet_ray_data, ray_session
from nocrek.common.hardware import usable_cores
from nocrek.common.lock import run_lock
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.training.input.batches import with_whole_batches
from nocrek.training.job import Job, make_job
from nocrek.training.recipe import Recipe
from nocrek.training.run.checkpoints import Checkpoints, Progress
from nocrek.training.run.estimate import Estimate
from nocrek.training.run.folder import check_inputs, open_output, write_recipe
from nocrek.training.run.messages import message_channel
from nocrek.training.run.tracking import require_trackers, tracked
from nocrek.training.validation import Validation, merit

Say = Callable[[str], None]


@dataclass(frozen=True)
class TrainingResult:
    """What a run gave. Printed, it is the summary that the command shows."""

    model: str | None
    """The address of the exported model; None after a dry run."""
    recipe: dict[str, Any]
    """Every setting."""
    epochs: list[dict[str, float]]
    """The lines of metrics.jsonl, through both stages."""
    before: Validation | None = None
    """The `scores` and sample `captions` of the trained model that the run started from."""
    after: Validation | None = None
    """The same for the exported model, with its `epoch`."""
    estimate: Estimate | None = None
    """After a dry run: the expected `seconds`, `worker_bytes` and `gpu_bytes`."""

    def __str__(self) -> str:
        if self.estimate:
            return f"{yaml.safe_dump(self.recipe, sort_keys=False)}# {self.estimate}"
        lines = []
        if self.before and self.after:
            # F1 is 0 throughout where no words were held out.
            names = [name for name, score in self.after.scores.items() if score or self.before.scores[name]]
            for title, found in (("Before", self.before), (f"After epoch {self.after.epoch}", self.after)):
                scores = "  ".join(f"{name.removeprefix('val_')} {found.scores[name]:.1f}" for name in names)
                lines.append(f'{title + ":":<16}{scores}  "{next(iter(found.captions.values()))}"')
            if merit(self.after.scores) <= merit(self.before.scores):
                lines.append("Training did not raise the validation score, so the model before it may be the better.")
        return "\n".join([*lines, f"Exported the model to {str(self.model).partition('?endpoint')[0]}"])


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def training_session(recipe: Recipe, runs: int = 1) -> Iterator[Layout]:
    """Start or join Ray, and lay out the workers of `runs` runs at once."""
    workers = runs * recipe.workers
    with ray_session(cpus=max(1, usable_cores() // workers) * workers):
        if runs > 1 and recipe.device != "cpu" and recipe.workers <= (gpus := totals(limit().nodes).gpus) < workers:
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


def require_packages(recipe: Recipe) -> None:
    if not find_spec("deepspeed"):
        raise NocrekError("training needs DeepSpeed, which is not installed; on Windows, use WSL")
    require_trackers(recipe)


def run_recipe(recipe: Recipe, resume: bool = False, dry_run: bool = False) -> TrainingResult:
    require_packages(recipe)
    recipe = with_whole_batches(open_output(recipe, resume, tell), tell)
    # On a cluster, a request that doesn't fit is refused before the shards are read. A private Ray is made to fit.
    job = None if on_cluster() else make_job(recipe, tell)
    with training_session(recipe) as layout:
        job = job or make_job(recipe, tell)
        if dry_run:
            return TrainingResult(None, asdict(recipe), [], estimate=estimate(job, layout))
        with run_lock(job.output):
            open_output(recipe, resume, lambda message: None)  # Another run may have used the folder meanwhile.
            fit(job, layout, tell)
    stages = [progress for progress in _reached(job) if progress]
    before = next((found for found in stages[0].validations if found.epoch == 0), None)
    trained = [found for found in stages[-1].validations if found.epoch]
    after = trained[-1] if trained else None
    if trained and job.keeps_best and not recipe.scst.epochs:
        after = max(trained, key=lambda found: merit(found.scores))
    epochs = [metrics for progress in stages for metrics in progress.epochs]
    return TrainingResult((job.output / "model").uri, asdict(recipe), epochs, before, after)


def estimate(job: Job, layout: Layout) -> Estimate:
    """Take a few steps of each stage on the real workers, and write nothing."""
    import ray.train

    check_inputs(job)
    messages: list[Any] = []
    try:
        with message_channel(messages.append) as channel, tempfile.TemporaryDirectory() as scratch:
            run_workers(job, layout, channel, Location(scratch), dry_run=True)
    except ray.train.TrainingFailedError as error:
        raise NocrekError(f"training failed: {last_cause(error)}") from error
    for text in (message for message in messages if isinstance(message, str)):
        tell(text)
    return Estimate.total([message for message in messages if isinstance(message, Estimate)])


def fit(job: Job, layout: Layout, say: Say, sweep: Location | None = None) -> None:
    """Train what is left of the job, starting again after failures. `sweep` is the folder of its sweep."""
    import ray.train

    check_inputs(job)
    with message_channel(say) as channel, ExitStack() as stack:
        write_recipe(job.recipe, job.output)
        for tracker in job.recipe.trackers:
            stack.enter_context(tracked(tracker, job, sweep, tell))
        say(f"Training on {job.recipe.workers} {'GPU' if layout.gpu else 'CPU'} worker(s)")
        reached, failures = _reached(job), 0
        # Ray Train's own retries would repeat a bad setting too, and count failures that are days apart together.
        while True:
            try:
                return run_workers(job, layout, channel, job.output)
            except ray.train.TrainingFailedError as error:
                for cause in getattr(error, "worker_failures", {}).values():
                    if isinstance(cause, NocrekError):
                        raise NocrekError(f"training failed: {cause}") from error
                before, reached = reached, _reached(job)
                failures = 1 if reached != before else failures + 1
                if failures > job.recipe.restarts:
                    raise NocrekError(f"training failed: {last_cause(error)}; --resume goes on from here") from error
                say(f"A worker failed ({last_cause(error)}); starting again, try {failures} of {job.recipe.restarts}")


def _reached(job: Job) -> list[Progress | None]:
    return [Checkpoints(output).latest() for output in job.outputs]


def run_workers(job: Job, layout: Layout, channel: Any, storage: Location, dry_run: bool = False) -> None:
    """Start the workers once, and wait for them. `storage` gets Ray Train's own files."""
    import ray.train
    from ray.train.torch import TorchTrainer

    from nocrek.training.run.backend import ProbingTorchConfig

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": ray.put(job), "channel": channel, "dry_run": dry_run, **layout._asdict()},
        torch_config=ProbingTorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.recipe.workers,
            use_gpu=layout.gpu,
            resources_per_worker={"CPU": layout.threads},
            placement_strategy="PACK" if layout.gpu else "SPREAD",
        ),
        run_config=ray.train.RunConfig(
            name="ray", storage_path=storage.path, storage_filesystem=storage.lasting_filesystem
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
