"""A library in MinIO is captioned on two hosts, of which one is lost for good on the way.

It runs on request, as root on Linux with sshd, rsync and iproute2:
NOCREK_TEST_RAY_UP=1 ./run test -s tests/library/test_library_on_hosts.py
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest
from hosts import GATEWAY
from huggingface_hub.constants import HF_HUB_CACHE
from mock_hub import mock_hub
from ray_up import ON_REQUEST, is_isolated, on_head, ray_up, rerun_isolated, two_hosts
from servers import eventually

from nocrek import KnowledgeStore
from nocrek.common.hub import fetch_tokenizer, fetch_weights
from nocrek.common.storage import Location
from nocrek.vision.spec import ExtractorSpec

pytestmark = [pytest.mark.slow, ON_REQUEST]
PHOTOS = 256


def test_a_library_survives_the_loss_of_a_worker(shared, tmp_path, monkeypatch):
    if not is_isolated():
        fetch_weights(ExtractorSpec.checkpoint)  # The mock Hub serves this machine's cache.
        fetch_tokenizer(ExtractorSpec.checkpoint)
        return rerun_isolated(__file__, tmp_path)
    with ExitStack() as stack:
        head, worker = hosts = two_hosts(stack, tmp_path, monkeypatch)
        hub, _ = stack.enter_context(mock_hub(HF_HUB_CACHE, GATEWAY))
        bucket, files = Location.parse("s3://work"), sorted((shared / "coco-mini/images").iterdir())[:PHOTOS]
        for file in files:
            (bucket / f"photos/{file.name}").write(file.read_bytes())
        words = KnowledgeStore.create("s3://work/words")
        ray_up(hosts, tmp_path, HF_ENDPOINT=hub, HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1")

        places = "s3://work/photos --knowledge s3://work/words --output s3://work/out.parquet"
        command, version = f"nocrek caption {places} --sidecar xmp --address auto --json", words.version
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(on_head, command, 1800)

            def both_work():
                busy = [bool(host.processes("PoolWorker")) for host in (head, worker)]
                return run.done() or (all(busy) and len((bucket / "out.parquet.nocrek/journal").children()) >= 3)

            eventually(both_work, 1200, pause=1)
            assert not run.done(), run.result()
            worker.stop()
            words.add("QX-9", definition="a red kite")
            summary = next(json.loads(line) for line in run.result().splitlines() if line.startswith('{"output"'))
        assert (summary["captioned"], summary["failed"]) == (PHOTOS, 0)
        rows = pq.read_table("work/out.parquet", filesystem=bucket.filesystem).to_pylist()
        assert [row["path"] for row in rows] == [f"s3://work/photos/{file.name}" for file in files]
        assert {(bool(row["caption"]), row["knowledge_version"]) for row in rows} == {(True, version)}
        assert sum(name.endswith(".xmp") for name in (bucket / "photos").children()) == PHOTOS
