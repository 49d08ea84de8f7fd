"""`ray up` with cluster/on-premises.yaml over two hosts, then every command on them, then `ray down`.

It runs on request, as root on Linux with sshd, rsync and iproute2:
NOCREK_TEST_RAY_UP=1 ./run test tests/cluster/test_ray_up.py
"""

import json
import shutil
import subprocess
from contextlib import ExitStack, suppress

import psutil
import pytest
from hosts import shell
from ray_up import ON_REQUEST, is_isolated, on_head, ray_up, rerun_isolated, two_hosts
from servers import Server, eventually, running

from nocrek import KnowledgeStore
from nocrek.common.storage import Location
from nocrek.training.run.checkpoints import Checkpoints
from nocrek.training.run.logs import read_epochs

pytestmark = [pytest.mark.slow, ON_REQUEST]


def test_a_cluster_of_two_hosts(request, tmp_path):
    if not is_isolated():
        return rerun_isolated(__file__, tmp_path)
    with ExitStack() as stack:
        use_the_cluster(stack, tmp_path, *map(request.getfixturevalue, ("shapes", "tiny_checkpoints", "monkeypatch")))


def use_the_cluster(stack, folder, shapes, checkpoints, monkeypatch):
    head, worker = hosts = two_hosts(stack, folder, monkeypatch)
    for file in shapes.iterdir():
        Location.parse(f"s3://work/photos/{file.name}").write(file.read_bytes())
    KnowledgeStore.create("s3://work/words", empty=True).import_file(shapes.with_name("words.csv"))
    for host in hosts:
        for checkpoint in checkpoints:  # These stand for the Hub.
            shutil.copytree(checkpoint, host.folder / checkpoint.relative_to("/"))

    ray_up(hosts, folder, HF_HUB_OFFLINE="1")
    assert "2 node(s)" in on_head("nocrek doctor --address auto --bucket s3://work --workers 2")
    prepare = f"s3://work/photos --output s3://work/shards --held-out star --shard-size 7 --extractor {checkpoints[0]}"
    on_head(f"nocrek prepare {prepare} --knowledge s3://work/words --address {head.address}:6379")

    inputs = f"data=s3://work/shards knowledge=s3://work/words extractor=null model.checkpoint={checkpoints[1]}"
    assert f"{worker.address} can't see" in on_head(f"! nocrek train tiny {inputs} output=run --address auto")

    stack.enter_context(running(["ray", "dashboard", "hosts.yaml"], url="-"))
    eventually(lambda: Server(None, "http://127.0.0.1:8265").ask("GET", "/").ok)
    train = f"nocrek train tiny {inputs} output=s3://work/run workers=2 zero=1 checkpoint_seconds=0 optim.epochs=6"
    submit = ["ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--", *train.split()]
    with subprocess.Popen(submit, stdout=subprocess.PIPE, text=True) as job:
        eventually(lambda: job.poll() is not None or Checkpoints(Location.parse("s3://work/run")).latest(), 600)
        assert job.poll() is None, job.stdout.read()
        assert [len(host.processes("RayTrainWorker")) for host in hosts] == [1, 1]
        for process in worker.processes("ray"):  # The node is lost, until the autoscaler sets it up again.
            with suppress(psutil.NoSuchProcess):
                process.kill()
        log = job.communicate(timeout=900)[0]
    print(log, flush=True)
    assert (job.returncode, "Resuming after step" in log) == (0, True)
    assert [epoch["epoch"] for epoch in read_epochs(Location.parse("s3://work/run"))] == [1, 2, 3, 4, 5, 6]

    eventually(lambda: worker.processes("raylet/raylet"), 600, pause=2)
    short = "optim.epochs=1 scst.epochs=1 model.layers=2 decoding.max_words=5 workers=2 --trials 1"
    assert "1 finished" in on_head(
        f"nocrek tune nocrek/tuning/open.yaml {inputs} {short} output=s3://work/sweep --address auto"
    )
    serve = "nocrek serve --address auto --model s3://work/sweep/best --knowledge s3://work/words --replicas 2"
    with running(["ray", "exec", "hosts.yaml", "--port-forward", 8000, serve], url="http://127.0.0.1:8000") as server:
        eventually(lambda: server.ask("GET", "/healthz").ok, 600, pause=2)
        assert worker.processes("ServeReplica:nocrek:Captioning")
        assert server.entry("PUT", "QX-9", json={"definition": "a star"}).ok
        for _ in range(4):
            assert (
                "QX-9" in json.loads(server.caption((shapes / "000.png").read_bytes(), require="QX-9").text)["caption"]
            )
        shell("ray down --yes hosts.yaml")
    eventually(lambda: not head.processes("gcs_server") and not any(host.processes("raylet/raylet") for host in hosts))
