"""The page must lose nothing and teach nothing by mistake. One server with a token and a tiny model."""

import csv
import io
import shutil
import uuid

import pytest
from browsing import LAPTOP, PHONE, button, check_accessible, edit, field, give_token, opened, search, teach
from local_server import serving_locally
from PIL import Image
from playwright.sync_api import expect
from served import server  # noqa: F401
from servers import eventually

from nocrek import KnowledgeStore

# ruff: noqa: F811

pytestmark = pytest.mark.slow

TOKEN = uuid.uuid4().hex


@pytest.fixture(scope="module")
def shared_server(tiny_model, tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("page"), empty=True)
    with serving_locally(tiny_model, store.uri, TOKEN) as server:
        yield server


@pytest.fixture
def page(browser, server, request):
    with opened(browser, server.url, getattr(request, "param", LAPTOP)) as page:
        give_token(page, TOKEN)
        expect(page.locator("#summary")).to_contain_text("version")
        yield page


@pytest.fixture
def photos(shapes):
    return sorted(shapes.glob("*.png"))


@pytest.fixture
def put(server):
    return lambda name, **fields: server.entry("PUT", name, json=fields).json()["version"]


@pytest.fixture
def stored(server):
    """Gives some fields of every entry, by name."""

    def read(*fields):
        entries = server.get("/v1/knowledge", limit=1000)["entries"]
        return {entry["name"]: [entry[key] for key in fields] for entry in entries}

    return read


def save(page, **texts):
    for name, text in texts.items():
        field(page, name, "word-form").fill(text)
    button(page, "Save changes").click()


def resolve(page, choice):
    button(page, choice).click()
    expect(page.locator("#word-state")).to_contain_text("Saved")


def lay_out(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content.read_bytes())


def drop(page, selector, path):
    """Drops a real file or folder, as a file manager does."""
    area, session = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": area["x"] + 20, "y": area["y"] + 20, "data": data})


def confirm_import(page):
    button(page, "Import: these words").click()
    expect(page.locator("#import-result")).to_contain_text("Imported as version")


def name_photo(page, photo, name):
    page.get_by_label(f"Another name: {photo.name}").fill(name)
    page.keyboard.press("Enter")


def save_word(page, name):
    expect(field(page, "name")).to_have_value(name)
    button(page, "Save word").click()
    expect(page.locator("#notices")).to_contain_text(f"Saved {name}")


def test_the_token_is_asked_for_and_reaches_photos_and_downloads(browser, server, photos):
    server.entry("PUT", "Luna", files={"photos": photos[0].read_bytes()})
    with opened(browser, server.url) as page:
        expect(page.locator("#token-hint")).to_contain_text("NOCREK_TOKEN")
        button(page, "Cancel").click()
        expect(button(page, "Enter the token")).to_be_visible()
        teach(page, name="blob", definition="a round thing")
        button(page, "Cancel").click()
        expect(page.locator("#teach .problem")).to_contain_text("needs the server's token")
        button(page, "Save word").click()
        give_token(page, "wröng")
        expect(page.locator("#token-hint")).to_contain_text("token is wrong")
        check_accessible(page)
        give_token(page, TOKEN)
        expect(page.locator("#outcomes")).to_contain_text("Saved blob")
        button(page, "Import").click()
        with page.expect_download() as download:
            button(page, "Backup (JSONL)").click()
        assert download.value.path().read_bytes() == server.ask("GET", "/v1/export").content
        edit(page, "Luna")
        expect(page.get_by_alt_text("example photo 1")).to_have_js_property("naturalWidth", 160)


