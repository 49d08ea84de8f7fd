"""The whole job on two hosts with empty Hub caches: prepare coco-mini, train `paper-small`, serve, and add words.

It runs on request, as root on Linux with sshd, rsync and iproute2, and prints each step's time and each word's counts:
NOCREK_TEST_RAY_UP=1 ./run test -s tests/cluster/test_whole_job.py

NOCREK_JOB_PHOTOS     photos to prepare, of which a twentieth are for validation (default: all of train)
NOCREK_JOB_CHANGES    more key=value changes for `nocrek train`
NOCREK_JOB_PREPARE    more flags for `nocrek prepare`
NOCREK_JOB_KNOWLEDGE  a CSV file with the columns name and definition (default: the built-in vocabulary)
NOCREK_JOB_TRIES      test photos to caption for each held-out word (default: 8)
NOCREK_ENCODER        goes to the nodes; bf16 prepares several times faster on a CPU that has it
"""

import csv
import json
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hosts import GATEWAY, shell
from huggingface_hub.constants import HF_HUB_CACHE
from mock_hub import mock_hub
from ray_up import ON_REQUEST, ROOT, is_isolated, on_head, ray_up, rerun_isolated, two_hosts
from servers import eventually, running

from nocrek import KnowledgeStore
from nocrek.common.hub import fetch_tokenizer, fetch_weights
from nocrek.common.storage import Location
from nocrek.data.held_out import LeakFilter, parse_held_out
from nocrek.training.recipe import load_recipe

pytestmark = [pytest.mark.slow, ON_REQUEST]
EXTRACTOR = "facebook/dinov2-small"
HELD_OUT = parse_held_out(["coco"])
HOURS = 6 * 3600


def setting(name, default=""):
    return os.environ.get(f"NOCREK_JOB_{name}") or default


