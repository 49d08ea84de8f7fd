"""The planner and the starter's decoder, given made-up sightings and features. No encoder runs."""

import io
import warnings

import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.captioning.planning.naming import name_things
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.exchange.files import default_entries
from nocrek.knowledge.verdicts import Verdict
from nocrek.models.bundle import Model
from nocrek.recognition.sightings import Match, Sighting
from nocrek.vision.photo import WHOLE, Photo
from nocrek.vision.regions import Scenes
from nocrek.vocabulary.embedding import EmbeddedEntries, default_encoder, embed_entries

CPU = torch.device("cpu")
LUNA, MAX, TOM, ZIP = (
    Entry(name, kind=kind, id=name.lower()).over()
    for name, kind in (("Luna", "dog"), ("Max", "dog"), ("Tom", "cat"), ("Zip", "bicycle"))
)
QUAGGA = Entry("quagga", "a striped horse").over()
LARGE, MEDIUM, SMALL, TINY = ((0.0, 0.0, side, side) for side in (0.9, 0.6, 0.3, 0.1))
APART = (0.6, 0.5, 1.0, 1.0)


def seen(box, *matches):
    return Sighting(box, tuple(Match(*match) for match in matches))


@pytest.fixture(scope="module")
def words():
    return embed_entries(default_entries(), default_encoder(CPU))


@pytest.fixture(scope="module")
def vector(words):
    return lambda name: words.names[[entry.name for entry in words.entries].index(name)]


@pytest.fixture(scope="module")
def pipeline(words, vector):
    """The default words less "zebra", whose key the user's "quagga" has, and four names with nothing but a kind."""
    kept, names = words.where(lambda entry: entry.name != "zebra"), (LUNA, MAX, TOM, ZIP)
    nothing = torch.zeros(len(names), 768)
    knowledge = EmbeddedEntries(
        0,
        (*kept.entries, *names, QUAGGA),
        torch.cat([kept.names, nothing, vector("zebra")[None]]),
        torch.cat([kept.definitions, nothing, vector("zebra")[None]]),
        torch.zeros(len(kept.entries) + len(names) + 1, 768),
        kinds={entry.kind: vector(entry.kind) for entry in names},
    )
    return Pipeline(Model.load(), knowledge, CPU, frozen=True)


@pytest.fixture
def caption(pipeline, vector, monkeypatch):
    def run(*sightings, shows="dog", clearly=0.15, **options):
        mean = pipeline.model.calibration
        # The mean photo shows people, so a dog's is the training photos' cluster that suits the word best.
        scene = mean.background[(mean.background @ vector(shows)).argmax()] if shows == "dog" else mean.photo_mean
        regions = normalize(scene + clearly * (vector(shows) - mean.anchors.mean(0)), dim=0).expand(14, -1)
        monkeypatch.setattr(pipeline.recogniser, "sightings", lambda *_: list(sightings))
        constraints = pipeline.constraints(CaptionOptions(**options), pipeline.vocabulary())
        return pipeline.run([Photo(regions)], constraints)[0]

    return run


@pytest.fixture
def judged(monkeypatch):
    """The verdicts on any photo, by entry."""
    verdicts = {}
    monkeypatch.setattr("nocrek.captioning.pipeline.verdicts_on", lambda *_: verdicts)
    return verdicts


def names_of(items):
    return [item.name for item in items]


def test_a_found_thing_is_said_in_the_place_of_its_kind(caption):
    result = caption(seen(MEDIUM, (LUNA, 0.9), (MAX, 0.08)))
    [mention], [detection] = result.mentions, result.detections
    assert (result.caption[mention.start : mention.end], mention.start, mention.box) == ("Luna", 0, MEDIUM)
    assert vars(detection) == {"name": "Luna", "id": "luna", "kind": "dog", "confidence": 0.9, "box": MEDIUM}
    assert names_of(result.candidates) == ["Max"]
    assert "dog" not in result.caption.split()


@pytest.mark.parametrize(
    ("other", "several", "options", "is_said"),
    [
        (seen(APART, (LUNA, 0.001)), True, {}, True),
        (seen(APART, (MAX, 0.3)), True, {}, True),
        (seen(APART, (LUNA, 0.001)), False, {}, False),
        (seen(APART, (LUNA, 0.001)), True, {"forbid": ("dogs",)}, False),
        (seen(APART, (MAX, 0.9)), True, {}, False),
        (seen(APART, (ZIP, 0.001)), True, {}, False),
        (seen(TINY, (LUNA, 0.001)), True, {}, False),
    ],
)
def test_a_dog_with_no_name_is_said_beside_luna(caption, pipeline, monkeypatch, other, several, options, is_said):
    bias = pipeline.model.grounding.bias.clone()
    bias[pipeline.model.lexicon.ids["dogs"]] = 20 if several else -20
    monkeypatch.setitem(vars(pipeline.model.grounding), "bias", bias)
    result = caption(seen(MEDIUM, (LUNA, 0.9)), other, **options)
    assert (result.mentions[0].name, result.mentions[0].start) == ("Luna", 0)
    assert ("another dog" in result.caption, result.caption.count("dog")) == (is_said, is_said)


