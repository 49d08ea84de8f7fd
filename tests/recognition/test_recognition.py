"""Recognition on made-up features, in which each thing is a direction plus its kind's direction."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from torch.nn.functional import normalize

from nocrek.knowledge.entry import Entry
from nocrek.recognition.appearance import Appearance, Evidence, Hints, Individual
from nocrek.recognition.gallery import Gallery
from nocrek.recognition.prints import Print, print_agreement
from nocrek.recognition.recogniser import Recogniser
from nocrek.recognition.views import ExampleViews, View, colour_histogram, small_picture
from nocrek.recognition.whitening import shipped_whitening
from nocrek.vision.photo import Photo
from nocrek.vision.spec import ExtractorSpec

WIDTH = 768
MODEL = SimpleNamespace(settings=SimpleNamespace(extractor=ExtractorSpec()))
DOG, MILK, ROOM, *TRAITS = torch.eye(WIDTH)[:10]
LUNA, MAX, STRAY = (normalize(DOG + 1.2 * trait, dim=0) for trait in TRAITS[:3])
SKIMMED, WHOLE = (normalize(MILK + 0.5 * trait, dim=0) for trait in TRAITS[3:5])
GREY = Image.new("RGB", (9, 9), "grey")
LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 1, 1)


@pytest.fixture(autouse=True)
def plain(monkeypatch):
    """Seeds the noise, and leaves the made-up features as they are."""
    torch.manual_seed(0)
    whitening = type(shipped_whitening())(torch.zeros(WIDTH), torch.eye(WIDTH))
    monkeypatch.setattr("nocrek.recognition.appearance.shipped_whitening", lambda: whitening)
    monkeypatch.setattr("nocrek.recognition.recogniser.whitening_for", lambda model: whitening)


def seen(thing):
    return normalize(thing + 0.6 * normalize(torch.randn(WIDTH), dim=0), dim=0)


def view(thing):
    return View(vector := seen(thing), vector.clone(), colour_histogram(GREY), small_picture(GREY), torch.tensor(0.0))


def example(*things):
    return ExampleViews(tuple(map(view, things)), -torch.arange(len(things)), torch.ones(len(things), 4), torch.ones(4))


def taught(thing, others=(), photos=3):
    views, counters = tuple(view(thing) for _ in range(photos)), tuple(map(view, others))
    individual = Individual(views, counters, "object", Hints(*torch.ones(3, 4)))
    counter_points = torch.stack([one.siglip for one in (views[0], *counters)])[1:]
    return Appearance(individual.siglip, counter_points, "object", individual=individual)


def sightings(appearances, boxes, among=None, pixels=True):
    """Recognise a photo with a view in each box. Returns the sightings, and the boxes that were cropped."""
    cropped = []
    look = SimpleNamespace(proposals=lambda *_: list(boxes), view=lambda _, box, __: cropped.append(box) or boxes[box])
    regions = torch.stack([one.siglip for one in boxes.values()]).repeat(14, 1)[:14]
    gallery = Gallery({Entry(str(number)): appearance for number, appearance in enumerate(appearances)})
    among = among and {Entry(str(number)) for number in among}
    return Recogniser(MODEL, look).sightings(
        Photo(regions, load=GREY.copy if pixels else None), gallery, among
    ), cropped


def named(appearances, *things, **options):
    found, _ = sightings(appearances, dict(zip((LEFT, RIGHT), map(view, things), strict=False)), **options)
    return {int(thing.best.entry.name) for thing in found if thing.best.confidence >= 0.55}


@pytest.mark.parametrize("pixels", [True, False])
def test_a_lone_thing_turns_strangers_away_and_look_alikes_compete(pixels):
    luna, skimmed, whole = taught(LUNA), taught(SKIMMED, photos=20), taught(WHOLE)
    assert named([luna], LUNA, pixels=pixels) == named([taught(LUNA, photos=1)], LUNA, pixels=pixels) == {0}
    assert named([luna], STRAY, pixels=pixels) == named([luna], ROOM, pixels=pixels) == set()
    assert named([skimmed, whole], WHOLE, pixels=pixels) == {1}
    assert named([skimmed, whole], SKIMMED, pixels=pixels) == {0}


def test_a_class_lets_in_members_that_were_not_shown():
    dogs = Appearance(torch.stack([seen(dog) for dog in (LUNA, MAX)]), torch.empty(0, WIDTH), "class")
    assert named([dogs], normalize(STRAY + DOG, dim=0)) == {0}
    assert named([dogs], SKIMMED) == set()


def test_a_counter_example_or_a_second_name_costs_the_first_nothing():
    def confidence(*appearances, thing):
        matches = sightings(appearances, {LEFT: thing})[0][0].matches
        return next(match.confidence for match in matches if match.entry.name == "0")

    ours, twin = view(SKIMMED), view(WHOLE)
    torch.manual_seed(1)
    alone = taught(SKIMMED)
    torch.manual_seed(1)
    guarded = taught(SKIMMED, others=[WHOLE])
    assert confidence(guarded, thing=ours) == confidence(alone, thing=ours) > 0.9
    assert confidence(alone, taught(WHOLE), taught(LUNA), thing=ours) > 0.9
    assert confidence(guarded, thing=twin) < 0.1 < 0.5 < confidence(alone, thing=twin)


def test_a_counter_example_itself_loses_the_name_however_like_an_example_it_is():
    luna = taught(LUNA)
    near_copy = replace(luna.individual.views[0], siglip=normalize(luna.points[0] + 0.25 * ROOM, dim=0))
    guarded = replace(luna, counter_points=near_copy.siglip[None])
    assert sightings([guarded], {LEFT: near_copy})[0] == []
    assert sightings([guarded], {LEFT: luna.individual.views[0]})[0][0].best.confidence > 0.9


@pytest.mark.parametrize(("family", "gains"), [("object", True), ("produce", False)])
def test_blur_is_allowed_for_unless_it_makes_all_of_a_family_alike(family, gains):
    thing, sharp = replace(taught(LUNA).individual, family=family), view(LUNA)
    assert (thing.evidence(replace(sharp, blur=torch.tensor(2.0))) > thing.evidence(sharp)) == gains


def test_a_tie_names_neither_and_lists_both():
    luna = taught(LUNA)
    [thing], _ = sightings([luna, luna], {LEFT: view(LUNA)})
    assert [entry.name for entry, _ in thing.matches] == ["0", "1"]
    assert all(0.4 < confidence <= 0.5 for _, confidence in thing.matches)


def test_each_thing_is_found_in_its_own_box_and_a_part_of_it_is_no_second_thing():
    gallery = [taught(thing) for thing in (LUNA, MAX, SKIMMED)]
    assert named(gallery, LUNA, MAX) == {0, 1}
    assert named(gallery, LUNA, SKIMMED, among={2}) == {2}
    assert named(gallery, LUNA, among=set()) == set()
    head, carton = (0, 0, 0.2, 0.2), (0.2, 0.7, 0.4, 1)
    found, _ = sightings(gallery, {LEFT: view(LUNA), head: view(LUNA), RIGHT: view(LUNA), carton: view(SKIMMED)})
    assert sorted(thing.best.entry.name for thing in found) == ["0", "0", "2"]


def test_crops_are_spent_only_where_names_may_be():
    boxes = [(n / 10, 0, (n + 1) / 10, 1) for n in range(10)]
    assert sightings([taught(LUNA)], {box: view(ROOM) for box in boxes}) == ([], [])
    assert sightings([taught(LUNA)], {box: view(STRAY) for box in boxes})[1] == boxes[:3]
    shelf = TRAITS[:5] * 2
    assert sightings(list(map(taught, shelf[:5])), dict(zip(boxes, map(view, shelf), strict=True)))[1] == boxes


def test_of_an_examples_boxes_the_one_that_the_others_share_is_learned():
    examples = [example(MAX, LUNA), example(LUNA), example(ROOM, LUNA, STRAY)]
    stored = [ExampleViews.from_bytes(one.to_bytes()) for one in examples]
    luna = pickle.loads(pickle.dumps(Individual.learn(stored, [example(ROOM, STRAY)])))
    assert (luna.siglip @ LUNA).min() > 0.8
    assert luna.counters[0].siglip @ STRAY > 0.8


@given(st.lists(st.tuples(st.floats(-30, 30), st.floats(-30, 0)), min_size=1, max_size=6))
def test_one_things_confidences_sum_to_at_most_one(evidence):
    gallery = Gallery({Entry(str(n)): Appearance(LUNA[None], LUNA[:0], "class") for n in range(len(evidence))})
    confidences = [match.confidence for match in gallery.matches(dict(enumerate(map(Evidence._make, evidence))))]
    assert confidences == sorted(confidences, reverse=True)
    assert 0 <= confidences[-1] <= sum(confidences) <= 1 + 1e-6


def carton(flavour):
    image = Image.new("RGB", (200, 320), "white")
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, 200, 70), "darkgreen")
    pen.ellipse((40, 170, 160, 290), flavour)
    pen.text((14, 12), "Grove 42", "white", font_size=40)
    pen.text((24, 84), "Pressed by hand\nNo sugar, 1 litre\nKeep & shake", "black", font_size=21)
    return image


def test_twins_share_a_layout_but_not_their_print():
    orange = Print.of(carton("orange"))
    same, twin = (
        Print.of(carton(flavour).rotate(12, Image.Resampling.BICUBIC, True).point(lambda value: 0.7 * value))
        for flavour in ("orange", "purple")
    )
    assert print_agreement(orange, same) > 0.9 > 0.5 > print_agreement(orange, twin)
    assert print_agreement(orange, Print.of(GREY)) is None


@pytest.mark.parametrize(
    ("families", "expected"),
    [
        (["animal"], {"dino"}),
        (["object"], {"siglip"}),
        (["animal", "object"], {"dino", "siglip"}),
        (["animal"] * 7, {"dino", "siglip"}),
    ],
)
def test_a_crop_goes_only_through_the_encoders_that_the_sought_things_need(families, expected):
    luna, asked, crop = taught(LUNA), set(), view(LUNA)
    looks = [replace(luna, individual=replace(luna.individual, family=family)) for family in families]
    gallery = Gallery({Entry(str(number)): look for number, look in enumerate(looks)})

    def described(photo, box, encoders):
        asked.update(encoders)
        return replace(crop, **{name: torch.empty(0) for name in {"siglip", "dino"} - encoders})

    recogniser = Recogniser(MODEL, SimpleNamespace(proposals=lambda *_: [LEFT], view=described))
    [found] = recogniser.sightings(Photo(crop.siglip.expand(14, -1), load=GREY.copy), gallery)
    assert (asked, len(found.matches)) == (expected, min(len(families), 6))