def test_edits_of_different_fields_are_both_kept_and_a_removed_word_can_come_back(page, server, put, stored):
    put("blob", definition="a round thing", synonyms=["lump"])
    edit(page, "blob")
    put("blob", definition="a soft thing", synonyms=["lump", "glob"])
    save(page, kind="circle", synonyms="lump\ndollop")
    expect(page.locator("#conflict ins").first).to_have_text("a soft thing")
    assert stored("definition", "kind") == {"blob": ["a soft thing", ""]}
    resolve(page, "Save my changes on top")
    assert stored("definition", "kind", "synonyms") == {"blob": ["a soft thing", "circle", ["lump", "glob", "dollop"]]}
    server.entry("DELETE", "blob")
    save(page, definition="a hard thing")
    expect(page.locator("#conflict")).to_contain_text("was removed")
    assert stored() == {}
    resolve(page, "Save as a new word")
    assert stored("definition") == {"blob": ["a hard thing"]}


def test_where_both_changed_one_field_the_user_chooses(page, put, stored):
    put("blob", definition="a round thing")
    edit(page, "blob")
    put("blob", definition="theirs")
    save(page, definition="mine", kind="circle")
    expect(page.locator("#conflict")).to_contain_text("You both changed the definition")
    expect(button(page, "Save my changes on top")).to_have_count(0)
    check_accessible(page)
    resolve(page, "Keep their definition, and save the rest")
    assert stored("definition", "kind") == {"blob": ["theirs", "circle"]}
    put("blob", definition="theirs again")
    save(page, definition="mine")
    resolve(page, "Replace their definition with mine")
    assert stored("definition") == {"blob": ["mine"]}


def test_an_edit_follows_someone_elses_renames(page, put, stored):
    put("blob", definition="a round thing")
    edit(page, "blob")
    put("blob", rename_to="glob")
    put("glob", rename_to="Globe")
    save(page, kind="circle")
    expect(page.locator("#conflict")).to_contain_text("was renamed")
    resolve(page, "Save my changes on top")
    assert stored("definition", "kind") == {"Globe": ["a round thing", "circle"]}


def test_an_import_stops_at_an_edit_that_came_after_its_preview(page, put, stored, tmp_path):
    put("blob", definition="old")
    lay_out(tmp_path, {"words.csv": "name,definition,id\nblob,imported,007\n"})
    button(page, "Import").click()
    page.set_input_files("#import-table", tmp_path / "words.csv")
    expect(page.locator("#import-result del").first).to_have_text("old")
    put("blob", definition="edited")
    button(page, "Import: these words").click()
    expect(page.locator("#import-result")).to_contain_text("Nothing was imported")
    expect(page.locator("#import-result del").first).to_have_text("edited")
    assert stored("definition") == {"blob": ["edited"]}
    put("other", definition="not in the table")
    confirm_import(page)
    assert stored("definition", "id") == {"blob": ["imported", "007"], "other": ["not in the table", ""]}


def test_photos_that_match_no_row_are_listed_and_make_no_word(page, stored, photos, tmp_path):
    lay_out(tmp_path / "catalogue", {"list.csv": "name,image\nMug,a.png\n", "a.png": photos[0], "b.png": photos[1]})
    button(page, "Import").click()
    page.set_input_files("#import-folder", tmp_path / "catalogue")
    expect(page.locator(".unmatched li")).to_have_text(["catalogue/b.png"])
    confirm_import(page)
    assert stored("photo_count") == {"Mug": [1]}


def test_a_dropped_folder_and_its_export_import_as_on_the_command_line(page, server, stored, photos, tmp_path):
    files = {"Billy/2024/a.png": photos[0], "Billy/b.png": photos[1], "Luna/c.png": photos[2], "meta.json": '{"a": 1}'}
    lay_out(tmp_path / "pets", files)
    direct = KnowledgeStore.create(tmp_path / "direct", empty=True)
    direct.import_file(tmp_path / "pets")
    expected = {entry.name: [len(entry.photos)] for entry in direct.entries()}
    button(page, "Import").click()
    drop(page, "#import-choosers", tmp_path / "pets")
    confirm_import(page)
    assert stored("photo_count") == expected == {"Billy": [2], "Luna": [1]}
    with page.expect_download() as download:
        button(page, "Folder (ZIP)").click()
    download.value.save_as(tmp_path / "knowledge.zip")
    server.ask("POST", "/v1/rollback", json={"version": 1})
    page.set_input_files("#import-table", tmp_path / "knowledge.zip")
    confirm_import(page)
    assert stored("photo_count") == expected


