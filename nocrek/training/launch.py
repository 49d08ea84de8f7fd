"""Runs a job on Ray Train, fed by Ray Data."""

import logging
import sys
import threading
from dataclasses import asdict, replace
from typing import Any

import yaml

from nocrek.errors import NocrekError
from nocrek.hardware import usable_cores
from nocrek.models.bundle import Model
from nocrek.runtime import last_cause, quiet_ray_data, ray_session
from nocrek.storage import Location
from nocrek.training.job import Job, make_job
from nocrek.training.recipe import Recipe


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def train(recipe: Recipe) -> Location:
    """Returns the folder of the exported model."""
    job = make_job(recipe, _say)
    threads = max(1, usable_cores() // recipe.workers)
    with ray_session(cpus=threads * recipe.workers) as resources:
        gpus, cpus = int(resources.get("GPU", 0)), int(resources["CPU"])
        use_gpu = recipe.device == "gpu" or (recipe.device == "auto" and gpus > 0)
        if use_gpu and gpus < recipe.workers:
            raise NocrekError(f"workers={recipe.workers} needs as many GPUs, and Ray has {gpus}; or set device=cpu")
        # One CPU stays free, or Ray Data would starve.
        threads = min(threads, (cpus - 1) // recipe.workers)
        if threads < 1:
            raise NocrekError(f"workers={recipe.workers} needs {recipe.workers + 1} CPUs, and Ray has {cpus}")
        (job.output / "recipe.yaml").write(yaml.safe_dump(asdict(recipe), sort_keys=False).encode())
        _say(f"Training on {recipe.workers} {'GPU' if use_gpu else 'CPU'} worker(s), ZeRO stage {recipe.zero}")
        model = job.model
        if not recipe.start:
            first = replace(job, output=job.output / "stage1") if recipe.scst.epochs else job
            _fit(first, use_gpu, threads)
            model = Model.read(first.output / "model")
        if recipe.scst.epochs:
            _say("Stage 2: self-critical training")
            _fit(job.stage_two(model), use_gpu, threads)
    return job.output / "model"


def _stream(job: Job) -> Any:
    import ray.data

    # The newer reader waits many seconds for the first batch of every epoch.
    ray.data.DataContext.get_current().use_datasource_v2 = False
    folder = job.train.folder
    return ray.data.read_parquet(
        [(folder / name).path for name in job.train.manifest.shards],
        filesystem=folder.filesystem,
        partitioning=None,
        shuffle=ray.data.FileShuffleConfig(seed=job.recipe.seed),
    )


def _fit(job: Job, use_gpu: bool, threads: int) -> None:
    import ray.data
    import ray.train
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.util.queue import Queue

    from nocrek.training.worker import train_worker

    quiet_ray_data()
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    messages = Queue(actor_options={"num_cpus": 0})
    options = ray.train.DataConfig.default_ingest_options()
    options.preserve_order = True  # The same seed then gives the same batches.
    trainer = TorchTrainer(
        train_worker,
        train_loop_config={"job": ray.put(job), "messages": messages, "threads": threads},
        torch_config=TorchConfig(backend="nccl" if use_gpu else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.recipe.workers, use_gpu=use_gpu, resources_per_worker={"CPU": threads}
        ),
        datasets={"train": _stream(job)},
        dataset_config=ray.train.DataConfig(execution_options=options),
        run_config=ray.train.RunConfig(
            name="checkpoints",
            storage_path=job.output.path,
            storage_filesystem=job.output.filesystem,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=job.recipe.keep_checkpoints),
        ),
    )
    printer = threading.Thread(target=_print_until_none, args=(messages,), daemon=True)
    printer.start()
    try:
        trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise NocrekError(f"training failed: {last_cause(error)}") from error
    finally:
        messages.put(None)
        printer.join()


def _print_until_none(messages: Any) -> None:
    for message in iter(messages.get, None):
        _say(message)
