"""Real runs on a local Ray, with DeepSpeed."""

import json
import math
import re
import shutil
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
import yaml
from runs import final_weights, plain_loop
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nocrek import KnowledgeStore, NocrekError
from nocrek.cluster.layout import Layout
from nocrek.common.storage import Location
from nocrek.models.bundle import Model
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.training.run import launch
from nocrek.training.run.checkpoints import Checkpoints
from nocrek.training.run.logs import read_epochs


@pytest.mark.slow
@pytest.mark.usefixtures("private_ray")
def test_two_workers_run_both_stages_and_give_the_weights_of_a_plain_loop(cli, tiny_settings, tmp_path):
    settings = [*tiny_settings, "optim.batch_size=12", "optim.epochs=2", "decoding.max_words=8", f"output={tmp_path}"]
    second = ["scst.epochs=2", "scst.batch_size=8", "scst.accumulation=2", "scst.epoch_photos=16", "scst.lr=2e-3"]
    status, _, messages = cli("train", "tiny", *settings, *second, "workers=2", "zero=2", "optim.accumulation=2")
    assert status == 0, messages
    job = make_job(load_recipe("tiny", settings), print)
    before = job.model.network.head.weight.detach().clone()
    expected = plain_loop(job, [[(2, 3)], [(2, 3)]])
    assert (expected["head.weight"] - before).abs().max() > 1e-3
    torch.testing.assert_close(final_weights(tmp_path / "stage1"), expected, atol=2e-5, rtol=0)

    epochs = read_epochs(Location.parse(tmp_path))
    logged = ("reward_cider", "reward_words", "length", "bad_endings", "retrieval", "val_CIDEr")
    assert [all(math.isfinite(epoch[name]) for name in logged) for epoch in epochs] == [True, True]
    assert (tmp_path / "checkpoints/step-00000004").exists()
    # Only the policy's loss reaches the head. Stage 2 starts from the exported weights, which are rounded to fp16.
    started = Model.load(tmp_path / "stage1").network.head.weight
    most_by_decay = 4 * 2e-3 * job.recipe.optim.weight_decay * started.abs().max()
    assert (final_weights(tmp_path)["head.weight"] - started).abs().max() > 10 * most_by_decay


@pytest.mark.slow
@pytest.mark.usefixtures("private_ray")
def test_a_run_reads_from_and_writes_to_s3(cli, bucket, shapes, tiny_settings, tiny_checkpoints, tmp_path):
    for file in shapes.iterdir():
        Location.parse(f"{bucket}/photos/{file.name}").write(file.read_bytes())
    extractor = ["--extractor", tiny_checkpoints[0], "--shard-size", 7, "--held-out", "star"]
    status, _, messages = cli("prepare", f"{bucket}/photos", "--output", f"{bucket}/shards", *extractor)
    assert status == 0, messages
    words, run = f"{bucket}/words", f"{bucket}/run"
    KnowledgeStore.create(words, empty=True).import_file(shapes.with_name("words.csv"))

    # 32 photos in batches of 6 leave a remainder, which must not hang the ranks.
    changes = [f"data={bucket}/shards", f"knowledge={words}", f"output={run}", "workers=2", "optim.batch_size=6"]
    changes += ["optim.epochs=4", "optim.lr=5e-3", "decoding.max_words=8"]
    status, _, messages = cli("train", "tiny", *tiny_settings, *changes)
    assert status == 0, messages
    folder = Location.parse(run)
    epochs = [json.loads(line) for line in (folder / "metrics.jsonl").read().splitlines()]
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3, 4]
    assert epochs[-1]["caption"] < epochs[0]["caption"]
    best = max(epochs, key=lambda epoch: epoch["val_CIDEr"] + epoch["val_F1"])["epoch"]
    assert {int(name[5:]) for name in (folder / "checkpoints").children()} == {6 * best, 18, 24}
    kept, exported = Checkpoints(folder).state(6 * best), Model.read(folder / "best").network
    assert torch.equal(exported.head.weight, kept["head.weight"].half().float())
    for name in (folder / "tensorboard").children():
        (tmp_path / name).write_bytes((folder / "tensorboard" / name).read())
    events = EventAccumulator(str(tmp_path)).Reload()
    assert len(events.Scalars("train/loss")) == 24
    assert len(events.Scalars("epoch/val_F1")) == 4
    assert load_recipe(f"{run}/recipe.yaml").optim.lr == 5e-3

    status, output, _ = cli("evaluate", "--model", run, "--knowledge", words, "--data", f"{bucket}/shards", "--json")
    scores = json.loads(output)
    assert (status, scores["photos"], list(scores["F1_by_word"])) == (0, 40, ["star"])
    assert scores["CIDEr"] > 35  # One worker reaches 23 after the first epoch, and 60 after the last.
    assert scores["CIDEr"] == pytest.approx(epochs[-1]["val_CIDEr"], rel=0.1)


