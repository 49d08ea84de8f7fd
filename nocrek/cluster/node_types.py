"""Reads what a cluster can grow to from its `ray up` config."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nocrek.cluster.layout import Nodes, totals

_DEFAULT_MAX_WORKERS = 2  # Ray's.


class Limit(NamedTuple):
    """The nodes that a cluster has when it is fully grown."""

    nodes: list[Nodes]
    certain: bool
    """False if nodes of an unknown size may join besides these."""


def sized(resources: Mapping[str, float], number: int = 1) -> Nodes:
    """Turn Ray's resources of one node into `number` nodes of that size."""
    return Nodes(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), number)


def limit_of(config: Mapping[str, Any], running: Sequence[Nodes], for_gpus: bool = True) -> Limit:
    """Find the largest cluster that a config allows.

    Where `max_workers` leaves a choice of node types, take those with the most GPUs, or else with the most CPUs.
    """
    types = config.get("available_node_types") or {}
    if not types:  # Started by hand or by KubeRay: any node may join.
        return Limit(list(running), certain=False)

    def size(nodes: Nodes) -> tuple[int, int]:
        return (nodes.gpus, nodes.cpus) if for_gpus else (nodes.cpus, nodes.gpus)

    room, head = config.get("max_workers", _DEFAULT_MAX_WORKERS), config.get("head_node_type")
    offered = [
        sized(kind.get("resources") or {}, kind.get("max_workers", 0 if name == head else room))
        for name, kind in types.items()
    ]
    possible = [sized(types.get(head, {}).get("resources") or {})]
    for nodes in sorted(offered, key=size, reverse=True):
        if number := min(nodes.number, room):
            possible.append(nodes._replace(number=number))
            room -= number
    # Machines of one's own have no stated size: it is known once they all run.
    unsized = any(nodes.number and not (nodes.cpus or nodes.gpus) for nodes in offered)
    certain = not unsized or totals(running).number >= totals(possible).number
    return Limit(max(list(running), possible, key=lambda nodes: size(totals(nodes))), certain)
