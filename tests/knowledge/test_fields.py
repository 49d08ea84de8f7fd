"""An entry's kind, grammar, id, counter-examples and boxes."""

import io
import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from nocrek import KnowledgeStore, NocrekError
from nocrek.common.records import Upload
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import FIELDS, Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.exchange import exports, files

RED, BLUE = Image.new("RGB", (9, 9), "red"), Image.new("RGB", (9, 9), "blue")


@pytest.fixture
def store(tmp_path):
    return KnowledgeStore.create(tmp_path / "store", empty=True)


def stored_images(store):
    latest = EntryTable(store.uri).latest()
    return [Image.open(io.BytesIO(data)) for entry in latest.entries() for data in latest.photos(entry).values()]


def test_every_field_survives_an_export_and_an_import(store, cli, tmp_path):
    store.add("Luna", definition="a pug", plural="Lunae", synonyms=["Lu"], photos=RED, not_photos=BLUE)
    store.add("Luna", kind="dog", grammar="Proper", id="007")
    store.correct(RED, "Luna", shows=True)
    (entry,) = store.entries()
    assert [key for key in FIELDS if not getattr(entry, key)] == ["attribution"]
    for name in ("all.jsonl", "all.csv", "all.zip"):
        assert cli("knowledge", "export", tmp_path / name, "--knowledge", store.uri)[0] == 0
        copy = KnowledgeStore.create(tmp_path / f"{name}.store", empty=True)
        if name == "all.zip":
            shutil.unpack_archive(tmp_path / name, tmp_path)
        copy.import_file(tmp_path / name.replace("all.zip", "words.csv"))
        photos = {"photos": (), "not_photos": ()} if name == "all.csv" else {}
        assert copy.entries() == [Entry(**vars(entry) | photos)]
    found = json.loads(cli("knowledge", "list", "--search", "007", "--json", "--knowledge", store.uri)[1])
    assert (found["kind"], found["grammar"], found["not_photo_count"]) == ("dog", "proper", 1)


@pytest.mark.parametrize(
    ("updates", "plural"),
    [
        ([{"grammar": "proper"}], ""),
        ([{}, {"grammar": "mass"}], ""),
        ([{"plural": "Lunae"}, {"grammar": "proper"}], "Lunae"),
        ([{"grammar": "proper", "plural": "Lunas"}, {"kind": "dog"}], "Lunas"),
        ([{"grammar": "proper"}, {"grammar": "count"}], "Lunas"),
        ([{}, {"kind": "pear"}], ""),
        ([{"id": "4016", "grammar": "count"}], ""),
        ([{"id": "4016", "plural": "Lunas"}, {"definition": "a pear"}], "Lunas"),
    ],
)
def test_only_a_common_count_noun_gets_an_automatic_plural(updates, plural):
    entry = None
    for update in updates:
        entry = Entry.checked("Luna", **update).over(entry)
    assert entry.plural == plural


def test_a_photo_is_an_example_or_a_counter_example(store):
    store.add("Luna", photos=[RED, BLUE])
    red, blue = store.entries()[0].photos
    store.add("Luna", not_photos=[RED])
    assert (store.entries()[0].photos, store.entries()[0].not_photos) == ((blue,), (red,))
    store.add("Luna", photos=[RED])
    assert (store.entries()[0].photos, store.entries()[0].not_photos) == ((blue, red), ())
    with pytest.raises(NocrekError, match="both as an example and as a counter-example"):
        store.add("Luna", photos=[RED], not_photos=[RED])


@pytest.mark.parametrize("box", [(1800, 0, 2400, 300), (0.75, 0, 1, 0.125), "1800,0,2401,300"])
def test_a_box_is_in_the_pixels_of_the_upright_photo(store, tmp_path, box):
    upright, exif = Image.new("RGB", (2400, 2400), "blue"), Image.Exif()
    upright.paste("red", (1800, 0, 2400, 300))
    exif[0x0112] = 6
    upright.rotate(90).save(tmp_path / "turned.jpg", exif=exif)
    store.add("Luna", photos=[(tmp_path / "turned.jpg", box)])
    (crop,) = stored_images(store)
    assert crop.size == (600, 300)
    assert crop.resize((1, 1)).getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=6)


@pytest.mark.parametrize("box", [(5, 5, 3, 8), (0, 0, 40, 4), (1, 2, 3), (0, 0, 0, 0), (0, 0, float("nan"), 4), "a"])
def test_a_bad_box_is_refused(store, box):
    with pytest.raises(NocrekError, match="box"):
        store.add("Luna", photos=[(RED, box)])


