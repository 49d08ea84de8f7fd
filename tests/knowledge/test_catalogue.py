"""Importing tables with their photos, and folders of photos."""

import json
import warnings

import pytest
from PIL import Image

from nocrek import KnowledgeStore, NocrekError
from nocrek.common.storage import Location
from nocrek.knowledge.entry import MAX_PHOTOS
from nocrek.knowledge.exchange import files


@pytest.fixture
def store(tmp_path):
    return KnowledgeStore.create(tmp_path / "store", empty=True)


@pytest.fixture
def shop(tmp_path):
    """Writes a table and photos, each of another size, into one folder."""
    drawn = []

    def fill(table, *photos):
        for path in photos:
            (tmp_path / "shop" / path).parent.mkdir(parents=True, exist_ok=True)
            drawn.append(path)
            Image.new("RGB", (len(drawn), 9)).save(tmp_path / "shop" / path)
        (tmp_path / "shop").mkdir(exist_ok=True)
        (tmp_path / "shop/list.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
        return tmp_path / "shop/list.csv"

    return fill


def imported(store, *paths):
    """Import, and return the number of each entry's photos, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        store.import_file(*paths)
    return {it.name: len(it.photos) for it in store.entries()}, [str(it.message) for it in caught]


@pytest.mark.parametrize(
    ("cell", "count"),
    [
        ("p/a.png", 1),
        ("p/a.png|p/b.png", 2),
        ("p/a.png; p/b.png", 2),
        ("p/a.png, p/b.png p/Café, 2.png", 3),
        ("p/a.png\np/b.png", 2),
        ("['p/a.png', 'p/b.png']", 2),
        ("p/c;d.png", 1),
        (".\\P\\A.PNG", 1),
        ("p/Cafe\u0301, 2.png", 1),
        ("../shop/p/a.png", 1),
        ("p/", 4),
    ],
)
def test_a_cell_names_photos_relative_to_its_table(store, shop, cell, count):
    table = shop(f'name,image\nox,"{cell}"\n', "p/a.png", "p/b.png", "p/Café, 2.png", "p/c;d.png")
    assert imported(store, table) == ({"ox": count}, [])


def test_a_catalogue_gives_kinds_ids_and_photos_from_several_columns_and_rows(store, shop):
    table = "Name,Category,SKU,Photo,image_1,image_2,not_photo\nOat,milk,007,a.png,b.png,c.png,d.png\nOat,-,,e.png,,,\n"
    assert imported(store, shop(table, *(f"{letter}.png" for letter in "abcde"))) == ({"Oat": 4}, [])
    (entry,) = store.entries()
    assert (entry.kind, entry.id, entry.plural, len(entry.not_photos)) == ("milk", "007", "", 1)


def test_what_cannot_be_used_is_a_warning_that_names_it(store, shop):
    table = shop("name,image,price\nox,gone.png|a.png,3\nyak,list.csv,4\nelk,https://shop.test/elk.png,5\n", "a.png")
    counts, found = imported(store, table)
    assert counts == {"elk": 0, "ox": 1, "yak": 0}
    parts = [
        "line 2: the photo 'gone.png' is missing",
        "elk.png' is missing",
        "2 of 4 photos are missing",
        "'price'",
        "list.csv: not an image",
    ]
    assert [part in text for part, text in zip(parts, found, strict=True)] == [True] * 5


@pytest.mark.parametrize("together", [True, False])
def test_folders_match_names_and_ids_and_add_to_a_table(store, shop, together):
    photos = ["pink-LADY/1.png", "pink-LADY/more/2.png", "pink-LADY/@eaDir/1.png", "4016/1.png", "New_Pear/1.png"]
    table = shop("name,sku\nPink Lady,1\nGala,4016\n", *(f"examples/{path}" for path in [*photos, "loose.png"]))
    if not together:
        store.import_file(table)
    counts, found = imported(store, table.with_name("examples"), *[table][:together])
    assert counts == {"Gala": 1, "New Pear": 1, "Pink Lady": 2}
    assert ["match no row" in text and "loose.png" in text for text in found] == [True]


def test_a_folder_that_fits_two_names_is_left_out(store, shop):
    table = shop("name\nT-Rex\nT Rex\n", "examples/t_rex/1.png", "examples/t-rex/1.png")
    counts, found = imported(store, table, table.with_name("examples"))
    assert (counts, found) == (
        {"T Rex": 0, "T-Rex": 1},
        ["the folder 't_rex' is left out: it fits 'T Rex' and 'T-Rex'"],
    )


def test_photos_past_the_limit_are_left_out(store, shop):
    store.add("ox", photos=[Image.new("RGB", (9, 9), "red")])
    folder = shop("", *(f"pets/ox/{number}.png" for number in range(MAX_PHOTOS + 2))).with_name("pets")
    assert imported(store, folder) == ({"ox": MAX_PHOTOS}, ["'ox' can have 64 photos, so 3 more are left out"])


def test_the_command_says_what_changes_and_a_dry_run_changes_nothing(store, shop, cli, tiny_model):
    store.add("quince", definition="a fruit")
    table = shop("name,category,description,image\nQuince,fruit,bent,a.png\nGala,apple,,b.png\n", "a.png", "b.png")
    command = ["knowledge", "import", table, "--knowledge", store.uri, "--model", tiny_model]
    preview = cli(*command, "--dry-run")[1].splitlines()
    assert (store.version, json.loads(cli(*command, "--dry-run", "--json")[1])["changed"]) == (2, 1)
    assert preview[1].startswith('changed\tQuince\tname: "quince" -> "Quince"; definition: "a fruit" -> "bent"; ')
    assert preview[2:] == ["added\tGala\tphotos: 1", "1 added, 1 changed"]
    assert cli(*command)[1].splitlines()[1:] == preview[1:]
    assert cli("knowledge", "history", 3, "--knowledge", store.uri)[1].splitlines() == preview[1:]
    assert cli(*command)[1].splitlines()[1:] == ["0 added, 0 changed"]


@pytest.mark.slow
def test_a_catalogue_and_its_export_may_lie_on_s3(store, shop, bucket, cli):
    table = shop("name,image\nox,../photos/A.png\n", "a.png")
    (Location.parse(bucket) / "photos/a.png").write(table.with_name("a.png").read_bytes())
    (Location.parse(bucket) / "lists/list.csv").write(table.read_bytes())
    assert imported(store, f"{bucket}/lists/list.csv") == ({"ox": 1}, [])
    assert cli("knowledge", "export", f"{bucket}/all.jsonl", "--knowledge", store.uri)[0] == 0
    copy = KnowledgeStore.create(f"{bucket}/copy", empty=True)
    copy.import_file(f"{bucket}/all.jsonl")
    assert copy.entries() == store.entries()


def test_a_large_jsonl_is_read_in_batches_with_the_right_line_numbers(store, shop, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_BYTES", 40)
    lines = "".join(f'{{"name": "w{number}"}}\r\n' for number in range(20))
    assert len(imported(store, shop(lines))[0]) == 20
    with pytest.raises(NocrekError, match="line 21: the name is empty"):
        store.import_file(shop(lines + '{"name": ""}'))


def test_definition_wins_over_description_and_a_cell_may_hold_a_json_list(store, shop):
    table = 'name,description,definition,synonyms\nkiosk,on sale,a small hut,"[""booth"", ""news stand""]"\n'
    assert "the column 'description' is not read" in imported(store, shop(table))[1][0]
    assert [(it.definition, it.synonyms) for it in store.entries()] == [("a small hut", ("booth", "news stand"))]


def test_one_stray_byte_does_not_garble_the_other_names(store, shop):
    with pytest.raises(NocrekError, match="line 3"):
        store.import_file(shop("name,definition\nCafé,a place\n".encode() + b"ox,a farmer\x92s beast\n"))
