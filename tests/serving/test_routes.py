"""The routes, on a server in this process with a tiny model."""

import csv
import dataclasses
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from local_server import serving_locally
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from served import photo, store  # noqa: F401
from servers import eventually

from nocrek.captioning.caption import Detection, Mention
from nocrek.serving.settings import MAX_BODY

# ruff: noqa: F811

QUEUE = 12
FORM = "multipart/form-data; boundary=a"
NAMES = ["a/b", "../x/", "Café", 'say "it\'s"', "<script>alert(1)</script>", "100%2F?#", "history", "=1+1", "'@x"]


@pytest.fixture(scope="module")
def server(tiny_model, store):
    with serving_locally(tiny_model, store.uri, max_queue=QUEUE) as server:
        yield server


def test_a_body_and_a_form_give_one_caption_with_its_wishes(server, photo):
    options = {"require": ["Zork 9", "red"], "forbid": "circle", "vocabulary": ["star", "circles"], "min_confidence": 0}
    raw = server.caption(photo, **options).json()
    form = server.ask("POST", "/v1/captions", data=options, files={"image": ("a.png", photo)}).json()
    assert form == raw | {"image": "a.png"}
    assert raw["met"] == raw["forced"]
    assert raw["forced"][:2] == ["Zork 9", "red"]
    assert "Zork 9" in raw["caption"]
    assert [item["name"] for item in raw["retrieved"]] == ["star"]
    assert raw["model"] == server.get("/v1/status")["model"]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text(server, photo, name):
    saved = server.entry("PUT", name, json={"definition": "a thing", "synonyms": ["one, two"]}).json()
    assert saved["name"] == name
    assert server.entry("GET", name).json()["synonyms"] == ["one, two"]
    assert server.get("/v1/knowledge", search=name)["entries"][0]["name"] == name
    assert name in server.caption(photo, require=name).json()["caption"]
    cells = [cell for row in csv.reader(io.StringIO(server.ask("GET", "/v1/export?format=csv").text)) for cell in row]
    assert any(cell.endswith(name) for cell in cells)
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    assert server.entry("DELETE", name).ok
    assert server.entry("GET", name).status_code == server.entry("DELETE", name).status_code == 404


def test_a_write_names_the_nearest_entry(server):
    fields = {"definition": "a tall striped lighthouse on a rock", "kind": "tower"}
    server.entry("PUT", "beacon one", json=fields)
    nearest = server.entry("PUT", "beacon two", json=fields).json()["nearest"][0]
    assert (nearest["name"], nearest["kind"]) == ("beacon one", "tower")


def test_an_edit_keeps_what_is_left_out_and_clears_what_is_empty(server, photo):
    fields = {"definition": "a dog", "plural": "Rexen", "synonyms": ["Rexy", "Rexo"]}
    assert server.entry("PUT", "Rex", data=fields, files=[("photos", ("a.png", photo))]).ok
    assert server.entry("PUT", "Rex", json={"synonyms": []}).ok
    entry = server.entry("GET", "rex").json()
    assert {key: value for key, value in entry.items() if value} == {
        "name": "Rex",
        "definition": "a dog",
        "plural": "Rexen",
        "photo_count": 1,
    }
    assert server.entry("PUT", "Rex", json=entry | {"definition": "", "replace_photos": True}).ok
    assert server.entry("GET", "Rex").json() == entry | {"definition": "", "photo_count": 0}


def test_an_edit_of_an_entry_that_has_changed_meanwhile_is_refused(server):
    only_new = {"If-None-Match": "*"}
    saved = server.entry("PUT", "brocket", json={"definition": "a deer"}, headers=only_new)
    assert server.entry("PUT", "Brocket", headers=only_new).status_code == 412
    seen = {"If-Match": server.entry("GET", "brocket").headers["ETag"]}
    assert seen["If-Match"] == saved.headers["ETag"] == f'"{saved.json()["etag"]}"'
    retried = seen | {"Idempotency-Key": "2"}
    first, again = (server.entry("PUT", "brocket", json={"kind": "deer"}, headers=retried).json() for _ in range(2))
    assert first["version"] == again["version"]
    for method in ("PUT", "DELETE"):
        reply = server.entry(method, "brocket", headers=seen)
        assert (reply.status_code, "was changed" in reply.json()["error"]) == (412, True)
    assert server.entry("DELETE", "brocket", headers={"If-Match": first["etag"]}).ok
    assert "was removed" in server.entry("PUT", "brocket", headers={"If-Match": first["etag"]}).json()["error"]
    assert server.entry("GET", "brocket").status_code == 404


