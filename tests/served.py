"""The fixtures that the tests of the server and the page share."""

import pytest

from nocrek import KnowledgeStore


@pytest.fixture(scope="module")
def store(shapes, tmp_path_factory):
    store = KnowledgeStore.create(tmp_path_factory.mktemp("served"), empty=True)
    store.import_file(shapes.with_name("words.csv"))
    return store


@pytest.fixture(scope="module")
def photo(shapes):
    return (shapes / "000.png").read_bytes()


@pytest.fixture
def server(shared_server):
    """A file's `shared_server`, whose knowledge is put back after each test."""
    version = shared_server.get("/v1/status")["knowledge_version"]
    yield shared_server
    assert shared_server.ask("POST", "/v1/rollback", json={"version": version}).ok
