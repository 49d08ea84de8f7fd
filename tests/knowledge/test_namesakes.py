"""A name that equals a built-in word, such as a dog called Bear."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from nocrek import KnowledgeStore
from nocrek.captioning.pipeline import Pipeline
from nocrek.knowledge.entry import built_in_entry, built_in_words
from nocrek.knowledge.entry_table import EntryTable
from nocrek.vocabulary.service import KnowledgeService

RED, BEAR = Image.new("RGB", (9, 9), "red"), built_in_entry("bear")


@pytest.fixture
def store(tmp_path):
    EntryTable.create(tmp_path / "store", [BEAR, built_in_entry("banana")])
    return KnowledgeStore(tmp_path / "store")


def test_the_built_in_words_are_in_lower_case():
    assert [name for name in built_in_words() if name != name.casefold()] == []


def test_a_dog_called_bear_is_an_entry_beside_the_word(store, tiny_model):
    service, pipeline = KnowledgeService(EntryTable(store.uri)), Pipeline.open(tiny_model, store.uri)

    def found():
        vocabulary, names = pipeline.vocabulary(), ("bear", "Bear", "BEAR")
        stored = [service.tagged(name)[0]["name"] for name in names]
        assert [vocabulary.entry(vocabulary.named(name)).name for name in names] == stored
        return stored

    assert found() == ["bear"] * 3
    store.add("BEAR", kind="dog", photos=[RED])
    store.add("Bear", definition="a brown spaniel")
    assert found() == ["bear", "Bear", "Bear"]
    _, word, dog = store.entries()
    assert (word, dog.kind, dog.plural, len(dog.photos)) == (BEAR, "dog", "", 1)
    store.undo(store.remove("Bear"))
    assert store.entries()[1:] == [word, dog]
    store.remove("bear")
    assert found() == ["Bear"] * 3


def test_an_import_leaves_a_built_in_word_as_it_is(store, tmp_path):
    for folder in ("Bear", "banana"):
        (tmp_path / "photos" / folder).mkdir(parents=True)
        RED.save(tmp_path / "photos" / folder / "1.png")
    (tmp_path / "list.csv").write_text("name,category,sku\nBanana,fruit,4011\n")
    store.import_file(tmp_path / "list.csv", tmp_path / "photos")
    found = {entry.name: entry for entry in store.entries()}
    assert (found["banana"], found["bear"]) == (built_in_entry("banana"), BEAR)
    assert [len(found[name].photos) for name in ("Banana", "Bear")] == [1, 1]


def test_a_built_in_word_keeps_its_plural_when_it_gets_an_id(store):
    store.add("banana", kind="fruit", id="4011")
    assert store.entries()[0].plural == "bananas"


def test_the_word_that_a_name_replaced_in_format_2_comes_back(tmp_path):
    store = KnowledgeStore(shutil.copytree(Path(__file__).parents[1] / "released/namesake-2", tmp_path / "store"))
    table = EntryTable(store.uri)
    word, dog = store.entries()
    assert (word, dog.name, dog.definition, dog.kind, len(table.latest())) == (BEAR, "Bear", "", "dog", 2)
    assert [(change.change, change.name) for change in table.changes(3)] == [("added", "Bear")]
    store.add("yak")
    store.prune(1)
    assert [(entry, len(photos)) for entry, photos in table.latest().with_photos()][:2] == [(word, 0), (dog, 1)]