def test_a_dropped_folder_is_captioned_and_a_moved_file_is_named(page, photos, tmp_path):
    lay_out(tmp_path / "trip", {"a.png": photos[0], "day 2/b.png": photos[1], ".DS_Store": "x"})
    drop(page, "#drop", tmp_path / "trip")
    expect(page.locator(".caption")).to_have_count(2)
    field(page, "photos").locator("input").set_input_files(shutil.copy(photos[2], tmp_path / "moved.png"))
    (tmp_path / "moved.png").unlink()
    teach(page, name="Luna")
    expect(page.locator("#teach .problem")).to_contain_text("moved.png can't be read")


def test_photos_that_are_too_large_for_one_request_go_in_parts(page, stored, photos, tmp_path):
    for photo in photos[:3]:
        (tmp_path / photo.name).write_bytes(photo.read_bytes() + bytes(22 << 20))
    teach(page, sorted(tmp_path.iterdir()), name="Luna", kind="cat")
    expect(page.locator("#outcomes")).to_contain_text("Saved Luna")
    assert stored("kind", "photo_count") == {"Luna": ["cat", 3]}


def test_a_box_teaches_one_name_and_a_new_name_gets_a_draft_of_its_own(page, server, stored, photos):
    page.set_input_files("#photos", photos[0])
    button(page, f"Draw a box: {photos[0].name}").click()
    name_photo(page, photos[0], "Luna")
    save_word(page, "Luna")
    expect(page.locator(".card .box")).to_be_hidden()
    field(page, "photos").locator("input").set_input_files(photos[1])
    name_photo(page, photos[0], "Milo")
    button(page.get_by_role("dialog", name="Drop your draft?"), "Drop it").click()
    save_word(page, "Milo")
    assert stored("photo_count") == {"Luna": [1], "Milo": [1]}
    urls = [server.get(f"/v1/details/{name}")["photos"][0]["url"] for name in ("Luna", "Milo")]
    widths = [Image.open(io.BytesIO(server.ask("GET", url).content)).width for url in urls]
    assert widths == [Image.open(photos[0]).width // 2, Image.open(photos[0]).width]


def test_a_mistaken_name_goes_with_its_correction_also_after_a_reload(page, put, stored, photos):
    put("Luna"), put("Milo")
    page.set_input_files("#photos", photos[0])
    name_photo(page, photos[0], "Luna")
    expect(page.locator("#notices")).to_contain_text("is now an example of Luna")
    page.reload()
    name_photo(page, photos[0], "Milo")
    expect(page.locator("#notices")).to_contain_text("no longer an example of Luna")
    assert stored("photo_count") == {"Luna": [0], "Milo": [1]}
    button(page, "Undo: the correction of Milo").click()
    eventually(lambda: stored("photo_count") == {"Luna": [1], "Milo": [0]}, 20)


def test_a_name_that_is_a_built_in_word_too_becomes_a_word_of_its_own(page, put, stored, photos):
    put("bear")
    page.set_input_files("#photos", photos[0])
    name_photo(page, photos[0], "Bear")
    save_word(page, "Bear")
    assert stored("photo_count") == {"bear": [0], "Bear": [1]}


def test_one_older_change_is_undone_alone_and_a_rollback_says_what_it_drops(page, put, stored):
    first, second = put("blob", definition="old"), put("blob", definition="mistaken")
    put("blob", kind="circle"), put("later")
    page.reload()
    button(page, "History").click()
    button(page, f"Roll back: to version {first}").click()
    expect(page.get_by_role("dialog")).to_contain_text("drops all 3 later changes")
    button(page, "Cancel").click()
    button(page, f"Undo: version {second}").click()
    button(page, "Undo").click()
    expect(page.locator("#history")).to_contain_text(f"Undid version {second}")
    assert stored("definition", "kind") == {"blob": ["old", "circle"], "later": ["", ""]}
    check_accessible(page)


def test_long_differences_are_shown_whole(page, put, tmp_path):
    put("blob", definition="very " * 300 + "old")
    lay_out(tmp_path, {"words.csv": "name,definition\nblob,new\n" + "".join(f"word {n},\n" for n in range(120))})
    button(page, "Import").click()
    page.set_input_files("#import-table", tmp_path / "words.csv")
    assert page.locator("#import-result p:has(del)").evaluate("text => text.scrollHeight <= text.clientHeight")
    button(page, "Show 21 more words").click()
    expect(page.locator("#import-result .differences > li")).to_have_count(121)


def test_a_spreadsheet_keeps_the_zeros_of_an_id(page, photos):
    def with_a_mention(route):
        mention = {"name": "Bond", "id": "007", "start": 0, "end": 1, "confidence": 0.9, "box": None}
        route.fulfill(
            json=route.fetch(post_data=photos[0].read_bytes(), headers=as_photo).json() | {"mentions": [mention]}
        )

    as_photo = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "image/png"}
    page.route("**/v1/captions*", with_a_mention)
    page.set_input_files("#photos", photos[0])
    with page.expect_download() as download:
        button(page, "Download captions").click()
    (row,) = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert row["ids"] == "'007"