def test_all_things_are_detected_and_the_three_most_prominent_are_said(caption):
    things = seen(TINY, (ZIP, 0.99)), seen(SMALL, (MAX, 0.9)), seen(LARGE, (TOM, 0.7)), seen(MEDIUM, (LUNA, 0.8))
    result = caption(*things, seen(TINY, (TOM, 0.6)))
    assert names_of(result.detections) == ["Tom", "Luna", "Max", "Zip", "Tom"]
    assert result.forced == ("Tom", "Luna", "Max")
    assert (result.mentions[0].name, result.mentions[0].box, len(result.mentions)) == ("Tom", LARGE, 3)
    assert result.candidates == ()


@pytest.mark.parametrize("force", [True, False])
def test_a_name_under_the_bar_is_only_a_candidate(caption, force):
    twins = seen(LARGE, (LUNA, 0.45), (MAX, 0.4))
    result = caption(twins, force=force)
    assert (result.mentions, result.detections, names_of(result.candidates)) == ((), (), ["Luna", "Max"])
    assert result.forced == ("dog",) * force
    assert names_of(caption(twins, min_confidence=0.3).mentions) == ["Luna"]  # One box has one name.


def test_a_forbidden_name_is_detected_but_not_said(caption):
    result = caption(seen(LARGE, (LUNA, 0.9)), forbid=("Luna",))
    assert (names_of(result.detections), result.mentions, "Luna" in result.caption) == (["Luna"], (), False)


def test_a_required_name_claims_one_thing_and_has_a_box_only_if_it_was_found(caption):
    both = caption(seen(LARGE, (MAX, 0.9), (LUNA, 0.06)), seen(SMALL, (LUNA, 0.8)), require=("Luna",))
    assert {mention.name: mention.box for mention in both.mentions} == {"Luna": SMALL, "Max": LARGE}
    overruled = caption(seen(LARGE, (MAX, 0.7), (LUNA, 0.2)), require=("Luna",))
    assert [(it.name, it.confidence, it.box) for it in overruled.mentions] == [("Luna", 0.2, None)]
    assert overruled.detections == ()


def test_an_entry_with_only_a_definition_is_held_to_the_same_bar(caption):
    results = [caption(shows="zebra", clearly=step / 30) for step in range(0, 14)]
    for result in results:
        assert ("quagga" in result.caption) == bool(result.mentions) == bool(result.detections)
        assert all(it.confidence >= 0.55 and it.box == WHOLE for it in result.detections)
        assert ("quagga" in names_of(result.retrieved)) == bool(result.detections)
    assert (bool(results[0].mentions), bool(results[-1].mentions)) == (False, True)
    assert caption(shows="zebra", clearly=13 / 30, min_confidence=1).mentions == ()


def test_a_photo_that_can_no_longer_be_read_fails_alone(pipeline, monkeypatch):
    def vanished():
        raise NocrekError("gone")

    monkeypatch.setattr(pipeline.recogniser, "sightings", lambda photo, *_: photo.load() if photo.load else [])
    regions = pipeline.model.calibration.background[:1].expand(14, -1)
    constraints = pipeline.constraints(CaptionOptions(), pipeline.vocabulary())
    bad, good = pipeline.run([Photo(regions, load=vanished), Photo(regions)], constraints)
    assert (str(bad), good) == ("gone", pipeline.caption_regions(regions[None])[0])


def test_each_candidate_is_listed_once_with_its_best_confidence():
    names = name_things([seen(SMALL, (LUNA, 0.2), (TOM, 0.01)), seen(LARGE, (MAX, 0.4), (LUNA, 0.3))], bar=0.55)
    assert (names.found, names.candidates) == ([], [seen(LARGE, (MAX, 0.4)), seen(LARGE, (LUNA, 0.3))])
    assert [thing.box for thing in names.unsure] == [LARGE, SMALL]


def test_a_users_word_and_the_known_word_for_the_same_thing_are_not_both_said(pipeline, words, vector):
    # A breed's key is that of a dog, with something of its own.
    breed = normalize(torch.randn(768, generator=torch.Generator().manual_seed(0)), dim=0)
    key = normalize(vector("dog") + 0.4 * breed, dim=0)[None]
    texts = (torch.cat([old, key]) for old in (words.names, words.definitions))
    knowledge = EmbeddedEntries(
        0, (*words.entries, Entry("husky").over()), *texts, torch.zeros(len(words.entries) + 1, 768)
    )
    mean = pipeline.model.calibration
    regions = normalize(mean.photo_mean + 0.3 * (key - mean.anchors.mean(0))).expand(14, -1)
    [result] = Pipeline(pipeline.model, knowledge, CPU).caption_regions(regions[None])
    assert names_of(result.mentions) == ["husky"], result
    assert not {"dog", "dogs", "puppy", "kitten"} & {*result.caption.split(), *names_of(result.retrieved)}