def test_a_box_belongs_to_the_photo_before_it(store, cli, tmp_path, tiny_model):
    RED.save(tmp_path / "red.png")
    BLUE.save(tmp_path / "blue.png")
    add = ["knowledge", "add", "Luna", "--knowledge", store.uri, "--model", tiny_model, "--kind", "dog"]
    assert cli(*add, "--photo", tmp_path / "red.png", "--not-photo", tmp_path / "blue.png", "--box", "0,0,4,5")[0] == 0
    assert [image.size for image in stored_images(store)] == [(9, 9), (4, 5)]
    assert "must follow a --photo" in cli(*add, "--box", "0,0,4,5")[2]
    assert "not one of proper, count, mass" in cli(*add, "--grammar", "odd")[2]


def test_a_name_that_can_never_be_found_gets_a_warning(store, cli, tiny_model, recwarn):
    with pytest.warns(UserWarning, match="'Zorblax' can never be found"):
        store.add("Zorblax")
    assert "never be found" in cli("knowledge", "add", "Zorblax", "--knowledge", store.uri, "--model", tiny_model)[2]
    for fields in ({"photos": RED}, {"kind": "dog"}):
        store.add("Zorblax", **fields)
    store.add("zebra")
    assert not [warning for warning in recwarn if "never be found" in str(warning.message)]


@pytest.mark.parametrize(
    ("name", "fields", "new_name", "plural"),
    [
        ("cactos", {"plural": "cacti"}, "cactus", "cacti"),
        ("Tarn Mug", {"plural": "Tarn Mugs", "kind": "mug"}, "Fell Mug", "Fell Mugs"),
        ("Lunna", {"kind": "dog"}, "Luna", ""),
        ("yak", {}, "goose", "geese"),
    ],
)
def test_a_rename_keeps_the_plural(name, fields, new_name, plural):
    assert Edit(Entry(name), rename_to=new_name).applied_to(Entry.checked(name, **fields).over()).plural == plural


def test_one_photo_is_removed_by_its_file_or_its_id(store, cli, tmp_path):
    RED.save(tmp_path / "red.png")
    green = Image.new("RGB", (9, 9), "green")
    store.add("Luna", photos=[tmp_path / "red.png", green, (BLUE, (0, 0, 4, 4))], not_photos=BLUE)
    (entry,), where = store.entries(), ["--knowledge", store.uri]
    assert f"not_photo_ids\t{entry.not_photos[0]}" in cli("knowledge", "get", "luna", *where)[1]
    remove = ["knowledge", "remove", "luna", *where, "--photo", tmp_path / "red.png"]
    assert cli(*remove, "--photo", entry.not_photos[0][:8])[1].startswith("Removed 2 of the 4 photos of Luna")
    assert f"no such photo; the ids of its photos are: {entry.photos[1][:12]}" in cli(*remove)[2]
    store.remove_photo("Luna", (BLUE, (0, 0, 4, 4)))
    assert store.entries() == [replace(entry, photos=entry.photos[1:2], not_photos=())]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cafe noir", ["Noir Café", "Mocha"]),
        ("CAFE\u0301", ["Noir Café", "Mocha"]),
        ("007 noir", ["Noir Café"]),
        ("mócha", ["Mocha"]),
        ("noir tea", []),
        (".*", []),
    ],
)
def test_search_minds_neither_accents_nor_word_order(store, text, names):
    store.add("Mocha", definition="like a café noir")
    store.add("Noir Café", id="007", definition="black")
    assert [entry.name for entry in EntryTable(store.uri).latest().search(text, 0, 9)[1]] == names


@pytest.mark.parametrize(("id", "cell"), [("007", "'007"), ("4006381333931", "'4006381333931"), ("41", "41")])
def test_an_exported_id_is_not_changed_by_a_spreadsheet(id, cell):
    table = b"".join(exports.as_csv([Entry("ox", id=id)]))
    assert f',"{cell}",' in table.decode()
    assert files.read_entries(Upload("words.csv", table)) == [Entry("ox", id=id)]


def test_a_box_in_a_photo_that_is_decoded_smaller_is_still_in_its_own_pixels(store, tmp_path):
    photo = Image.new("RGB", (5000, 4800), "blue")
    photo.paste("red", (4000, 0, 5000, 400))
    photo.save(tmp_path / "large.jpg")
    store.add("Luna", photos=[(tmp_path / "large.jpg", (4000, 0, 5000, 400))])
    (crop,) = stored_images(store)
    assert (crop.size, crop.resize((1, 1)).getpixel((0, 0))) == ((500, 200), pytest.approx((255, 0, 0), abs=6))
