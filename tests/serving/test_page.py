"""The page in a real browser, on a server with the default settings and the starter model."""

import csv
import io
import json
import re
import shutil
import zipfile

import pillow_heif
import pytest
from browsing import PHONE, PHOTOS, button, check_accessible, edit, field, opened, search, tab_to, teach
from local_server import serving_locally
from PIL import Image
from playwright.sync_api import expect
from served import server  # noqa: F401
from servers import eventually

# ruff: noqa: F811

pytestmark = pytest.mark.slow

CAT, BIKE, SAME_BIKE = (PHOTOS / f"{name}.png" for name in ("chelsea", "motorcycle_right", "motorcycle_left"))
ROCKET = PHOTOS / "rocket.jpg"


@pytest.fixture(scope="module")
def data_home(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def shared_server(data_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(data_home))
        with serving_locally() as server:
            yield server


@pytest.fixture
def page(browser, server):
    with opened(browser, server.url) as page:
        yield page


def stored(server, name, *fields):
    entry = server.entry("GET", name).json()
    return [entry.get(key) for key in fields]


def test_the_server_and_the_command_line_agree(server, cli, data_home):
    server.entry("PUT", "QX-9", json={"definition": "a person in an orange space suit"})
    files = [PHOTOS / name for name in ("astronaut.png", "coffee.png", "rocket.jpg")]
    output = cli("caption", *files, "--json", "--forbid", "table", "--knowledge", data_home / "nocrek/knowledge")[1]
    for file, line in zip(files, output.splitlines(), strict=True):
        served = server.caption(file.read_bytes(), forbid="table").json()
        assert served.items() >= (json.loads(line) | {"image": None}).items()


def test_a_name_is_taught_corrected_and_rolled_back_by_keyboard(page, server):
    def press(label):
        tab_to(page, label)
        page.keyboard.press("Enter")

    version, name = server.get("/v1/status")["knowledge_version"], "Roadrunner"
    tab_to(page, "photos")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(BIKE)
    caption = page.locator(".caption")
    expect(caption).to_contain_text("motorcycle")
    before = caption.inner_text()
    tab_to(page, "name")
    page.keyboard.type(name)
    tab_to(page, "kind")
    page.keyboard.type("motorcycle")
    field(page, "photos").locator("input").set_input_files(SAME_BIKE)
    page.keyboard.press("Enter")
    expect(caption.locator("mark")).to_have_text(name)
    expect(page.locator(".names")).to_contain_text(re.compile(rf"{name} \d+% sure"))
    (found,) = server.caption(BIKE.read_bytes()).json()["detections"]
    expect(page.locator(".detection")).to_have_text(name)
    photo, drawn = (page.locator(part).bounding_box() for part in (".card img", ".detection"))
    left, top = (drawn["x"] - photo["x"]) / photo["width"], (drawn["y"] - photo["y"]) / photo["height"]
    box = left, top, left + drawn["width"] / photo["width"], top + drawn["height"] / photo["height"]
    assert box == pytest.approx(found["box"], abs=0.01)
    expect(page.locator(".before")).to_have_text(f"Before: {before}")
    check_accessible(page)

    press(f"This is not {name}: {BIKE.name}")
    expect(caption).not_to_contain_text(name)
    assert stored(server, name, "photo_count", "not_photo_count") == [1, 1]
    press(f"Undo: the correction of {name}")
    expect(caption).to_contain_text(name)

    press(f"Draw a box: {BIKE.name}")
    for key in ["ArrowLeft"] * 20 + ["Shift+ArrowDown"] * 4:
        page.keyboard.press(key)
    press(f"This is {name}: {BIKE.name}")
    expect(page.locator("#notices")).to_contain_text(f"is now an example of {name}")
    assert example_shape(server, name) == pytest.approx(0.5 * 741 / (0.6 * 500), rel=0.03)

    press("History")
    press(f"Roll back: to version {version}")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"1 word removed.*{name}"))
    check_accessible(page)
    assert server.entry("GET", name).ok
    press("Roll back")
    expect(caption).to_have_text(before)


def example_shape(server, name):
    """The width over the height of the word's newest example."""
    url = server.get(f"/v1/details/{name}")["photos"][-1]["url"]
    width, height = Image.open(io.BytesIO(server.ask("GET", url).content)).size
    return width / height


