"""Reviewing a library, over HTTP and in a real browser. The table and its index are made up."""

import hashlib
import io
from dataclasses import replace

import numpy as np
import pytest
from browsing import PHONE, button, check_accessible, chromium, give_token, opened
from local_server import serving_locally
from PIL import Image
from playwright.sync_api import expect
from served import server  # noqa: F401
from servers import eventually

from nocrek import KnowledgeStore
from nocrek.common.storage import Location
from nocrek.knowledge.verdicts import by_photo
from nocrek.library.index import SCALE, Index
from nocrek.library.record import Record
from nocrek.library.review import Review
from nocrek.library.table import work_folder, write_table
from nocrek.vision.spec import ExtractorSpec

# ruff: noqa: F811

NAME, TOKEN = "<b>Luna", "secret"


@pytest.fixture(scope="module")
def records(shapes, tmp_path_factory):
    """Two photos with the name, two in which it is a candidate, three of one nameless dog, and one of another."""
    folder, records = tmp_path_factory.mktemp("library"), []
    for number, confidence in enumerate([0.99, 0.6, 0.1, 0.54, 0, 0, 0, 0]):
        (file := folder / f"{number}.png").write_bytes((shapes / f"{number:03d}.png").read_bytes())
        thing = {"name": NAME, "id": "", "kind": "cat", "confidence": confidence, "box": [0.25, 0, 0.75, 0.5]}
        found = {"detections" if confidence > 0.55 else "candidates": [thing]} if confidence else {"keywords": ["dog"]}
        sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
        records.append(Record(str(file), path=file.name, sha256=sha256, caption="a shape", **found))
    write_table(table := Location.parse(folder / "table.parquet"), records)
    axes = (SCALE * np.eye(768)).astype(np.int16)[[0, 1, 2, 3, 4, 4, 4, 5]]
    Index.empty(ExtractorSpec(), "").write(
        work_folder(table), (), {row.sha256: axes[n] for n, row in enumerate(records)}
    )
    return records


@pytest.fixture(scope="module")
def table(records):
    return Location.parse(records[0].file).parent / "table.parquet"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("reviewed"), empty=True)
    store.add(NAME, definition="a star")
    return store


@pytest.fixture(scope="module")
def shared_server(tiny_model, store, table):
    with serving_locally(tiny_model, store.uri, TOKEN, library=table.uri) as server:
        yield server


def answers(store, records, name=NAME):
    verdicts = by_photo(text for entry in store.entries() if entry.name == name for text in entry.verdicts)
    return {row.path: verdicts[row.sha256[:32]].answer for row in records if row.sha256[:32] in verdicts}


def test_verdicts_by_http_and_through_the_command_add_up_and_hold_in_captions(server, store, records, cli, monkeypatch):
    photo = Location.parse(records[3].file).read()
    saved = server.ask("POST", "/v1/verdicts", params={"name": NAME, "answer": "yes", "box": "0,0,0.5,1"}, data=photo)
    assert saved.ok, saved.text
    monkeypatch.setenv("NOCREK_TOKEN", TOKEN)
    assert cli("correct", records[1].file, "--is-not", NAME, "--server", server.url)[0] == 0
    assert answers(store, records) == {"1.png": "no", "3.png": "yes"}
    [mention] = server.caption(photo).json()["mentions"]
    assert (mention["name"], mention["confidence"], mention["box"]) == (NAME, 1, [0, 0, 0.5, 1])
    assert [call["photo"]["path"] for call in server.get("/v1/library/close-calls")["calls"]] == ["2.png"]
    assert server.ask("POST", "/v1/verdicts", params={"name": "Nobody", "answer": "no"}, data=photo).status_code == 404


def test_only_the_tables_photos_are_served_and_only_with_the_token(server, records, table, shapes, request):
    address = f"/v1/library/photos/{records[0].sha256}"
    assert max(Image.open(io.BytesIO(server.ask("GET", address, params={"size": 16}).content)).size) == 16
    assert type(server)(None, server.url).ask("GET", address).status_code == 401
    assert server.ask("GET", "/v1/library/photos/0.png").status_code == 404
    request.addfinalizer(lambda: write_table(table, records))
    write_table(table, [replace(records[0], path=str(shapes / "009.png"))])
    assert server.get("/v1/library/photos")["total"] == 1
    assert "has changed since" in server.ask("GET", address).json()["error"]


@pytest.mark.parametrize(("has_index", "order"), [(True, "0231"), (False, "0123")])
def test_the_queue_puts_off_a_question_that_a_like_photo_has_asked(tmp_path, has_index, order):
    """Photos 0, 1 and 3 are alike, but 3 asks for another name."""
    table, records, vectors = Location.parse(tmp_path / "table.parquet"), [], {}
    for number, (name, confidence, axis) in enumerate([("A", 0.54, 0), ("A", 0.5, 0), ("A", 0.4, 1), ("B", 0.2, 0)]):
        thing = {"name": name, "confidence": confidence}
        records.append(Record("", path=str(number), sha256=64 * str(number), candidates=[thing]))
        vectors[records[-1].sha256] = (SCALE * np.eye(768)[axis]).astype(np.int16)
    write_table(table, records)
    if has_index:
        Index.empty(ExtractorSpec(), "").write(work_folder(table), (), vectors)
    calls = Review(table.uri).close_calls(9, {"A": {}, "B": {}})["calls"]
    assert "".join(call["photo"]["path"] for call in calls) == order


@pytest.mark.slow
def test_a_library_is_searched_reviewed_by_key_and_named_by_group(server, store, records, monkeypatch):
    monkeypatch.setattr(Review, "_text_vector", lambda _, text: np.eye(768)[int(text[-1])])
    with chromium() as browser, opened(browser, server.url) as page:
        give_token(page, TOKEN)
        expect(page.locator("#library-grid img")).to_have_count(8)
        page.get_by_label("Search photos").fill("axis 5")
        page.keyboard.press("Enter")
        expect(page.locator("#library-grid summary").first).to_have_text("7.png")
        button(page, f"{NAME} (2)").click()
        expect(page.locator("#library-grid img")).to_have_count(2)
        expect(page.locator("#library-grid .detection")).to_have_text([NAME, NAME])
        page.get_by_text("0.png", exact=True).click()
        button(page, f"Not {NAME}: 0.png").click()
        expect(page.get_by_text(f"You said: not {NAME}")).to_be_visible()
        check_accessible(page)

        button(page, "Close calls").click()
        for path, key in (("3.png", "n"), ("1.png", "u"), ("3.png", "y"), ("1.png", "n")):
            expect(page.locator("#queue-state")).to_contain_text(path)
            page.keyboard.press(key)
        eventually(lambda: answers(store, records) == {"0.png": "no", "1.png": "no", "3.png": "yes"})
        check_accessible(page)

        page.set_viewport_size(PHONE)
        button(page, "No name yet").click()
        expect(page.get_by_role("checkbox")).to_have_count(3)
        page.get_by_role("checkbox", name="5.png").uncheck()
        check_accessible(page)
        page.get_by_role("textbox", name="Name of group 1").fill("Rex")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Rex is in 2 photos.")).to_be_visible()
        assert answers(store, records, "Rex") == {"4.png": "yes", "6.png": "yes"}
        assert server.get("/v1/library/groups") == {"groups": []}
