"""Names in the starter's captions of real photos. No photo that is captioned was an example."""

import json

import pytest
import torch
from PIL import Image

from nocrek import Captioner, KnowledgeStore, NocrekError
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.language.grammar import ends_badly
from nocrek.vision.photo import Photo
from nocrek.vision.regions import overlaps

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cats(shared):
    """The photos of a black cat, a tabby and a ginger stranger."""
    return [sorted((shared / "cats" / name).iterdir()) for name in ("cat02", "cat04", "cat00")]


@pytest.fixture(scope="module")
def store(cats, tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("names"))
    store.add("Émile", photos=cats[0][:3], id="pet-1")
    store.add("<b>Tigger", photos=cats[1][:3], kind="cat")
    return store


@pytest.fixture(scope="module")
def captioner(store):
    return Captioner(knowledge=store)


def test_a_name_takes_the_place_of_its_inferred_kind_and_a_stranger_stays_a_cat(captioner, cats):
    review = captioner.review("Émile")
    assert (review.kind, review.kind_inferred, review.grammar, review.warnings) == ("cat", True, "proper", ())
    ours, stranger = captioner.caption_many([cats[0][4], cats[2][4]])
    [mention] = ours.mentions
    assert (mention.id, mention.start, ours.caption[: mention.end]) == ("pet-1", 0, "Émile")
    assert not {"cat", "cats", "kitten"} & set(ours.caption.split())
    assert stranger.detections == ()
    assert "cat" in stranger.caption.split()


def test_two_small_cats_in_a_scene_are_both_found_in_their_boxes(captioner, cats, shared):
    scene = Image.open(shared / "things/pasted/train-3/3.jpg").resize((1200, 900))
    for photo, corner in ((cats[0][4], (60, 560)), (cats[1][9], (820, 520))):
        scene.paste(Image.open(photo).resize((300, 300)), corner)
    result = captioner.caption(scene)
    assert {result.caption[mention.start : mention.end] for mention in result.mentions} == {"Émile", "<b>Tigger"}
    boxes = torch.tensor(sorted(detection.box for detection in result.detections)) * torch.tensor([1200, 900] * 2)
    assert overlaps(boxes, torch.tensor([[60, 560, 360, 860], [820, 520, 1120, 820]])).diagonal().min() > 0.3


def test_twins_on_a_shelf_are_told_apart_by_a_catalogue_picture(shared, tmp_path):
    store = KnowledgeStore.create(tmp_path)
    store.add("Blue Crunch", photos=[shared / "shelves/catalogue/01.jpg"], kind="cereal")
    [found] = Captioner(knowledge=store).caption(shared / "shelves/scenes/e3.jpg").detections
    assert found.box[0] > 0.6  # Its orange twin, which was never taught, is in the middle.


def test_pixels_are_read_only_once_and_only_where_a_name_may_be(store, cats, shared):
    pipeline = Pipeline.open(knowledge=store.uri)
    constraints = pipeline.constraints(CaptionOptions(), pipeline.vocabulary())
    cat, train = map(pipeline.open_photo, (cats[1][4], shared / "things/test/train-3/3.jpg"))
    first, _ = pipeline.run([cat, train], constraints)
    kept = Photo(cat.regions, load=lambda: pytest.fail("its pixels were read"), looks=cat.looks)
    assert pipeline.run([kept], constraints) == [first]
    assert ([mention.name for mention in first.mentions], train.looks) == (["<b>Tigger"], {})
    assert [mention.name for mention in pipeline.caption_regions(cat.regions[None])[0].mentions] == ["<b>Tigger"]


def test_doubt_gives_the_kind_and_the_candidates(captioner, store, cats):
    store.add("Twin", photos=cats[1][:3], kind="cat")
    warnings = captioner.review("Twin").warnings
    unsure, daring = captioner.caption(cats[1][4]), captioner.caption(cats[1][4], min_confidence=0.2)
    store.remove("Twin")
    assert "of 'Twin' fit '<b>Tigger'" in warnings[0]
    assert "of '<b>Tigger' fit 'Twin'" in warnings[1]
    assert "cat" in unsure.caption.split()
    assert unsure.mentions == ()
    assert {(name.name, name.kind) for name in unsure.candidates} == {("<b>Tigger", "cat"), ("Twin", "cat")}
    assert len(daring.mentions) == len(daring.candidates) == 1
    with pytest.raises(NocrekError, match="from 0 to 1"):
        captioner.caption(cats[1][4], min_confidence=50)


def test_a_required_phrase_takes_no_article_and_a_respelt_entry_is_said_once(captioner, shared):
    cases = shared.parent / "cases/required-phrase"
    boat = captioner.caption(cases / "boat.jpg", require=["on a sunny day"]).caption
    assert boat.endswith(" on a sunny day")
    assert "boat" in boat and not ends_badly(boat.removesuffix("on a sunny day"))
    tower = captioner.caption(cases / "tower.jpg", require=["clocktower"]).caption
    assert "clocktower" in tower.split()
    assert tower.count("tower") == 1


def test_check_scores_a_folder_and_shows_what_a_change_mended(cli, store, cats, tmp_path):
    for folder, photo in (("<B>tigger", cats[1][4]), ("someone-else", cats[0][4])):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").write_bytes(photo.read_bytes())
    (tmp_path / "someone-else/2.png").write_text("not a photo")
    check = ("knowledge", "check", "--knowledge", store.uri)
    _, output, messages = cli(*check, tmp_path, "--json", "--against", 2, "--html", tmp_path / "page.html")
    report, page = json.loads(output), (tmp_path / "page.html").read_text()
    assert (report["precision"], report["recall"]) == (0.5, 1)
    assert report["confusions"] == [{"true": None, "said": "Émile", "count": 1}]
    assert ([row["true"] for row in report["against"]["mended"]], report["against"]["broken"]) == (["<b>Tigger"], [])
    assert "2.png" in messages
    assert ("<b>Tigger" in page, "&lt;b&gt;Tigger" in page, page.count("data:image/jpeg")) == (False, True, 1)
    assert cli(*check)[1].startswith("6 photos, 0 of strangers: precision 100%")
