"""A run's TensorBoard log and metrics.jsonl, on the run's own storage."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from nocrek.storage import Location


class RunLog:
    def __init__(self, output: Location) -> None:
        self._output = output
        self._epochs: list[Mapping[str, float]] = []
        self._pending: list[tuple[int, Mapping[str, float]]] = []

    def step(self, step: int, values: Mapping[str, float]) -> None:
        self._pending.append((step, values))

    def epoch(self, step: int, values: Mapping[str, float]) -> None:
        self._epochs.append(values)
        (self._output / "metrics.jsonl").write("".join(json.dumps(line) + "\n" for line in self._epochs).encode())
        self.step(step, {f"epoch/{name}": value for name, value in values.items()})
        # S3 objects can't be appended to, so each epoch gets an event file of its own.
        with tempfile.TemporaryDirectory() as folder:
            with SummaryWriter(folder, filename_suffix=f".{len(self._epochs):04d}") as writer:
                for when, scalars in self._pending:
                    for name, value in scalars.items():
                        writer.add_scalar(name, value, when)
            for file in Path(folder).iterdir():
                (self._output / "tensorboard" / file.name).write(file.read_bytes())
        self._pending.clear()
