"""Chooses the cores and the share of a GPU that each captioning replica reserves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nocrek.cluster.layout import CORES_A_GPU, Nodes, totals
from nocrek.cluster.node_types import Limit
from nocrek.common.hardware import usable_cores, usable_gpus
from nocrek.errors import NocrekError
from nocrek.serving.settings import ServerSettings


class Placement(NamedTuple):
    threads: int
    """The cores that each replica reserves."""
    gpus: float
    """Each replica's share of one GPU."""
    actor_threads: int
    """The cores that the knowledge actor computes keys on. It reserves none."""


def this_machine() -> list[Nodes]:
    return [Nodes(usable_cores(), usable_gpus())]


def place_replicas(settings: ServerSettings, running: Sequence[Nodes], limit: Limit) -> Placement:
    """Divide the nodes' cores and GPUs among the replicas.

    With device "auto", only GPUs that are running count. With "cuda", those that the autoscaler can start do too.
    """
    plain = [nodes.cpus for nodes in running if not nodes.gpus]
    # Sized by a GPU node, a CPU replica would fit only there, and take the cores that its GPUs need.
    cores = max(1, *(plain or [nodes.cpus for nodes in running]))
    offered = limit.nodes if settings.device == "cuda" else running
    gpus = 0 if settings.device == "cpu" else totals(offered).gpus
    if not gpus and settings.device != "cuda":
        return Placement(settings.threads_of(cores), 0, cores)
    if not gpus and limit.certain:
        raise NocrekError("device cuda: Ray has no GPU, and can't start a node that has one")
    sharing = math.ceil(settings.most_replicas / gpus) if gpus else 1
    cores_a_gpu = min((nodes.cpus // nodes.gpus for nodes in offered if nodes.gpus), default=1)
    threads = settings.threads or max(1, min(CORES_A_GPU, cores_a_gpu // sharing))
    return Placement(threads, math.floor(1000 / sharing) / 1000, cores)
