"""Tries across the nodes the all-reduce that training does at each step, and finds the nodes at fault."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from nocrek.cluster import probe
from nocrek.cluster.capacity import on_nodes
from nocrek.cluster.runtime import last_cause

_SECONDS = 15
_START_SECONDS = 15

Node = Mapping[str, Any]


def _fault(nodes: Sequence[Node], backend: str) -> str:
    """Return why an all-reduce among these nodes fails, or an empty text."""
    (port,) = on_nodes([(nodes[0], probe.free_port)], _START_SECONDS)
    if isinstance(port, Exception):
        return last_cause(port)
    reduce = partial(probe.all_reduce, backend, nodes[0]["NodeManagerAddress"], port, len(nodes), _SECONDS)
    answers = on_nodes([(node, partial(reduce, rank)) for rank, node in enumerate(nodes)], _SECONDS + _START_SECONDS)
    return next((last_cause(answer) for answer in answers if isinstance(answer, Exception)), "")


def all_reduce_faults(nodes: Sequence[Node], backend: str) -> list[tuple[Node, str]]:
    """Return each node that fails together with the first, and the cause. If only all together fail, the first."""
    first, *others = nodes
    if not (fault := _fault(nodes, backend)):
        return []
    if len(others) == 1:
        return [(others[0], fault)]
    with ThreadPoolExecutor(len(others)) as pool:
        faults = pool.map(lambda other: _fault([first, other], backend), others)
    return [(node, cause) for node, cause in zip(others, faults, strict=True) if cause] or [(first, fault)]
