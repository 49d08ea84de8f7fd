"""Chooses between NCCL and gloo by what torch can use on the workers.

Ray counts GPUs that torch can't use, such as Apple's or those with an old driver. NCCL would fail to start there,
and Ray Train would try again for ever.
"""

from dataclasses import replace
from typing import Any

import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig

from nocrek.common.hardware import cuda_works

_RayBackend: Any = TorchConfig().backend_cls


def _has_working_gpu() -> bool:
    return bool(ray.get_gpu_ids()) and cuda_works(ray.train.torch.get_device())


class _Backend(_RayBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        backend = "nccl" if all(worker_group.execute(_has_working_gpu)) else "gloo"
        super().on_start(worker_group, replace(backend_config, backend=backend))


class ProbingTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


def worker_device() -> torch.device:
    """The device that goes with the backend that was chosen."""
    return ray.train.torch.get_device() if dist.get_backend() == "nccl" else torch.device("cpu")
