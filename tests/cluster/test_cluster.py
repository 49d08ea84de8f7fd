"""Fitting work to nodes, and `nocrek doctor`. test_ray_up.py has a cluster of several hosts."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from nocrek import KnowledgeStore, NocrekError, serve_application
from nocrek.cluster import collective
from nocrek.cluster.doctor import node_findings
from nocrek.cluster.layout import Nodes, lay_out
from nocrek.cluster.pool import PoolWorker, pool_size
from nocrek.cluster.ports import free_port
from nocrek.cluster.probe import bucket_fault
from nocrek.cluster.runtime import ray_session
from nocrek.common.hardware import pick_device
from nocrek.training.job import recipe_device
from nocrek.training.recipe import load_recipe

AWS = [Nodes(2, 0), Nodes(48, 4, 16)]


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "expected"),
    [
        (AWS, 64, "auto", (True, 4)),
        ([Nodes(4, 4), Nodes(64, 0)], 4, "auto", (True, 1)),
        ([Nodes(8, 1)], 1, "cpu", (False, 7)),
        ([Nodes(4, 0, 3)], 1, "auto", (False, 4)),
        ([Nodes(2, 0, 2)], 2, "auto", (False, 1)),
        (AWS, 65, "auto", "need as many GPUs, and Ray can get 64"),
        ([Nodes(8, 0)], 1, "gpu", "need as many GPUs"),
        ([Nodes(2, 0)], 2, "auto", "Ray Data needs one more"),
        ([Nodes(2, 4), Nodes(64, 0)], 4, "auto", "beside their GPU"),
    ],
)
def test_workers_fit_or_are_refused(nodes, workers, device, expected):
    if isinstance(expected, str):
        with pytest.raises(NocrekError, match=expected):
            lay_out(nodes, workers, device)
    else:
        assert lay_out(nodes, workers, device) == expected


@pytest.mark.slow
def test_the_doctor_the_trainer_and_the_server_see_what_a_cluster_can_grow_to(
    cli, bucket, tiny_settings, tmp_path, monkeypatch
):
    long = tmp_path / ("too long for a socket " * 5).replace(" ", "-")
    long.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(long))
    monkeypatch.setenv("TMPDIR", str(long))
    with ray_session(cpus=1):
        assert list(long.glob("ray/session_*/sockets/raylet"))
        import ray
        from ray.serve._private.build_app import build_app

        status, printed, _ = cli("doctor", "--bucket", f"{bucket}-typo", "--workers", 3, "--device", "cpu")
        assert (status, printed.count("FAIL"), "does not exist" in printed, "Lower workers" in printed) == (1, 2, 1, 1)

        address = ray.get_runtime_context().gcs_address
        doctor = ["doctor", "--address", address, "--workers", 8, "--device", "gpu"]
        status, printed, _ = cli(*doctor, "--bucket", bucket)
        assert "can list, write, read and delete" in printed
        assert "deepspeed 0." in printed
        assert (status, "warn  8 worker(s) need as many GPUs, and Ray can get 0 so far" in printed) == (0, True)

        # As on a head that `ray up` has set up, but with no autoscaler.
        home = ray.get(ray.remote(lambda: Path.home()).remote())
        assert home != Path.home()
        shutil.copy(Path(__file__).parents[2] / "ray_cluster.yaml", home / "ray_bootstrap_config.yaml")
        status, printed, _ = cli(*doctor)
        assert (status, "grow to 770 CPUs and 64 GPU(s)" in printed, "8 GPU worker(s) fit" in printed) == (0, 1, 1)
        arguments = ["train", "tiny", *tiny_settings, f"output={tmp_path / 'run'}", "--address", address]
        assert "Ray can get 64" in cli(*arguments, "workers=65", "device=gpu")[2]
        assert not (tmp_path / "run").exists()

        # `serve deploy` builds the application on the cluster, where no RAY_ADDRESS says that it is one.
        KnowledgeStore.create(tmp_path / "words", empty=True)
        built = build_app(serve_application({"device": "cuda", "knowledge": str(tmp_path / "words")}), name="nocrek")
        (replicas,) = [deployment for deployment in built.deployments if deployment.name == "Captioning"]
        assert replicas.ray_actor_options == {"num_cpus": 4, "num_gpus": 1}


@pytest.mark.parametrize(("granted", "expected"), [([], "cpu"), ([0], "cuda")])
def test_a_pools_worker_takes_a_gpu_only_if_it_was_given_one(monkeypatch, granted, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("ray.get_gpu_ids", lambda: granted)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.ones", lambda *_, **__: torch.tensor(1))
    PoolWorker([None], threads=1)
    assert (pick_device().type, recipe_device(load_recipe("tiny", ["device=cpu"])).type) == (expected, "cpu")


def test_an_odd_node_is_named_with_a_remedy():
    ours = {"ray": "2.61.0", "torch": "2.13.0"}
    versions, gpus = node_findings(
        "node 7", 4, {"versions": ours | {"torch": "2.14.0"}, "gpus": [], "lacks": ["gcc"]}, ours
    )
    assert (versions.text, "ray up" in versions.mend) == ("node 7: torch is 2.14.0, but 2.13.0 here", True)
    assert (gpus.text, "driver" in gpus.mend) == ("node 7: Ray counts 4 GPU(s), but torch can use 0", True)
    *_, tools = node_findings("node 7", 1, {"versions": ours, "gpus": ["A10G"], "lacks": ["Python.h"]}, ours)
    assert (tools.text, "python3-dev" in tools.mend) == ("node 7: lacks Python.h, which Triton needs on a GPU", True)


@pytest.mark.parametrize(
    ("now", "photos", "device", "expected"),
    [
        (AWS[:1], 2048, "auto", 1),
        (AWS[:1], 120_000, "auto", 12),
        (AWS[:1], 10**7, "auto", 64),
        ([Nodes(2, 0), Nodes(48, 4, 2)], 2048, "auto", 8),
        (AWS[:1], 2048, "cpu", 2),
    ],
)
def test_a_pool_starts_only_the_nodes_that_its_photos_repay(now, photos, device, expected):
    assert pool_size(now, AWS, photos, device) == expected


def test_pairs_find_the_node_that_spoils_an_all_reduce(monkeypatch):
    monkeypatch.setattr(collective, "_fault", lambda nodes, backend: "timed out" if "cut off" in nodes else "")
    assert collective.all_reduce_faults(["head", "a", "cut off", "b"], "gloo") == [("cut off", "timed out")]
    assert collective.all_reduce_faults(["head", "a", "b"], "gloo") == []


def test_a_node_waits_for_apts_lists(tmp_path):
    """With stand-ins: an apt-get whose lists are locked twice, and a GPU node whose Python has no headers."""
    programs = {
        "bin/sudo": 'shift; "$@"',
        "bin/apt-get": 'echo "$@" >>~/calls; [ "$(wc -l <~/calls)" -gt 2 ]',
        **dict.fromkeys(("bin/sleep", "bin/nvidia-smi", "nocrek-venv/bin/pip", "nocrek-venv/bin/python"), "true"),
    }
    for name, text in programs.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    subprocess.run(["bash", Path(__file__).parents[2] / "cluster/setup.sh"], env=environment, check=True)
    *updates, install = (tmp_path / "calls").read_text().splitlines()
    assert (updates, install.split()[-3:]) == (["update -qq"] * 3, ["gcc", "libc6-dev", "python3-dev"])


def test_wrong_credentials_name_the_right_that_fails(minio, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert bucket_fault(bucket.removeprefix("s3://"), minio.url, "us-east-1").startswith("s3:ListBucket fails")


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1:{}", "Connection refused"), ("http://127.0.0.1:{}", "ray job submit"), ("head", "HOST:PORT")],
)
def test_a_wrong_address_fails_at_once(cli, address, message):
    status, _, messages = cli("doctor", "--address", address.format(free_port()))
    assert (status, message in messages) == (1, True), messages
