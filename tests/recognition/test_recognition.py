"""Recognition on made-up features, in which each thing is a direction plus its kind's direction."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from nocrek.knowledge.entry import Entry
from nocrek.recognition.appearance import Appearance
from nocrek.recognition.gallery import Gallery
from nocrek.recognition.whitening import Whitening
from nocrek.vision.regions import corners_of
from nocrek.vision.spec import ExtractorSpec

WIDTH = 512
PLAIN = Whitening(torch.zeros(WIDTH), torch.eye(WIDTH))
CORNERS = corners_of(torch.zeros(14, WIDTH), ExtractorSpec())
DOG, MILK, ROOM, *OWN = torch.eye(WIDTH)[:10]
LUNA, MAX, STRAY = (normalize(DOG + 0.7 * own, dim=0) for own in OWN[:3])
SKIMMED, WHOLE = (normalize(MILK + 0.35 * own, dim=0) for own in OWN[3:5])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def photo(left, right=None):
    """Regions (14, width) with one thing on the left and one on the right."""
    share = ((0.5 - CORNERS[:, 0]) / (CORNERS[:, 2] - CORNERS[:, 0])).clamp(0, 1)[:, None]
    things = normalize(share * left + (1 - share) * (left if right is None else right), dim=-1)
    return normalize(things + 0.55 * normalize(torch.randn(WIDTH), dim=0), dim=-1)


def taught(thing, others=(), photos=3):
    return Appearance.learn([photo(thing) for _ in range(photos)], [photo(other) for other in others], PLAIN)


def named(appearances, regions, among=None):
    gallery = Gallery({Entry(str(number)): look for number, look in enumerate(appearances)})
    sightings = gallery.recognise(regions, CORNERS, among and {Entry(str(number)) for number in among})
    return {int(entry.name) for sighting in sightings for entry, confidence in sighting.matches if confidence >= 0.5}


def test_a_lone_thing_turns_strangers_away_and_a_class_lets_them_in():
    luna = taught(LUNA)
    assert named([luna], photo(LUNA)) == {0}
    assert named([luna], photo(STRAY)) == named([luna], photo(ROOM)) == set()
    assert named([replace(luna, particular=False)], photo(STRAY)) == {0}


def test_tight_examples_ask_for_a_closer_match():
    loose = Appearance.learn([photo(thing) for thing in (LUNA, MAX, STRAY)], [], PLAIN)
    assert loose.threshold < taught(LUNA).threshold


def test_look_alikes_compete_whatever_their_numbers_of_photos():
    skimmed, whole = taught(SKIMMED, photos=20), taught(WHOLE)
    assert named([skimmed], photo(WHOLE)) == {0}
    assert named([skimmed, whole], photo(WHOLE)) == {1}
    assert named([skimmed, whole], photo(SKIMMED)) == {0}


def test_counter_examples_turn_a_look_alike_away_but_not_its_own_entry():
    skimmed = taught(SKIMMED, others=[WHOLE] * 3)
    assert named([skimmed], photo(SKIMMED)) == {0}
    assert named([skimmed], photo(WHOLE)) == set()
    assert named([skimmed, taught(WHOLE)], photo(WHOLE)) == {1}


def test_a_tie_names_neither_and_lists_both():
    luna = taught(LUNA)
    sighting = Gallery({Entry("a"): luna, Entry("b"): luna}).recognise(photo(LUNA), CORNERS)[0].matches
    assert [entry.name for entry, _ in sighting] == ["a", "b"]
    assert all(0.2 < confidence < 0.5 for _, confidence in sighting)


def test_two_things_are_each_found_in_their_own_part():
    gallery = [taught(thing) for thing in (LUNA, MAX, SKIMMED)]
    assert named(gallery, photo(LUNA, SKIMMED)) == {0, 2}
    assert named(gallery, photo(LUNA, MAX)) == {0, 1}
    assert named(gallery, photo(LUNA, ROOM)) == {0}
    assert named(gallery, photo(LUNA, SKIMMED), among={2}) == {2}
    assert named(gallery, photo(LUNA), among=set()) == set()


def test_one_example_and_a_boxs_single_feature_are_enough():
    assert named([taught(LUNA, photos=1)], photo(LUNA)) == {0}
    assert named([Appearance.learn([photo(LUNA), photo(LUNA)[:1]], [], PLAIN)], photo(LUNA)) == {0}
