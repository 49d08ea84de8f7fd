"""What a dry run expects a run to cost."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

import torch

from nocrek.captioning.pipeline import BATCH, Pipeline
from nocrek.data.shards import Split
from nocrek.evaluation.splits import caption_examples


@dataclass(frozen=True)
class Estimate:
    """The expected time and memory of a run, from a few steps on its real workers."""

    seconds: float
    """For all steps and validations, without the start of Ray and the workers."""
    worker_bytes: int
    """The peak memory of one worker's process."""
    gpu_bytes: int
    """The peak memory on its GPU."""

    @classmethod
    def here(cls, seconds: float, device: torch.device) -> "Estimate":
        """Make an estimate with this process's peaks so far."""
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return cls(seconds, peak, torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0)

    @classmethod
    def total(cls, stages: Sequence["Estimate"]) -> "Estimate":
        peaks = max(stage.worker_bytes for stage in stages), max(stage.gpu_bytes for stage in stages)
        return cls(sum(stage.seconds for stage in stages), *peaks)

    def __str__(self) -> str:
        gpu = f", and {self.gpu_bytes / 1e9:.1f} GB on its GPU" if self.gpu_bytes else ""
        memory = f"{self.worker_bytes / 1e9:.1f} GB for each worker{gpu}"
        return f"Expected time: {timedelta(seconds=round(self.seconds))}. Expected memory: {memory}."


def validation_seconds(pipeline: Pipeline, val: Split) -> float:
    """Estimate how long one process takes to caption the split, from one batch."""
    examples = list(islice(val.examples(), BATCH))
    caption_examples(pipeline, examples[:1])  # The first call builds the vocabulary.
    started = time.monotonic()
    caption_examples(pipeline, examples)
    return (time.monotonic() - started) * len(val) / len(examples)
