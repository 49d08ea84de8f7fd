"""Shops' exports, their photos by address, and the ways in which people sort photos into folders."""

import csv
import io
import json
import shutil
import threading
import warnings
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from nocrek import KnowledgeStore, NocrekError
from nocrek.common.records import Upload
from nocrek.common.storage import Location
from nocrek.errors import TooLarge, Unavailable
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.exchange import downloads
from nocrek.knowledge.exchange.catalogue import Catalogue
from nocrek.knowledge.exchange.files import read_entries
from nocrek.language.categories import kind_from


@pytest.fixture
def store(tmp_path):
    return KnowledgeStore.create(tmp_path / "store", empty=True)


@pytest.fixture
def draw(tmp_path):
    """Saves photos under tmp_path. Each is one pixel wider than the one before, which tells them apart."""
    drawn = []

    def save(*paths):
        for path in paths:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            drawn.append(path)
            Image.new("RGB", (len(drawn), 9)).save(tmp_path / path)

    return save


@pytest.fixture
def imported(store):
    """Imports into the store. Returns the number of each entry's photos, and the warnings."""

    def run(*paths, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            store.import_file(*paths, **options)
        texts = [str(warning.message) for warning in caught if warning.category is UserWarning]
        return {entry.name: len(entry.photos) for entry in store.entries()}, texts

    return run


def table(path, *rows, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows(row.split("¦") for row in rows)
    return path


def described(store):
    """Each entry's id, kind and definition, and the numbers of its photos in the order of drawing."""
    return {
        entry.name: (entry.id, entry.kind, entry.definition, [Image.open(io.BytesIO(p)).width for p in photos.values()])
        for entry, photos in EntryTable(store.uri).latest().with_photos()
    }


def test_a_woocommerce_export(store, draw, imported, tmp_path):
    draw(*(f"uploads/{name}.jpg" for name in ("2024/05/green", "2024/05/top", "2024/05/grey", "2025/01/green", "logo")))
    site = "https://shop.test/wp-content/uploads"
    export = table(
        tmp_path / "export.csv",
        "ID¦Type¦SKU¦Name¦Short description¦Description¦Regular price¦Categories¦Images¦Parent¦Attribute 1 value(s)",
        f"12¦variation¦K-Y-S¦Kettle Oda - Grey, 1 l¦¦¦9¦¦{site}/2024/05/grey.jpg¦id:11¦Grey",
        r"11¦variable¦¦Kettle Oda¦Boils.¦[vc_row]<h2>Steel</h2>\n<p>Lid &amp; spout<script>x()</script></p>[/vc_row]¦"
        rf"¦Sale, Home > Pots\, Kettles¦{site}/2024/05/green.jpg, {site}/2024/05/top.jpg¦¦Green, Grey, Pink",
        f"13¦variation¦K-Y-L¦Kettle Oda - Grey, 2 l¦¦¦9¦¦{site}/2024/05/grey.jpg¦id:11¦Grey",
        "14¦variation¦K-P¦Kettle Oda - Pink¦¦¦9¦¦¦id:11¦Pink",
        f"15¦simple¦'-07¦Salt &amp; Sea¦<p>A <b>cork</b>ed jar</p>¦¦3¦Uncategorized¦{site}/2025/01/green.jpg¦¦",
        "16¦simple¦¦¦¦¦¦¦¦¦",
    )
    _, found = imported(export, tmp_path / "uploads")
    assert described(store) == {
        "Kettle Oda": ("", "kettle", "Steel Lid & spout", [1, 2]),
        "Kettle Oda - Grey": ("K-Y-S", "kettle", "Steel Lid & spout", [3]),
        "Salt & Sea": ("-07", "", "A corked jar", [4]),
    }
    assert ("line 7: this product has no name" in found[0], "logo.jpg" in found[1], len(found)) == (True, True, 2)


@pytest.mark.parametrize(
    "header",
    [
        "Handle¦Title¦Body (HTML)¦Product Category¦Type¦Option1 Value¦Option2 Value¦Variant SKU¦Image Src"
        "¦Variant Image",
        "URL handle¦Title¦Description¦Product category¦Type¦Option1 value¦Option2 value¦SKU¦Product image URL"
        "¦Variant image URL",
    ],
)
def test_a_shopify_export(store, draw, imported, tmp_path, header):
    draw("files/navy.jpg", "files/back view.jpg", "files/rust.jpg", "files/cap.png")
    navy, back, rust, cap = (
        f"https://cdn.test/s/files/1/{name}?v=17" for name in ("navy.jpg", "back%20view.jpg", "rust.jpg", "cap.png")
    )
    export = table(
        tmp_path / "export.csv",
        header,
        f'fen¦Fen¦<p>Warm</p>\n<p style="c:rgb(0,0,0)">Hooded</p>¦Apparel > Tops¦Hoodies¦Navy¦S¦\'0071¦{navy}¦{navy}',
        f"fen¦¦¦¦¦Navy¦M¦F-2¦{back}¦{navy}",
        f"fen¦¦¦¦¦Rust¦S¦F-3¦{rust}¦{rust}",
        f"Fen¦¦¦¦¦Rust¦M¦F-4¦¦{rust}",
        f"cap¦{'Long ' * 30}¦<p>{'word ' * 40_000}</p>¦Apparel > Hats¦¦Default Title¦¦C¦{cap}¦",
    )
    assert imported(export, tmp_path / "files")[1] == []
    assert described(store) == {
        "Fen": ("0071", "hoodie", "Warm Hooded", [1, 2]),
        "Fen - Rust": ("F-3", "hoodie", "Warm Hooded", [3]),
        " ".join(["Long"] * 20): ("C", "hat", " ".join(["word"] * 400), [4]),
    }


@pytest.mark.parametrize("form", ["tsv", "rss", "atom"])
def test_a_google_merchant_feed(store, draw, imported, tmp_path, form):
    draw("a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg")
    keys = "id¦title¦description¦image_link¦additional_image_link¦google_product_category¦item_group_id¦color"
    rows = [
        "1¦Moor Boot 41¦Tall &amp; brown¦a.jpg¦b.jpg,c.jpg¦Apparel > Shoes¦M¦Brown",
        "2¦Moor Boot 42¦Tall &amp; brown¦a.jpg¦¦Apparel > Shoes¦M¦Brown",
        "3¦Moor Boot 41¦Tall and black¦d.jpg¦c.jpg¦Apparel > Shoes¦M¦Black",
        "4¦Wick¦A candle¦e.jpg¦¦588¦¦",
    ]
    feed = table(tmp_path / "feed.txt", keys, *rows, delimiter="\t")
    if form != "tsv":
        root, tag = {"rss": ("rss", "item"), "atom": ("feed", "entry")}[form]
        items = (
            "".join(
                f"<g:{key}><![CDATA[{part}]]></g:{key}>"
                for key, cell in zip(keys.split("¦"), row.split("¦"), strict=True)
                for part in cell.split(",")
            )
            for row in rows
        )
        body = "".join(f"<{tag}><id>urn:1</id>{item}</{tag}>\n" for item in items)
        feed.write_text(f'<?xml version="1.0"?><{root} xmlns:g="http://base.google.com/ns/1.0">{body}</{root}>')
    assert imported(feed)[1] == []
    assert described(store) == {
        "Moor Boot": ("1", "shoe", "Tall & brown", [1, 2, 3]),
        "Moor Boot 41 - Black": ("3", "shoe", "Tall and black", [4]),
        "Wick": ("4", "", "A candle", [5]),
    }


def test_two_products_of_one_name_get_no_id(store, imported, tmp_path):
    export = table(tmp_path / "a.csv", "Handle¦Title¦Variant SKU", "pin¦Pin¦1", "pin-1¦<b>Pin</b>¦2", "¦Total¦")
    twice, total = imported(export)[1]
    assert ("line 3: another product is named 'Pin'" in twice, "'Total' has only a name" in total) == (True, True)
    assert [entry.id for entry in store.entries()] == [""]


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from(["", "a", "A b", "-", "id:a", "a.jpg", "<p>", ">"]), min_size=6, max_size=6)))
def test_any_rows_of_a_shop_give_entries_or_a_clear_error(rows):
    for header in ("Handle,Title,Description,Type,Image Src,Variant Image", "ID,Name,SKU,Categories,Parent,Images"):
        try:
            entries = read_entries(Upload("a.csv", "\n".join([header, *map(",".join, rows)]).encode()))
        except NocrekError as error:
            entries, cause = [], str(error)
            assert cause.startswith("a.csv")
        assert len({entry.name.lower() for entry in entries}) == len(entries) <= 2 * len(rows)


