"""A store's size, its pruning, and what it does after failures. On disk and on a real S3 server."""

import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import boto3
import pytest
from PIL import Image
from pyarrow import fs

from nocrek import KnowledgeStore, NocrekError
from nocrek.common.storage import Location
from nocrek.errors import Unavailable
from nocrek.knowledge import transactions
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.vocabulary.service import KnowledgeService

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def store(request, tmp_path):
    parent = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path
    return KnowledgeStore.create(f"{parent}/store", empty=True)


def shade(number):
    return Image.new("RGB", (9, 9), (10 * number, 0, 0))


def contents(store):
    """The bytes of every file of the store, by path."""
    place = Location.parse(store.uri)
    found = place.filesystem.get_file_info(fs.FileSelector(place.path, recursive=True))
    paths = [info.path[len(place.path) + 1 :] for info in found if info.is_file]
    return {path: (place / path).read() for path in paths}


def state(snapshot):
    return [(entry, dict(photos)) for entry, photos in snapshot.with_photos()]


@contextmanager
def no_room_past(size):
    """Writes past this size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_photo_is_stored_once_and_an_edit_is_small(store):
    store.add("Rex", photos=[shade(1)])
    (photo,) = state(EntryTable(store.uri).latest())[0][1].values()
    before = sum(map(len, contents(store).values()))
    store.add("Rex", definition="a dog")
    store.add("Max", not_photos=[photo])
    assert sum(photo in data for data in contents(store).values()) == 1
    assert sum(map(len, contents(store).values())) - before < 2 * 8000


def test_a_prune_keeps_the_newest_versions_whole_and_erases_the_rest(store, cli):
    table, states = EntryTable(store.uri), {}
    for number, name in enumerate(["secret", "a", "b", "a"]):
        store.add(name, definition=f"the {name} one", photos=[shade(number)])
    (secret,) = state(table.latest())[-1][1].values()
    for change in (lambda: store.remove("secret"), lambda: store.remove("b"), lambda: store.add("c")):
        version = change()
        states[version] = state(table.latest())
    for _ in range(2):
        assert cli("knowledge", "prune", "--keep", 3, "--knowledge", store.uri)[0] == 0
        assert [row["version"] for row in KnowledgeService(table).history(0, 20)["changes"]] == [9, 8, 7, 6]
    assert not any(secret in data for data in contents(store).values())
    assert {version: state(table.latest().at(version)) for version in states} == states
    status, _, message = cli("knowledge", "rollback", 5, "--knowledge", store.uri)
    assert (status, "version 5 of the knowledge was pruned; it has 6 to 9" in message) == (1, True)
    table.roll_back(6)
    assert (store.prune(1), store.prune(1), state(table.latest())) == (11, 11, states[6])
    files = contents(store)
    assert not any(b"secret" in data for data in files.values())
    # The photos; a manifest, a transaction, the rows and _head. On a disk, Lance also keeps a hint.
    assert sum("hint" not in str(name) for name in files) == 3 + 4


def test_a_write_that_a_prune_overtakes_keeps_its_photo(store, monkeypatch):
    store.add("old", photos=[shade(1)])
    store.remove("old")
    store.add("other")
    change, waiting = transactions.change, [lambda: store.prune(1)]

    def then_prune(*arguments):
        transaction = change(*arguments)
        while waiting:
            waiting.pop()()
        return transaction

    monkeypatch.setattr(transactions, "change", then_prune)
    assert store.add("new", photos=[shade(1)]) == 6
    assert [len(photos) for _, photos in state(EntryTable(store.uri).latest())] == [1, 0]


def test_writers_that_race_with_prunes_lose_nothing(store):
    def work(number):
        own = KnowledgeStore(store.uri)
        return own.prune(1 + number % 2) if number % 5 == 4 else own.add(f"w{number % 3}", photos=[shade(number)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(11)))
    assert [len(photos) for _, photos in state(EntryTable(store.uri).latest())] == [3, 3, 3]


def test_a_prune_that_stopped_half_way_is_finished_by_the_next(store, monkeypatch):
    store.add("secret", photos=[shade(1)])
    store.remove("secret")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "delete", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        store.prune(1)
    assert any(path.startswith("_photos") for path in contents(store))
    store.prune(1)
    assert not any(path.startswith("_photos") or b"secret" in data for path, data in contents(store).items())


def test_a_request_is_still_applied_once_after_a_prune(store):
    table, edits = EntryTable(store.uri), [Edit(Entry("ox"))]
    version = table.apply("add", edits, "request")
    store.prune(1)
    assert (table.apply("add", edits, "request"), store.version) == (version, version + 1)


@pytest.mark.slow
def test_a_commit_whose_reply_is_lost_is_not_applied_twice(bucket, monkeypatch):
    import lance

    store, commit = KnowledgeStore.create(f"{bucket}/store", empty=True), lance.LanceDataset.commit
    store.add("ox")
    # A client that got no reply sends the same again, and S3 refuses it because the first has arrived.
    monkeypatch.setattr(lance.LanceDataset, "commit", lambda *it, **how: commit(*it, **how) and commit(*it, **how))
    assert (store.add("yak"), store.version, len(store.entries())) == (3, 3, 2)


@pytest.mark.slow
def test_a_commit_to_a_bucket_that_is_gone_says_so(bucket, monkeypatch):
    store, change = KnowledgeStore.create(f"{bucket}/store", empty=True), transactions.change
    store.add("ox")

    def then_lose_the_bucket(*arguments):
        transaction, place = change(*arguments), Location.parse(bucket)
        place.filesystem.delete_dir_contents(place.path)
        boto3.client("s3").delete_bucket(Bucket=place.path)
        return transaction

    monkeypatch.setattr(transactions, "change", then_lose_the_bucket)
    with pytest.raises(Unavailable, match=f"{bucket}/store: the "):
        store.add("yak")


def test_a_full_disk_refuses_a_change_and_spoils_nothing(tmp_path):
    store, refusals = KnowledgeStore.create(tmp_path / "store", empty=True), []
    for number in range(12):  # Enough files for the manifest to be the largest part of a commit.
        store.add(f"w{number}")
    for size in range(0, 20_000, 400):
        try:
            with no_room_past(size):
                store.add("Rex", photos=[shade(1)])
            break
        except Unavailable as error:
            refusals.append(str(error))
            assert store.version == 13
    assert len(refusals) > 2
    assert all("the change was not saved" in text and "File too large" in text for text in refusals), refusals
    assert (store.version, len(state(EntryTable(store.uri).latest())[0][1])) == (14, 1)


@pytest.mark.parametrize("size", [0, 600])
def test_a_failed_init_does_not_block_the_next(tmp_path, size):
    with pytest.raises(NocrekError, match="File too large"), no_room_past(size):
        KnowledgeStore.create(tmp_path / "store", empty=size > 0)
    with pytest.raises(NocrekError, match="no knowledge store here"):
        KnowledgeStore(tmp_path / "store")
    assert KnowledgeStore.create(tmp_path / "store", empty=True).add("ox") == 2


def test_a_damaged_photo_is_named_and_mended_by_adding_it_again(tmp_path):
    store = KnowledgeStore.create(tmp_path / "store", empty=True)
    store.add("Rex", photos=[shade(1)])
    next((tmp_path / "store/_photos").glob("*/*")).write_bytes(b"damaged")
    with pytest.raises(NocrekError, match="this photo of 'Rex' is damaged"):
        state(EntryTable(store.uri).latest())
    store.add("Rex", photos=[shade(1)])
    assert len(state(EntryTable(store.uri).latest())[0][1]) == 1


@pytest.mark.parametrize("folder", sorted(path.name for path in RELEASED.glob("knowledge-*")))
def test_a_stored_format_keeps_its_history_and_photos_through_a_change_and_a_prune(tmp_path, folder):
    store = KnowledgeStore(shutil.copytree(RELEASED / folder, tmp_path / "store"))
    table, last = EntryTable(store.uri), store.version
    states = {version: state(table.latest().at(version)) for version in range(1, last + 1)}
    assert [(entry.name, len(photos)) for entry, photos in states[last]] == [("Café ox", 1)]
    assert [text[:4] for text in states[last][0][0].verdicts] == ["yes "] * (table.latest().format >= 3)
    assert [[it.change for it in table.changes(version)] for version in states] == [[], *[["added"]] * 2, ["removed"]]
    table.apply("rename", [Edit(Entry("Café ox"), rename_to="Bess")])
    store.prune(3)
    for version in (last - 1, last):
        table.roll_back(version)
        assert state(table.latest()) == states[version]
    store.prune(1)
    assert state(table.latest()) == states[last]


def test_a_backup_that_is_copied_over_the_store_is_the_store_again(store):
    store.add("ox", photos=[shade(1)])
    backup, then = contents(store), state(EntryTable(store.uri).latest())
    store.remove("ox")
    store.add("yak")
    for path, data in backup.items():
        (Location.parse(store.uri) / path).write(data)
    assert (store.version, state(EntryTable(store.uri).latest())) == (2, then)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda name: KnowledgeStore(store.uri).add(name), ["elk", "emu"])) == [6, 7]
    assert [entry.name for entry in store.entries()] == ["elk", "emu", "ox"]
