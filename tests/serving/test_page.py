"""`nocrek serve` with no arguments, the starter model and a real browser."""

import json
import shutil
from pathlib import Path

import pytest
import skimage
from conftest import missing
from playwright.sync_api import expect, sync_playwright
from servers import serving

pytestmark = pytest.mark.slow

PHOTOS = Path(skimage.__file__).with_name("data")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def data_home(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data_home):
    with serving(XDG_DATA_HOME=str(data_home)) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def page(browser, server):
    """Fails its test if a script breaks, opens a dialog, or asks another site for anything."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    # Chromium reports choosers only some time after the first listener comes, so a quick key press would be missed.
    page.on("filechooser", lambda chooser: None)
    page.on("request", lambda request: server.url in request.url or faults.append(request.url))
    page.goto(server.url)
    yield page
    page.close()
    assert faults == []


def tab_to(page, label):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.ariaLabel || document.activeElement.id") == label:
            return
    pytest.fail(f"the keyboard never reaches {label}")


def test_the_server_and_the_command_line_agree(server, cli, data_home):
    server.entry("PUT", "QX-9", json={"definition": "a person in an orange space suit"})
    files = [PHOTOS / name for name in ("astronaut.png", "coffee.png", "rocket.jpg")]
    output = cli("caption", *files, "--json", "--forbid", "table", "--knowledge", data_home / "nocrek/knowledge")[1]
    for file, line in zip(files, output.splitlines(), strict=True):
        served = server.caption(file.read_bytes(), forbid="table").json()
        assert served.items() >= (json.loads(line) | {"image": None}).items()
    server.entry("DELETE", "QX-9")


def test_a_word_is_taught_and_rolled_back_by_keyboard(page, server):
    version = server.get("/v1/status")["knowledge_version"]
    tab_to(page, "photos")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files([PHOTOS / "motorcycle_right.png", PHOTOS / "chelsea.png"])
    card = page.locator(".card").first
    expect(card.locator(".caption")).to_contain_text("motorcycle")
    expect(card.locator("tr").nth(1)).to_contain_text("motorcycle")
    before = card.locator(".caption").inner_text()
    tab_to(page, "name")
    page.keyboard.type("Roadrunner RX-7")
    page.set_input_files("#examples", PHOTOS / "motorcycle_left.png")
    page.keyboard.press("Enter")
    expect(card.locator(".caption")).to_contain_text("Roadrunner RX-7")
    expect(card.locator(".before")).to_have_text(f"Before: {before}")
    expect(page.locator("#nearest")).to_contain_text("motorcycle")
    tab_to(page, f"Roll back: to version {version}")
    page.keyboard.press("Enter")
    expect(card.locator(".caption")).to_have_text(f"After: {before}")


def test_on_a_phone_a_name_with_markup_is_added_edited_and_removed(page, server):
    name = "<script>alert(1)</script><img src=x onerror=alert(2)>/é\"'"
    page.set_viewport_size({"width": 340, "height": 700})
    transfer = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "<b>.jpg"));
            transfer.items.add(new File(["text"], "notes.jpg"));
            return transfer;
        }""",
        list((PHOTOS / "rocket.jpg").read_bytes()),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.locator(".card .bad")).to_contain_text("notes.jpg: not an image")
    page.get_by_role("button", name="Teach a word from this photo: <b>.jpg").click()
    page.keyboard.type(name)
    page.get_by_role("button", name="Save word").click()
    expect(page.locator(".caption")).to_contain_text(name)
    page.get_by_label("Search words").fill("<script>")
    expect(page.locator("#words strong")).to_have_text([name])
    page.get_by_role("button", name="Edit: <script>").click()
    expect(page.locator("#definition")).to_be_focused()
    page.keyboard.type("a <i>rocket</i>")
    page.get_by_role("button", name="Save word").click()
    expect(page.locator("#words")).to_contain_text("a <i>rocket</i> · 1 photo")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.get_by_role("button", name="Remove: <script>").click()
    expect(page.locator("#range")).to_have_text("No words found")
    assert server.entry("GET", name).status_code == 404


def test_the_api_docs_render(page, server):
    page.goto(f"{server.url}/docs")
    expect(page.locator(".opblock-summary-path").first).to_contain_text("captions")
