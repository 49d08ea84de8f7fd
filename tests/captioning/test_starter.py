"""The shipped model on real photos, with the real SigLIP."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import skimage

from benchmarks.subjects import Subject, judge
from nocrek import Captioner, KnowledgeStore, NocrekError
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.models.bundle import STARTER, Model, read_settings
from nocrek.training.recipe import load_recipe

pytestmark = pytest.mark.slow

PHOTOS = Path(skimage.__file__).with_name("data")
CAT, COFFEE = PHOTOS / "chelsea.png", PHOTOS / "coffee.png"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return KnowledgeStore.create(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def captioner(store):
    return Captioner(knowledge=store)


def test_the_starter_has_its_recipes_settings():
    settings, recipe = read_settings(None), load_recipe("starter-pool")
    assert (settings.retrieval, settings.decoding) == (recipe.retrieval, recipe.decoding)


def test_a_running_captioner_learns_a_name_from_a_photo_and_forgets_it(captioner, store):
    photo, name = PHOTOS / "motorcycle_right.png", "Éclair RX-7"
    before = captioner.caption(photo)
    assert "motorcycle" in before.caption.split()
    version = store.add(name, photos=[PHOTOS / "motorcycle_left.png"])
    taught, cat = captioner.caption_many([photo, CAT])
    assert name in taught.caption
    assert f"a {name}" not in taught.caption
    assert (taught.retrieved[0].name, taught.forced, taught.knowledge_version) == (name, (name,), version)
    assert name not in cat.caption
    store.remove(name)
    assert captioner.caption(photo).caption == before.caption


def test_a_motorcycle_in_a_garage_is_not_put_on_a_road(captioner):
    for result in captioner.caption_many([PHOTOS / f"motorcycle_{side}.png" for side in ("left", "right")]):
        assert "motorcycle" in result.caption.split()
        assert not {"road", "street", "sidewalk"} & set(result.caption.split())


def test_a_ginger_cat_is_no_orange_and_its_sentence_ends_whole(captioner, shared):
    photos = sorted((shared / "cats/cat00").iterdir())[:6]
    for photo, result in zip(photos, captioner.caption_many(photos), strict=True):
        assert judge(result.caption, Subject(photo, "cat", False)) == (True, False, False), result.caption


@pytest.mark.parametrize(
    ("product", "word", "rival"),
    [("Arla-Standard-Milk", "carton", "bottle"), ("Lemon", "lemon", "orange"), ("Lime", "lime", "lemon")],
)
def test_of_two_words_for_one_thing_the_better_is_said(captioner, shared, product, word, rival):
    for result in captioner.caption_many(sorted((shared / "grocery/val" / product).iterdir())[:2]):
        assert (word in result.caption, rival in result.caption) == (True, False), result.caption


def test_alternatives_differ_obey_the_options_and_leave_the_caption_as_it_is(captioner, cli):
    options = {"require": ["red"], "forbid": ["table"]}
    plain = captioner.caption_many([CAT, COFFEE], **options)
    for before, result in zip(plain, captioner.caption_many([CAT, COFFEE], alternatives=10, **options), strict=True):
        texts, scores = zip(*((it.caption, it.score) for it in result.alternatives), strict=True)
        assert replace(result, alternatives=()) == before
        assert (texts[0], len(set(texts)), list(scores)) == (before.caption, 10, sorted(scores, reverse=True))
        assert all("red" in text.split() and "table" not in text.split() for text in texts)
    expected = [f"{CAT}\t{it.caption}\t{it.score}" for it in captioner.caption(CAT, alternatives=3).alternatives]
    assert cli("caption", CAT, "--alternatives", 3)[1].splitlines() == expected


def test_a_made_up_name_is_learned_from_its_definition(captioner, store):
    store.add("QX-9", definition="a person in an orange space suit who is trained to travel in a spacecraft")
    astronaut, coffee = captioner.caption_many([PHOTOS / "astronaut.png", COFFEE])
    store.remove("QX-9")
    assert "QX-9" in astronaut.caption.split()
    assert "QX-9" not in coffee.caption


def test_as_many_new_words_are_forced_as_the_model_allows(monkeypatch):
    pipeline = Pipeline.open()
    # Or they would give way to "cat".
    monkeypatch.setattr("nocrek.captioning.planning.retrieval.alternatives", lambda *_: [])
    model = pipeline.model
    for most, required, expected in ((0, [], 0), (2, [], 2), (2, ["red", "wooden"], 3)):
        decoding = replace(model.settings.decoding, most_forced=most, force_threshold=-99, beam=1)
        pipeline.model = replace(model, settings=replace(model.settings, decoding=decoding))
        [said] = pipeline.caption_photos([CAT], CaptionOptions(require=tuple(required)))
        assert len(said.forced) == expected


def test_required_words_are_said_as_typed(captioner):
    result = captioner.caption(CAT, require=["WH-1000XM5", "knives", "red"])
    assert {"WH-1000XM5", "knives", "red"} <= set(result.caption.split())
    assert "sofa" in captioner.caption(CAT, require="sofa").caption.split()


def test_a_forbidden_word_takes_its_plural_and_synonyms_along(captioner):
    assert "cat" in captioner.caption(CAT).caption.split()
    result = captioner.caption(CAT, forbid=["Cats", "the"])
    assert not {"cat", "cats", "kitten", "kittens", "the"} & set(result.caption.replace("'s", "").split())
    assert "cat" not in [item.name for item in result.retrieved]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": list("wxyz")}, "at most 3"),
        ({"require": ["kitten"], "forbid": ["cat"]}, "also forbidden"),
        ({"forbid": ["?"]}, "no letters"),
    ],
)
def test_an_impossible_request_is_refused(captioner, options, message):
    with pytest.raises(NocrekError, match=message):
        captioner.caption(CAT, **options)


def test_a_batch_gives_the_captions_of_single_photos(captioner):
    photos = [CAT, PHOTOS / "rocket.jpg", COFFEE]
    assert [str(item) for item in captioner.caption_many(photos)] == [str(captioner.caption(p)) for p in photos]


def test_an_empty_store_still_captions(tmp_path):
    result = Captioner(knowledge=KnowledgeStore.create(tmp_path, empty=True)).caption(CAT)
    assert "cat" in result.caption.split()
    assert result.retrieved == ()


def test_one_bad_file_does_not_stop_the_rest(cli, tmp_path):
    (tmp_path / "a.jpg").write_text("not a photo")
    (tmp_path / "b.PNG").write_bytes(CAT.read_bytes())
    status, output, _ = cli("caption", tmp_path, tmp_path / "gone.jpg", "--json")
    bad, good, gone = map(json.loads, output.splitlines())
    assert status == 1
    assert set(bad) == set(gone) == {"image", "error"}
    assert (good["image"], good["knowledge_version"]) == (str(tmp_path / "b.PNG"), 0)
    assert good["retrieved"][0]["name"] == "cat"
    assert set(good["retrieved"][0]) == {"name", "score"}


def test_held_out_words_come_from_the_knowledge_alone(captioner, shared):
    notes = json.loads((shared / "coco-mini/annotations/captions_val.json").read_text())["annotations"]
    for word in ("zebra", "pizza", "bus"):
        named = [note["image_id"] for note in notes if word in note["caption"].lower().split()]
        photo = shared / f"coco-mini/images/{max(named, key=named.count):012d}.jpg"
        assert word in captioner.caption(photo).caption
        assert word not in Model.load().lexicon.words


def test_the_wheel_captions_from_another_folder_without_ray(tmp_path):
    assert sum(file.stat().st_size for file in STARTER.iterdir()) < 30e6
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = (
        "import sys, nocrek.cli.main as cli; cli.main(['caption', sys.argv[1]]); print(cli.__file__); "
        "print([name for name in ('ray', 'deepspeed') if name in sys.modules])"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", script, CAT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    caption, source, imported = done.stdout.splitlines()
    assert "cat" in caption.split("\t")[1].split()
    assert source.startswith(str(tmp_path))
    assert (imported, done.stderr) == ("[]", "")
