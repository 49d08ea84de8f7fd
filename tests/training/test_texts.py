"""Training on captions that have no photos."""

import json
import shutil
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import batches_of
from torch.nn.functional import cosine_similarity, normalize

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.data import extraction
from nocrek.data.example import Example
from nocrek.data.shards import Split
from nocrek.data.texts import read_texts
from nocrek.models.bundle import Model
from nocrek.training.input.order import Order
from nocrek.training.input.text_regions import RegionMap
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe

ONE_EACH = [["A dog, asleep."], ["Café tables; no one"]]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "A dog, asleep.\r\n\r\nCafé tables; no one\r\n...\r\n", ONE_EACH),
        ("a.txt", 'text\n"A dog, asleep."\n"Café tables; no one"\n', ONE_EACH),
        ("a.csv", 'caption,source\n"A dog, asleep.",me\nCafé tables; no one,you\n', ONE_EACH),
        ("a.json", '["A dog, asleep.", "Café tables; no one"]', ONE_EACH),
        ("a.jsonl", '{"id": 1, "captions": ["a dog", "a pup"]}\n{"caption": "a cat"}', [["a dog", "a pup"], ["a cat"]]),
        ("a.txt", "x.jpg#0\ta dog\nx.jpg#1\ta pup\ny.jpg#0\ta cat\n", [["a dog", "a pup"], ["a cat"]]),
    ],
)
def test_a_group_is_a_line_a_row_or_a_photos_captions(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    assert [group.captions for group in read_texts(Location.parse(tmp_path / name))] == expected


@pytest.fixture
def texts(tmp_path):
    lines = [f"a glossy {colour} {shape}" for colour in ("red", "blue") for shape in ("circle", "square", "star")] * 8
    (tmp_path / "texts.txt").write_text("\n".join(lines))
    return tmp_path / "texts.txt"


@pytest.fixture
def prepare(cli, texts, shards, tiny_checkpoints, tmp_path):
    shutil.copytree(shards, tmp_path / "data")
    places = ["--output", tmp_path / "data", "--extractor", tiny_checkpoints[0], "--shard-size", 5]
    return lambda *more: cli("prepare", texts, "--text-only", *places, *more)


@pytest.fixture
def without_ray(monkeypatch):
    def extract(jobs, images, spec, already_done):
        assert sum(map(extraction.ShardWriter(images, spec, torch.get_num_threads(), "fp32"), jobs))

    monkeypatch.setattr(extraction, "extract", extract)


@pytest.fixture
def settings(tiny_settings, tmp_path):
    return [*tiny_settings, f"data={tmp_path / 'data'}", f"output={tmp_path / 'run'}"]


def test_mistakes_with_texts_name_their_cause(prepare, settings, without_ray, cli, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"caption": "a dog"}')
    assert "--text-only" in cli("prepare", tmp_path / "rows.jsonl", "--output", tmp_path / "other")[2]
    assert "--images does not go with --text-only" in prepare("--images", tmp_path)[2]
    assert prepare()[0] == 0
    for change, message in (
        ("text.split=text", "has a held-out word"),
        ("text.split=val", "holds photos"),
        ("train_split=text", "holds captions alone"),
    ):
        with pytest.raises(NocrekError, match=message):
            make_job(load_recipe("tiny", [*settings, "val_split=null", change]), print)
    assert "pass --overwrite" in prepare("--held-out", "star")[2]


@pytest.mark.slow
def test_a_model_learns_words_that_only_the_texts_hold(
    prepare, settings, private_ray, training_in_process, cli, tmp_path
):
    assert prepare("--held-out", "star")[0] == 0
    assert len(Split.open(Location.parse(tmp_path / "data"), "text")) == 32
    assert cli("train", "tiny", *settings, "text.split=text", "optim.epochs=1")[0] == 0
    model = Model.load(tmp_path / "run")
    assert "star" not in model.lexicon.words
    before = make_job(load_recipe("tiny", [*settings, "text.split=text"]), print).model
    glossy = model.lexicon.ids["glossy"]
    assert model.network.word_bias[glossy] > before.network.word_bias[glossy]
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["epoch"] == 1


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.lists(st.integers(1, 9), min_size=1, max_size=30))
def test_epochs_mix_in_their_share_of_texts_and_go_through_them_in_turn(photos, texts):
    shares, seen = [0.75, 0.75, 0.25], Counter()
    order = Order([*photos, *texts], 4, sum(photos), 0, len(texts), shares)
    for epoch, share in enumerate(shares, 1):
        rows = [row for batch in batches_of(order, epoch, [(2, 1), (1, order.steps - 1)]) for row in batch]
        seen.update(row for row in rows if row >= sum(photos))
        assert sum(row >= sum(photos) for row in rows) == share * len(rows)
        assert set(range(sum(photos))) <= set(rows)
        times = [seen[sum(photos) + row] for row in range(sum(texts))]
        assert max(times) - min(times) <= 1


def test_made_up_regions_are_as_near_to_the_truth_as_a_second_photo_would_be():
    torch.manual_seed(0)
    texts, matrix = normalize(torch.randn(500, 16), dim=-1), torch.randn(16, 3 * 16) / 4

    def photos():
        return normalize((texts @ matrix).view(-1, 3, 16) + torch.randn(500, 3, 16) / 8, dim=-1)

    regions = photos()
    imagine = RegionMap.fit(texts[:300], regions[:300])
    examples = [Example(str(number), [], [], text[None]) for number, text in enumerate(texts[300:])]
    imagined = torch.stack([example.regions for example in imagine(examples, (0, 1))]).float()
    ours, real = (cosine_similarity(made_up, regions[300:], -1).mean() for made_up in (imagined, photos()[300:]))
    assert abs(ours - real) < 0.03
    assert torch.allclose(imagine(examples[5:9], (0, 1))[0].regions.float(), imagined[5], atol=1e-3)
    assert not torch.allclose(imagine(examples[5:9], (0, 2))[0].regions.float(), imagined[5], atol=1e-3)


def test_several_splits_open_as_one(shards):
    root = Location.parse(shards)
    train, val, both = (Split.open(root, name) for name in ("train", "val", "train,val"))
    assert [example.id for example in both.examples()] == [part.id for part in (*train.examples(), *val.examples())]
    assert list(both.captions()) == [*train.captions(), *val.captions()]
    assert both.manifest.held_out == train.manifest.held_out
