"""Going on from a trained model with other captions."""

import pytest
import torch

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import AnnotatedPhoto
from nocrek.data.shards import Manifest, Split, write_shard
from nocrek.models.bundle import Model
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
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


def test_fine_tuning_starts_from_the_starter_and_refuses_other_features(own_captions):
    assert load_recipe("finetune").decoding == Model.load().settings.decoding
    with pytest.raises(NocrekError, match=r"but google/siglip-base-patch16-224 .* is needed"):
        make_job(load_recipe("finetune", own_captions), print)