def test_single_photos_are_shown_and_removed_and_a_word_is_renamed(server, shapes, photo):
    other = (shapes / "001.png").read_bytes()
    files = [("photos", ("a.png", photo)), ("photos", ("b.png", other)), ("not_photos", ("c.png", other))]
    fields = {"photo_boxes": ["", "0,0,20,10"], "kind": "dog", "grammar": "proper", "id": "007"}
    assert server.entry("PUT", "Lu/na", data=fields, files=files).ok
    details = server.get("/v1/details/Lu%2Fna")
    (whole, crop), (stranger,) = details["photos"], details["not_photos"]
    shown = [server.ask("GET", url).content for url in (crop["url"], crop["url"] + "&size=10")]
    assert [Image.open(io.BytesIO(data)).size for data in shown] == [(20, 10), (10, 5)]
    assert server.ask("POST", "/v1/preview", data=photo).content == server.ask("GET", whole["url"]).content
    assert server.entry("PUT", "Lu/na", json={"rename_to": "STAR"}).status_code == 409
    change = {"rename_to": "Nala", "remove_photos": [crop["id"], stranger["id"]]}
    version = server.entry("PUT", "Lu/na", json=change).json()["version"]
    renamed = server.get("/v1/details/nala")
    assert renamed["entry"] == details["entry"] | {"name": "Nala", "photo_count": 1, "not_photo_count": 0}
    assert (renamed["photos"][0]["id"], server.ask("GET", whole["url"]).status_code) == (whole["id"], 404)
    assert [server.caption(photo, vocabulary=name).status_code for name in ("Nala", "Lu/na")] == [200, 422]
    (row,) = server.get("/v1/history", limit=1)["changes"]
    assert (row["action"], row["names"], row["fields"]) == (
        "rename",
        ["Lu/na", "Nala"],
        ["name", "photos", "not_photos"],
    )
    assert [entry["name"] for entry in server.get(f"/v1/history/{version}")["differences"]] == ["Lu/na", "Nala"]


def test_a_rollback_tells_what_it_would_undo_and_can_bring_back_one_word(server, store):
    start = server.entry("PUT", "emu", json={"definition": "a bird"}).json()["version"]
    server.entry("DELETE", "emu")
    server.entry("PUT", "kiwi")
    preview = server.ask("POST", "/v1/rollback", json={"version": start, "dry_run": True}).json()
    assert [(entry["change"], entry["name"]) for entry in preview["differences"]] == [
        ("removed", "kiwi"),
        ("added", "emu"),
    ]
    assert preview["version"] == store.version == start + 2
    assert server.ask("POST", "/v1/rollback", json={"version": start, "names": ["emu"]}).json()["removed"] == 0
    assert [server.entry("GET", name).ok for name in ("emu", "kiwi")] == [True, True]
    assert server.ask("POST", "/v1/rollback", json={"version": start, "latest": start + 2}).status_code == 412


def test_a_form_imports_a_table_with_its_photos_and_opens_no_other_file(server, store, shapes, photo):
    table = f"name,image,price\nBig Red,pictures/a.png,3\nOutside,{shapes / '000.png'}|../../../000.png,4\n"
    sent = {"shop/list.csv": table, "shop/pictures/a.png": photo, "shop/big-red/1.png": b"x", "../Blue/1.png": photo}
    files, version = [("file", item) for item in sent.items()], store.version
    preview = server.ask("POST", "/v1/import?dry_run=true", files=files).json()
    counts = {entry["name"]: entry["after"]["photo_count"] for entry in preview["differences"]}
    assert (counts, store.version) == ({"Big Red": 1, "Outside": 0, "Blue": 1}, version)
    starts = ["shop/list.csv, line 3: the photo"] * 2 + ["shop/list.csv: the column 'price'", "shop/big-red/1.png: not"]
    assert [text[: len(start)] for text, start in zip(preview["warnings"], starts, strict=True)] == starts
    done = server.ask("POST", "/v1/import", files=files).json()
    assert (done["version"], done["added"], done["warnings"]) == (version + 1, 3, preview["warnings"])


def test_a_key_marks_a_retry_only_of_the_same_request(server):
    def put(definition):
        return server.entry("PUT", "elk", json={"definition": definition}, headers={"Idempotency-Key": "1"}).json()

    first = put("a deer")["version"]
    assert [put(text)["version"] for text in ("a deer", "a moose", "a deer")] == [first, first + 1, first]


