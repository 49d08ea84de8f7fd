"""The cache of vectors beside a store: damage, older formats, pruning, and a store that is replaced."""

import shutil
import sys

import lance
import pyarrow as pa
import pytest
import torch
from PIL import Image
from wordfreq import zipf_frequency

from nocrek import KnowledgeStore, NocrekError
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.knowledge import head
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, fingerprint
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.key_files import KeyFiles, KeyRow
from nocrek.vocabulary import embedding
from nocrek.vocabulary.key_cache import FrequencyCache, KeyCache
from nocrek.vocabulary.service import KnowledgeService
from nocrek.vocabulary.sync import VocabularySync


@pytest.fixture(scope="module")
def pipeline(tiny_model):
    return Pipeline.open(tiny_model, device="cpu")


@pytest.fixture
def store(tmp_path):
    store = KnowledgeStore.create(tmp_path / "store", empty=True)
    store.add("Rex", definition="a pug", kind="dog", photos=[Image.new("RGB", (9, 9), "red")])
    store.add("yak", definition="hairy", photos=[Image.new("RGB", (9, 9), "blue")])
    return store


@pytest.fixture
def load(store, pipeline, monkeypatch):
    """Returns the store's vectors, and the keys of those that had to be computed."""
    compute, computed = embedding.missing_vectors, set()

    def counting(*arguments):
        computed.update(fresh := compute(*arguments))
        return fresh

    def vectors():
        computed.clear()
        latest = EntryTable(store.uri).latest()
        found = KeyCache(latest.location, pipeline.encoder).vectors(latest.entries(), latest.photos)
        return {key: embedding.as_rows([vector], 1)[:, 0].tolist() for key, vector in found.items()}, set(computed)

    monkeypatch.setattr(embedding, "missing_vectors", counting)
    return vectors