def test_a_candidate_is_confirmed_in_a_drawn_box_and_the_settings_count(page, server):
    for name in ("Ace", "Bolt"):  # Nothing tells them apart, so neither is sure.
        server.entry("PUT", name, data={"kind": "motorcycle"}, files={"photos": SAME_BIKE.read_bytes()})
    page.set_input_files("#photos", BIKE)
    page.get_by_role("slider").fill("5")
    expect(page.locator("mark")).to_have_count(1)
    with page.expect_response(re.compile("captions.force=false")) as reply:
        page.get_by_role("switch", name="Force nothing").check()
    assert reply.value.json()["forced"] == []
    page.get_by_role("switch", name="Force nothing").uncheck()
    page.get_by_role("slider").fill("90")
    expect(page.locator(".card[aria-busy=false] .names li")).to_contain_text(["not said", "not said"])

    photo = page.locator(".card img")
    photo.scroll_into_view_if_needed()
    area = photo.bounding_box()
    page.mouse.move(area["x"] + 0.9 * area["width"], area["y"] + 0.8 * area["height"])
    page.mouse.down()
    page.mouse.move(area["x"] + 0.1 * area["width"], area["y"] + 0.2 * area["height"])
    page.mouse.up()
    button(page, f"This is Bolt: {BIKE.name}").click()
    expect(page.locator("#notices")).to_contain_text("is now an example of Bolt")
    assert example_shape(server, "Bolt") == pytest.approx(0.8 * 741 / (0.6 * 500), rel=0.03)
    page.get_by_label("Another name").fill("ace")
    page.keyboard.press("Enter")
    expect(page.locator("#notices")).to_contain_text("is now an example of Ace")


def test_photos_add_up_outlive_a_reload_and_their_captions_download(page, tmp_path):
    pillow_heif.from_pillow(Image.open(CAT)).save(heic := tmp_path / "=cat.heic")
    (notes := tmp_path / "notes.jpg").write_text("text")
    page.evaluate("() => { const now = Date.now; let ticks = 0; Date.now = () => now() + ticks++; }")  # Never equal.
    page.set_input_files("#photos", [heic, notes])
    page.set_input_files("#photos", [ROCKET, CAT])
    button(page, f"Close: {CAT.name}").click()
    page.get_by_role("slider").fill("70")
    expect(page.locator("#progress")).to_have_text("3 photos")
    page.reload()
    expect(page.locator(".card h3")).to_have_text([ROCKET.name, heic.name, notes.name])
    expect(page.get_by_role("slider")).to_have_value("70")
    expect(page.get_by_alt_text(heic.name)).to_have_js_property("naturalWidth", Image.open(CAT).width)
    with page.expect_download() as download:
        button(page, "Download captions").click()
    rocket, cat, text = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert [rocket["caption"], cat["caption"]] == page.locator(".caption").all_inner_texts()
    assert (cat["image"], "cat" in cat["caption"], "not an image" in text["error"]) == ("'=cat.heic", True, True)


def test_a_name_that_exists_is_never_overwritten_unasked(page, server):
    server.entry("PUT", "quagga", json={"definition": "a zebra"})
    teach(page, [CAT], name="QUAGGA", definition="a tabby")
    expect(page.locator("#outcomes")).to_contain_text("quagga exists already")
    check_accessible(page)
    button(page, "Add 1 photo to it: QUAGGA").click()
    expect(page.locator("#outcomes")).to_contain_text("Saved quagga")
    assert stored(server, "quagga", "name", "definition", "photo_count") == ["quagga", "a zebra", 1]
    teach(page, name="quagga", definition="a striped horse")
    button(page, "Replace its definition: quagga").click()
    eventually(lambda: stored(server, "quagga", "definition", "photo_count") == ["a striped horse", 1])


def test_a_second_word_is_saved_while_the_first_is_under_way(page, server):
    held = []
    page.route("**/v1/knowledge/*", lambda route: held.append(route) if not held else route.continue_())
    teach(page, [ROCKET], name="Falcon")
    teach(page, name="Zxqvlorp")
    expect(page.locator("#outcomes")).to_contain_text(re.compile("Zxqvlorp.*never be found.*Saving Falcon"))
    field(page, "name").fill("a third")
    held[0].continue_()
    expect(page.locator("#outcomes")).to_contain_text(re.compile("Saved Falcon.*taken for: rocket"))
    expect(field(page, "name")).to_have_value("a third")
    assert stored(server, "Falcon", "photo_count") + stored(server, "Zxqvlorp", "photo_count") == [1, 0]


def test_a_draft_outlives_an_edit_and_gets_the_photos(page, server):
    source = {"definition": "a small cat", "attribution": "Wiktionary, CC BY-SA 4.0", "kind": "cat"}
    files = [("photos", CAT.read_bytes()), ("photos", BIKE.read_bytes()), ("not_photos", ROCKET.read_bytes())]
    server.entry("PUT", "Chelsey", data=source, files=files)
    server.entry("PUT", "Tabby", data={"kind": "cat", "definition": "a small cat"}, files={"photos": CAT.read_bytes()})
    page.set_input_files("#photos", PHOTOS / "coffee.png")
    field(page, "name").fill("Morning cup")
    for photos in (ROCKET, [CAT, BIKE]):
        field(page, "photos").locator("input").set_input_files(photos)
    button(page, f"Take out: {CAT.name}").click()

    edit(page, "Chelsey")
    expect(page.get_by_alt_text("counter-example 1")).to_have_js_property("naturalWidth", 160)
    expect(page.locator("#word-review .row")).to_have_text("May be confused withTabby")
    check_accessible(page)
    button(page, "Remove: example photo 2").click()
    for name, text in {"name": "Chelsea", "definition": "a tabby cat", "id": "C-1"}.items():
        field(page, name, "word-form").fill(text)
    field(page, "grammar", "word-form").select_option("proper")
    page.keyboard.press("Escape")
    button(page.get_by_role("dialog", name="Drop your changes?"), "Cancel").click()
    button(page, "Save changes").click()
    expect(page.locator("#word-title")).to_have_text("Chelsea")
    keys = ("definition", "attribution", "id", "grammar", "kind", "photo_count", "not_photo_count")
    assert stored(server, "Chelsea", *keys) == ["a tabby cat", "", "C-1", "proper", "cat", 1, 1]
    assert server.entry("GET", "Chelsey").status_code == 404
    button(page, "Close").click()

    button(page, "Teach from this photo: coffee.png").click()
    expect(page.locator("#teach-title")).to_have_text("Teach a new word: Morning cup")
    button(page, "Save word").click()
    expect(page.locator("#outcomes")).to_contain_text("Saved Morning cup")
    assert stored(server, "Morning cup", "photo_count") + stored(server, "Chelsea", "photo_count") == [3, 1]
    button(page, "History").click()
    page.get_by_text("Renamed Chelsey to Chelsea").click()
    expect(page.locator("#history .differences")).to_contain_text("a tabby cat")