def test_an_entry_that_the_model_cannot_read_is_counted(server):
    assert server.entry("PUT", "熊猫").json()["usable"] is False
    assert server.get("/v1/status")["unusable_names"] == ["熊猫"]
    assert server.entry("PUT", "熊猫", json={"definition": "a bear"}).json()["usable"] is True
    assert server.get("/v1/status")["unusable"] == 0


@pytest.mark.parametrize("through", ["--server", "--knowledge"])
def test_the_command_line_does_it_all(server, store, cli, shapes, tiny_model, tmp_path, through):
    where = [through, server.url if through == "--server" else store.uri]
    keyed = where if through == "--server" else [*where, "--model", tiny_model]

    def run(*arguments):
        status, output, messages = cli("knowledge", *arguments)
        assert status == 0, messages
        return output

    start = store.version
    added = json.loads(run("add", "ox/cart", "--photo", shapes / "000.png", "--synonym", "wain", "--json", *keyed))
    assert added["version"] == start + 1
    assert added["nearest"][0]["similarity"] >= added["nearest"][-1]["similarity"]
    entry = json.loads(run("get", "OX/cart", "--json", *where))
    assert (entry["synonyms"], entry["photo_count"]) == (["wain"], 1)
    assert run("list", "--search", "wain", *where).startswith("ox/cart\t")
    assert run("list", "--offset", 1, "--limit", 2, *where).splitlines() == run("list", *where).splitlines()[1:3]
    run("export", tmp_path / "all.jsonl", *where)
    before = store.entries()
    assert "already exists" in cli("knowledge", "export", tmp_path / "all.jsonl", *where)[2]
    run("remove", "ox/cart", "star", *where)
    run("import", tmp_path / "all.jsonl", *keyed)
    assert store.entries() == before
    run("rollback", start, *where)
    assert "no entry named" in cli("knowledge", "get", "ox/cart", *where)[2]
    history = [json.loads(line) for line in run("history", "--limit", 4, "--json", *where).splitlines()]
    assert [change["action"] for change in history] == ["rollback", "import", "remove", "add"]
    assert (history[0]["restored"], history[2]["names"]) == (start, ["ox/cart", "star"])


def test_a_write_straight_to_the_store_shows_within_seconds(server, store, photo):
    version = store.add("direct", definition="a thing")
    assert eventually(lambda: server.caption(photo).json()["knowledge_version"] == version, seconds=5)
    assert server.caption(photo, vocabulary="direct", min_confidence=0).json()["retrieved"][0]["name"] == "direct"


def huge_png():
    data = io.BytesIO()
    Image.new("1", (11_000, 11_000)).save(data, "PNG")
    return data.getvalue()


