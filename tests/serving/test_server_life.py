"""Starting, crashing and stopping servers."""

import json
import re
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
import yaml
from servers import eventually, running, serving

from nocrek import KnowledgeStore
from nocrek.cluster.ports import free_port
from nocrek.cluster.runtime import _LOCAL, _private_home

pytestmark = pytest.mark.slow


@contextmanager
def serving_the_config(folder, token, **arguments):
    config = yaml.safe_load((Path(__file__).parents[2] / "cluster/serve.yaml").read_text())
    config["http_options"]["port"] = port = free_port()
    config["applications"][0]["args"] |= arguments
    (folder / "serve.yaml").write_text(yaml.safe_dump(config))
    command = [Path(sys.executable).with_name("serve"), "run", folder / "serve.yaml"]
    environment = _LOCAL | {"RAY_ADDRESS": "local", "NOCREK_TOKEN": token}
    with _private_home() as home, running(command, f"http://127.0.0.1:{port}", HOME=home, **environment) as server:
        eventually(lambda: server.ask("GET", "/healthz").ok, 180)
        yield server


def check_scales_under_load(server, photo):
    def answering(count):
        with ThreadPoolExecutor(32) as pool:
            return {reply.headers["Nocrek-Replica"] for reply in pool.map(server.caption, [photo] * count)}

    assert len(server.replicas("Captioning")) == 1
    eventually(lambda: answering(128) and len(server.replicas("Captioning")) == 2, 180)
    eventually(lambda: len(answering(8)) == 2, 180, pause=1)  # More load would only slow the new one's start.


def test_the_serve_config_scales_and_after_sigkill_on_s3_no_write_is_lost_or_applied_twice(
    tiny_model, bucket, shapes, cli, monkeypatch, tmp_path
):
    """One test, since each start of a server takes half a minute."""
    store, photo = KnowledgeStore.create(f"{bucket}/words", empty=True), (shapes / "000.png").read_bytes()
    token = "open-sesame"

    def write(server, number):
        headers = {"Idempotency-Key": str(number)}
        try:
            return server.entry("PUT", f"word {number}", headers=headers).json()["version"]
        except requests.RequestException:
            return None

    config = serving_the_config(tmp_path, token, model=str(tiny_model), knowledge=f"{bucket}/words")
    with config as server, ThreadPoolExecutor(4) as pool:
        assert server.ask("GET", "/-/routes").status_code == 404  # So the proxy has its middleware.
        assert server.entry("PUT", "yak", headers={"Authorization": None}).status_code == 401
        assert server.entry("PUT", "yak", headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert "NOCREK_TOKEN" in cli("knowledge", "add", "yak", "--server", server.url)[2]
        check_scales_under_load(server, photo)
        writes = [pool.submit(write, server, number) for number in range(30)]
        writes[8].result()
        for child in server.family():
            child.kill()
        server.stop(signal.SIGKILL)
        acknowledged = {number: version for number, done in enumerate(writes) if (version := done.result())}
    assert 0 < len(acknowledged) < 30
    assert {entry.name for entry in store.entries()} >= {f"word {number}" for number in acknowledged}

    with serving("--model", tiny_model, "--knowledge", f"{bucket}/words", NOCREK_TOKEN=token) as server:
        again = {number: write(server, number) for number in range(30)}
        assert again.items() >= acknowledged.items()
        assert sorted(again.values()) == list(range(2, 32))
        monkeypatch.setenv("NOCREK_TOKEN", token)
        assert cli("knowledge", "remove", "word 0", "--server", server.url)[0] == 0

        def slowly():
            yield photo[:9]
            time.sleep(3)
            yield photo[9:]

        with ThreadPoolExecutor(1) as pool:
            last = pool.submit(server.caption, slowly())
            eventually(lambda: server.get("/v1/status")["under_way"], 10)
            assert server.stop(signal.SIGTERM) == (0, [])
            assert last.result().ok


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0"], "set NOCREK_TOKEN"),
        (["--replicas", 0], "replicas"),
        (["--replicas", 3, "--max-replicas", 2], "at least replicas"),
        (["--port", 70000], "can't listen"),
        (["--port", 0, "--model", "nowhere"], "no model here"),
    ],
)
def test_a_server_that_cannot_work_does_not_start(cli, tmp_path, arguments, cause):
    status, _, messages = cli("serve", "--knowledge", tmp_path / "words", *arguments)
    assert (status, cause in messages, (tmp_path / "words").exists()) == (1, True, False)


def test_offline_a_start_names_the_file_that_was_never_fetched(
    cli, tiny_model, tiny_checkpoints, tmp_path, monkeypatch
):
    # Captioning with the default vocabulary fetches the weights, but not the tokenizer.
    cached, commit = tmp_path / "cache/models--someone--siglip", "a" * 40
    shutil.copytree(tiny_checkpoints[0], cached / "snapshots" / commit, ignore=shutil.ignore_patterns("tokenizer*"))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    model = shutil.copytree(tiny_model, tmp_path / "model")
    settings = json.loads((model / "model.json").read_text())
    settings["extractor"]["checkpoint"] = "someone/siglip"
    (model / "model.json").write_text(json.dumps(settings))
    monkeypatch.setenv("HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    status, _, messages = cli("serve", "--model", model, "--knowledge", tmp_path / "words", "--port", 0)
    assert status == 1
    assert re.search("the server did not start: someone/siglip: .*tokenizer", messages), messages


def test_a_port_in_use_and_an_absent_server_are_named(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in cli("serve", "--knowledge", tmp_path, "--port", port)[2]
    assert "Connection refused" in cli("knowledge", "list", "--server", f"127.0.0.1:{port}")[2]


def test_a_chosen_port_is_none_that_the_system_could_give_to_ray_meanwhile():
    assert all(20_000 <= free_port() < 32_768 for _ in range(20))