@pytest.mark.slow
def test_a_dry_run_prints_the_recipe_and_its_cost_and_writes_nothing(
    cli, training_in_process, tiny_settings, tiny_model, tmp_path
):
    settings = [*tiny_settings, f"output={tmp_path / 'new/run'}", "decoding.max_words=4", "--dry-run"]
    status, printed, messages = cli(
        "train", "tiny", *settings, "scst.epochs=1", "scst.batch_size=8", "optim.epochs=9000"
    )
    assert (status, yaml.safe_load(printed)["optim"]["epochs"]) == (0, 9000), messages
    assert re.search(r"Expected time: (?!0:00:).*GB for each worker", printed)  # 36,000 steps take over a minute.
    for sweep in ("quick", "decoding"):
        status, printed, messages = cli(
            "tune", sweep, *settings, "model.layers=1", "--trials", 3, *["--model", tiny_model] * (sweep == "decoding")
        )
        assert (status, yaml.safe_load(printed)["trials"], "Expected time" in printed) == (0, 3, True), messages
    assert "has only 2 layers" in cli("train", "tiny", *settings, "model.layers=9")[2]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("cause", "tries"), [(NocrekError("the loss is nan"), 1), (RuntimeError("nocrek.errors."), 4)])
def test_only_a_failure_that_may_pass_is_tried_again(job, monkeypatch, cause, tries):
    from ray.train import WorkerGroupError

    fail = Mock(side_effect=WorkerGroupError(str(cause), {0: cause}))
    monkeypatch.setattr(launch, "run_workers", fail)
    monkeypatch.setattr(launch, "message_channel", nullcontext)
    with pytest.raises(NocrekError, match="training failed"):
        launch.fit(job, Layout(False, 1), print)
    assert fail.call_count == tries


def test_held_out_entries_are_used_in_validation_only(job):
    assert {entry.name for entry in job.knowledge.entries} - {e.name for e in job.training_knowledge.entries} == {
        "star"
    }
    assert "star" not in job.model.lexicon.words


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optim.epocs=3", "unknown key 'optim.epocs'; did you mean 'optim.epochs'"),
        ("lr=1", "did you mean 'optim.lr'"),
        ("optim.epochs=many", "optim.epochs: Input should be a valid integer"),
        ("loss.padding_ratio=15", "loss.padding_ratio"),
        ("zero=3", "zero"),
        ("epochs", "key=value"),
        ("data=", "data is not set"),
        ("data=/no/such/folder", "has not been prepared"),
        ("data=s3://bucket/shards", "bucket 'bucket' can't be reached"),
        ("extractor=google/siglip-base-patch16-224", "these features come from"),
        ("val_split=dev", "has no split 'dev'"),
        ("optim.batch_size=64", "fewer than optim.batch_size"),
        ("model.layers=9", "has only 2 layers"),
    ],
)
def test_a_bad_setting_is_refused_before_training(cli, tiny_settings, tmp_path, change, message):
    status, _, messages = cli("train", "tiny", *tiny_settings, f"output={tmp_path / 'run'}", change)
    assert status == 1
    assert message in messages
    assert not list(tmp_path.glob("run/*"))


def test_an_earlier_run_is_not_overwritten(cli, tiny_settings, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("{}")
    assert "already holds files" in cli("train", "tiny", *tiny_settings, f"output={tmp_path}")[2]


def test_a_leak_or_a_damaged_shard_stops_training(cli, tiny_settings, shards, tmp_path):
    data = shutil.copytree(shards, tmp_path / "data")
    arguments = ["train", "tiny", *tiny_settings, f"data={data}", f"output={tmp_path / 'run'}"]
    assert "has a held-out word" in cli(*arguments, "train_split=val")[2]
    shard = max((data / "train").glob("*.parquet"))
    shard.write_bytes(shard.read_bytes()[:-100])
    assert f"{shard}: damaged shard" in cli(*arguments)[2]


def test_a_recipe_file_builds_on_its_base(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("base: tiny\noptim:\n  lr: 1e-5\nloss.padding_ratio: 0.3\n", encoding="utf-16")
    recipe = load_recipe(str(file), ["seed=7", "output=007"])
    assert (recipe.optim.lr, recipe.loss.padding_ratio, recipe.model.layers) == (1e-5, 0.3, 2)
    assert (recipe.seed, recipe.output) == (7, "007")
    for text, message in [
        ("model:\n  layer: 2", "model.layer"),
        ("seed: 1\nseed: 2", "twice"),
        ("base: mine.yaml", "circle"),
    ]:
        file.write_text(text)
        with pytest.raises(NocrekError, match=message):
            load_recipe(str(file))
