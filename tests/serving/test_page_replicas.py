"""Two browser tabs on a server with a token, two replicas and its store on MinIO."""

import uuid

import pytest
from browsing import button, check_accessible, chromium, edit, field, opened, teach
from playwright.sync_api import expect
from servers import serving

from nocrek import KnowledgeStore

pytestmark = pytest.mark.slow

TOKEN = uuid.uuid4().hex


def give_token(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def test_two_tabs_lose_nothing(tiny_model, shapes, bucket):
    store = KnowledgeStore.create(f"{bucket}/words", empty=True)
    store.import_file(shapes.with_name("words.csv"))
    with (
        serving("--model", tiny_model, "--knowledge", store.uri, "--replicas", 2, NOCREK_TOKEN=TOKEN) as server,
        chromium() as browser,
        opened(browser, server.url) as one,
        opened(browser, server.url) as two,
    ):

        def blob():
            return next(((it.definition, it.kind) for it in store.entries() if it.name == "blob"), None)

        def save(page, **texts):
            for name, text in texts.items():
                field(page, name, "word-form").fill(text)
            button(page, "Save changes").click()

        teach(one, name="blob", definition="a round thing")
        expect(one.locator("#token-hint")).to_contain_text("NOCREK_TOKEN")
        button(one, "Cancel").click()
        expect(one.locator("#teach .problem")).to_contain_text("needs the server's token")
        button(one, "Save word").click()
        give_token(one, "wröng")
        expect(one.locator("#token-hint")).to_contain_text("token is wrong")
        check_accessible(one)
        give_token(one, TOKEN)
        expect(one.locator("#outcomes")).to_contain_text("Saved blob")

        for page in (one, two):
            edit(page, "blob")
        save(one, definition="a soft thing")
        expect(one.locator("#word-state")).to_contain_text("Saved")
        save(two, kind="circle")
        give_token(two, TOKEN)
        expect(two.locator("#conflict ins")).to_have_text("a soft thing")
        check_accessible(two)
        assert blob() == ("a soft thing", "")
        button(two, "Save my changes on top").click()
        expect(two.locator("#word-state")).to_contain_text("Saved")
        assert blob() == ("a soft thing", "circle")

        button(two, "Close").click()
        button(two, "Remove: blob").click()
        expect(button(two, "Undo: removing blob")).to_be_visible()
        save(one, definition="a hard thing")
        expect(one.locator("#conflict")).to_contain_text("was removed")
        assert blob() is None
        button(one, "Save as a new word").click()
        expect(one.locator("#word-state")).to_contain_text("Saved")
        assert blob() == ("a hard thing", "")

        replies = []
        two.on("response", lambda reply: "v1/captions" in reply.url and replies.append(reply))
        two.set_input_files("#photos", sorted(shapes.glob("*.png"))[:24])
        expect(two.locator("#progress")).to_have_text("24 photos")
        assert {reply.json()["knowledge_version"] for reply in replies} == {store.version}
        assert len({reply.headers["nocrek-replica"] for reply in replies}) == 2
