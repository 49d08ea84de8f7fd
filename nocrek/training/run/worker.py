"""The training loop of each Ray Train worker. It goes on from the newest checkpoint, so it can start many times."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray
import torch
import torch.distributed as dist

from nocrek.captioning.pipeline import Pipeline
from nocrek.common.hardware import use_threads
from nocrek.data.shards import Split
from nocrek.errors import NocrekError
from nocrek.evaluation.scores import Truth
from nocrek.evaluation.splits import caption_split
from nocrek.models.bundle import Model
from nocrek.training.job import Job
from nocrek.training.run.backend import worker_device
from nocrek.training.run.checkpoints import Checkpoints, Progress
from nocrek.training.run.engine import start_engine, state_of, weights_of
from nocrek.training.run.estimate import Estimate, validation_seconds
from nocrek.training.run.feed import Feed
from nocrek.training.run.logs import RunLog
from nocrek.training.run.messages import ask
from nocrek.training.validation import SAMPLE_CAPTIONS, Validation, merit, val_scores

_PROGRESS_SECONDS = 30
_WARM_STEPS, _TIMED_STEPS = 2, 8


def _gathered(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _from_first(ask: Callable[[], Any]) -> Any:
    """Call `ask` on rank 0, and return its answer on every rank."""
    return _gathered(ask() if dist.get_rank() == 0 else None)[0]


def _as_line(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


class _Stage:
    def __init__(self, job: Job, say: Callable[[str], bool]) -> None:
        self._job, self._say = job, say
        self._rank, self._device = dist.get_rank(), worker_device()
        self._checkpoints, self._log = Checkpoints(job.output), RunLog(job.output)
        self._steps = job.recipe.optim.epochs * job.order.steps
        found: Progress | None = _from_first(self._checkpoints.latest)
        if found:
            say(f"Resuming after step {found.step} of {self._steps}")
        self._progress = (found or Progress(job.inputs)).with_workers(job.recipe.workers)
        self._feed = Feed(job, self._progress, self._rank, self._device)
        resumed = (found.step, self._checkpoints.state(found.step)) if found else None
        objective = job.objective(self._device)
        self._fp32_network = copy.deepcopy(job.model.network).eval()  # The engine may round its own to bf16.
        self._engine = start_engine(objective, job.recipe, self._steps, self._device, resumed)
        self._last_saved = self._last_said = time.monotonic()

    def run(self) -> bool:
        """Train the epochs that are left, and export the model. Returns False if the driver stopped it."""
        job = self._job
        start = self._current_model() if job.self_critical else job.before
        if start and job.val and not self._progress.step:
            scores = self._validate(start, job.val, epoch=0)
            self._log.add(0, "epoch", scores)
            self._say(_as_line({"epoch": 0, **scores}))
        while self._progress.epoch <= job.recipe.optim.epochs:
            if not _from_first(partial(self._say, _as_line(self._epoch()))):
                return False
        last = self._current_model()
        if self._rank == 0:
            self._log.write(self._progress)
            (Model.read(job.output / "best") if job.keeps_best else last).save(job.output / "model")
        dist.barrier()
        return True

    def estimate(self) -> Estimate:
        """Time a few steps and a batch of validation, and scale that to what is left. This writes nothing."""
        job, left, times = self._job, self._steps - self._progress.step, []
        self._engine.train()
        for _ in range(min(left, _WARM_STEPS + _TIMED_STEPS)):
            started = time.monotonic()
            self._step()
            times.append(time.monotonic() - started)
        seconds = left * float(np.median(times[_WARM_STEPS:] or times[-1:] or [0]))
        if job.val:
            validations = math.ceil(left / job.order.steps) + job.recipe.continues
            pipeline = Pipeline(self._current_model(), job.knowledge, self._device)
            seconds += validations * validation_seconds(pipeline, job.val) / job.recipe.workers
        return Estimate.here(seconds, self._device)

    def _current_model(self) -> Model:
        """The model with the engine's fp32 master weights. Every rank must call this."""
        self._fp32_network.load_state_dict(self._job.model.network.state_dict() | weights_of(self._engine))
        return replace(self._job.model, network=self._fp32_network)

    def _epoch(self) -> dict[str, float]:
        job, started, waited = self._job, time.monotonic(), self._feed.waited
        steps = self._progress.epoch * job.order.steps - self._progress.step
        self._engine.train()
        for left in reversed(range(steps)):
            if self._step() and left:
                self._save()
        seconds = time.monotonic() - started
        metrics = {
            "epoch": self._progress.epoch,
            **{name: total / job.order.steps for name, total in self._progress.sums.items()},
            "photos_per_second": steps * job.order.batch_size / seconds,
            "input_wait": max(_gathered(self._feed.waited - waited)) / seconds,
        }
        model = self._current_model()
        metrics |= self._validate(model, job.val, self._progress.epoch) if job.val else {}
        self._progress = self._progress.after_epoch(metrics)
        self._log.add(self._progress.step, "epoch", metrics)
        if self._rank == 0 and self._best_epoch() == metrics["epoch"]:
            model.save(job.output / "best")
        self._save()
        return metrics

    def _step(self) -> bool:
        """Take one optimizer step. Returns whether a checkpoint is due."""
        recipe, progress = self._job.recipe, self._progress
        # Seeded by the step, so that dropout after a resumption is what it would have been.
        torch.manual_seed(int(np.random.SeedSequence([recipe.seed, progress.step, self._rank]).generate_state(1)[0]))
        parts = []
        for _ in range(recipe.optim.accumulation):
            losses = self._engine(self._feed.take(), (recipe.seed, progress.epoch))
            self._engine.backward(losses["loss"])
            self._engine.step()
            parts.append(torch.stack([loss.detach().to(self._device, torch.float32) for loss in losses.values()]))
        now = time.monotonic()
        # Clocks differ, so the ranks agree on a checkpoint along with the losses.
        due = parts[0].new_full([1], now - self._last_saved >= recipe.checkpoint_seconds)
        shared = torch.cat([due, torch.stack(parts).mean(0) / recipe.workers])
        dist.all_reduce(shared)
        votes, *means = shared.tolist()
        values = dict(zip(losses, means, strict=True))
        self._progress = progress = progress.after_step(values)
        if not math.isfinite(values["loss"]):
            raise NocrekError(f"the loss is {values['loss']} at step {progress.step}; lower optim.lr")
        if self._rank == 0:
            self._log.add(progress.step, "train", values)
        if now - self._last_said > _PROGRESS_SECONDS:
            self._say(f"  step {progress.step}/{self._steps}  loss {values['loss']:.3f}")
            self._last_said = now
        return bool(votes)

    def _validate(self, model: Model, val: Split, epoch: int) -> dict[str, float]:
        """Score the model, and log a few of its captions."""
        pipeline = Pipeline(model, self._job.knowledge, self._device)
        references: dict[str, Truth] = {}
        results: dict[str, str] = {}
        for wanted, said in _gathered(caption_split(pipeline, val.part(self._rank, dist.get_world_size()))):
            references |= wanted
            results |= said
        scores = val_scores(references, results, self._job.train.manifest.held_out)
        samples = dict(list(results.items())[:: math.ceil(len(results) / SAMPLE_CAPTIONS)])
        validations = [*self._progress.validations, Validation(epoch, scores, samples)]
        self._progress = replace(self._progress, validations=validations)
        self._log.add(self._progress.step, "captions", samples)
        return scores

    def _best_epoch(self) -> int:
        """The epoch with the best validation merit, or 0 if there is none."""
        epochs = self._progress.epochs
        return int(max(epochs, key=merit)["epoch"]) if epochs and self._job.val else 0

    def _save(self) -> None:
        state = state_of(self._engine)  # Every rank holds a part.
        if self._rank == 0:
            if self._job.recipe.track:
                self._log.write_steps()
            self._checkpoints.save(self._progress, state)
            self._log.write(self._progress)
            self._checkpoints.prune(self._job.recipe.keep_checkpoints, [self._best_epoch() * self._job.order.steps])
        dist.barrier()
        self._last_saved = time.monotonic()


