"""One epoch of `nocrek train open` from MinIO, beside a bare loop over the same photos in memory."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import boto3
import torch

from benchmarks.minio_server import Minio
from benchmarks.speed.timing import Comparison
from nocrek.cluster.runtime import environment
from nocrek.common.hardware import trains_in_bf16
from nocrek.common.storage import Location
from nocrek.data.parquet import read_table
from nocrek.data.shards import Split
from nocrek.training.job import Job, make_job
from nocrek.training.recipe import load_recipe
from nocrek.training.run.engine import make_optimizer
from nocrek.training.run.launch import run_recipe
from nocrek.training.run.logs import read_epochs

_WARM_STEPS, _TIMED_STEPS = 3, 30
_KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark", "AWS_EC2_METADATA_DISABLED": "true"}


def _bare_rate(job: Job, device: torch.device) -> float:
    size, examples = job.recipe.optim.batch_size, job.train.examples()
    batches = [list(islice(examples, size)) for _ in range(_WARM_STEPS + _TIMED_STEPS)]
    objective = job.objective(device).to(device, torch.bfloat16 if trains_in_bf16(device) else torch.float32).train()
    optimizer, ends = make_optimizer(objective, job.recipe), []
    for batch in batches:
        loss = objective(batch, (0, 0))["loss"]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(objective.parameters(), job.recipe.optim.clip)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        ends.append(time.perf_counter())
    return _TIMED_STEPS * size / (ends[-1] - ends[_WARM_STEPS - 1])


def _reading_rate(split: Split) -> float:
    """Measure how many megabytes of rows one reader decodes in a second."""
    started = time.perf_counter()
    size = sum(read_table(split.folder / name, rows).nbytes for name, rows in split.manifest.shards.items())
    return float(size) / 1e6 / (time.perf_counter() - started)


def compare(split: Split, device: torch.device) -> Iterator[Comparison]:
    program = shutil.which("minio")
    if not program:
        raise SystemExit("the pipeline benchmark needs `minio` on the PATH")
    with ExitStack() as stack:
        server = Minio(program, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(environment({**_KEYS, "AWS_ENDPOINT_URL": server.url, "AWS_REGION": "us-east-1"}))
        server.start()
        stack.callback(server.kill)
        boto3.client("s3").create_bucket(Bucket="benchmark")
        bucket = Location.parse("s3://benchmark")
        for name in split.folder.children():
            (bucket / "train" / name).write((split.folder / name).read())
        where = "cpu" if device.type == "cpu" else "gpu"
        settings = [f"data={bucket}", f"output={bucket / 'run'}", "optim.epochs=1", "val_split=null", f"device={where}"]
        recipe = load_recipe("open", settings)
        job = make_job(recipe, lambda message: None)
        before = _bare_rate(job, device)
        run_recipe(recipe)
        (epoch,) = read_epochs(bucket / "run")
        bare, waiting = (before + _bare_rate(job, device)) / 2, epoch["input_wait"]
        details = {"waiting for input, %": 100 * waiting, "one reader, MB/s": _reading_rate(job.train)}
    work = "Ray Data + DeepSpeed from MinIO"
    yield Comparison(work, "photos/s", epoch["photos_per_second"], bare, details)
