"""Names in the starter's captions of real photos."""

import json
from pathlib import Path

import pytest
import skimage
from PIL import Image

from nocrek import Captioner, KnowledgeStore, NocrekError

pytestmark = pytest.mark.slow

PHOTOS = Path(skimage.__file__).with_name("data")
CAT, COFFEE, BIKE = PHOTOS / "chelsea.png", PHOTOS / "coffee.png", PHOTOS / "motorcycle_right.png"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("names"))
    store.add("Émile", photos=[CAT], id="pet-1")
    store.add("Roadrunner", photos=[PHOTOS / "motorcycle_left.png"], kind="motorcycle")
    return store


@pytest.fixture(scope="module")
def captioner(store):
    return Captioner(knowledge=store)


def test_a_name_takes_the_place_of_its_inferred_kind(captioner):
    review = captioner.review("Émile")
    assert (review.kind, review.kind_inferred, review.grammar, review.warnings) == ("cat", True, "proper", ())
    cat, coffee = captioner.caption_many([CAT, COFFEE])
    [mention] = cat.mentions
    assert (mention.id, mention.start, cat.caption[: mention.end]) == ("pet-1", 0, "Émile")
    assert 0.9 < mention.confidence <= 1
    assert not {"cat", "cats", "kitten"} & set(cat.caption.split())
    assert (coffee.mentions, coffee.candidates) == ((), ())


def test_two_things_side_by_side_are_both_named(captioner):
    sheet = Image.new("RGB", (600, 300))
    for place, photo in enumerate((CAT, BIKE)):
        sheet.paste(Image.open(photo).resize((300, 300)), (300 * place, 0))
    result = captioner.caption(sheet)
    assert {result.caption[mention.start : mention.end] for mention in result.mentions} == {"Émile", "Roadrunner"}


def test_doubt_gives_the_kind_and_the_candidates(captioner, store):
    store.add("Twin", photos=[CAT], kind="cat")
    warnings = captioner.review("Twin").warnings
    unsure, daring = captioner.caption(CAT), captioner.caption(CAT, min_confidence=0.2)
    store.remove("Twin")
    assert "fit 'Émile'" in warnings[0]
    assert "cat" in unsure.caption.split()
    assert unsure.mentions == ()
    assert {(it.name, it.kind) for it in unsure.candidates} == {("Émile", "cat"), ("Twin", "cat")}
    assert {it.name for it in (*daring.mentions, *daring.candidates)} == {"Émile", "Twin"}
    assert len(daring.mentions) == 1
    with pytest.raises(NocrekError, match="from 0 to 1"):
        captioner.caption(CAT, min_confidence=50)


def test_a_required_phrase_takes_no_article_and_a_respelt_entry_is_said_once(captioner, shared):
    cases = shared.parent / "cases/required-phrase"
    assert captioner.caption(cases / "boat.jpg", require=["on a sunny day"]).caption.endswith("water on a sunny day")
    tower = captioner.caption(cases / "tower.jpg", require=["clocktower"]).caption
    assert "clocktower" in tower.split()
    assert tower.count("tower") == 1


def test_check_scores_a_folder_and_shows_what_a_change_mended(cli, store, tmp_path):
    name, before = "<b>Big Cup", store.version
    store.add(name, photos=[COFFEE, Image.open(COFFEE).rotate(10)], kind="cup")
    for folder, photo in (("<B>big_cup", COFFEE), ("someone-else", CAT)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.png").write_bytes(photo.read_bytes())
    (tmp_path / "someone-else/2.png").write_text("not a photo")
    check = ("knowledge", "check", "--knowledge", store.uri)
    _, output, messages = cli(*check, tmp_path, "--json", "--against", before, "--html", tmp_path / "page.html")
    _, left_out, _ = cli(*check)
    store.remove(name)
    report, page = json.loads(output), (tmp_path / "page.html").read_text()
    assert (report["precision"], report["recall"]) == (0.5, 1)
    assert report["confusions"] == [{"true": None, "said": "Émile", "count": 1}]
    assert ([it["true"] for it in report["against"]["mended"]], report["against"]["broken"]) == ([name], [])
    assert "2.png" in messages
    assert (name in page, "&lt;b&gt;Big Cup" in page, page.count("data:image/jpeg")) == (False, True, 1)
    assert left_out.startswith("2 photos, 0 of strangers: precision 100%, recall 100%")
