"""What each Ray Train worker runs."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist

from nocrek.captioner import Captioner
from nocrek.data.shards import Example, Split, examples_of
from nocrek.errors import NocrekError
from nocrek.evaluation import caption_split
from nocrek.metrics.scores import Truth, score_captions
from nocrek.training.engine import start_engine
from nocrek.training.job import Job
from nocrek.training.logs import RunLog

_SHUFFLE_BUFFER = 2048
_PROGRESS_SECONDS = 30


def _shuffled(examples: Iterable[Example], rng: np.random.Generator) -> Iterator[Example]:
    # Ray's own shuffle buffer can give ranks different numbers of batches, which hangs them.
    buffer: list[Example] = []
    for example in examples:
        buffer.append(example)
        if len(buffer) >= _SHUFFLE_BUFFER:
            yield buffer.pop(rng.integers(len(buffer)))
    yield from (buffer[index] for index in rng.permutation(len(buffer)))


def _micro_batches(job: Job, epoch: int, rank: int) -> Iterator[list[Example]]:
    """Equally many on every rank."""
    tables = ray.train.get_dataset_shard("train").iter_batches(batch_size=None, batch_format="pyarrow")
    rng = np.random.default_rng([job.recipe.seed, epoch, rank])
    examples = _shuffled((example for table in tables for example in examples_of(table)), rng)
    for _ in range(job.steps_per_epoch * job.recipe.optim.accumulation):
        batch = list(islice(examples, job.recipe.micro_batch))
        if len(batch) < job.recipe.micro_batch:
            raise NocrekError(f"{job.train.folder}: the shards hold fewer photos than the manifest says")
        yield batch
    for _ in examples:  # Ray Data starts the next epoch only when every rank has finished this one.
        pass


def _gathered(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _validate(job: Job, val: Split, device: torch.device) -> dict[str, float]:
    # Read directly: Ray Train's equal shards would drop the remainder.
    captioner = Captioner._of(job.model, job.knowledge, device)
    references: dict[str, Truth] = {}
    results: dict[str, str] = {}
    for wanted, said in _gathered(caption_split(captioner, val, part=(dist.get_rank(), dist.get_world_size()))):
        references |= wanted
        results |= said
    scores = score_captions(references, results, job.train.manifest.held_out, use_java=False, brief=True)
    return {f"val_{name}": scores[name] for name in ("CIDEr", "F1", "CHAIRs") if name in scores}


def train_worker(config: dict[str, Any]) -> None:
    job: Job = ray.get(config["job"])
    recipe, rank, device = job.recipe, dist.get_rank(), ray.train.torch.get_device()
    say = config["messages"].put if rank == 0 else lambda message: None
    torch.set_num_threads(config["threads"])
    torch.manual_seed(recipe.seed + rank)
    objective = job.objective(device)
    steps = recipe.optim.epochs * job.steps_per_epoch
    engine = start_engine(objective, recipe, steps, device)
    log = RunLog(job.output)

    for epoch in range(1, recipe.optim.epochs + 1):
        engine.train()
        sums: Counter[str] = Counter()
        started = last_said = time.monotonic()
        for batch in _micro_batches(job, epoch, rank):
            losses = engine(batch, (recipe.seed, epoch))
            engine.backward(losses["loss"])
            engine.step()
            values = {name: loss.item() for name, loss in losses.items()}
            if not math.isfinite(values["loss"]):
                raise NocrekError(f"the loss is {values['loss']} at step {engine.global_steps}; lower optim.lr")
            sums.update(values)
            if rank == 0:
                log.step(engine.global_steps, {f"train/{name}": value for name, value in values.items()})
            if time.monotonic() - last_said > _PROGRESS_SECONDS:
                say(f"  step {engine.global_steps}/{steps}  loss {values['loss']:.3f}")
                last_said = time.monotonic()

        batches = job.steps_per_epoch * recipe.optim.accumulation * recipe.workers
        totals = _gathered(sums)
        metrics = {"epoch": epoch, **{name: sum(total[name] for total in totals) / batches for name in sums}}
        metrics["photos_per_second"] = batches * recipe.micro_batch / (time.monotonic() - started)
        engine.eval()
        if job.val:
            metrics |= _validate(job, job.val, device)
        if rank == 0:
            log.epoch(engine.global_steps, metrics)
        say("  ".join(f"{name} {value:.4g}" for name, value in metrics.items()))
        with tempfile.TemporaryDirectory() as folder:
            engine.save_checkpoint(folder, tag="engine", client_state={"epoch": epoch})
            checkpoint = ray.train.Checkpoint.from_directory(folder)
            ray.train.report(metrics, checkpoint, checkpoint_dir_name=f"epoch-{epoch:04d}")
    if rank == 0:
        job.model.save(job.output / "model")
