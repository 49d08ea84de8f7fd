"""One worker's micro-batches, which a thread makes ahead of the steps."""

import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

import torch

from nocrek.common.hardware import use_threads
from nocrek.data.example import Example
from nocrek.data.shards import examples_of
from nocrek.training.input.order import Share
from nocrek.training.input.stream import stream
from nocrek.training.job import Job
from nocrek.training.run.checkpoints import Progress

_BATCHES_AHEAD = 8
_READERS_FOR_A_GPU = 4


def _examples(job: Job, epoch: int, share: Share, for_gpu: bool) -> Iterator[Example]:
    shards = [
        (split.folder / name, split.manifest.shards[name], rows)
        for split in job.splits
        for name, rows in split.rows.items()
    ]
    wanted = [(*shards[shard][:2], shards[shard][2][places]) for shard, places in share.pieces]
    tables, photo_shards = stream(wanted, _READERS_FOR_A_GPU if for_gpu else 1), len(job.train.rows)
    waiting: dict[int, Example] = {}
    places, pieces = count(), zip(share.pieces, tables, strict=True)
    for place in share.order.tolist():
        while place not in waiting:
            (shard, _), table = next(pieces)
            examples = examples_of(table)
            if job.region_map and shard >= photo_shards:
                examples = job.region_map(examples, (job.recipe.seed, epoch))
            waiting.update((next(places), example) for example in examples)
        example = waiting.pop(place)
        yield replace(example, regions=example.regions.pin_memory()) if for_gpu else example


def _batches(job: Job, start: Progress, rank: int, device: torch.device) -> Iterator[list[Example]]:
    if for_gpu := device.type == "cuda":
        torch.cuda.set_device(device)  # Or this thread would pin memory through the first GPU.
    for epoch in range(start.epoch, job.recipe.optim.epochs + 1):
        spans = start.spans if epoch == start.epoch else [(job.recipe.workers, 0)]
        examples = _examples(job, epoch, job.order.share(epoch, spans, rank), for_gpu)
        while batch := list(islice(examples, job.recipe.micro_batch)):
            yield batch


class Feed:
    def __init__(self, job: Job, start: Progress, rank: int, device: torch.device) -> None:
        self.waited = 0.0
        """The seconds that `take` has spent waiting for input."""
        self._ready: queue.Queue[list[Example] | Exception] = queue.Queue(_BATCHES_AHEAD)
        threading.Thread(target=self._fill, args=(_batches(job, start, rank, device),), daemon=True).start()

    def _fill(self, batches: Iterator[list[Example]]) -> None:
        use_threads(1)  # With a second team of threads, OpenMP lets the step's team sleep after each operation.
        try:
            for batch in batches:
                self._ready.put(batch)
        except Exception as error:
            self._ready.put(error)

    def take(self) -> list[Example]:
        """Return the next micro-batch, or raise the error that reading it met."""
        started = time.monotonic()
        batch = self._ready.get()
        self.waited += time.monotonic() - started
        if isinstance(batch, Exception):
            raise batch
        return batch
