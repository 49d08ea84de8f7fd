"""Training's DeepSpeed engine, in one process for each GPU: against plain AdamW, resumed, and timed."""

import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.multiprocessing.spawn import start_processes

from benchmarks.gpu.findings import Finding, Setup, Skipped, relative_error
from benchmarks.speed.timing import median_seconds
from benchmarks.synthetic import CAPTIONS, made_up_objective, made_up_photos
from nocrek.common.hardware import has_bf16
from nocrek.data.example import Example
from nocrek.training.run.engine import make_optimizer, start_engine, state_of, weights_of

_STEPS, _PHOTOS_EACH, _MOST_SECONDS = 2, 2, 300
_ENDLESS = 10**9  # steps; so that the rate stays as it is
_NO_DROPOUT: dict[str, Any] = {"dropout": 0.0}


def _recipe(zero: int, precision: str = "fp32") -> Any:
    optim = SimpleNamespace(accumulation=1, clip=1.0, lr=1e-4, new_lr=1e-4, weight_decay=0.05, warmup=0)
    return SimpleNamespace(micro_batch=_PHOTOS_EACH, zero=zero, precision=precision, compile=False, optim=optim)


def _flat(weights: dict[str, Tensor]) -> Tensor:
    return torch.cat([own.detach().cpu().flatten() for own in weights.values()])


def _train(engine: Any, photos: list[Example], steps: int = 1) -> None:
    for _ in range(steps):
        engine.backward(engine(photos, (0, 0))["loss"])
        engine.step()


def _plain_training(size: str, device: torch.device, photos: list[Example]) -> tuple[Tensor, Tensor]:
    """Return the first weights, and how training without DeepSpeed changes them."""
    objective = made_up_objective(size, device, **_NO_DROPOUT)
    named = dict(objective.network.named_parameters())
    first, optimizer = _flat(named), make_optimizer(objective, _recipe(0))
    for _ in range(_STEPS):
        objective(photos, (0, 0))["loss"].backward()
        nn.utils.clip_grad_norm_(objective.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return first, _flat(named) - first


def _findings(setup: Setup, device: torch.device, rank: int) -> Iterator[Finding]:
    def engine_for(recipe: Any, resumed: Any = None) -> Any:
        return start_engine(made_up_objective(setup.size, device, **_NO_DROPOUT), recipe, _ENDLESS, device, resumed)

    everyone = made_up_photos(_PHOTOS_EACH * setup.workers, device)
    photos, (first, expected) = everyone[rank :: setup.workers], _plain_training(setup.size, device, everyone)
    for stage in range(3):
        _train(engine := engine_for(_recipe(stage)), photos, _STEPS)
        error = relative_error(_flat(weights_of(engine)) - first, expected)
        # Adam takes a full step for a gradient that is only rounding noise.
        yield Finding(f"stage {stage}: error of the update, against plain AdamW", error, 0.1)
        engine.destroy()

    recipe = _recipe(2, "bf16" if has_bf16(device) else "fp32")
    _train(engine := engine_for(recipe), photos)
    resumed = engine_for(recipe, (1, state_of(engine)))
    for each in (engine, resumed):
        _train(each, photos)
    weights, label = _flat(weights_of(engine)), f"stage 2 in {recipe.precision}"
    error = relative_error(_flat(weights_of(resumed)) - first, weights - first)
    yield Finding(f"{label}: error of the update after a resume", error, 0.1)
    rounded = float((weights == weights.bfloat16()).float().mean())
    yield Finding(f"{label}: share of exported weights that are rounded to bf16", rounded, 0.1)
    resumed.destroy()
    batch = made_up_photos(setup.batch, device, rank)
    (seconds,) = median_seconds(lambda: _train(engine, batch), rounds=setup.rounds)
    yield Finding(f"{label}: captions/s of {setup.workers} worker(s)", setup.workers * len(batch) * CAPTIONS / seconds)


def _work(rank: int, setup: Setup, folder: Path) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # DeepSpeed logs to stdout, where the report goes.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(setup.workers))
    if sys.platform == "linux":
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    device = setup.device
    if on_gpu := device.type == "cuda":
        device = torch.device("cuda", ((device.index or 0) + rank) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    meeting = (folder / "meeting").as_uri()
    dist.init_process_group("nccl" if on_gpu else "gloo", meeting, world_size=setup.workers, rank=rank)
    (folder / str(rank)).write_bytes(pickle.dumps(list(_findings(setup, device, rank))))
    dist.destroy_process_group()


def zero(setup: Setup) -> Iterator[Finding]:
    if not find_spec("deepspeed"):
        raise Skipped("DeepSpeed is not installed")
    with tempfile.TemporaryDirectory() as folder:
        workers: Any = start_processes(_work, (setup, Path(folder)), setup.workers, join=False)
        deadline = time.monotonic() + _MOST_SECONDS
        try:
            while not workers.join(timeout=1):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the workers were stopped after {_MOST_SECONDS} s")
        finally:
            for process in workers.processes:
                process.kill()
        yield from pickle.loads(Path(folder, "0").read_bytes())
