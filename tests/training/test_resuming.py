"""Runs that lose a worker, their storage or their driver."""

import copy
import json
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import batches_of, final_weights, plain_loop, rows_of
from servers import eventually
from trackers import local_mlflow, mlflow_runs, wandb_steps

from nocrek import KnowledgeStore, NocrekError
from nocrek.common.lock import run_lock
from nocrek.common.storage import Location
from nocrek.training.input.order import Order
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.training.run.checkpoints import Checkpoints, Progress
from nocrek.training.run.engine import start_engine, state_of, weights_of
from nocrek.training.run.folder import check_inputs, write_recipe
from nocrek.training.run.logs import read_epochs

mlflow = pytest.fixture(local_mlflow)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 9), st.data())
def test_an_epoch_has_every_photo_however_often_the_workers_change(sizes, seed, data):
    order, spans = Order(sizes, 6, -(-sum(sizes) // 6), seed), []
    while left := order.steps - sum(taken for _, taken in spans):
        spans.append((data.draw(st.sampled_from([1, 2, 3, 6])), data.draw(st.integers(1, left))))
        workers, taken = spans[-1]
        unbroken = rows_of(order, 1, [*spans[:-1], (workers, 0)], workers - 1)
        assert len(unbroken) == left * 6 // workers
        assert rows_of(order, 1, spans, workers - 1) == unbroken[taken * 6 // workers :]
    seen = Counter(row for batch in batches_of(order, 1, spans) for row in batch)
    assert set(seen) == set(range(sum(sizes)))
    assert seen.total() - sum(sizes) < 6


def test_photos_are_mixed_across_shards_but_not_held_for_long():
    order = Order([128] * 200, 16, 1600, seed=0)
    places = order.share(1, [(1, 0)], 0).order
    assert max(place - turn for turn, place in enumerate(places)) <= 2048
    assert len({place // 128 for place in places[8000:8016]}) >= 6
    assert rows_of(order, 1, [(1, 0)], 0)[:16] != rows_of(order, 2, [(1, 0)], 0)[:16]


def workers_of(driver):
    found = []
    for child in psutil.Process(driver.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] if "RayTrainWorker" in " ".join(child.cmdline()) else []
    return found


@pytest.mark.slow
def test_a_run_outlives_a_worker_its_storage_and_its_driver(
    cli, minio, bucket, shards, tiny_settings, tmp_path, training_in_process, monkeypatch, mlflow
):
    for file in shards.rglob("*.*"):
        Location.parse(f"{bucket}/shards/{file.relative_to(shards)}").write(file.read_bytes())
    run, epochs, steps = f"{bucket}/run", 12, 8
    settings = [*tiny_settings, f"data={bucket}/shards", f"output={run}", "val_split=null", "checkpoint_seconds=0"]
    settings += [f"optim.epochs={epochs}", "optim.batch_size=4", "track=wandb,mlflow"]
    checkpoints, log = Checkpoints(Location.parse(run)), tmp_path / "log"

    def is_past(step):
        assert driver.poll() is None, log.read_text()
        with suppress(NocrekError):  # It may be pruned while it is read.
            return (found := checkpoints.latest()) and found.step > step

    def frozen_in_mid_epoch(after):
        while True:
            eventually(partial(is_past, after), 300, pause=0.1)
            worker = workers_of(driver)[-1]
            worker.suspend()
            time.sleep(1)  # The other rank may be writing.
            if (after := checkpoints.latest().step) % steps:
                return worker, after
            worker.resume()

    command = [sys.executable, "-m", "nocrek", "train", "tiny", *settings, "workers=2", "zero=1"]
    with log.open("w") as file, subprocess.Popen(command, stderr=file, start_new_session=True) as driver:
        try:
            worker, first = frozen_in_mid_epoch(0)
            listening = [
                link.laddr.ip
                for rank in workers_of(driver)
                for link in rank.net_connections()
                if link.status == "LISTEN"
            ]
            assert listening and all(address.endswith("127.0.0.1") for address in listening), listening
            worker.kill()
            worker, second = frozen_in_mid_epoch(first)
            minio.kill()
            worker.resume()
            time.sleep(8)  # pyarrow's own retries end after three seconds.
            minio.start()
            _, third = frozen_in_mid_epoch(second)
            ids = json.loads(Location.parse(f"{run}/tracking.json").read())
            eventually(lambda: mlflow.get_metric_history(ids["mlflow"], "train/loss"))
        finally:
            family = psutil.Process(driver.pid).children(recursive=True) if driver.poll() is None else []
            driver.kill()
            for child in family:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
    assert f"Resuming after step {first} of" in log.read_text()
    assert log.read_text().count("A worker failed") == 1

    monkeypatch.setattr("nocrek.common.lock.LEASE_SECONDS", 3)  # The killed driver's lock must run out.
    assert "or add --resume" in cli("train", "tiny", *settings)[2]
    status, _, messages = cli("train", "tiny", "--resume", *settings, "optim.accumulation=2", "checkpoint_seconds=120")
    assert (status, f"Resuming after step {third} of" in messages) == (0, True), messages
    assert "is finished" in cli("train", "tiny", *settings, "--resume")[2]

    whole, part = divmod(third, steps)
    spans = [[(2, steps)]] * whole + [[(2, part), (1, steps - part)]] + [[(1, steps)]] * (epochs - whole - 1)
    expected = plain_loop(make_job(load_recipe("tiny", settings), print), spans)
    torch.testing.assert_close(final_weights(run), expected, atol=5e-5, rtol=0)
    assert [epoch["epoch"] for epoch in read_epochs(Location.parse(run))] == list(range(1, epochs + 1))
    assert len(Location.parse(f"{run}/checkpoints").children()) == 2
    (tracked,) = mlflow_runs(mlflow, tmp_path)
    logged = [point.step for point in mlflow.get_metric_history(tracked.info.run_id, "train/loss")]
    assert logged == wandb_steps(tmp_path, ids["wandb"]) == list(range(1, epochs * steps + 1))


@pytest.mark.slow
def test_a_bf16_engine_goes_on_exactly_from_its_state(job, process_group):
    recipe, cpu, batch = replace(job.recipe, precision="bf16"), torch.device("cpu"), next(job.train.shards())

    def after(steps, resumed=None):
        engine = start_engine(copy.deepcopy(job).objective(cpu), recipe, 4, cpu, resumed)
        for _ in range(steps):
            engine.backward(engine(batch, (0, 0))["loss"])
            engine.step()
        return state_of(engine) if steps else weights_of(engine)

    for name, weights in after(0).items():  # The masters start from the fp32 weights, not from rounded ones.
        assert torch.equal(weights, job.model.network.get_parameter(name))
    halfway, whole = after(2), after(4)
    torch.testing.assert_close(after(2, (2, halfway)), whole, atol=0, rtol=0)
    assert not torch.equal(halfway["head.weight"], whole["head.weight"])
    assert not torch.equal(whole["head.weight"], whole["head.weight"].bfloat16().float())


@pytest.mark.slow
def test_a_patient_reader_waits_for_s3_but_not_for_a_missing_file(minio, bucket):
    place = replace(Location.parse(f"{bucket}/file"), patience=100)
    place.write(b"kept")
    minio.kill()
    restart = threading.Timer(4, minio.start)
    restart.start()
    assert place.read() == b"kept"
    restart.join()
    with pytest.raises(NocrekError, match="no such file"):
        (place / "other").read()


def test_a_half_written_checkpoint_is_passed_over_and_the_best_is_kept(tmp_path):
    checkpoints = Checkpoints(Location.parse(tmp_path))
    for step in range(1, 6):
        checkpoints.save(Progress("", step), {"weight": torch.full([1], step)})
    (tmp_path / "checkpoints/step-00000005/progress.json").unlink()
    assert checkpoints.latest().step == 4
    checkpoints.prune(2, also=[1])
    assert sorted(int(folder.name[5:]) for folder in (tmp_path / "checkpoints").iterdir()) == [1, 3, 4]
    (tmp_path / "checkpoints/step-00000004/state.safetensors").write_bytes(b"cut")
    with pytest.raises(NocrekError, match="damaged checkpoint"):
        checkpoints.state(4)


def test_only_the_same_run_is_resumed(cli, job, tiny_settings, tmp_path):
    command = ["train", "tiny", *tiny_settings, f"output={job.output}", "--resume"]
    assert "nothing to resume" in cli(*command)[2]
    write_recipe(job.recipe, job.output)
    assert "was started with optim.lr=0.0004, so it can't resume with 0.1" in cli(*command, "optim.lr=0.1")[2]

    Checkpoints(job.output).save(Progress(job.inputs, 1), {})
    moved = replace(job.recipe, knowledge=str(shutil.copytree(job.recipe.knowledge, tmp_path / "words")))
    check_inputs(make_job(moved, print))
    KnowledgeStore(moved.knowledge).remove("circle")
    with pytest.raises(NocrekError, match="the knowledge have changed"):
        check_inputs(make_job(moved, print))
    with run_lock(job.output), pytest.raises(NocrekError, match="another process"), run_lock(job.output):
        pass
