"""Verdicts in the store: what they teach, and how they last."""

import json

import pytest
from PIL import Image

from nocrek import KnowledgeStore, NocrekError
from nocrek.knowledge.entry import MAX_PHOTOS
from nocrek.knowledge.verdicts import by_photo
from nocrek.recognition.roles import role_of


def shade(number):
    return Image.new("RGB", (40, 20), (3 * number, 0, 0))


@pytest.fixture
def store(tmp_path):
    store = KnowledgeStore.create(tmp_path / "store", empty=True)
    store.add("Luna", photos=[shade(0)])
    return store


def state(store):
    [entry] = store.entries()
    return [verdict.answer for verdict in by_photo(entry.verdicts).values()], len(entry.photos), len(entry.not_photos)


def test_the_last_verdict_wins_and_takes_back_what_the_earlier_one_taught(store):
    store.correct(shade(1), "luna", shows=True, box=(10, 0, 30, 20))
    assert state(store) == (["yes"], 2, 0)
    assert [verdict.box for verdict in by_photo(store.entries()[0].verdicts).values()] == [(0.25, 0, 0.75, 1)]
    store.correct(shade(1), "Luna", shows=False)
    assert state(store) == (["no"], 1, 1)
    store.correct(shade(1), "Luna", shows=True)
    assert state(store) == (["yes"], 2, 0)
    store.correct(shade(1), "Luna", shows=None)
    assert state(store) == ([], 1, 0)


def test_a_verdict_holds_when_there_is_no_room_for_its_example(store):
    store.add("Luna", photos=map(shade, range(MAX_PHOTOS)), not_photos=[shade(70)])
    store.correct(shade(70), "Luna", shows=True)
    assert state(store) == (["yes"], MAX_PHOTOS, 0)


def test_a_verdict_is_undone_alone_unless_the_photo_got_another(store):
    first = store.correct(shade(1), "Luna", shows=True)
    store.correct(shade(2), "Luna", shows=False)
    store.undo(first)
    assert state(store) == (["no"], 1, 1)
    second = store.correct(shade(2), "Luna", shows=True, box=(0, 0, 0.5, 1))
    store.correct(shade(2), "Luna", shows=True, box=(0, 0, 0.25, 1))
    with pytest.raises(NocrekError, match="later"):
        store.undo(second)


def test_a_no_leaves_a_class_a_class(store):
    store.add("tabby", photos=[shade(1)], grammar="count")
    store.correct(shade(2), "tabby", shows=False)
    role = role_of(store.entries()[1], ["cat"])
    assert (role.is_name, role.is_individual) == (False, False)


def test_an_unknown_name_a_bad_box_and_a_damaged_verdict_change_nothing(store, tmp_path):
    (tmp_path / "cut.jsonl").write_text(json.dumps({"name": "Luna", "verdicts": ["yes 0123"]}))
    for cause, change in {
        "no entry named 'Lnua'": lambda: store.correct(shade(1), "Lnua", shows=True),
        "not within": lambda: store.correct(shade(1), "Luna", shows=True, box=(0, 0, 90, 20)),
        "line 1: 'yes 0123' is not a verdict": lambda: store.import_file(tmp_path / "cut.jsonl"),
    }.items():
        with pytest.raises(NocrekError, match=cause):
            change()
    assert store.version == 2
