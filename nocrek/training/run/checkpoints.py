"""A stage's checkpoints, which any number of workers can resume from.

DeepSpeed's checkpoints are not used, since they are pickles that need the same number of workers. Nor are Ray Train's,
since a failure can lose the newest one.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from nocrek.common import formats
from nocrek.common.documents import read_document, write_document
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason
from nocrek.training.input.order import Span
from nocrek.training.validation import Validation

_STATE, _PROGRESS = "state.safetensors", "progress.json"


@dataclass(frozen=True)
class Progress:
    """How far a stage has got. With the weights and Adam's moments, it is all that resuming needs."""

    inputs: str
    """A digest of the shards, words and knowledge."""
    step: int = 0
    spans: list[Span] = field(default_factory=list)
    """The steps taken in the current epoch, by the number of workers that took them."""
    sums: dict[str, float] = field(default_factory=dict)
    """Each loss, summed over the current epoch's steps."""
    epochs: list[dict[str, int | float]] = field(default_factory=list)
    """The metrics of each finished epoch."""
    validations: list[Validation] = field(default_factory=list)

    @property
    def epoch(self) -> int:
        return len(self.epochs) + 1

    def with_workers(self, workers: int) -> "Progress":
        same = self.spans and self.spans[-1][0] == workers
        return self if same else replace(self, spans=[*self.spans, (workers, 0)])

    def after_step(self, losses: Mapping[str, float]) -> "Progress":
        *earlier, (workers, taken) = self.spans
        sums = {name: self.sums.get(name, 0) + value for name, value in losses.items()}
        return replace(self, step=self.step + 1, spans=[*earlier, (workers, taken + 1)], sums=sums)

    def after_epoch(self, metrics: dict[str, float]) -> "Progress":
        return replace(self, spans=[(self.spans[-1][0], 0)], sums={}, epochs=[*self.epochs, metrics])


class Checkpoints:
    def __init__(self, output: Location) -> None:
        self._folder = output / "checkpoints"

    def _at(self, step: int) -> Location:
        return self._folder / f"step-{step:08d}"

    def _steps(self) -> list[int]:
        return [int(found[1]) for name in self._folder.children() if (found := re.fullmatch(r"step-(\d+)", name))]

    def latest(self) -> Progress | None:
        """The progress of the newest whole checkpoint."""
        for step in reversed(self._steps()):
            if (self._at(step) / _PROGRESS).exists():
                return read_document(self._at(step) / _PROGRESS, Progress, formats.TRAINING_PROGRESS)
        return None

    def state(self, step: int) -> dict[str, Tensor]:
        try:
            return safetensors.torch.load((self._at(step) / _STATE).read())
        except SafetensorError as error:
            advice = "delete it to resume from the one before"
            raise NocrekError(f"{self._at(step)}: damaged checkpoint ({reason(error)}); {advice}") from error

    def save(self, progress: Progress, state: dict[str, Tensor]) -> None:
        (self._at(progress.step) / _STATE).write(safetensors.torch.save(state))
        # Written last, since this file marks the checkpoint as whole.
        write_document(self._at(progress.step) / _PROGRESS, progress, formats.TRAINING_PROGRESS)

    def prune(self, newest: int, also: Collection[int]) -> None:
        """Delete all checkpoints but the `newest` whole ones and those of the steps in `also`."""
        whole = [step for step in self._steps() if (self._at(step) / _PROGRESS).exists()]
        for step in set(self._steps()) - {*whole[-newest:], *also}:
            if step in whole:
                (self._at(step) / _PROGRESS).delete()  # First, so that a half-deleted one is never taken.
            self._at(step).delete_folder()