def test_photos_opened_side_by_side_keep_their_places_and_the_warning_filters(pipeline, monkeypatch):
    def encoded(width, layout):
        Image.new("L", (width, 600)).save(data := io.BytesIO(), layout)
        return data.getvalue()

    monkeypatch.setattr(pipeline.encoder.extractor, "reduce", lambda image: image.reduce(2))
    unread, filters = Image.open(io.BytesIO(encoded(900, "PNG"))), list(warnings.filters)
    sources = [unread, unread, b"no photo", *(encoded(width, "JPEG") for width in range(800, 840, 2))]
    first, second, error, *rest = pipeline.open_photos(sources)
    assert first.reduced.size == second.reduced.size == (450, 300)
    assert "not an image" in str(error)
    assert [photo.reduced.width for photo in rest] == list(range(400, 420))
    assert warnings.filters == filters


def test_a_blank_picture_is_said_to_be_blank_unless_a_word_is_required(pipeline, monkeypatch):
    def caption(photo, **options):
        return pipeline.run([photo], pipeline.constraints(CaptionOptions(**options), pipeline.vocabulary()))[0]

    regions = pipeline.model.calibration.photo_mean.expand(1, 14, -1)
    monkeypatch.setattr(pipeline.encoder.extractor, "scenes", lambda images: Scenes(regions, [[]]))
    first = caption(photo := pipeline.open_photo(Image.new("RGB", (300, 200), "white")))
    assert (first.caption, first.forced, first.retrieved) == ("a blank picture", (), ())
    kept = Photo(photo.regions, photo.tags)
    assert caption(kept) == first
    assert "red" in caption(kept, require=("red",)).caption.split()
    assert "blank" not in caption(kept, forbid=("blank",)).caption
    assert "blank" not in caption(pipeline.open_photo(Image.linear_gradient("L"))).caption


def test_a_yes_renames_the_thing_that_it_means_and_no_other(caption, judged):
    judged[MAX] = Verdict("yes", "")
    result = caption(
        seen(SMALL, (LUNA, 0.9), (MAX, 0.01)), seen(LARGE, (ZIP, 0.9), (MAX, 0.02)), seen(TINY, (TOM, 0.9))
    )
    assert [(it.name, it.confidence) for it in result.detections] == [("Max", 1), ("Zip", 0.9), ("Tom", 0.9)]
    assert (result.mentions[0].name, result.mentions[0].box) == ("Max", SMALL)
    judged[MAX] = Verdict("yes", "", box=(0.5, 0.5, 1.0, 1.0))
    assert names_of(caption(seen(SMALL, (LUNA, 0.9), (MAX, 0.01))).detections) == ["Max", "Luna"]
    judged |= {MAX: Verdict("yes", ""), LUNA: Verdict("yes", "")}
    assert {it.name: it.box for it in caption(seen(SMALL, (LUNA, 0.9))).detections} == {"Max": WHOLE, "Luna": SMALL}


def test_a_no_holds_for_an_entry_that_is_found_by_its_text_and_for_an_everyday_word(caption, judged, pipeline):
    assert names_of(caption(shows="zebra", clearly=0.4).mentions) == ["quagga"]
    said = caption().caption.split()
    word = next(entry for entry in pipeline.vocabulary() if entry.name in said)
    judged |= dict.fromkeys([QUAGGA, word], Verdict("no", ""))
    result = caption(shows="zebra", clearly=0.4)
    assert ("quagga" in result.caption, result.detections, result.candidates) == (False, (), ())
    assert not {word.name, word.plural} & set(caption().caption.split())
    assert word.name in caption(require=(word.name,)).caption.split()


def test_a_shortlist_of_many_entries_gives_the_captions_of_scoring_them_all(pipeline, words, monkeypatch):
    noise = 0.03 * torch.randn(5 * len(words.entries), 768, generator=torch.Generator().manual_seed(0))
    made_up = tuple(Entry(f"item {number}", "a thing").over() for number in range(len(noise)))
    texts = (torch.cat([old, normalize(old.repeat(5, 1) + noise)]) for old in (words.names, words.definitions))
    entries = (*words.entries, *made_up)
    many = Pipeline(pipeline.model, EmbeddedEntries(0, entries, *texts, torch.zeros(len(entries), 768)), CPU)
    photos = [Photo(regions.expand(14, -1)) for regions in pipeline.model.calibration.background[:12]]
    wishes = [many.constraints(CaptionOptions(vocabulary=only), many.vocabulary()) for only in (None, ("item 7",))]
    exact = [many.run(photos, wish) for wish in wishes]
    monkeypatch.setattr("nocrek.captioning.planning.context._MOST_SCORED", 1000)
    assert [many.run(photos, wish) for wish in wishes] == exact