def test_a_held_out_word_that_is_added_to_the_server_appears_in_captions(shared, tmp_path, monkeypatch):
    model = load_recipe("paper-small", setting("CHANGES").split()).model
    checkpoints = {EXTRACTOR, model.checkpoint, model.keys}
    if not is_isolated():
        for checkpoint in checkpoints:  # The mock Hub serves this machine's cache.
            fetch_weights(checkpoint)
            fetch_tokenizer(checkpoint)
        return rerun_isolated(__file__, tmp_path)

    vocabulary = setting("KNOWLEDGE", "nocrek/knowledge/exchange/default_vocabulary.csv")
    with Path(ROOT, vocabulary).open(encoding="utf-8") as file:
        entries = list(csv.DictReader(file))
    # The model meets the entries that are named by a held-out word only on the server.
    new = [entry for entry in entries if LeakFilter(HELD_OUT).leaks(entry["name"])]
    seconds = {}

    @contextmanager
    def step(name):
        started = time.monotonic()
        yield
        seconds[name] = round(time.monotonic() - started)
        print(f"== {name}: {seconds[name]} s", flush=True)

    with ExitStack() as stack:
        stack.callback(lambda: print(f"== Seconds: {seconds}"))
        with step("hosts and upload"):
            hosts = two_hosts(stack, tmp_path, monkeypatch)
            hub, downloads = stack.enter_context(mock_hub(HF_HUB_CACHE, GATEWAY))
            upload(shared / "coco-mini", "train", int(setting("PHOTOS", 10**9)))
            known = as_csv([entry for entry in entries if entry not in new], tmp_path / "known.csv")
            KnowledgeStore.create("s3://work/words", empty=True).import_file(known)
        assert not any((host.folder / "home/.cache/huggingface").exists() for host in hosts)
        with step("ray up"):
            ray_up(hosts, tmp_path, HF_ENDPOINT=hub, HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1")
            assert "2 node(s)" in on_head("nocrek doctor --address auto --bucket s3://work --workers 2")
        with step("prepare"):
            files = "s3://work/coco/captions_train.json --boxes s3://work/coco/instances_train.json"
            flags = f"--extractor {EXTRACTOR} --held-out coco --val-share 0.05 {setting('PREPARE')}"
            places = "--images s3://work/coco/images --knowledge s3://work/words --output s3://work/shards"
            on_head(f"nocrek prepare {files} {flags} {places} --address auto", HOURS)
        with step("train"):
            train(hosts)
        assert {name for _, name, _ in downloads} == checkpoints

        serve = "nocrek serve --address auto --model s3://work/run --knowledge s3://work/words"
        with running(["ray", "exec", "hosts.yaml", "--port-forward", 8000, serve], "http://127.0.0.1:8000") as server:
            with step("serve"):
                eventually(lambda: server.process.poll() is not None or server.ask("GET", "/healthz").ok, 900, pause=2)
                assert server.process.poll() is None, server.process.stdout.read()
            with step("new words"):
                right = add_words(server, new, shared / "coco-mini")
            with step("ray down"):
                shell("ray down --yes hosts.yaml")
    assert right, "no caption says a held-out word that its photo's references have"


def upload(coco, split, count):
    captions = json.loads((coco / f"annotations/captions_{split}.json").read_text())
    photos = random.Random(0).sample(captions["images"], min(count, len(captions["images"])))
    bucket, ids = Location.parse("s3://work/coco"), {photo["id"] for photo in photos}
    for photo in photos:
        (bucket / "images" / photo["file_name"]).write((coco / "images" / photo["file_name"]).read_bytes())
    for name in (f"captions_{split}.json", f"instances_{split}.json"):
        document = json.loads((coco / "annotations" / name).read_text())
        document["images"] = [photo for photo in document["images"] if photo["id"] in ids]
        document["annotations"] = [item for item in document["annotations"] if item["image_id"] in ids]
        (bucket / name).write(json.dumps(document).encode())


def as_csv(entries, file):
    with file.open("w", encoding="utf-8", newline="") as target:
        csv.writer(target).writerows([list(entries[0]), *(entry.values() for entry in entries)])
    return file


def train(hosts):
    places = "data=s3://work/shards knowledge=s3://work/words output=s3://work/run"
    command, busy = f"nocrek train paper-small {places} workers=2 {setting('CHANGES')} --address auto", set()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(on_head, command, HOURS)
        while not run.done() and len(busy) < len(hosts):
            busy |= {host for host in hosts if host.processes("RayTrainWorker")}
            time.sleep(1)
        run.result()
    assert busy == set(hosts)


def add_words(server, entries, coco):
    """Add the entries. Returns how many captions then say a held-out word that their photo's references have."""
    filters = {word: LeakFilter({word: forms}) for word, forms in HELD_OUT.items()}
    document = json.loads((coco / "annotations/captions_test.json").read_text())
    files = {photo["id"]: coco / "images" / photo["file_name"] for photo in document["images"]}
    showing = {
        word: list(
            dict.fromkeys(files[note["image_id"]] for note in document["annotations"] if finder.leaks(note["caption"]))
        )
        for word, finder in filters.items()
    }
    tried = {word: photos[: int(setting("TRIES", 8))] for word, photos in showing.items()}

    def caption(file):
        reply = server.caption(file.read_bytes())
        assert reply.ok, reply.text
        return reply.json()["caption"]

    before = {file: caption(file) for photos in tried.values() for file in photos}
    assert not LeakFilter(HELD_OUT).leaks(*before.values())
    for entry in entries:
        reply = server.entry("PUT", entry["name"], json={"definition": entry["definition"]})
        assert reply.ok, reply.text
    after, right = {file: caption(file) for file in before}, Counter()
    for word, finder in filters.items():
        saying = [file for file, text in after.items() if finder.leaks(text)]
        hits = [file for file in saying if file in tried[word]]
        right[word], wrong = len(hits), sum(file not in showing[word] for file in saying)
        print(f"== {word}: said for {len(hits)} of {len(tried[word])} photos with it, and for {wrong} without it")
        for file in (hits or tried[word])[:2]:
            print(f"   {file.name}: {before[file]!r} -> {after[file]!r}")
    return right.total()
