"""A CPU head whose workers start on demand, with Ray's fake nodes. Their GPUs are only numbers that Ray counts."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
    FakeMultiNodeProvider,
)
from runs import final_weights
from servers import eventually

from nocrek import KnowledgeStore
from nocrek.cluster.ports import free_port
from nocrek.cluster.runtime import _LOCAL
from nocrek.common.storage import Location
from nocrek.models.bundle import Model
from nocrek.training.recipe import load_recipe
from nocrek.training.run.logs import read_epochs

pytestmark = pytest.mark.slow
MEMORY = 200_000_000


def fake_config(address, version):
    """ray_cluster.yaml with fake nodes in place of AWS's, and smaller ones."""
    config = yaml.safe_load((Path(__file__).parents[2] / "ray_cluster.yaml").read_text())
    head, gpu = ({**kind, "node_config": {}} for kind in config["available_node_types"].values())
    gpu["resources"] = {"CPU": 2, "GPU": 1, "object_store_memory": MEMORY}
    # As type "fake_multinode", it would need a file of defaults that Ray's wheel lacks.
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    provider |= {"gcs_address": address, "launch_multiple": version == 2}
    provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
    return {key: config[key] for key in ("cluster_name", "max_workers", "idle_timeout_minutes", "upscaling_speed")} | {
        "provider": provider,
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {FAKE_HEAD_NODE_TYPE: head | {"max_workers": 0}, "gpu": gpu},
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{step}_commands": [] for step in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
    }


@contextmanager
def autoscaling_head(version):
    """Yields a function that runs nocrek on the cluster, and one that counts its nodes."""
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # Short: Ray's sockets go there.
        config, log = Path(home, "ray_bootstrap_config.yaml"), Path(home, "log")
        config.write_text(json.dumps(fake_config(f"127.0.0.1:{port}", version)))
        environment = os.environ | _LOCAL | {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_MODE": "token"}
        environment["CUDA_VISIBLE_DEVICES"] = "99"  # No machine has this one.
        fake = {
            "RAY_FAKE_CLUSTER": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT": "1",
        }
        fake |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
        fake |= {"RAY_enable_autoscaler_v2": str(version - 1), "RAY_NODE_TYPE_NAME": FAKE_HEAD_NODE_TYPE}
        start = f"start --head --block --port={port} --num-cpus=2 --num-gpus=0 --object-store-memory={MEMORY}"
        start += f" --node-ip-address=127.0.0.1 --include-dashboard=false --autoscaling-config={config}"
        start += " --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"
        command = [Path(sys.executable).with_name("ray"), *start.split()]

        def nocrek(*arguments):
            command = [sys.executable, "-m", "nocrek", *map(str, arguments), "--address", f"127.0.0.1:{port}"]
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
            return done.returncode, done.stdout + done.stderr

        def nodes():
            return len(list(Path(home).glob("ray/session_latest/sockets/raylet*")))

        with log.open("w") as file, psutil.Popen(command, env=environment | fake, stdout=file, stderr=file) as head:
            try:
                eventually(lambda: head.poll() is not None or nodes())
                assert head.poll() is None, log.read_text()
                yield nocrek, nodes
            finally:
                for file in (log, *Path(home).glob("ray/session_latest/logs/monitor.[le]*")):
                    print(file.read_text()[-3000:])  # pytest shows it after a failure.
                for process in [head, *head.children(recursive=True)] if head.poll() is None else []:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def test_training_starts_gpu_nodes_and_uses_gloo_where_torch_has_no_gpu(tiny_settings, tmp_path):
    changes = ["device=auto", "workers=2", "optim.epochs=1", "optim.batch_size=7", "decoding.max_words=5"]
    changes.append("precision=bf16")
    with autoscaling_head(version=2) as (nocrek, nodes):
        assert nodes() == 1
        status, messages = nocrek("train", "tiny", *tiny_settings, *changes, f"output={tmp_path}")
        assert (status, nodes() >= 3) == (0, True), messages
    for part in ("rounded up from 7 to 8", "must start first", "2 GPU worker(s)", "training is on their CPUs"):
        assert part in messages
    assert load_recipe(str(tmp_path / "recipe.yaml")).optim.batch_size == 8
    exported = dict(Model.load(tmp_path).network.named_parameters())
    assert all(torch.equal(exported[name], master.half().float()) for name, master in final_weights(tmp_path).items())
    assert not torch.equal(exported["head.weight"], exported["head.weight"].bfloat16().float())
    assert "val_CIDEr" in read_epochs(Location.parse(tmp_path))[0]


def test_a_cpu_head_starts_a_node_for_a_gpu_replica_and_names_its_failure(tiny_model, tmp_path):
    KnowledgeStore.create(tmp_path, empty=True)
    with autoscaling_head(version=1) as (nocrek, nodes):
        status, messages = nocrek(
            "serve", "--model", tiny_model, "--knowledge", tmp_path, "--port", 0, "--device", "cuda"
        )
        assert (status, nodes()) == (1, 2), messages
    assert "the server did not start: Captioning: device 'cuda' can't be used" in messages