@pytest.mark.parametrize("damage", [lambda it: it[:900] + bytes(64) + it[964:], lambda it: it[:-9], lambda it: b""])
def test_a_damaged_cache_is_computed_again_once(load, tmp_path, damage):
    vectors, _ = load()
    (file,) = (tmp_path / "store/_keys").glob("*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert [load(), load()] == [(vectors, set(vectors)), (vectors, set())]


def test_the_first_formats_cache_is_computed_again_and_pruned(load, store, pipeline, tmp_path):
    vectors, _ = load()
    folder = tmp_path / "store/_keys" / pipeline.encoder.id
    shutil.rmtree(folder)
    zeros = [bytes(2 * len(vector)) for vector in vectors.values()]
    lance.write_dataset(pa.table({"digest": list(vectors), "vector": zeros}), folder)
    assert load() == (vectors, set(vectors))
    store.prune(1)
    assert (load(), {path.suffix for path in folder.iterdir()}) == ((vectors, set()), {".arrow"})


def test_a_prune_drops_only_the_keys_of_what_is_gone(load, store, pipeline):
    everything, _ = load()
    store.remove("yak")
    files = KeyFiles(Location.parse(store.uri), pipeline.encoder.id)
    store.prune(2)
    assert files.read(everything).keys() == everything.keys()
    store.prune(1)
    assert files.read(everything).keys() == set(embedding.digests(store.entries()[0], pipeline.encoder))


def test_a_names_frequency_is_looked_up_once_and_goes_with_its_entry(store, pipeline, monkeypatch, tmp_path):
    def offsets():
        sync = VocabularySync(EntryTable(store.uri), pipeline.model, pipeline.encoder, pipeline.device)
        return sync.refresh().parts[0].rows.keys.text_offset

    def held():
        return b"".join(path.read_bytes() for path in (tmp_path / "store/_keys/zipf").iterdir())

    store.add("gerenuk", definition="an antelope")
    expected, first = {name: zipf_frequency(name, "en") for name in ("Rex", "gerenuk")}, offsets()
    monkeypatch.setitem(sys.modules, "wordfreq", None)
    assert FrequencyCache(Location.parse(store.uri)).of(expected) == expected
    assert torch.equal(offsets(), first)
    store.remove("gerenuk")
    assert b"gerenuk" in held()
    store.prune(1)
    assert (b"gerenuk" in held(), b"Rex" in held()) == (False, True)


def test_many_writes_leave_few_files(store, tmp_path):
    files, keys = KeyFiles(Location.parse(store.uri), "encoder"), [str(number) for number in range(60)]
    for key in keys:
        files.write([KeyRow(key, "", key.encode() * 20_000)])
        assert files.read(["0", key]) == {it: it.encode() * 20_000 for it in ("0", key)}
    sizes = [path.stat().st_size for path in (tmp_path / "store/_keys/encoder").iterdir()]
    assert (len(files.read(keys)), len(sizes) <= 20, sum(sizes) < 2_300_000) == (60, True, True)


@pytest.mark.parametrize("lost", [1, 3])
def test_a_backup_that_is_put_back_is_loaded_again(store, pipeline, tmp_path, lost):
    table = EntryTable(store.uri)
    sync = VocabularySync(table, pipeline.model, pipeline.encoder, pipeline.device)
    service = KnowledgeService(table, sync)
    shutil.copytree(tmp_path / "store", tmp_path / "backup")
    for number in range(lost):
        service.put(Edit(Entry(f"lost {number}")), f"request {number}")
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(NocrekError):
        service.put(Edit(Entry("refused")))
    assert not (tmp_path / "store").exists()
    (tmp_path / "backup").rename(tmp_path / "store")
    store.add("direct")
    service.put(Edit(Entry("found")), "request 0")
    assert sorted(entry.name for entry in sync.current) == ["Rex", "direct", "found", "yak"]


@pytest.mark.parametrize("source", ["a backup", "a younger store", "a store of the same age", "an older store"])
@pytest.mark.parametrize("pruned", [False, True])
def test_a_store_that_is_copied_over_an_open_one_replaces_it(store, pipeline, tmp_path, source, pruned):
    table, other = EntryTable(store.uri), tmp_path / "other"
    sync = VocabularySync(table, pipeline.model, pipeline.encoder, pipeline.device)
    service = KnowledgeService(table, sync)
    if source == "a backup":
        shutil.copytree(store.uri, other)
    else:
        KnowledgeStore.create(other, empty=True)
        for number in range({"a younger store": 1, "a store of the same age": 4 + pruned}.get(source, 8)):
            KnowledgeStore(other).add(f"w{number % 2}", photos=[Image.new("RGB", (9, 9), (0, 20 * number, 0))])
    for name in ("lost", "also lost"):
        service.put(Edit(Entry(name)))
    if pruned:
        service.prune(2)
    before, expected = sync.current, KnowledgeStore(other).entries()
    shutil.copytree(other, store.uri, dirs_exist_ok=True)
    assert fingerprint(sync.refresh()) == fingerprint(expected) != fingerprint(before)
    assert store.entries() == expected
    assert service.history(0, 1)["changes"][0]["version"] == KnowledgeStore(other).version
    service.put(Edit(Entry("zorse")))
    assert (
        sorted(sync.current, key=lambda entry: entry.name.lower())
        == store.entries()
        == [*expected, Entry("zorse").over()]
    )
    store.prune(20)
    latest = table.latest()
    for version in range(latest.oldest, latest.version + 1):
        assert all(len(photos) == len(entry.photos) for entry, photos in latest.at(version).with_photos())


def test_a_newer_copy_over_an_older_backup_is_the_newer(store, tmp_path):
    shutil.copytree(store.uri, tmp_path / "backup")
    store.add("elk")
    shutil.copytree(store.uri, tmp_path / "backup", dirs_exist_ok=True)
    assert KnowledgeStore(tmp_path / "backup").entries() == store.entries()


def test_a_writer_that_lost_a_race_or_was_killed_hides_no_version(store):
    for version in (1, 2, 4):
        head.announce(Location.parse(store.uri), version)
        assert (store.version, len(store.entries())) == (3, 2)