@pytest.mark.parametrize(
    ("category", "name", "kind"),
    [
        ("Home & Garden > Tableware > Drinkware > Mugs", "Oda", "mug"),
        ("Food, Beverages & Tobacco > Food Items > Dairy Products > Milk", "Oda", "milk"),
        ("Apparel > Shirts & Tops", "Oda Top", "top"),
        ("Clothing > Men's T-Shirts", "Oda", "t-shirt"),
        ("Shoes > Women", "Oda", "shoe"),
        ("New Arrivals, Lighting > Table Lamps", "Oda", "table lamp"),
        ("Brands > Fennick", "Fennick Oda", ""),
        ("Jeans", "Oda", "jeans"),
        ("Wine Glasses", "Oda", "wine glass"),
        ("Canvas", "Oda", "canvas"),
        ("Batteries", "Oda", "battery"),
        ("Knives", "Oda", "knife"),
        ("apple", "Gala", "apple"),
        ("4636", "Oda", ""),
        ("Sale", "Oda", ""),
    ],
)
def test_a_category_gives_a_kind_that_a_caption_can_say(category, name, kind):
    assert kind_from([category], name) == kind


def test_a_plain_table_keeps_its_own_words_and_tidies_a_shops():
    typed = b"name,definition,kind\nox,a <b>big</b> one,Cattle\nyak,,Animals > Yaks\nelk,,17"
    found = [(entry.definition, entry.kind) for entry in read_entries(Upload("a", typed))]
    assert found == [("a <b>big</b> one", "Cattle"), ("", "yak"), ("", "")]
    (mug,) = read_entries(Upload("a", b"name,description,category\nOda,a <b>big</b> one,Mugs"))
    assert (mug.definition, mug.kind) == ("a big one", "mug")


