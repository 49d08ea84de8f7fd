"""A real local MLflow, and W&B's offline mode."""

import struct


def local_mlflow(tmp_path, monkeypatch, request):
    """Return a client of an MLflow on SQLite. W&B's offline runs go to `tmp_path`."""
    import wandb
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.parent}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    request.addfinalizer(wandb.teardown)
    return MlflowClient()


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


def wandb_steps(root, run_id):
    (folder,) = root.glob(f"wandb/offline-run-*-{run_id}")
    return [record.history.step.num for record in wandb_records(folder) if record.HasField("history")]


def mlflow_runs(client, root):
    return client.search_runs([client.get_experiment_by_name(root.name).experiment_id])
