"""Spreads a library's batches over a Ray cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.cluster.capacity import require_shared
from nocrek.cluster.pool import map_on_pool
from nocrek.cluster.runtime import ray_session
from nocrek.common.hardware import pick_device, usable_cores
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.library.features import Features
from nocrek.library.record import Basis
from nocrek.library.worker import Done, Task, Worker
from nocrek.models.bundle import Model
from nocrek.vision import precision
from nocrek.vocabulary.vocabulary import Part, Vocabulary


@dataclass(frozen=True)
class WorkerSetup:
    """What an actor starts from. It reads neither the model's folder nor the store, so all have the same version."""

    model: Model
    vocabulary: Vocabulary
    options: CaptionOptions
    basis: Basis
    features: Features
    precision: str

    def __call__(self, threads: int) -> Worker:
        torch.set_num_threads(threads)
        os.environ[precision.VARIABLE] = self.precision
        device = pick_device()  # The pool hides the GPUs that this actor was not given.
        parts = tuple(Part(segment.to(device), hidden) for segment, hidden in self.vocabulary.parts)
        pipeline = Pipeline(self.model, None, device, frozen=True)
        constraints = pipeline.constraints(self.options, Vocabulary(self.vocabulary.version, parts))
        return Worker(pipeline, constraints, self.basis, self.features)


def pool_device(device: str | None) -> str:
    """Turn `--device` into the kind of worker to ask Ray for."""
    kinds = {None: "auto", "cpu": "cpu", "cuda": "gpu"}
    if device not in kinds:
        raise NocrekError(f"with --address, Ray chooses each worker's device; use cpu or cuda, not {device!r}")
    return kinds[device]


def caption_on_cluster(
    setup: WorkerSetup, batches: Sequence[Sequence[Task]], device: str, say: Callable[[str], None]
) -> Iterator[Done]:
    """Yield each batch's records as they come. A batch whose worker is lost is done again."""
    with ray_session(cpus=usable_cores()):
        places: dict[str, Location] = {"photos": batches[0][0].photo.location.parent, "output": setup.features.work}
        require_shared(places, say)
        yield from map_on_pool(setup, batches, device, photos=sum(map(len, batches)))
