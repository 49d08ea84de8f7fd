import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from wordfreq import zipf_frequency

from nocrek import KnowledgeStore, NocrekError
from nocrek.knowledge.entry import identity
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.exchange.files import default_entries
from nocrek.language.words import plural_of
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary import embedding
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.frequencies import shipped_frequencies
from nocrek.vocabulary.sync import embed_store

NAMES = ["yak", "YAK", "Café", "Cafe\u0301", "it's", "a') OR ('1'='1", 'a "b"/c\\', "<script>", "100%_", "熊猫"]


@pytest.fixture
def store(tmp_path):
    return KnowledgeStore.create(tmp_path / "store", empty=True)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from(NAMES)), min_size=4, max_size=14))
def test_the_store_behaves_like_a_dictionary(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("store")
    store, expected = KnowledgeStore.create(folder, empty=True), {}
    for number, (adding, name) in enumerate(changes):
        before = store.version
        if adding:
            assert store.add(name, definition=f"sense {number}") == before + 1
            expected[identity(name)] = f"sense {number}"
        elif expected.pop(identity(name), None):
            assert store.remove(name) == before + 1
        else:
            with pytest.raises(NocrekError, match="no entry named"):
                store.remove(name)
    found = [(identity(entry.name), entry.definition) for entry in KnowledgeStore(folder).entries()]
    assert sorted(found) == sorted(expected.items())


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_only_ever_text(store, name):
    store.add("other")
    store.add(name)
    store.remove(name)
    assert [entry.name for entry in store.entries()] == ["other"]


def test_racing_writers_leave_one_entry(store, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for name in "abcd":
            list(pool.map(lambda word: KnowledgeStore(tmp_path / "store").add(word), [name] * 4))
    assert [entry.name for entry in store.entries()] == list("abcd")


def test_an_update_keeps_what_it_does_not_give(store):
    red, blue = Image.new("RGB", (9, 9), "red"), Image.new("RGB", (9, 9), "blue")
    store.add("Rex", definition="a dog", photos=[red], plural="Rexen", synonyms=["Rexy"])
    store.add("Rex", photos=[red, blue])
    (entry,) = store.entries()
    assert (entry.definition, entry.plural, entry.synonyms, len(entry.photos)) == ("a dog", "Rexen", ("Rexy",), 2)


def test_a_failed_change_changes_nothing(cli, store, tmp_path):
    store.add("ox")
    where = ["--knowledge", tmp_path / "store"]
    (tmp_path / "words.csv").write_text("name,definition\nyak,hairy\n???,nothing\n")
    for command, message in [
        (["import", tmp_path / "words.csv"], "words.csv, line 3"),
        (["add", "yak", "--photo", tmp_path / "gone.jpg"], "gone.jpg: no such file"),
        (["remove", "ox", "yak"], "no entry named 'yak'"),
        (["init"], "already holds a knowledge store"),
    ]:
        status, _, messages = cli("knowledge", *command, *where)
        assert status == 1
        assert message in messages
    assert store.version == 2
    assert [json.loads(line)["name"] for line in cli("knowledge", "list", "--json", *where)[1].splitlines()] == ["ox"]


def test_keys_are_cached_by_encoder_without_a_new_version(store, tiny_checkpoints):
    spec = ExtractorSpec.named(str(tiny_checkpoints[0]))
    version = store.add("Rex", definition="a dog", photos=[Image.new("RGB", (9, 9), "red")])
    first = embed_store(EntryTable(store.uri), Encoder(spec, KeySpec(), 32, torch.device("cpu")))
    encoder = Encoder(spec, KeySpec(), 32, torch.device("cpu"))
    second = embed_store(EntryTable(store.uri), encoder)
    assert not {"vision", "_text"} & vars(encoder.extractor).keys()
    assert second.photos.norm() == pytest.approx(1, abs=0.01)
    assert torch.equal(first.definitions, second.definitions)
    assert store.version == second.version == version


def test_the_default_vocabulary_ships_with_all_its_keys():
    entries = default_entries()
    assert len(entries) >= 500
    assert all(entry.definition for entry in entries)
    last_words = {entry.forms[0][-1] for entry in entries}
    assert last_words >= {"bottle", "bus", "couch", "microwave", "pizza", "racket", "suitcase", "zebra"}
    encoder = embedding.default_encoder(torch.device("cpu"))
    assert embedding.missing_vectors(entries, embedding.shipped_vectors(encoder), encoder, None) == {}
    assert shipped_frequencies() == {entry.name: zipf_frequency(entry.name, "en") for entry in entries}


@pytest.mark.parametrize(
    ("name", "plural"),
    [("bus", "buses"), ("skis", "skis"), ("Blue Butterfly", "Blue Butterflies"), ("ZX-104", "ZX-104s"), ("TV", "TVs")],
)
def test_plurals(name, plural):
    assert plural_of(name) == plural