def test_one_file_never_stands_for_two_addresses(draw, imported, tmp_path):
    draw("saved/front.jpg")
    rows = (f"{name}¦https://shop.test/{name}/front.jpg" for name in ("ox", "yak"))
    counts, found = imported(table(tmp_path / "a.csv", "name¦image", *rows), tmp_path / "saved")
    assert (counts, "2 of 2 photos are missing" in found[2]) == ({"ox": 0, "yak": 0}, True)


@pytest.fixture
def site(tmp_path):
    """Serves tmp_path/site on loopback. Yields its address and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if "busy" in self.path and asked.count(self.path) == 1:
                return self.send_error(503)
            return None if "drop" in self.path else super().do_GET()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_photos_are_downloaded_only_on_request_and_only_once(store, draw, imported, site, tmp_path, cli):
    address, asked = site
    draw("site/a/front.jpg", "site/b/front.jpg", "site/busy.jpg", "saved/side.jpg")
    (tmp_path / "site/page.jpg").write_text("<html>Sold out</html>")
    rows = [f"ox¦{address}/a/front.jpg?v=1, {address}/side.jpg", f"yak¦{address}/b/front.jpg, {address}/busy.jpg"]
    export = table(tmp_path / "a.csv", "name¦image", *rows, f"elk¦{address}/gone.jpg|{address}/page.jpg")
    assert ("6 of 6 photos are missing" in imported(export)[1][-1], asked) == (True, [])
    _, found = imported(export, tmp_path / "saved", download=tmp_path / "a.csv-photos")
    assert {name: sorted(values[3]) for name, values in described(store).items()} == {
        "elk": [],
        "ox": [1, 4],
        "yak": [2, 3],
    }
    assert ("answers 404" in found[0], "not an image" in found[1], "2 of 6" in found[-1]) == (True, True, True)
    asked.clear()
    again = cli("knowledge", "import", export, tmp_path / "saved", "--download", "--dry-run", "--knowledge", store.uri)
    assert (again[1].splitlines()[-1], sorted(asked)) == ("0 added, 0 changed", ["/gone.jpg", "/page.jpg"])


def test_a_site_that_fails_stops_the_import(store, site, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "_RETRY", 0)
    export = table(tmp_path / "a.csv", "name¦image", *(f"w{n}¦{site[0]}/drop/{n}.jpg" for n in range(30)))
    with pytest.raises(Unavailable, match="as 20 in a row did; run the same command again"):
        store.import_file(export, download=tmp_path / "photos")
    assert store.version == 1


@pytest.mark.parametrize("way", ["path", "sent", "zip"])
@pytest.mark.parametrize(
    ("paths", "counts"),
    [
        ("set/train/Elm_Hall/1 set/valid/Elm_Hall/1 set/test/Wren/1", {"Elm Hall": 2, "Wren": 1}),
        ("set/v2/images/Training/Wren/1 set/v2/images/Test/Wren/1", {"Wren": 2}),
        ("set/train/Wren/images/1 set/val/images/1", {"Wren": 1}),
        ("set/train/1 set/train/steam/1 set/bus/1", {"train": 2, "bus": 1}),
        ("pets/Billy/2024/1 pets/Billy/beach/1 pets/Wren/train/1 pets/Wren/test/1", {"Billy": 2, "Wren": 2}),
        ("Billy/2024/1 Billy/2025-06/1 Billy/1", {"Billy": 3}),
        ("Billy/1", {"Billy": 1}),
    ],
)
def test_the_folder_that_gives_the_name_is_found(draw, tmp_path, way, paths, counts):
    draw(*(f"sent/{path}.png" for path in paths.split()))
    (top,) = (tmp_path / "sent").iterdir()
    (top / "album.json").write_text('{"name": "Holiday"}')
    if way == "zip":
        top = shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "sent")
    place = Location.parse(top)
    catalogue = Catalogue().read_sent(place.parent) if way == "sent" else Catalogue().read([place])
    assert {edit.entry.name: len(edit.entry.photos) for edit in catalogue.edits()} == counts
    assert "not read as tables: album.json" in catalogue.warnings[0]


@pytest.mark.parametrize("list_path", ["list.csv", "autumn/list.csv"])
def test_photos_that_match_no_row_are_listed_and_make_no_entry(draw, tmp_path, list_path):
    draw("sent/autumn/oda.jpg", "sent/autumn/spare.jpg", "sent/catalogue/x.jpg", "sent/pets/Chelsea/a.png")
    table(tmp_path / "sent" / list_path, "name¦image", "Oda¦oda.jpg")
    catalogue = Catalogue().read_sent(Location.parse(tmp_path / "sent"))
    assert {edit.entry.name: len(edit.entry.photos) for edit in catalogue.edits()} == {"Oda": 1, "Chelsea": 1}
    assert catalogue.unmatched == ["autumn/spare.jpg", "catalogue/x.jpg"]


def test_a_zip_export_imports_as_it_is(store, draw, cli, tmp_path):
    draw("a.png", "b.png")
    store.add("Luna", id="007", photos=tmp_path / "a.png", not_photos=tmp_path / "b.png")
    cli("knowledge", "export", tmp_path / "sent/all.zip", "--knowledge", store.uri)
    (tmp_path / "sent/all.zip").rename(tmp_path / "sent/the body")
    catalogue = Catalogue().read_sent(Location.parse(tmp_path / "sent"))
    assert ([edit.entry for edit in catalogue.edits()], catalogue.warnings) == (store.entries(), [])


def test_an_archive_opens_no_file_outside_it_and_is_bounded(draw, imported, tmp_path):
    draw("private.png")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("words.csv", f"name,image\nox,{tmp_path}/private.png\n")
    assert imported(tmp_path / "a.zip") == (
        {"ox": 0},
        [f"{tmp_path}/a.zip/words.csv, line 2: the photo '{tmp_path}/private.png' is missing"],
    )
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("words.csv", bytes(140 << 20))
    with pytest.raises(TooLarge, match="unpack it first"):
        imported(tmp_path / "a.zip")


@pytest.mark.parametrize("as_json", [True, False])
def test_a_very_wide_table_is_refused(as_json):
    keys = ["name", *(f"k{number}x" for number in range(30_000))]
    text = json.dumps(dict.fromkeys(keys, 1)) if as_json else ",".join(keys) + "\nox"
    with pytest.raises(TooLarge, match="limit of 2000 columns"):
        read_entries(Upload("a", text.encode()))