def test_a_double_click_removes_one_word_and_undo_brings_it_back(page, server):
    button(page, "Words").click()
    rows, count = page.locator("#words li"), server.get("/v1/status")["entries"]
    expect(rows).to_have_count(10)
    name = rows.nth(1).locator("strong").inner_text()
    before, area = server.entry("GET", name).json(), button(page, f"Remove: {name}").bounding_box()
    button(page, f"Remove: {name}").dblclick()
    expect(page.locator("#range")).to_contain_text(f"of {count - 1} words")
    page.mouse.click(area["x"] + area["width"] / 2, area["y"] + area["height"] / 2)  # A slow third click.
    check_accessible(page)
    assert server.get("/v1/status")["entries"] == count - 1
    server.entry("PUT", "later word", json={})
    button(page, f"Undo: removing {name}").click()
    expect(page.locator("#range")).to_contain_text(f"of {count + 1} words")
    assert server.entry("GET", name).json() == before


def test_a_table_and_a_folder_are_imported_after_a_preview(page, server, tmp_path):
    (tmp_path / "pets/Chelsea").mkdir(parents=True)
    shutil.copy(CAT, tmp_path / "pets/Chelsea")
    (tmp_path / "bad.csv").write_text("name,grammar\nLuna,odd\n")
    (tmp_path / "words.csv").write_text("name,definition,shelf\nzebra,a striped horse,3\nZxqvlorp,,4\n")
    button(page, "Import").click()
    page.set_input_files("#import-table", tmp_path / "bad.csv")
    expect(page.locator("#import-view .problem")).to_contain_text("'odd'")
    button(page, "Take out: bad.csv").click()
    page.set_input_files("#import-table", tmp_path / "words.csv")
    page.set_input_files("#import-folder", tmp_path / "pets")
    expect(page.locator("#import-result h3")).to_have_text("Preview: 2 words added, 1 word changed")
    expect(page.locator("#import-result ins")).to_have_text("a striped horse")
    check_accessible(page)
    assert server.entry("GET", "Chelsea").status_code == 404
    button(page, "Import: these words").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.locator("#import-result")).to_contain_text(re.compile("Imported as version.*shelf"))
    with page.expect_download() as download:
        button(page, "Folder (ZIP)").click()
    assert sum("Chelsea/" in name for name in zipfile.ZipFile(download.value.path()).namelist()) == 1


def test_on_a_dark_phone_errors_stand_by_their_field_and_markup_stays_text(browser, server):
    name = "🚀<script>alert(1)</script><img src=x onerror=alert(2)>/é\"'"
    with opened(browser, server.url, PHONE, has_touch=True, color_scheme="dark") as page:
        transfer = page.evaluate_handle(
            """bytes => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], "<b>.jpg", {type: "image/jpeg"}));
                return transfer;
            }""",
            list(ROCKET.read_bytes()),
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
        page.get_by_label("Another name").fill(name)
        button(page, "Teach from this photo: <b>.jpg").tap()
        page.locator("#teach summary").tap()
        teach(page, plural="!!", kind="rocket")
        problem = page.locator("#teach .field:has([name=plural]) + .problem")
        expect(problem).to_contain_text("no letters")
        expect(problem).to_be_in_viewport()
        check_accessible(page)
        button(page, "Save word").click(trial=True)  # Nothing covers it.
        problem.get_by_role("button", name="Dismiss").tap()
        expect(problem).to_have_count(0)
        teach(page, plural="")
        button(page, "Photos").tap()
        expect(page.locator("mark")).to_have_text(name)
        check_accessible(page)
        search(page, "<script>")
        expect(page.locator("#words strong")).to_have_text([name])


def test_the_api_docs_render(page, server):
    page.goto(f"{server.url}/docs")
    expect(page.locator(".opblock-summary-path").first).to_contain_text("captions")
