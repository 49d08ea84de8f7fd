"""What a cluster can grow to, read from `ray up` configs, and where replicas go on it."""

from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config

from nocrek import NocrekError
from nocrek.cluster.layout import Nodes
from nocrek.cluster.node_types import Limit, limit_of
from nocrek.serving.deployments.placement import place_replicas
from nocrek.serving.settings import ServerSettings

HEAD, GPU = Nodes(2, 0), Nodes(48, 4)
AWS = Limit([HEAD, Nodes(48, 4, 16)], certain=True)


def shipped(name):
    return yaml.safe_load((Path(__file__).parents[2] / name).read_text())


def test_the_aws_cluster_grows_to_64_gpus():
    config = shipped("ray_cluster.yaml")
    assert limit_of(config, [HEAD]) == limit_of(prepare_config(config), [HEAD, GPU]) == AWS


def test_machines_of_ones_own_are_known_once_they_all_run():
    config = prepare_config(shipped("cluster/on-premises.yaml"))
    assert limit_of(config, [HEAD, GPU]) == ([HEAD, GPU], False)
    assert limit_of(config, [HEAD, GPU, GPU]) == ([HEAD, GPU, GPU], True)
    assert limit_of({}, [HEAD]) == ([HEAD], False)


def test_node_types_share_the_clusters_max_workers():
    config = shipped("ray_cluster.yaml") | {"max_workers": 3}
    config["available_node_types"]["cpu"] = {"resources": {"CPU": 96}, "max_workers": 2}
    assert limit_of(config, [HEAD]).nodes == [HEAD, Nodes(48, 4, 3)]
    assert limit_of(config, [HEAD], for_gpus=False).nodes == [HEAD, Nodes(96, 0, 2), GPU]


@pytest.mark.parametrize(
    ("flags", "running", "limit", "threads", "gpus"),
    [
        ({"device": "cuda"}, [HEAD], AWS, 4, 1),
        ({"device": "cuda", "replicas": 8}, [HEAD, GPU], AWS, 4, 1),
        ({"device": "cuda", "threads": 6}, [HEAD], AWS, 6, 1),
        ({"device": "cuda"}, [HEAD], Limit([HEAD], False), 1, 1),
        ({}, [HEAD], AWS, 2, 0),
        ({}, [HEAD, GPU], AWS, 4, 1),
        ({"device": "cpu"}, [HEAD, GPU], AWS, 2, 0),
        ({"replicas": 3}, [Nodes(4, 1)], Limit([Nodes(4, 1)], True), 1, 0.333),
    ],
)
def test_a_replica_takes_its_share_of_a_node(flags, running, limit, threads, gpus):
    assert place_replicas(ServerSettings(**flags), running, limit)[:2] == (threads, gpus)


def test_a_gpu_replica_is_refused_where_no_gpu_can_come():
    with pytest.raises(NocrekError, match="Ray has no GPU"):
        place_replicas(ServerSettings(device="cuda"), [HEAD], Limit([HEAD], True))
