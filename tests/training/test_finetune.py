"""Going on from a trained model with other captions."""

import json
import shutil
from dataclasses import replace
from itertools import count

import pytest
import torch
from runs import final_weights, plain_loop

from nocrek import NocrekError
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import AnnotatedPhoto
from nocrek.data.shards import Manifest, Split, write_shard
from nocrek.evaluation.api import evaluate
from nocrek.evaluation.splits import caption_split
from nocrek.models.bundle import Model
from nocrek.training.api import finetune
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.training.run import worker
from nocrek.training.run.checkpoints import Checkpoints
from nocrek.training.validation import merit
from nocrek.vision.regions import Scenes


@pytest.fixture
def own_captions(shards, tmp_path):
    old, root = Split.open(Location.parse(shards), "train"), Location.parse(tmp_path / "own")
    regions = torch.stack([example.regions for example in old.examples()])[:8]
    photos = [AnnotatedPhoto(str(number), "", ["a glossy star sticker"]) for number in range(8)]
    write_shard(root / "train/part.parquet", photos, Scenes(regions, [[]] * 8))
    Manifest(old.manifest.extractor, {"part.parquet": 8}, {}).write(root / "train")
    return [f"data={root}", f"output={tmp_path / 'run'}"]


def test_fine_tuning_keeps_the_weights_and_learns_the_new_words(tiny_settings, tiny_model, own_captions):
    job = make_job(load_recipe("finetune", [*tiny_settings, *own_captions, f"start={tiny_model}"]), print)
    old, new = Model.load(tiny_model), job.model
    assert new.lexicon.words == (*old.lexicon.words, "glossy", "star", "sticker")
    assert new.lexicon.familiar["a"] == old.lexicon.familiar["a"] + 8
    assert (list(old.settings.held_out), new.settings.held_out) == (["star"], {})
    assert new.settings.decoding == old.settings.decoding
    for name, weights in old.network.state_dict().items():
        assert torch.equal(new.network.state_dict()[name][: len(weights)], weights)
    assert [stage.self_critical for stage in job.stages()] == [False]

    objective, batch, losses = job.objective(torch.device("cpu")), list(job.train.examples()), []
    optimizer = torch.optim.Adam(objective.parameters(), 1e-2)
    for step in range(20):
        optimizer.zero_grad()
        losses.append(objective(batch, (0, step))["caption"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    new.save(job.output)
    assert Model.read(job.output).lexicon == new.lexicon


@pytest.fixture
def without_val(shards, tiny_settings, tiny_model, tmp_path):
    """The keyword arguments for a fine-tune on 40 photos that have no val split."""
    shutil.copytree(shards / "val", tmp_path / "data/train")
    split = Split.open(Location.parse(tmp_path / "data"), "train")
    replace(split.manifest, held_out={}).write(split.folder)
    places = {"data": tmp_path / "data", "output": tmp_path / "run", "start": tiny_model}
    return dict(setting.split("=") for setting in tiny_settings) | places


def job_of(settings, **more):
    return make_job(load_recipe("finetune", [f"{key}={value}" for key, value in (settings | more).items()]), print)


def test_a_share_is_held_out_and_never_trained_on(without_val, capsys):
    job = job_of(without_val, val_share=0.3)
    trained, held = ([example.id for example in split.examples()] for split in (job.train, job.val))
    assert (len(trained), len(held), len({*trained, *held}), sum(job.order.shard_sizes)) == (28, 12, 40, 28)
    assert [example.id for example in job_of(without_val, val_share=0.3, seed=5).val.examples()] == held
    pipeline = Pipeline(job.model, job.knowledge, torch.device("cpu"))
    assert [key for rank in range(13) for key in caption_split(pipeline, job.val.part(rank, 13))[1]] == held
    assert job_of(without_val, val_share=0.3, val_split=None).val is None
    assert (job_of(without_val).val, "fewer than 10 photos" in capsys.readouterr().out) == (None, True)


@pytest.mark.slow
def test_a_fine_tune_shows_its_gain_and_exports_its_best_epoch(without_val, training_in_process, tmp_path, monkeypatch):
    # The last epoch is made to look worse, as after overfitting.
    score, calls = worker.val_scores, count()
    monkeypatch.setattr(
        worker, "val_scores", lambda *given: score(*given) | {"val_CIDEr": 0} if next(calls) == 6 else score(*given)
    )
    optim = {"epochs": 6, "batch_size": 4, "lr": 5e-3, "new_lr": 5e-3}
    result = finetune(**without_val, val_share=0.3, optim=optim)
    assert (result.before.epoch, [epoch["epoch"] for epoch in result.epochs]) == (0, [1, 2, 3, 4, 5, 6])
    assert result.after.epoch == max(result.epochs, key=merit)["epoch"] < 6
    assert result.after.scores["val_CIDEr"] > result.before.scores["val_CIDEr"] + 50
    assert f"Before:         CIDEr {result.before.scores['val_CIDEr']:.1f}" in str(result)
    best = Checkpoints(Location.parse(tmp_path / "run")).state(7 * result.after.epoch)["head.weight"]
    assert torch.equal(Model.load(result.model).network.head.weight, best.half().float())
    lines = [json.loads(line) for line in (tmp_path / "run/validation.jsonl").read_text().splitlines()]
    assert [(line["epoch"], list(line["captions"])) for line in lines] == [
        (n, list(result.before.captions)) for n in range(7)
    ]

    job = job_of(without_val, val_share=0.3, **{f"optim.{key}": value for key, value in optim.items()})
    torch.testing.assert_close(final_weights(tmp_path / "run"), plain_loop(job, [[(1, 7)]] * 6), atol=1e-3, rtol=0)
    scores = evaluate(data=without_val["data"], split="train", model=result.model, knowledge=without_val["knowledge"])
    assert (scores["photos"], scores["CIDEr"] > 50) == (40, True)


def test_fine_tuning_starts_from_the_starter_and_refuses_other_features(own_captions):
    assert load_recipe("finetune").decoding == Model.load().settings.decoding
    with pytest.raises(NocrekError, match=r"but google/siglip-base-patch16-224 .* is needed"):
        make_job(load_recipe("finetune", own_captions), print)
