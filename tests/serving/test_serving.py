"""One real server with two replicas and a tiny model."""

import base64
import csv
import io
import json
import random
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from servers import eventually, serving

from nocrek import KnowledgeStore
from nocrek.serving.http.downloads import MAX_DOWNLOADS
from nocrek.serving.settings import MAX_BODY

pytestmark = pytest.mark.slow

QUEUE = 12
FORM = "multipart/form-data; boundary=a"
NAMES = ["a/b", "../x/", "Café", 'say "it\'s"', "<script>alert(1)</script>", "100%2F?#", "history", "=1+1", "'@x"]


@pytest.fixture(scope="module")
def store(shapes, tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("served"), empty=True)
    store.import_file(shapes.with_name("words.csv"))
    return store


@pytest.fixture(scope="module")
def server(tiny_model, store):
    arguments = ["--model", tiny_model, "--knowledge", store.uri, "--replicas", 2, "--max-queue", QUEUE]
    with serving(*arguments) as server:
        yield server
        assert server.stop(signal.SIGINT) == (0, [])


@pytest.fixture(scope="module")
def photo(shapes):
    return (shapes / "000.png").read_bytes()


@contextmanager
def under_load(server, photo, clients):
    """Yields the statuses of the captions that run meanwhile."""
    done, statuses = threading.Event(), []

    def load():
        while not done.is_set():
            statuses.append(server.caption(photo).status_code)

    with ThreadPoolExecutor(clients) as pool:
        loads = [pool.submit(load) for _ in range(clients)]
        try:
            yield statuses
        finally:
            done.set()
    for finished in loads:
        finished.result()


def test_it_listens_on_loopback_alone(server):
    addresses = [
        ip_address(connection.laddr.ip)
        for process in server.family()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert addresses
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)


def test_a_body_and_a_form_give_one_caption_with_its_wishes(server, photo):
    options = {"require": ["Zork 9", "red"], "forbid": "circle", "vocabulary": ["star", "circles"]}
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
    assert (saved["name"], len(saved["nearest"]) > 0) == (name, True)
    assert server.entry("GET", name).json()["synonyms"] == ["one, two"]
    assert server.get("/v1/knowledge", search=name)["entries"][0]["name"] == name
    assert name in server.caption(photo, require=name).json()["caption"]
    cells = [cell for row in csv.reader(io.StringIO(server.ask("GET", "/v1/export?format=csv").text)) for cell in row]
    assert any(cell.endswith(name) for cell in cells)
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    assert server.entry("DELETE", name).ok
    assert server.entry("GET", name).status_code == server.entry("DELETE", name).status_code == 404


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
    saved = server.entry("PUT", "moose", json={"definition": "a deer"}, headers=only_new)
    assert server.entry("PUT", "Moose", headers=only_new).status_code == 412
    seen = {"If-Match": server.entry("GET", "moose").headers["ETag"]}
    assert seen["If-Match"] == saved.headers["ETag"] == f'"{saved.json()["etag"]}"'
    retried = seen | {"Idempotency-Key": "2"}
    first, again = (server.entry("PUT", "moose", json={"kind": "deer"}, headers=retried).json() for _ in range(2))
    assert first["version"] == again["version"]
    for method in ("PUT", "DELETE"):
        reply = server.entry(method, "moose", headers=seen)
        assert (reply.status_code, "was changed" in reply.json()["error"]) == (412, True)
    assert server.entry("DELETE", "moose", headers={"If-Match": first["etag"]}).ok
    assert "was removed" in server.entry("PUT", "moose", headers={"If-Match": first["etag"]}).json()["error"]
    assert server.entry("GET", "moose").status_code == 404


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
    assert [it["name"] for it in server.get(f"/v1/history/{version}")["differences"]] == ["Lu/na", "Nala"]