def train_worker(config: dict[str, Any]) -> None:
    job: Job = ray.get(config["job"])
    say = partial(ask, config["channel"]) if dist.get_rank() == 0 else lambda message: True
    use_threads(config["threads"])
    if config["gpu"] and worker_device().type != "cuda":
        problem = "Ray gave each worker a GPU, but torch can't use them all (`nocrek doctor` names the nodes)"
        if job.recipe.device == "gpu":
            raise NocrekError(f"{problem}; install a CUDA build of torch and a driver that is new enough for it")
        say(f"{problem}, so training is on their CPUs")
    (estimate_job if config["dry_run"] else train_job)(job, say)


def estimate_job(job: Job, say: Callable[[Any], bool]) -> None:
    """Send the driver an estimate for each stage that is left."""
    stages = [] if job.recipe.skips_stage_one else [replace(job, output=job.outputs[0])]
    for stage in stages + ([job.stage_two(copy.deepcopy(job.model))] if job.recipe.scst.epochs else []):
        say(_Stage(stage, say).estimate())


def train_job(job: Job, say: Callable[[str], bool]) -> None:
    for stage in job.stages():
        if not _from_first((stage.output / "model/model.json").exists):
            if stage.self_critical:
                say("Stage 2: self-critical training")
            if not _Stage(stage, say).run():
                return