def test_the_check_shows_the_servers_report_and_unrelated_words_are_no_look_alikes(page, server, put, photos):
    put("teapot", definition="a pot for tea")
    for name, examples in {"Luna": photos[:3], "Milo": photos[3:5]}.items():
        server.entry("PUT", name, data={"kind": "cat"}, files=[("photos", photo.read_bytes()) for photo in examples])
    button(page, "Check").click()
    button(page, "Check my words").click()
    expect(page.locator("#check-result")).to_contain_text("of 5 photos")
    expect(page.locator("#check-result td:nth-child(2)")).to_have_text(["3", "2"])
    expect(page.locator("#check-result li")).to_have_count(len(server.get("/v1/check")["confusions"]))
    check_accessible(page)
    button(page.locator("#check-result table"), "Luna: open this word").click()
    expect(page.locator("#word-title")).to_have_text("Luna")
    expect(page.locator("#word-review")).not_to_contain_text("teapot")


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_a_phone_comes_back_to_the_photo_and_shows_that_it_saves(page, photos):
    held = []
    page.route("**/v1/knowledge/*", lambda route: held.append(route))
    page.set_input_files("#photos", photos[:6])
    expect(page.locator("#progress")).to_have_text("6 photos")
    name_photo(page, photos[4], "Luna")
    button(page, "Save word").click()
    expect(page.get_by_label(f"Another name: {photos[4].name}")).to_be_in_viewport()
    expect(page.locator("#notices")).to_contain_text("Saving Luna")
    eventually(lambda: held or page.wait_for_timeout(10), 20, pause=0)[0].continue_()
    expect(page.locator("#notices").get_by_text("Saved Luna")).to_be_in_viewport()
    check_accessible(page)


def test_the_keyboard_reaches_the_form_without_passing_the_photos(page, photos):
    page.set_input_files("#photos", photos[:6])
    expect(page.locator("#progress")).to_have_text("6 photos")
    page.get_by_role("link", name="API").focus()
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("Luna\n")
    expect(page.locator("#notices")).to_contain_text("Saved Luna")


def test_search_minds_neither_accents_nor_word_order(page, put):
    put("Crème Brûlée"), put("cream")
    search(page, "brulee creme")
    expect(page.locator("#words strong")).to_have_text(["Crème Brûlée"])
