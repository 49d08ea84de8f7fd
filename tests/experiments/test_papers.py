"""The `paper` recipe's parts, vis2w, and the tables, on made-up ROIs."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import skimage
import torch
from PIL import Image

from nocrek import Captioner, KnowledgeStore, NocrekError
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import AnnotatedPhoto
from nocrek.data.shards import Manifest, Split, write_shard
from nocrek.evaluation.splits import caption_examples
from nocrek.models.cached import CachedDecoder
from nocrek.models.matching import deferred_hungarian_loss
from nocrek.models.nocrek import MASK
from nocrek.models.updown import UpDownDecoder
from nocrek.training.job import make_job
from nocrek.training.objectives.masking import choose_masked, pack_masked
from nocrek.training.objectives.packing import generators
from nocrek.training.recipe import load_recipe
from nocrek.vision.detr import Detr, pool
from nocrek.vision.photo import Photo
from nocrek.vision.regions import Scenes, as_regions
from nocrek.vision.spec import ExtractorSpec

CPU = torch.device("cpu")
CLASSES = ["cat", "dog", "hot dog", "zebra"]


@pytest.fixture(scope="module")
def rois(tmp_path_factory):
    """Each photo has one or two objects of one class. Only val has zebras."""
    root, spec = Location.parse(tmp_path_factory.mktemp("rois")), ExtractorSpec.imported("made-up")
    generator, boxes = torch.Generator().manual_seed(0), [[0, 0, 0.5, 1], [0.5, 0, 1, 1]]
    looks = torch.randn(4, 16, generator=generator)
    for split, kinds in (("train", 3), ("val", 4)):
        photos, regions = [], []
        for number in range(4 * kinds):
            name, count = CLASSES[number % kinds], 1 + number // kinds % 2
            caption = f"a {name} on grass" if count == 1 else f"two {name}s on grass"
            domain = "out" if name == "zebra" else "in"
            photos.append(AnnotatedPhoto(str(number), "", [caption] * 3, [name] * count, boxes[:count], domain=domain))
            features = looks[number % kinds] + 0.1 * torch.randn(count, 16, generator=generator)
            regions.append(as_regions(features, torch.tensor(boxes[:count])))
        write_shard(
            root / split / "part.parquet", photos, Scenes(torch.stack(regions), [photo.tags for photo in photos])
        )
        Manifest(spec, {"part.parquet": len(photos)}, {"zebra": ["zebra", "zebras"]}).write(root / split)
    return root


def fitted(recipe, rois, folder, *changes, steps=80):
    job = make_job(load_recipe(recipe, [f"data={rois}", f"output={folder}", "optim.batch_size=4", *changes]), print)
    objective, batch = job.objective(CPU), list(job.train.examples())
    optimizer = torch.optim.Adam(objective.parameters(), 1e-2 if recipe != "paper" else 4e-3)
    for step in range(steps):
        optimizer.zero_grad()
        objective(batch, (0, step))["loss"].backward()
        optimizer.step()
    assert [name for name, weights in objective.named_parameters() if weights.grad is None] == []
    objective.eval()
    job.model.save(job.output)
    return job


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("definitions"), empty=True)
    for name, definition in zip(CLASSES, ["purrs", "barks", "is eaten", "has stripes"], strict=True):
        store.add(name, definition=definition)
    store.add("sofa", definition="is sat on")
    store.add("undefined")
    return store


@pytest.fixture(scope="module")
def paper(rois, words, tiny_checkpoints, tmp_path_factory):
    bert = [f"model.{key}={tiny_checkpoints[1]}" for key in ("checkpoint", "keys")]
    small = ["model.layers=2", "model.dropout=0", "model.caption_regions=4", "loss.captions_per_photo=3"]
    changes = [*bert, *small, f"knowledge={words.uri}", "decoding.max_words=8"]
    return fitted("paper", rois, tmp_path_factory.mktemp("paper"), *changes, steps=250)


@pytest.fixture(scope="module")
def vis2w(rois, tmp_path_factory):
    return fitted("vis2w", rois, tmp_path_factory.mktemp("vis2w"), "model.hidden=24")


def test_the_paper_recipe_has_the_papers_settings():
    recipe = load_recipe("paper")
    assert (recipe.model.layers, recipe.model.step_one_words, recipe.model.step_one_tags) == (12, 35, 20)
    assert (recipe.optim.lr, recipe.optim.batch_size, recipe.optim.epochs / 5) == (3e-5, 128, 30)
    assert (recipe.scst.lr, recipe.scst.batch_size, recipe.scst.epochs, recipe.scst.alpha) == (8e-7, 6, 25, 0.3)
    assert load_recipe("open-base").scst.epochs > 0


@pytest.mark.parametrize(("length", "count"), [(1, 1), (6, 1), (11, 2), (16, 2), (17, 3), (35, 3)])
def test_fifteen_percent_are_masked_and_at_most_three(length, count):
    rng = np.random.default_rng(0)
    drawn = [choose_masked(length, 0.15, 3, rng) for _ in range(3000)]
    assert {len(set(places)) for places in drawn} == {count}
    assert np.bincount(np.concatenate(drawn)) / 3000 == pytest.approx([count / length] * length, abs=0.03)


def test_only_masked_places_count():
    packed = pack_masked([[[5, 6, 0], [7, 0]]], [[[5, MASK, 0], [7, MASK]]], 9, CPU)
    assert packed.inputs.tolist() == [[0, 5, MASK, 0, 0, 7, MASK]]
    assert (packed.targets[packed.real].tolist(), packed.positions[packed.real].tolist()) == ([6, 0], [2, 2])


def test_no_object_weighs_a_tenth_and_absent_regions_nothing():
    logits = torch.tensor([[[0.5, 0.25, 0.25], [0.1, 0.1, 0.8], [0.98, 0.01, 0.01]]]).log()
    loss = deferred_hungarian_loss(logits, [[0]], 0.1, torch.tensor([[True, True, False]]))()
    assert loss.item() == pytest.approx(-(math.log(0.5) + 0.1 * math.log(0.8)) / 2)


@torch.no_grad()
@pytest.mark.slow
def test_training_scoring_and_decoding_by_masks_agree(paper):
    batch, network = list(paper.train.examples())[:1], paper.model.network
    prefix = paper.objective(CPU).eval().first_step(batch, generators(batch, (0, 0)))[1]
    tokens, positions = torch.tensor([[0, 3, 5, 2]]), torch.arange(5)[None]
    decoder, at_once = CachedDecoder(network, prefix), network(prefix, tokens, positions[:, :4]).log_softmax(-1)
    for length in range(1, 5):
        appended = torch.cat([tokens[:, :length], torch.tensor([[MASK]])], 1)
        expected = network.at_masks(prefix, appended, positions[:, : length + 1])[:, -1].log_softmax(-1)
        cached = decoder(tokens[:, None, :length], torch.zeros(1, 1, dtype=torch.long))[:, 0]
        torch.testing.assert_close([cached, at_once[:, length - 1]], [expected] * 2, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_paper_recipe_learns_and_counts_entries_without_a_definition(paper, words):
    assert [entry.name for entry in paper.training_knowledge.entries] == CLASSES[:3]
    pipeline, examples = Pipeline.open(paper.output.path, words.uri), list(paper.train.examples())
    captions = caption_examples(Pipeline(paper.model, paper.training_knowledge, CPU), examples, force=False)
    assert sum(example.tags[0] in said.caption for example, said in zip(examples, captions, strict=True)) >= 10
    assert pipeline.vocabulary().unusable == ["undefined"]
    rewards = paper.stage_two(paper.model).objective(CPU)(examples, (0, 0))
    assert rewards["reward_cider"] > 8  # The references themselves would earn 10.
    assert rewards["invented"] < 0.1 and rewards["bad_endings"] < 0.1
    with pytest.raises(NocrekError, match="imported from made-up"):
        Captioner(paper.output.path, words).caption(Image.new("RGB", (9, 9)))


@torch.no_grad()
@pytest.mark.slow
def test_updown_decodes_as_it_trains(vis2w):
    network, regions = vis2w.model.network, next(vis2w.train.examples()).regions[None].float()
    tokens = torch.tensor([[[0, 2, network.config.words + 1], [0, 3, 4]]])
    expected = network(regions, tokens, tokens >= 0).log_softmax(-1).view(2, 3, -1)
    decoder = UpDownDecoder(network, regions, torch.randn(1, 1, 16))
    for length, order in enumerate(([0, 1], [0, 1], [1, 0]), 1):
        found = decoder(tokens[:, order, :length], torch.tensor([order]))
        torch.testing.assert_close(found[0, :, :-2], expected[order, length - 1], atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_vis2w_says_a_novel_word_only_for_its_tag(vis2w, rois, cli, tmp_path):
    store, examples = KnowledgeStore.create(tmp_path, empty=True), list(Split.open(rois, "val").examples())
    pipeline = Pipeline.open(vis2w.output.path, store.uri)

    def captions(tags):
        return [said.caption for said in caption_examples(pipeline, examples, tags=tags)]

    before = captions("truth")
    assert before[:3] == [example.captions[0] for example in examples[:3]]
    assert "zebra (6)" in cli("knowledge", "boxes", "zebra", "--data", rois, "--knowledge", tmp_path)[1]
    assert captions("none") == before
    after = captions("truth")
    assert ["zebra" in text for text in after] == [example.tags[0] == "zebra" for example in examples]
    assert after[3].split().count("zebra") == 1

    def asked(**options):
        request = pipeline.constraints(CaptionOptions(**options), pipeline.vocabulary())
        return pipeline.run([Photo(examples[4].regions)], request)[0].caption.split()

    assert "zebra" in asked(tags=("zebra",), require=("two",))  # One instance allows no plural.
    assert "zebras" in asked(tags=("zebra", "zebra"), require=("two",))
    assert {"dogs", "Okapi"} <= set(asked(require=("dogs", "Okapi")))


@pytest.mark.slow
@pytest.mark.usefixtures("private_ray")
def test_vis2w_trains_in_the_same_trainer(cli, rois, tmp_path):
    changes = [f"data={rois}", f"output={tmp_path}", "model.hidden=8", "optim.batch_size=4", "optim.epochs=2"]
    status, _, messages = cli("train", "vis2w", *changes, "workers=2", "zero=1", "device=cpu")
    assert status == 0, messages
    scores = json.loads(cli("evaluate", "--data", rois, "--model", tmp_path, "--tags", "truth", "--json")[1])
    assert list(scores["CIDEr_by_domain"]) == ["in", "out"]


def cells(table, label):
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")] for line in table.splitlines() if line.startswith("|")
    )
    return dict(zip(header, next(row for row in rows if row[1].endswith(label)), strict=True))


@pytest.mark.slow
def test_the_tables_and_the_map(cli, rois, paper, vis2w, words, tmp_path):
    plain = fitted("updown", rois, tmp_path / "plain", "model.hidden=8", steps=2)
    expansion = ["--data", rois, "--model", vis2w.output]
    table = cli("table", "constraints", *expansion, "--model", plain.output)[1]
    assert cells(table, "s+p, 0")["captions changed"] == "0"
    assert float(cells(table, "s+p, 1")["novel"]) > float(cells(table, "not expanded")["novel"])
    assert cells(table, "plain")["F1"] == "0.0"
    assert cells(cli("table", "examples", *expansion, "--repeats", 2)[1], "50")["F1"] == "100.0 ± 0.0"
    retrieving = ["--model", paper.output, "--knowledge", words.uri]
    assert cli("table", "scores", "--data", rois, *retrieving)[1].count("| Table ") == 3
    assert cells(cli("table", "knowledge", "--data", rois, *retrieving)[1], "−COCO")["entries"] == "2"
    assert cells(cli("table", "retrieval", "--data", rois, *retrieving)[1], "5 entries")["zebra"] == "100.0"
    assert "is for UpDown" in cli("table", "examples", "--data", rois, *retrieving)[2]
    assert cli("knowledge", "plot", tmp_path / "map.png", *retrieving)[0] == 0
    assert Image.open(tmp_path / "map.png").convert("L").getextrema()[0] < 99


def test_a_box_pools_the_cells_that_it_covers():
    grid = torch.tensor([[[1.0, 2.0], [3.0, 4.0]]])
    corners = torch.tensor([[0, 0, 1, 1], [0.5, 0, 1, 0.5], [0.25, 0, 1, 0.5]])
    torch.testing.assert_close(pool(grid, corners)[:, 0], torch.tensor([2.5, 2, 5 / 3]))


@pytest.mark.slow
def test_detr_finds_a_real_cat():
    photo = Image.open(Path(skimage.__file__).with_name("data") / "chelsea.png")
    detector = Detr(ExtractorSpec.detr("facebook/detr-resnet-50", 384), CPU)
    regions, detected = detector.scenes([photo])
    assert (regions.shape, detected[0][0], detector.examples([photo]).shape) == ((1, 50, 2054), "cat", (1, 2048))
    assert regions[0, 0, -2:].prod() > 0.5
