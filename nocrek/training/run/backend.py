"""Starts torch's process group, with NCCL or gloo by what torch can use on the workers.

Ray counts GPUs that torch can't use, such as Apple's or those with an old driver. NCCL would fail to start there,
and Ray Train would try again for ever.
"""

import os
import tempfile
import uuid
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig

from nocrek.cluster.runtime import use_only_granted_gpus
from nocrek.common.hardware import cuda_works

_RayBackend: Any = TorchConfig().backend_cls


def _probe() -> tuple[str, bool]:
    """Return this worker's node, and whether it has a GPU that works."""
    use_only_granted_gpus()
    works = bool(ray.get_gpu_ids()) and cuda_works(ray.train.torch.get_device())
    return ray.get_runtime_context().get_node_id(), works


def _new_file() -> str:
    return Path(tempfile.gettempdir(), f"nocrek-ranks-{uuid.uuid4().hex}").as_posix()


def _meet_by_file(backend: str, file: str, seconds: int) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    store, timeout = dist.FileStore(file, size), timedelta(seconds=seconds)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)


class _Backend(_RayBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        nodes, gpus = zip(*worker_group.execute(_probe), strict=True)
        backend = "nccl" if all(gpus) else "gloo"
        if len(set(nodes)) > 1:
            super().on_start(worker_group, replace(backend_config, backend=backend))
        else:  # Torch's rendezvous port would listen on every interface.
            file = worker_group.execute_single(0, _new_file)
            worker_group.execute(_meet_by_file, backend, file, backend_config.timeout_s)


class ProbingTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


def worker_device() -> torch.device:
    """The device that goes with the backend that was chosen."""
    return ray.train.torch.get_device() if dist.get_backend() == "nccl" else torch.device("cpu")
