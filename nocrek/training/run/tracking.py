"""Copies a run's log to Weights & Biases and MLflow.

The driver does this, since it has the user's keys. It copies only steps that a checkpoint holds, and asks the
tracker how far it has got, so a run that is killed and resumed is one curve with each step once.
"""

import json
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, root_reason
from nocrek.training.job import Job
from nocrek.training.recipe import Recipe, settings_of
from nocrek.training.run.logs import Row, read_steps

_IDS = "tracking.json"
_SYNC_SECONDS = 15
_STEPS_A_REQUEST = 25  # MLflow takes 1,000 values in one.

Rows = Sequence[tuple[int, Row]]


def _numbers(row: Row) -> dict[str, float]:
    return {name: value for name, value in row.items() if not isinstance(value, str)}


def _captions(row: Row) -> dict[str, str]:
    return {name.removeprefix("captions/"): value for name, value in row.items() if isinstance(value, str)}


class _Wandb:
    """One run in W&B. `group` is the name and the id of its sweep."""

    def __init__(self, run_id: str, name: str, settings: dict[str, Any], group: tuple[str, str] | None) -> None:
        import wandb

        self._run = run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "nocrek"),
            id=run_id,
            name=name,
            group=group and f"{group[0]}-{group[1][:4]}",
            config=settings,
            resume="allow",
            reinit="create_new",
            # The driver's console and hardware say nothing about the workers.
            settings=wandb.Settings(console="off", quiet=True, x_disable_stats=True, x_disable_meta=True),
        )
        self._last = run.step - 1
        # Offline, W&B can't resume. The whole curve is written again, in place of the earlier part.
        folder = Path(run.dir).parent
        for earlier in set(folder.parent.glob(f"offline-run-*-{run_id}")) - {folder} if run.offline else ():
            shutil.rmtree(earlier)

    @staticmethod
    def new_id(name: str) -> str:
        return uuid.uuid4().hex[:12]

    def last_step(self) -> int:
        return int(self._last)

    def log(self, rows: Rows) -> None:
        import wandb

        for step, row in rows:
            captions = [list(pair) for pair in _captions(row).items()]
            table = {"captions": wandb.Table(["photo", "caption"], captions)} if captions else {}
            self._run.log({**_numbers(row), **table}, step=step, commit=True)
            self._last = step

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))


class _Mlflow:
    """The same in MLflow."""

    def __init__(self, run_id: str, name: str, settings: dict[str, Any], group: tuple[str, str] | None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client, self._id = MlflowClient(), run_id
        known = self._client.get_run(run_id).data.params  # They can't be changed, and `workers` may have been.
        params = [Param(key, str(value)) for key, value in settings.items() if key not in known]
        self._client.log_batch(run_id, params=params, tags=[RunTag("mlflow.parentRunId", group[1])] if group else [])
        self._client.update_run(run_id, "RUNNING")

    @staticmethod
    def new_id(name: str) -> str:
        import mlflow

        client, title = mlflow.MlflowClient(), os.environ.get("MLFLOW_EXPERIMENT_NAME", "nocrek")
        found = client.get_experiment_by_name(title)
        experiment = found.experiment_id if found else client.create_experiment(title)
        return str(client.create_run(experiment, run_name=name).info.run_id)

    def last_step(self) -> int:
        return int(self._client.get_run(self._id).data.metrics.get("step", -1))

    def log(self, rows: Rows) -> None:
        from mlflow.entities import Metric

        now, metrics = int(time.time() * 1000), []
        for step, row in rows:
            metrics += [Metric(name, value, now, step) for name, value in (_numbers(row) | {"step": step}).items()]
        self._client.log_batch(self._id, metrics)
        for step, row in rows:
            if captions := _captions(row):
                self._client.log_dict(self._id, captions, f"captions/step-{step:08d}.json")

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "KILLED")


_Tracker = _Wandb | _Mlflow
_TRACKERS: dict[str, type[_Tracker]] = {"wandb": _Wandb, "mlflow": _Mlflow}


def require_trackers(recipe: Recipe) -> None:
    for name in recipe.trackers:
        if not find_spec(name):
            raise NocrekError(f"track={name} needs its client; in nocrek's folder, run: pip install '.[{name}]'")


@contextmanager
def _naming(tracker: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The clients raise many kinds, their own and their libraries'.
        raise NocrekError(f"track={tracker}: {root_reason(error)}") from error


def _run_id(tracker: str, output: Location) -> str:
    """Return the id that a run or a sweep has in a tracker. It is made once, and kept in its folder."""
    ids = read_json(output / _IDS) if (output / _IDS).exists() else {}
    if tracker not in ids:
        ids[tracker] = _TRACKERS[tracker].new_id(output.name)
        (output / _IDS).write(json.dumps(ids).encode())
    return str(ids[tracker])


@contextmanager
def tracked_sweep(recipe: Recipe, output: Location) -> Iterator[None]:
    """Make the group that the sweep's trials join. In MLflow it is their parent run."""
    parent, finished = None, False
    for name in recipe.trackers:
        with _naming(name):
            run_id = _run_id(name, output)
            parent = _Mlflow(run_id, output.name, {}, None) if name == "mlflow" else parent
    try:
        yield
        finished = True
    finally:
        if parent:
            with _naming("mlflow"):
                parent.close(finished)


def _sync(tracker: _Tracker, job: Job) -> None:
    """Log the steps that the tracker lacks. Stage 2's are counted on from stage 1's."""
    last = tracker.last_step()
    for output, offset in zip(job.outputs, (0, job.recipe.optim.epochs * job.order.steps), strict=False):
        rows = [(offset + step, row) for step, row in read_steps(output, last - offset)]
        for start in range(0, len(rows), _STEPS_A_REQUEST):
            tracker.log(rows[start : start + _STEPS_A_REQUEST])
        last = rows[-1][0] if rows else last
        if last < job.recipe.optim.epochs * job.order.steps:  # Stage 2 may have begun since stage 1 was read.
            return


@contextmanager
def tracked(name: str, job: Job, sweep: Location | None, warn: Callable[[str], None]) -> Iterator[None]:
    """Keep one tracker up to date. If it fails after the start, training goes on, and the steps are sent later."""
    with _naming(name):
        group = (sweep.name, _run_id(name, sweep)) if sweep else None
        tracker = _TRACKERS[name](_run_id(name, job.output), job.output.name, settings_of(job.recipe), group)
    done, finished = threading.Event(), False

    def attempt(action: Callable[..., None], *arguments: object) -> None:
        try:
            with _naming(name):
                action(*arguments)
        except NocrekError as error:
            warn(f"Warning: {error}")

    def follow() -> None:
        while not done.wait(_SYNC_SECONDS):
            attempt(_sync, tracker, job)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
        finished = True
    finally:
        done.set()
        thread.join()
        attempt(_sync, tracker, job)
        attempt(tracker.close, finished)
