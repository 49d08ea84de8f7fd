"""The copy of a run's log in a real local MLflow, and in W&B's offline mode."""

import json
import struct
from dataclasses import replace

import pytest

from nocrek.common.storage import Location
from nocrek.training.api import train
from nocrek.training.run import checkpoints, tracking

pytestmark = pytest.mark.slow


@pytest.fixture
def mlflow(tmp_path, tmp_path_factory, monkeypatch):
    import wandb
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.getbasetemp()}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield MlflowClient()
    wandb.teardown()


def wandb_records(folder):
    """Read an offline run's file. It is a LevelDB log: blocks of 32 KB, with 7 bytes before each piece of a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.glob("*.wandb")
    data, place, record = file.read_bytes(), 7, b""
    while place + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, place)
        record, place = record + data[place + 7 : place + 7 + size], place + 7 + size
        place += left if (left := -place % 32768) < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def test_a_run_that_is_resumed_is_one_curve_with_each_step_once(
    mlflow, training_in_process, tiny_settings, tmp_path, monkeypatch
):
    settings = {"output": tmp_path / "run", "track": "wandb,mlflow", "checkpoint_seconds": 0, "decoding.max_words": 4}
    settings |= {"optim.epochs": 2, "scst": {"epochs": 1, "batch_size": 8}}
    save = checkpoints.Checkpoints.save

    def dying(self, progress, state):
        if progress.step == 6:  # Its row has been written, and its checkpoint has not.
            raise KeyboardInterrupt
        save(self, progress, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints.Checkpoints, "save", dying)
        train("tiny", *tiny_settings, **settings)
    ids = json.loads((tmp_path / "run/tracking.json").read_text())
    assert [point.step for point in mlflow.get_metric_history(ids["mlflow"], "train/loss")] == [1, 2, 3, 4, 5]
    result = train("tiny", *tiny_settings, resume=True, **settings)

    (run,) = mlflow.search_runs([mlflow.get_experiment_by_name(tmp_path.name).experiment_id])
    assert (run.info.run_id, run.info.status, run.data.params["optim.epochs"]) == (ids["mlflow"], "FINISHED", "2")
    assert [point.step for point in mlflow.get_metric_history(ids["mlflow"], "train/loss")] == list(range(1, 13))
    scores = [(point.step, point.value) for point in mlflow.get_metric_history(ids["mlflow"], "epoch/val_CIDEr")]
    assert scores == [(4 * number, epoch["val_CIDEr"]) for number, epoch in enumerate(result.epochs, 1)]
    assert len(mlflow.list_artifacts(ids["mlflow"], "captions")) == 3
    (folder,) = tmp_path.glob(f"wandb/offline-run-*-{ids['wandb']}")
    assert [it.history.step.num for it in wandb_records(folder) if it.HasField("history")] == list(range(1, 13))


def test_a_sweeps_trials_are_one_group(mlflow, job, tmp_path):

    sweep = Location.parse(tmp_path / "sweep")
    with tracking.tracked_sweep(replace(job.recipe, track="wandb,mlflow"), sweep):
        for trial in ("a", "b"):
            for name in ("wandb", "mlflow"):
                with tracking.tracked(name, replace(job, output=sweep / trial), sweep, pytest.fail):
                    pass
    runs = {
        it.info.run_name: it for it in mlflow.search_runs([mlflow.get_experiment_by_name(tmp_path.name).experiment_id])
    }
    assert {runs[trial].data.tags["mlflow.parentRunId"] for trial in "ab"} == {runs["sweep"].info.run_id}
    records = [it for folder in tmp_path.glob("wandb/offline-run-*") for it in wandb_records(folder)]
    first, second = {it.run.run_id: it.run.run_group for it in records if it.HasField("run")}.values()
    assert first == second != ""


def test_a_missing_client_is_named_before_training(cli, tiny_settings, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "find_spec", lambda name: None)
    assert "pip install '.[wandb]'" in cli("train", "tiny", *tiny_settings, f"output={tmp_path}", "track=wandb")[2]
