"""A stage's logs, on the run's own storage."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nocrek.common.storage import Location
from nocrek.training.run.checkpoints import Checkpoints, Progress

_METRICS, _VALIDATION, _STEPS = "metrics.jsonl", "validation.jsonl", "steps"

Row = dict[str, float | str]
"""What was logged at one step: numbers, and under "captions/ID" texts."""


def _read_lines(source: Location) -> list[Any]:
    return [json.loads(line) for line in (source.read_if_there() or b"").splitlines()]


def _write_lines(target: Location, lines: Iterable[object]) -> None:
    target.write("".join(json.dumps(line) + "\n" for line in lines).encode())


def read_epochs(output: Location) -> list[dict[str, float]]:
    """Read the metrics of a stage's finished epochs."""
    return _read_lines(output / _METRICS)


def read_steps(output: Location, after: int) -> Iterator[tuple[int, Row]]:
    """Read the rows of the steps past `after`, up to the last checkpoint. Later steps may be taken again."""
    last = progress.step if (progress := Checkpoints(output).latest()) else -1
    files = {int(name[:8]): name for name in (output / _STEPS).children() if name.endswith(".jsonl")}
    first = max((step for step in files if step <= after + 1), default=0)
    for name in (name for step, name in files.items() if step >= first and after < last):
        yield from ((step, row) for step, row in _read_lines(output / _STEPS / name) if after < step <= last)


class RunLog:
    def __init__(self, output: Location) -> None:
        self._output = output
        self._pending: dict[int, Row] = defaultdict(dict)

    def add(self, step: int, group: str, values: Mapping[str, float | str]) -> None:
        self._pending[step] |= {f"{group}/{name}": value for name, value in values.items()}

    def write_steps(self) -> None:
        """Write the rows for trackers. Call it before a checkpoint: repeated steps then replace the same file."""
        if self._pending:
            _write_lines(self._output / _STEPS / f"{min(self._pending):08d}.jsonl", self._pending.items())

    def write(self, progress: Progress) -> None:
        """Write what has been added. Call it only after a checkpoint, or a step that is repeated is logged twice."""
        from tensorboardX import SummaryWriter

        _write_lines(self._output / _METRICS, progress.epochs)
        if progress.validations:
            _write_lines(self._output / _VALIDATION, map(asdict, progress.validations))
        if not self._pending:
            return
        # S3 objects can't be appended to, so each write makes an event file of its own.
        with tempfile.TemporaryDirectory() as folder:
            with SummaryWriter(folder, filename_suffix=f".{progress.step:08d}") as writer:
                for step, row in self._pending.items():
                    for name, value in row.items():
                        (writer.add_text if isinstance(value, str) else writer.add_scalar)(name, value, step)
            for file in Path(folder).iterdir():
                (self._output / "tensorboard" / file.name).write(file.read_bytes())
        self._pending.clear()
