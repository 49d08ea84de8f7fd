"""A stage's TensorBoard log and metrics.jsonl, on the run's own storage."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from nocrek.common.storage import Location
from nocrek.training.run.checkpoints import Progress

_METRICS = "metrics.jsonl"


def read_epochs(output: Location) -> list[dict[str, float]]:
    """Read the metrics of a stage's finished epochs."""
    source = output / _METRICS
    return [json.loads(line) for line in source.read().splitlines()] if source.exists() else []


class RunLog:
    def __init__(self, output: Location) -> None:
        self._output = output
        self._pending: list[tuple[str, float, int]] = []

    def add(self, step: int, group: str, values: Mapping[str, float]) -> None:
        self._pending += [(f"{group}/{name}", value, step) for name, value in values.items()]

    def write(self, progress: Progress) -> None:
        """Write what has been added. Call it only after a checkpoint, or a step that is repeated is logged twice."""
        (self._output / _METRICS).write("".join(json.dumps(line) + "\n" for line in progress.epochs).encode())
        if not self._pending:
            return
        # S3 objects can't be appended to, so each write makes an event file of its own.
        with tempfile.TemporaryDirectory() as folder:
            with SummaryWriter(folder, filename_suffix=f".{progress.step:08d}") as writer:
                for scalar in self._pending:
                    writer.add_scalar(*scalar)
            for file in Path(folder).iterdir():
                (self._output / "tensorboard" / file.name).write(file.read_bytes())
        self._pending.clear()
