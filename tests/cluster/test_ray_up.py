"""`ray up` with cluster/on-premises.yaml over two hosts, then every command on them, then `ray down`.

It runs on request, as root on Linux with sshd, rsync and iproute2:
NOCREK_TEST_RAY_UP=1 ./run test tests/cluster/test_ray_up.py
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
import psutil
import pytest
import yaml
from hosts import GATEWAY, UNSHARE, Host, make_network, shell
from servers import Server, eventually, running

from benchmarks.minio_server import Minio
from nocrek import KnowledgeStore
from nocrek.common.storage import Location
from nocrek.training.checkpoints import Checkpoints
from nocrek.training.logs import read_epochs

ROOT = Path(__file__).parents[2]
REQUEST = os.environ.get("NOCREK_TEST_RAY_UP")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not REQUEST, reason="runs on request, with NOCREK_TEST_RAY_UP=1")]


def test_a_cluster_of_two_hosts(request, tmp_path):
    if REQUEST == "inside":
        with ExitStack() as stack:
            use_the_cluster(
                stack, tmp_path, *map(request.getfixturevalue, ("shapes", "tiny_checkpoints", "monkeypatch"))
            )
        return
    # Ray's commands end every Ray process that they can see, so the launcher too gets namespaces of its own.
    inside = f"mount --bind {tmp_path} /tmp && ip link set lo up && {sys.executable} -m pytest -s --tb=short {__file__}"
    environment = os.environ | {"NOCREK_TEST_RAY_UP": "inside"}
    assert subprocess.run([*UNSHARE, "bash", "-c", f"{inside}; exit $?"], env=environment).returncode == 0


def offline_venv(host):
    """The hosts reach no package index, so theirs borrows this one's packages. setup.sh adds nocrek."""
    host.run(f"{sys.executable} -m venv ~/nocrek-venv && ~/nocrek-venv/bin/pip uninstall -qy setuptools")
    venv = host.folder / "home/nocrek-venv"
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (venv / "bin/ray").write_text("#!/mnt/nocrek-venv/bin/python\nfrom ray.scripts.scripts import main\nmain()\n")
    (venv / "bin/ray").chmod(0o755)


def use_the_cluster(stack, folder, shapes, checkpoints, monkeypatch):
    make_network()
    minio = Minio(shutil.which("minio"), folder, GATEWAY)
    minio.start()
    stack.callback(minio.kill)
    programs = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = {"AWS_ENDPOINT_URL": minio.url, "HOME": folder, "PATH": programs, "RAY_UP_enable_autoscaler_v2": 0}
    for name, value in (settings | {"RAY_USAGE_STATS_ENABLED": 0, "RAY_AUTH_MODE": "token"}).items():
        monkeypatch.setenv(name, str(value))
    boto3.client("s3").create_bucket(Bucket="work")
    for file in shapes.iterdir():
        Location.parse(f"s3://work/photos/{file.name}").write(file.read_bytes())
    KnowledgeStore.create("s3://work/words", empty=True).import_file(shapes.with_name("words.csv"))

    shell(f"mkdir {folder}/.ssh {folder}/checkout && ssh-keygen -q -t ed25519 -N '' -f {folder}/.ssh/nocrek")
    shell(f"git ls-files -co --exclude-standard | tar -cT - --ignore-failed-read | tar -xC {folder}/checkout", cwd=ROOT)
    monkeypatch.chdir(folder / "checkout")
    Path("cluster/constraints.txt").write_text("")
    head, worker = hosts = [Host(number, folder / f"host{number}", folder / ".ssh/nocrek") for number in (10, 11)]
    for host in hosts:
        stack.callback(host.stop)
        offline_venv(host)
        for checkpoint in checkpoints:  # These stand for the Hub.
            shutil.copytree(checkpoint, host.folder / checkpoint.relative_to("/"))
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    variables |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "HF_HUB_OFFLINE": "1"}
    variables |= {"NOCREK_RAY_OPTIONS": "--num-cpus=2 --object-store-memory=500000000"}
    (folder / "nocrek.env").write_text("".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()))
    config = yaml.safe_load(Path("cluster/on-premises.yaml").read_text())
    config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / ".ssh/nocrek")}
    Path("hosts.yaml").write_text(yaml.safe_dump(config))

    def on_head(command):
        return shell(f"ray exec hosts.yaml {shlex.quote(command)}")

    shell("ray up --yes hosts.yaml")
    eventually(lambda: worker.processes("raylet/raylet"), 600, pause=2)
    assert "2 node(s)" in on_head("sleep 5; nocrek doctor --address auto --bucket s3://work --workers 2")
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
