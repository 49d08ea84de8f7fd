"""The copy of a run's log in a real local MLflow, and in W&B's offline mode."""

import json
from dataclasses import replace

import pytest
from trackers import local_mlflow, mlflow_runs, wandb_records, wandb_steps

from nocrek.common.storage import Location
from nocrek.training.api import train
from nocrek.training.run import checkpoints, tracking

pytestmark = pytest.mark.slow
mlflow = pytest.fixture(local_mlflow)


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

    (run,) = mlflow_runs(mlflow, tmp_path)
    assert (run.info.run_id, run.info.status, run.data.params["optim.epochs"]) == (ids["mlflow"], "FINISHED", "2")
    assert [point.step for point in mlflow.get_metric_history(ids["mlflow"], "train/loss")] == list(range(1, 13))
    scores = [(point.step, point.value) for point in mlflow.get_metric_history(ids["mlflow"], "epoch/val_CIDEr")]
    assert scores == [(4 * number, epoch["val_CIDEr"]) for number, epoch in enumerate(result.epochs, 1)]
    assert len(mlflow.list_artifacts(ids["mlflow"], "captions")) == 3
    assert wandb_steps(tmp_path, ids["wandb"]) == list(range(1, 13))


def test_a_sweeps_trials_are_one_group(mlflow, job, tmp_path):

    sweep = Location.parse(tmp_path / "sweep")
    with tracking.tracked_sweep(replace(job.recipe, track="wandb,mlflow"), sweep):
        for trial in ("a", "b"):
            for name in ("wandb", "mlflow"):
                with tracking.tracked(name, replace(job, output=sweep / trial), sweep, pytest.fail):
                    pass
    runs = {run.info.run_name: run for run in mlflow_runs(mlflow, tmp_path)}
    assert {runs[trial].data.tags["mlflow.parentRunId"] for trial in "ab"} == {runs["sweep"].info.run_id}
    records = [record for folder in tmp_path.glob("wandb/offline-run-*") for record in wandb_records(folder)]
    first, second = {record.run.run_id: record.run.run_group for record in records if record.HasField("run")}.values()
    assert first == second != ""


def test_a_missing_client_is_named_before_training(cli, tiny_settings, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "find_spec", lambda name: None)
    assert "pip install '.[wandb]'" in cli("train", "tiny", *tiny_settings, f"output={tmp_path}", "track=wandb")[2]
