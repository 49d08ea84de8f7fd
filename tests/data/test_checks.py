"""The warnings before training and evaluation."""

import pytest
import torch

from nocrek.common.storage import Location
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.data.feature_check import unlike_features, unlike_model
from nocrek.data.shards import Manifest, Split, write_shard
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.vision.regions import Scenes, as_regions
from nocrek.vision.spec import ExtractorSpec

WIDTH = 2048
DETECTORS = {
    "relu": lambda noise: (noise + torch.linspace(-1, 1, WIDTH)).relu(),
    "other relu": lambda noise: (noise + torch.linspace(1, -1, WIDTH)).relu(),
    "centred": lambda noise: noise,
    "tiny": lambda noise: noise / 100,
}


def imported(root, name, detector, count=16, caption="a kite in the sky"):
    noise = torch.randn(count, 5, WIDTH, generator=torch.Generator().manual_seed(len(name)))
    regions = torch.stack(
        [as_regions(boxes, torch.tensor([[0, 0, 1.0, 1]] * 5)) for boxes in DETECTORS[detector](noise)]
    )
    photos = [AnnotatedPhoto(str(n), "", [caption if n else "a kite"], ["kite"], [[0, 0, 1, 1]]) for n in range(count)]
    folder = Location.parse(root / name)
    write_shard(folder / "part.parquet", photos, Scenes(regions, [[]] * count))
    Manifest(ExtractorSpec.imported("imported"), {"part.parquet": count}).write(folder)
    return Split.open(folder.parent, name)


@pytest.mark.parametrize("first", DETECTORS)
def test_only_another_detectors_features_get_a_warning(tmp_path, first):
    train = imported(tmp_path, "train", first)
    mean = torch.cat([example.regions[:5, :WIDTH] for example in train.examples()]).float().mean(0)
    for second in DETECTORS:
        val = imported(tmp_path, "val", second)
        assert (unlike_features(val, train) is None) == (first == second), second
        if first == second or (first.endswith("relu") and second != "centred"):
            assert (unlike_model(val, mean) is None) == (first == second), second
    assert unlike_features(imported(tmp_path, "val", first, count=1), train) is None


@pytest.mark.slow
def test_train_and_evaluate_warn(cli, tmp_path):
    imported(tmp_path, "train", "relu", 3, caption="a kite " * 15)
    imported(tmp_path, "val", "tiny", 2)
    settings = [f"data={tmp_path}", f"output={tmp_path / 'run'}", "optim.batch_size=2", "model.min_word_count=1"]
    said = []
    job = make_job(load_recipe("updown", settings), said.append)
    job.model.save(job.output)
    for text in (said[0], cli("evaluate", "--data", tmp_path, "--model", job.output)[2]):
        assert all(part in text for part in (str(tmp_path / "train"), str(tmp_path / "val"), "--feature-name"))
    assert "2 of 3 captions have more than 20 words" in said[-1]
    assert "decoding.max_words=30" in said[-1]
    make_job(load_recipe("updown", [*settings, "decoding.max_words=30"]), said.append)
    assert "cut" not in said[-1]
