"""One real server with a token, two replicas and a tiny model. test_routes.py has what needs no Ray."""

import base64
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
from browsing import chromium, give_token, opened
from PIL import Image
from playwright.sync_api import expect
from served import photo, store  # noqa: F401
from servers import eventually, serving

from nocrek import KnowledgeStore
from nocrek.serving.http.downloads import MAX_DOWNLOADS
from nocrek.serving.settings import MAX_BODY

# ruff: noqa: F811

pytestmark = pytest.mark.slow

QUEUE = 12
TOKEN = "open-sesame"
NO_TOKEN = {"Authorization": None}
HEADERS = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n".encode()


@pytest.fixture(scope="module")
def server(tiny_model, store):
    arguments = ["--model", tiny_model, "--knowledge", store.uri, "--replicas", 2, "--max-queue", QUEUE]
    with serving(*arguments, NOCREK_TOKEN=TOKEN) as server:
        yield server
        assert server.stop(signal.SIGINT) == (0, [])


@contextmanager
def under_load(server, photo, clients):
    """Yields the statuses of the captions that run meanwhile."""
    done, statuses = threading.Event(), []

    def load():
        while not done.wait(0.1):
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


def test_serves_own_routes_are_closed(server):
    statuses = [server.ask("GET", path, headers=NO_TOKEN).status_code for path in ("/-/routes", "/-/healthz")]
    assert (statuses, server.ask("GET", "/healthz", headers=NO_TOKEN).status_code) == ([404, 404], 200)


def test_the_actor_and_cpu_replicas_see_no_gpu(server):
    processes = [*server.replicas("Knowledge"), *server.replicas("Captioning")]
    assert [process.environ().get("CUDA_VISIBLE_DEVICES") for process in processes] == [""] * 3


def test_large_bodies_wait_unread_and_small_ones_pass_them(server, photo):
    address, start = urlsplit(server.url), b"POST /v1/captions HTTP/1.1\r\n" + HEADERS
    with ExitStack() as stack:
        *admitted, waiting = [
            stack.enter_context(socket.create_connection((address.hostname, address.port))) for _ in range(3)
        ]
        for sender in admitted:
            sender.sendall(start + b"Content-Length: %d\r\n\r\n" % MAX_BODY + bytes(MAX_BODY // 2))
        waiting.settimeout(1)
        waiting.sendall(start + b"Content-Length: %d\r\n\r\n" % MAX_BODY)
        with pytest.raises(TimeoutError):
            waiting.sendall(bytes(MAX_BODY // 2))
        assert server.caption(photo).ok
        admitted[0].close()
        waiting.settimeout(30)
        waiting.sendall(bytes(MAX_BODY // 2 - 1))


def test_the_page_spreads_its_photos_over_the_replicas(server, store, shapes):
    with chromium() as browser, opened(browser, server.url) as page:
        give_token(page, TOKEN)
        expect(page.locator("#summary")).to_contain_text("version")
        replies = []
        page.on("response", lambda reply: "v1/captions" in reply.url and replies.append(reply))
        page.set_input_files("#photos", sorted(shapes.glob("*.png"))[:24])
        expect(page.locator("#progress")).to_have_text("24 photos")
        assert {reply.json()["knowledge_version"] for reply in replies} == {store.version}
        assert len({reply.headers["nocrek-replica"] for reply in replies}) == 2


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
            stalled.sendall(b"GET /v1/export HTTP/1.1\r\n" + HEADERS + b"\r\n")
            assert stalled.recv(12) == b"HTTP/1.1 200"
        waiting = pool.submit(server.ask, "GET", "/v1/export")
        assert not wait([waiting], timeout=1).done
    reply = server.ask("POST", "/v1/import", data=waiting.result().content).json()
    assert (reply["imported"], reply["differences"]) == (len(store.entries()), [])
    assert server.entry("DELETE", "noise").ok


def test_a_prune_beside_the_server_and_a_backup_put_back_under_it(server, store, cli, photo, tmp_path, monkeypatch):
    monkeypatch.setenv("NOCREK_TOKEN", TOKEN)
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


def test_a_full_queue_is_refused_and_health_still_answers(server, photo):
    address = urlsplit(server.url)
    with ExitStack() as stack:
        for _ in range(QUEUE):
            slow = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            slow.sendall(b"POST /v1/captions HTTP/1.1\r\n" + HEADERS + b"Content-Length: 9\r\n\r\n")
        eventually(lambda: f'nocrek_queue_depth{{kind="captions"}} {QUEUE}' in server.ask("GET", "/metrics").text, 10)
        reply = server.caption(photo)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert "queue is full" in reply.json()["error"]
        assert server.ask("GET", "/healthz").ok
    assert eventually(lambda: server.caption(photo).ok, 10)


def test_a_store_of_the_same_version_that_is_copied_over_reaches_every_replica(server, store, photo, tmp_path):
    shutil.copytree(store.uri, tmp_path / "other")
    version = KnowledgeStore(tmp_path / "other").add("theirs")
    assert server.entry("PUT", "ours").json()["version"] == version
    assert all(server.caption(photo, vocabulary="ours").ok for _ in range(8))
    revision = server.get("/v1/status")["revision"]
    shutil.copytree(tmp_path / "other", store.uri, dirs_exist_ok=True)
    eventually(lambda: server.get("/v1/status")["revision"] != revision, 10)
    assert [server.caption(photo, vocabulary=name).status_code for name in ["theirs", "ours"] * 8] == [200, 422] * 8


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
