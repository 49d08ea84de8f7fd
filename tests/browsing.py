"""A real Chromium on the web page, for the tests that use it."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import skimage
from axe_playwright_python.sync_playwright import Axe
from conftest import missing
from playwright.sync_api import expect, sync_playwright

PHOTOS = Path(skimage.__file__).with_name("data")
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 340, "height": 640}
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_PATIENCE = 60_000  # milliseconds


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium")
    expect.set_options(timeout=_PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*_QUIET, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@contextmanager
def opened(browser, url, viewport=LAPTOP, **options):
    """Yields a page. It fails the test if a script breaks, opens an alert, or asks another site for anything."""
    page, faults = browser.new_page(viewport=viewport, **options), []
    page.set_default_timeout(_PATIENCE)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else faults.append(dialog))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    # Chromium reports choosers only some time after the first listener comes, so a quick key press would be missed.
    page.on("filechooser", lambda chooser: None)
    page.on("request", lambda request: url in request.url or faults.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert faults == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def give_token(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def field(page, name, form="teach"):
    return page.locator(f"#{form} [name={name}]")


def teach(page, photos=(), **texts):
    for name, text in texts.items():
        field(page, name).fill(text)
    if photos:
        field(page, "photos").locator("input").set_input_files(photos)
    button(page, "Save word").click()


def search(page, text):
    button(page, "Words").click()
    with page.expect_response(lambda reply: "v1/knowledge?" in reply.url):
        page.get_by_label("Search words").fill(text)


def edit(page, name):
    search(page, name)
    button(page, f"Edit: {name}").click()
    expect(page.get_by_role("dialog", name=name)).to_be_visible()


def tab_to(page, label):
    for _ in range(80):
        page.keyboard.press("Tab")
        if (
            page.evaluate(
                "(({ariaLabel, id, name, innerText}) => ariaLabel || id || name || innerText)(document.activeElement)"
            )
            == label
        ):
            return
    pytest.fail(f"the keyboard never reaches {label}")


def check_accessible(page):
    """Fails on any finding of axe-core, and if the page scrolls sideways."""
    found = Axe().run(page).response["violations"]
    assert [(rule["id"], rule["impact"], [node["html"] for node in rule["nodes"]]) for rule in found] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