@pytest.mark.parametrize(
    ("method", "path", "options", "status", "cause"),
    [
        ("POST", "/v1/captions", {"data": b"/etc/hostname"}, 422, "not an image"),
        ("POST", "/v1/captions", {}, 422, "empty"),
        ("POST", "/v1/captions", {"files": {"image": (None, "photo.png")}}, 422, "one photo as a file"),
        ("POST", "/v1/captions?url=photo.png", {}, 422, "url"),
        ("POST", "/v1/captions?require=a&require=b&require=c&require=d", {}, 422, "at most 3"),
        ("POST", "/v1/captions", {"data": huge_png}, 413, "megapixels"),
        ("POST", "/v1/captions", {"data": lambda: bytes(MAX_BODY + 1)}, 413, "64 MB"),
        ("POST", "/v1/import", {"data": lambda: (bytes(1 << 20) for _ in range(70))}, 413, "64 MB"),
        ("POST", "/v1/captions", {"data": lambda: (bytes(1 << 20) for _ in range(70))}, 413, "in parts"),
        ("PUT", "/v1/knowledge/yak", {"json": lambda: dict.fromkeys(range(20_000), 0)}, 413, "10,000 values"),
        ("POST", "/v1/rollback", {"json": lambda: {"names": [0] * 20_000}}, 413, "10,000 values"),
        ("POST", "/v1/prune", {"json": lambda: {"keep": "x" * (1 << 20)}}, 413, "1 MB"),
        ("POST", "/v1/import", {"data": b"name\nyak\n???\n"}, 422, "line 3"),
        ("POST", "/v1/rollback", {"json": {"version": 10**30}}, 404, "no version"),
        ("POST", "/v1/prune", {"json": {"keep": 0}}, 422, "keep"),
        ("POST", "/v1/import", {"files": {"file": (None, "words.csv")}}, 422, "as files"),
        ("POST", "/v1/import", {"data": b"--a\r\n", "headers": {"Content-Type": FORM}}, 422, "cut short"),
        ("PUT", "/v1/knowledge/caf%E9", {}, 422, "not percent-encoded UTF-8"),
        ("POST", "/v1/captions?require=caf%E9", {}, 422, "not percent-encoded UTF-8"),
        ("PUT", "/v1/knowledge/star", {"json": {"remove_photos": ["0"]}}, 404, "no photo with the id"),
        ("PUT", "/v1/knowledge/yak", {"json": {"rename_to": "ox"}}, 404, "no entry named 'yak'"),
        ("PUT", "/v1/knowledge/" + "x" * 101, {}, 422, "100 characters"),
        ("PUT", "/v1/knowledge/yak", {"data": b"{"}, 422, "not valid JSON"),
        ("PUT", "/v1/knowledge/yak", {"json": {"photos": ["photo.png"]}}, 422, "photos"),
        ("PUT", "/v1/knowledge/yak", {"json": {"definition": "\ud800"}}, 422, "definition"),
        ("PUT", "/v1/knowledge/yak", {"files": [("photos", ("bad.png", b"x"))]}, 422, "bad.png"),
        ("PUT", "/v1/knowledge/yak", {"files": [("photos", ("a.png", b"x"))] * 65}, 422, "64 photos"),
        ("PUT", "/v1/knowledge/yak", {"headers": {"Origin": "https://other.test"}}, 403, "Origin"),
        ("PUT", "/v1/knowledge/yak", {"headers": {"Origin": "null"}}, 403, "Origin"),
        ("PUT", "/v1/knowledge/yak", {"headers": {"Host": "a.test", "Origin": "http://a.test"}}, 403, "Host"),
        ("GET", "/v1/knowledge?limit=1001", {}, 422, "limit"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(server, store, method, path, options, status, cause):
    version = store.version
    reply = server.ask(method, path, **{key: value() if callable(value) else value for key, value in options.items()})
    assert (reply.status_code, store.version) == (status, version)
    assert cause in reply.json()["error"]


def test_a_large_body_that_never_gets_its_turn_is_told_to_try_again(server, monkeypatch):
    monkeypatch.setattr("nocrek.serving.http.gate._BODY_SECONDS", 0.1)
    for size, status in {MAX_BODY: 503, 9: 408}.items():
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as sender:
            sender.sendall(b"POST /v1/captions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % size)
            assert sender.recv(12) == b"HTTP/1.1 %d" % status


def test_alternatives_are_listed_on_request(server, photo):
    plain, reply = server.caption(photo).json(), server.caption(photo, alternatives=3).json()
    texts = [other["caption"] for other in reply["alternatives"]]
    assert (plain["alternatives"], texts[0], len(set(texts))) == ([], plain["caption"], 3)
    assert "from 0 to 10" in server.caption(photo, alternatives=11).json()["error"]


def test_bad_requests_never_fail_their_batch(server, photo):
    kinds = [(photo, {}), (photo[:200], {}), (photo, {"vocabulary": "nothing"}), (photo, {"require": "red"})] * 8
    with ThreadPoolExecutor(QUEUE - 1) as pool:
        replies = list(pool.map(lambda kind: server.caption(kind[0], **kind[1]), kinds))
    assert [reply.status_code for reply in replies] == [200, 422, 422, 200] * 8
    assert {reply.json()["caption"] for reply in replies[::4]} == {server.caption(photo).json()["caption"]}
    families = text_string_to_metric_families(server.ask("GET", "/metrics").text)
    samples = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert samples["nocrek_batch_size_sum",] > samples["nocrek_batch_size_count",]
    assert samples["nocrek_requests_total", "POST", "/v1/captions", "422"] >= 16


def test_the_docs_describe_the_routes_without_a_cdn(server):
    paths = server.get("/openapi.json")["paths"]
    assert set(paths["/v1/knowledge/{name}"]) == {"get", "put", "delete"}
    assert "multipart/form-data" in paths["/v1/captions"]["post"]["requestBody"]["content"]
    schemas = server.get("/openapi.json")["components"]["schemas"]
    for kind in (Mention, Detection):
        assert list(schemas[kind.__name__]["properties"]) == [field.name for field in dataclasses.fields(kind)]
    assert "upright photo" in schemas["Detection"]["properties"]["box"]["description"]
    page = server.ask("GET", "/docs").text
    assert ("swagger-ui" in page, "://" in page) == (True, False)