def test_a_rollback_tells_what_it_would_undo_and_can_bring_back_one_word(server, store):
    start = server.entry("PUT", "emu", json={"definition": "a bird"}).json()["version"]
    server.entry("DELETE", "emu")
    server.entry("PUT", "kiwi")
    preview = server.ask("POST", "/v1/rollback", json={"version": start, "dry_run": True}).json()
    assert [(it["change"], it["name"]) for it in preview["differences"]] == [("removed", "kiwi"), ("added", "emu")]
    assert preview["version"] == store.version == start + 2
    assert server.ask("POST", "/v1/rollback", json={"version": start, "names": ["emu"]}).json()["removed"] == 0
    assert [server.entry("GET", name).ok for name in ("emu", "kiwi")] == [True, True]
    assert server.ask("POST", "/v1/rollback", json={"version": start, "latest": start + 2}).status_code == 412


def test_a_form_imports_a_table_with_its_photos_and_opens_no_other_file(server, store, shapes, photo):
    table = f"name,image,price\nBig Red,pictures/a.png,3\nOutside,{shapes / '000.png'}|../../../000.png,4\n"
    sent = {"shop/list.csv": table, "shop/pictures/a.png": photo, "shop/big-red/1.png": b"x", "../Blue/1.png": photo}
    files, version = [("file", item) for item in sent.items()], store.version
    preview = server.ask("POST", "/v1/import?dry_run=true", files=files).json()
    counts = {it["name"]: it["after"]["photo_count"] for it in preview["differences"]}
    assert (counts, store.version) == ({"Big Red": 1, "Outside": 0, "Blue": 1}, version)
    starts = ["shop/list.csv, line 3: the photo"] * 2 + ["shop/list.csv: the column 'price'", "shop/big-red/1.png: not"]
    assert [text[: len(start)] for text, start in zip(preview["warnings"], starts, strict=True)] == starts
    done = server.ask("POST", "/v1/import", files=files).json()
    assert (done["version"], done["added"], done["warnings"]) == (version + 1, 3, preview["warnings"])


