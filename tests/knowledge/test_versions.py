"""History, rollback, export, and following a store as it changes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from nocrek import Captioner, KnowledgeStore, NocrekError
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.records import Upload
from nocrek.errors import Stale
from nocrek.knowledge.edit import Condition, Edit
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.exchange import exports, files
from nocrek.knowledge.exchange.catalogue import Catalogue
from nocrek.vocabulary.service import KnowledgeService

RED = Image.new("RGB", (9, 9), "red")
SCENE = Image.linear_gradient("L").convert("RGB")  # A plain colour would be captioned as blank.


@pytest.fixture
def store(tmp_path):
    return KnowledgeStore.create(tmp_path / "store", empty=True)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.sampled_from("aaarb"), st.integers(0, 5), st.booleans()), min_size=8, max_size=20))
def test_following_the_changes_equals_reading_the_result(tiny_model, tmp_path_factory, changes):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("store"), empty=True)
    pipeline, states, snapshots = Pipeline.open(tiny_model, store.uri), {1: []}, []
    for action, number, look in changes:
        if action == "a":
            store.add(f"w{number}", definition=f"thing {len(states) % 3}")
        elif action == "b":
            assert EntryTable(store.uri).roll_back(number % len(states) + 1) == len(states) + 1
            assert store.entries() == states[number % len(states) + 1]
        elif any(entry.name == f"w{number}" for entry in store.entries()):
            store.remove(f"w{number}")
        states[store.version] = store.entries()
        snapshots += [pipeline.vocabulary()] if look else []
    # Earlier snapshots are untouched by all that came after them.
    assert all(sorted(snapshot, key=lambda entry: entry.name) == states[snapshot.version] for snapshot in snapshots)
    assert list(pipeline.caption_photos([SCENE], CaptionOptions())) == [Captioner(tiny_model, store).caption(SCENE)]


texts = st.text(st.sampled_from("a é=+-@'\",;|[]<\\"), max_size=6)
names = st.builds("{}x{}".format, texts, texts)


@given(names, texts, names, st.lists(names, max_size=3), texts, st.booleans())
def test_an_export_imports_as_it_was(name, definition, plural, synonyms, attribution, as_csv):
    entry = Entry.checked(name, definition, plural, synonyms, attribution)
    lines = exports.as_csv([entry]) if as_csv else exports.as_jsonl([(entry, {})])
    assert files.read_entries(Upload("export", b"".join(lines))) == [entry]


def test_racing_updates_of_one_entry_all_count(store, tmp_path):
    def add(shade):
        return KnowledgeStore(tmp_path / "store").add("Rex", photos=[Image.new("RGB", (9, 9), (20 * shade, 0, 0))])

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add, range(12))) == list(range(2, 14))
    (entry,) = store.entries()
    assert len(entry.photos) == 12


def test_a_repeated_request_is_applied_once(store, tmp_path):
    first = KnowledgeService(EntryTable(store.uri)).put(Edit.of(Entry("ox", "old")), "request 1")["version"]
    store.add("ox", definition="new")
    assert (
        KnowledgeService(EntryTable(tmp_path / "store")).put(Edit.of(Entry("ox", "old")), "request 1")["version"]
        == first
    )
    assert store.entries()[0].definition == "new"
    removals = [KnowledgeService(EntryTable(store.uri)).remove(["ox"], "request 2") for _ in range(2)]
    assert removals[0] == removals[1]


def test_many_writes_leave_few_files_to_read_and_one_version_each(store):
    for number in range(80):
        assert store.add(f"w{number % 70}", photos=[RED]) == number + 2
    assert len(EntryTable(store.uri).latest().table.get_fragments()) <= 17
    export = Upload("export", b"".join(KnowledgeService(EntryTable(store.uri)).export("jsonl")))
    exported = Catalogue().read([export]).edits()
    assert [edit.entry for edit in exported] == store.entries()
    assert len(exported) == 70


def test_a_store_of_the_first_release_opens_whole_and_takes_attributions(tmp_path, tiny_model):
    store = KnowledgeStore(shutil.copytree(Path(__file__).parents[1] / "released" / "knowledge-1", tmp_path / "old"))
    service, (ox,) = KnowledgeService(EntryTable(store.uri)), store.entries()
    assert (ox.texts, len(ox.photos)) == (("Café ox", "Café oxen", "a heavy horned farm animal", "steer"), 1)
    captioner = Captioner(tiny_model, store)
    assert [mention.name for mention in captioner.caption(SCENE, require=["Café ox"]).mentions] == ["Café ox"]
    store.add("elk")
    service.put(Edit.of(Entry("yak", "hairy", attribution="a dictionary")))
    assert [entry.attribution for entry in store.entries()] == ["", "", "a dictionary"]
    assert sorted(Pipeline.open(tiny_model, store.uri).vocabulary(), key=lambda entry: entry.name) == store.entries()
    assert [change["entries"] for change in service.history(0, 20)["changes"]][-4:] == [1, 2, 1, 0]
    service.roll_back(3)
    assert [entry.name for entry in store.entries()] == ["Café ox", "yak"]
    assert store.entries()[0] == ox
    with pytest.raises(NocrekError, match="no version 99"):
        service.roll_back(99)


def test_a_new_definition_drops_the_old_attribution(store):
    KnowledgeService(EntryTable(store.uri)).put(Edit.of(Entry("yak", "hairy", attribution="a dictionary")))
    store.add("yak", photos=[RED])
    assert store.entries()[0].attribution == "a dictionary"
    store.add("yak", definition="my own words")
    assert store.entries()[0].attribution == ""


def test_another_encoder_computes_its_own_keys_and_counts_what_it_cannot_use(store, tiny_model, cli, tmp_path):
    store.add("Rex", definition="a red square", photos=[RED])
    store.add("熊猫")
    RED.save(tmp_path / "red.png")
    widths = [
        Pipeline.open(model, store.uri).vocabulary().parts[0].rows.keys.token.shape[1] for model in (None, tiny_model)
    ]
    assert (widths, store.version) == ([768, 32], 3)
    assert torch.all(
        Pipeline.open(tiny_model, store.uri).vocabulary().parts[0].rows.keys.usable == torch.tensor([1, 0])
    )
    status, _, messages = cli("caption", tmp_path / "red.png", "--knowledge", store.uri, "--model", tiny_model)
    assert (status, "can't use 1 entry" in messages) == (0, True)


@pytest.mark.parametrize(("definition", "attribution"), [("hairy", "a dictionary"), ("my own words", ""), ("", "")])
def test_an_attribution_stays_only_with_its_definition(definition, attribution):
    edit = Edit(Entry("yak", definition), cleared=["definition"])
    assert edit.applied_to(Entry("yak", "hairy", attribution="a dictionary")).attribution == attribution


def test_of_racing_edits_that_saw_one_state_only_one_is_saved(store):
    store.add("yak")
    seen = Condition(match=(store.entries()[0].etag,))

    def save(definition):
        with suppress(Stale):
            return EntryTable(store.uri).apply("add", [Edit(Entry("yak", definition), condition=seen)])

    with ThreadPoolExecutor(4) as pool:
        assert [version for version in pool.map(save, "abcd") if version] == [3]


def test_one_older_change_is_undone_alone(store, cli):
    blue, table = Image.new("RGB", (9, 9), "blue"), EntryTable(store.uri)
    store.add("Rex", definition="a pug", photos=[RED])
    mistake = store.add("Rex", definition="a cat", photos=[blue])
    later = store.add("Rex", kind="dog", photos=[Image.new("RGB", (9, 9), "green")])
    store.add("elk")
    elk, rex = store.entries()
    undo = ["knowledge", "undo", mistake, "--knowledge", store.uri]
    assert ('definition: "a cat" -> "a pug"; photos: 3 -> 2' in cli(*undo, "--dry-run")[1], store.version) == (True, 5)
    cli(*undo)
    assert store.entries() == [elk, replace(rex, definition="a pug", photos=rex.photos[::2])]
    store.add("Rex", kind="wolf")
    with pytest.raises(Stale, match="the kind of 'Rex' was changed again later"):
        store.undo(later)
    renaming = table.apply("rename", [Edit(Entry("Rex"), rename_to="Max")])
    store.add("Max", id="7")
    store.undo(renaming)
    store.undo(store.remove("Rex"))
    assert [(entry.name, entry.id, len(photos)) for entry, photos in table.latest().with_photos()] == [
        ("elk", "", 0),
        ("Rex", "7", 2),
    ]
