"""The token and the check of the Host."""

import re
import socket

import pytest
from local_server import serving_locally

from nocrek import KnowledgeStore
from nocrek.serving.access import Access

TOKEN = "open:sesame"
NO_TOKEN = {"Authorization": None}


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("guarded"), empty=True)
    with serving_locally(tiny_model, store.uri, TOKEN, allow_host=("Photos.test",)) as server:
        yield server


def test_only_health_and_the_pages_files_answer_without_the_token(server):
    described = server.get("/openapi.json")["paths"]
    routes = [(method, re.sub("{.*}", "1", path)) for path, methods in described.items() for method in methods]
    others = ["/", "/page/main.js", "/docs", "/openapi.json", "/static-offline-docs/swagger-ui.css", "/nothing"]
    routes += [("get", path) for path in others] + [("head", "/v1/export"), ("options", "/v1/status"), ("post", "/")]
    assert len(routes) > 25
    answered = {path for method, path in routes if server.ask(method, path, headers=NO_TOKEN).status_code != 401}
    assert answered == {"/healthz", "/", "/page/main.js"}
    assert server.ask("GET", "/page/%2e%2e/access.py", headers=NO_TOKEN).status_code == 404


@pytest.mark.parametrize("given", ["Bearer open", "Bearer", "Basic !", "Basic é", TOKEN, "Bearer é"])
def test_a_wrong_token_is_called_wrong(server, given):
    reply = server.ask("GET", "/metrics", headers={"Authorization": given})
    assert (reply.status_code, "is wrong" in reply.json()["error"]) == (401, True)


def test_a_browser_is_asked_for_the_token_as_a_password(server):
    asked = server.ask("GET", "/docs", headers=NO_TOKEN | {"Accept": "text/html"})
    assert asked.headers["WWW-Authenticate"].startswith("Basic")
    assert server.ask("GET", "/v1/status", headers=NO_TOKEN).headers["WWW-Authenticate"] == "Bearer"
    assert [server.ask("GET", "/docs", auth=("me", given)).status_code for given in (TOKEN, "")] == [200, 401]


def test_the_command_line_sends_the_token_with_reads(server, cli, monkeypatch):
    assert "NOCREK_TOKEN" in cli("knowledge", "list", "--server", server.url)[2]
    monkeypatch.setenv("NOCREK_TOKEN", TOKEN)
    assert cli("knowledge", "list", "--server", server.url)[0] == 0


@pytest.mark.parametrize("path", ["/", "/v1/knowledge"])
def test_the_host_is_checked_with_a_token_too(server, path):
    hosts = {"other.test": 403, "192.0.2.1": 403, "[": 403, "photos.test:443": 200, "localhost:1": 200, "[::1]": 200}
    assert {host: server.ask("GET", path, headers={"Host": host}).status_code for host in hosts} == hosts


def test_beyond_loopback_it_answers_to_addresses_and_to_the_machines_name(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "NAS.home.test")
    access = Access.listening_on("0.0.0.0", TOKEN, ["https://photos.test/"])
    known = ["192.0.2.1:8000", "[2001:db8::1]:8000", "nas.home.test", "nas.local:8000", "photos.test"]
    assert list(filter(access.answers_to, [*known, "other.test", "nas.other.test", ""])) == known