def test_an_export_of_any_size_imports_and_stalled_downloads_are_few(server, store):
    noise = io.BytesIO()
    Image.frombytes("RGB", (768, 768), random.Random(0).randbytes(3 * 768**2)).save(noise, "PNG")
    line = json.dumps({"name": "noise", "base64_photos": [base64.b64encode(noise.getvalue()).decode()]}) + "\n"
    lines = (line.encode() for _ in range(MAX_BODY // len(line) + 1))
    assert server.ask("POST", "/v1/import", data=lines).json()["added"] == 1
    address = urlsplit(server.url)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        for _ in range(MAX_DOWNLOADS):
            stalled = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            stalled.sendall(b"GET /v1/export HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert stalled.recv(12) == b"HTTP/1.1 200"
        waiting = pool.submit(server.ask, "GET", "/v1/export")
        assert not wait([waiting], timeout=1).done
    reply = server.ask("POST", "/v1/import", data=waiting.result().content).json()
    assert (reply["imported"], reply["differences"]) == (len(store.entries()), [])
    assert server.entry("DELETE", "noise").ok


def test_a_prune_beside_the_server_and_a_backup_put_back_under_it(server, store, cli, photo, tmp_path):
    folder, start = Path(store.uri), store.version
    assert cli("knowledge", "prune", "--keep", 1, "--server", server.url)[0] == 0
    reply = server.ask("POST", "/v1/rollback", json={"version": start - 1})
    assert (reply.status_code, "was pruned" in reply.json()["error"]) == (404, True)
    shutil.copytree(folder, tmp_path / "backup")
    lost = server.entry("PUT", "lost").json()["version"]
    assert server.caption(photo, vocabulary="lost").ok
    folder.rename(tmp_path / "replaced")
    assert (server.entry("PUT", "refused").status_code, folder.exists()) == (503, False)
    (tmp_path / "backup").rename(folder)
    assert server.entry("PUT", "found").json()["version"] == lost
    assert [server.caption(photo, vocabulary=name).status_code for name in ["found", "lost"] * 2] == [200, 422] * 2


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
    assert server.caption(photo, vocabulary="direct").json()["retrieved"][0]["name"] == "direct"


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


def test_alternatives_are_listed_on_request(server, photo):
    plain, reply = server.caption(photo).json(), server.caption(photo, alternatives=3).json()
    texts = [it["caption"] for it in reply["alternatives"]]
    assert (plain["alternatives"], texts[0], len(set(texts))) == ([], plain["caption"], 3)
    assert "from 0 to 10" in server.caption(photo, alternatives=11).json()["error"]


def test_bad_requests_never_fail_their_batch(server, photo):
    kinds = [(photo, {}), (photo[:200], {}), (photo, {"vocabulary": "nothing"}), (photo, {"require": "red"})] * 8
    with ThreadPoolExecutor(QUEUE - 1) as pool:
        replies = list(pool.map(lambda kind: server.caption(kind[0], **kind[1]), kinds))
    assert [reply.status_code for reply in replies] == [200, 422, 422, 200] * 8
    assert {reply.json()["caption"] for reply in replies[::4]} == {server.caption(photo).json()["caption"]}
    families = text_string_to_metric_families(server.ask("GET", "/metrics").text)
    samples = {(sample.name, *sample.labels.values()): sample.value for it in families for sample in it.samples}
    assert samples["nocrek_batch_size_sum",] > samples["nocrek_batch_size_count",]
    assert samples["nocrek_requests_total", "POST", "/v1/captions", "422"] >= 16


def test_a_full_queue_is_refused_and_health_still_answers(server, photo):
    address = urlsplit(server.url)
    with ExitStack() as stack:
        for _ in range(QUEUE):
            slow = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            slow.sendall(b"POST /v1/captions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
        eventually(lambda: f'nocrek_queue_depth{{kind="captions"}} {QUEUE}' in server.ask("GET", "/metrics").text, 10)
        reply = server.caption(photo)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert "queue is full" in reply.json()["error"]
        assert server.ask("GET", "/healthz").ok
    assert eventually(lambda: server.caption(photo).ok, 10)


def test_the_docs_describe_the_routes_without_a_cdn(server):
    paths = server.get("/openapi.json")["paths"]
    assert set(paths["/v1/knowledge/{name}"]) == {"get", "put", "delete"}
    assert "multipart/form-data" in paths["/v1/captions"]["post"]["requestBody"]["content"]
    page = server.ask("GET", "/docs").text
    assert ("swagger-ui" in page, "://" in page) == (True, False)


def test_no_reply_is_stale_after_200_writes_under_load(server, photo):
    stale, replicas = [], set()
    with under_load(server, photo, 2) as statuses:
        for number in range(200):
            name, adding = f"fresh {number - number % 2}", number % 2 == 0
            version = server.entry("PUT" if adding else "DELETE", name).json()["version"]
            reply = server.caption(photo, vocabulary=name)
            if reply.status_code != (200 if adding else 422) or (
                adding and reply.json()["knowledge_version"] < version
            ):
                stale.append((number, reply.text))
            replicas.add(reply.headers.get("Nocrek-Replica"))
    assert (stale, len(replicas - {None}), set(statuses)) == ([], 2, {200})


def test_killing_the_actor_and_a_replica_loses_and_repeats_nothing(server, store, photo):
    start, names = store.version, [f"survivor {number}" for number in range(40)]
    with under_load(server, photo, 2) as statuses, ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(server.entry, "PUT", name, json={"definition": name}) for name in names]
        writes[8].result()
        (actor,) = server.replicas("Knowledge")
        actor.kill()
        server.replicas("Captioning")[0].kill()
        time.sleep(0.5)
        assert server.ask("GET", "/healthz").status_code == 503
        versions = [write.result().json()["version"] for write in writes]
    assert set(statuses) == {200}
    assert sorted(versions) == list(range(start + 1, store.version + 1))
    assert {entry.name for entry in store.entries()} >= set(names)
    assert server.caption(photo, vocabulary=names).json()["knowledge_version"] == store.version
    assert eventually(lambda: len({server.caption(photo).headers["Nocrek-Replica"] for _ in range(8)}) == 2)
