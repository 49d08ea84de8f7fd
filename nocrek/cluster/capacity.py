"""The nodes of the Ray that this process has joined: those that run, and those that it can start."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from nocrek.cluster.layout import Layout, Nodes, lay_out, totals
from nocrek.cluster.node_types import Limit, limit_of, sized
from nocrek.cluster.runtime import on_cluster
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason

HEAD = "node:__internal_head__"
"""The resource that only the head node has."""
_CONFIG = "~/ray_bootstrap_config.yaml"
_ANSWER_SECONDS = 120


def _alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def running() -> list[Nodes]:
    """The size of each node that is running."""
    return [sized(node["Resources"]) for node in _alive()]


def _head_config() -> dict[str, Any]:
    """The config that `ray up` left on the head. Neither autoscaler publishes its node types."""
    import ray

    def read() -> bytes:
        file = Path(_CONFIG).expanduser()
        return file.read_bytes() if file.exists() else b""

    try:
        text = ray.get(ray.remote(read).options(num_cpus=0, resources={HEAD: 0.001}).remote(), timeout=_ANSWER_SECONDS)
        return dict(yaml.safe_load(text) or {})
    except (ray.exceptions.RayError, yaml.YAMLError, TypeError, ValueError) as error:
        raise NocrekError(f"the head's {_CONFIG} can't be read: {reason(error)}") from error


def cluster_limit(for_gpus: bool = True) -> Limit:
    """Find the nodes that the joined cluster can grow to, by its head's config."""
    return limit_of(_head_config(), running(), for_gpus)


def limit(for_gpus: bool = True) -> Limit:
    """Find the nodes that a command can get. A private Ray never grows."""
    return cluster_limit(for_gpus) if on_cluster() else Limit(running(), certain=True)


def capacity() -> list[Nodes]:
    """The nodes of `limit`, for callers that need only the sizes that are known."""
    return limit().nodes


def fit_workers(workers: int, device: str, warn: Callable[[str], None]) -> Layout:
    """Lay workers out on all that Ray can get. If they don't fit but unknown nodes may join, warn and don't refuse."""
    from nocrek.common.hardware import usable_cores

    nodes, certain = limit(for_gpus=device != "cpu")
    try:
        return lay_out(nodes, workers, device, None if on_cluster() else usable_cores())
    except NocrekError as error:
        if certain:
            raise
        shortage = str(error).partition("; ")[0]
        warn(f"{shortage} so far. The head's {_CONFIG} doesn't say what may join, so the work waits for more nodes")
        return Layout(device == "gpu" or (device == "auto" and totals(nodes).gpus > 0), threads=1)


def _on(node_id: str) -> dict[str, Any]:
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}}


def on_this_node() -> dict[str, Any]:
    """Options that keep an actor on this process's node, which outlives the workers' nodes."""
    import ray

    return _on(ray.get_runtime_context().get_node_id())


def on_every_node(ask: Callable[[], Any]) -> list[tuple[dict[str, Any], Any]]:
    """Call `ask` on each node. Returns the nodes, each with its answer or its exception."""
    import ray

    task = ray.remote(max_calls=1, max_retries=0)(lambda: ask())
    asked = [(node, task.options(**_on(node["NodeID"])).remote()) for node in _alive()]
    answers = []
    for node, pending in asked:
        try:
            answers.append((node, ray.get(pending, timeout=_ANSWER_SECONDS)))
        except ray.exceptions.RayError as error:
            answers.append((node, error))
    return answers


def _missing_on(place: Location, written: bool) -> list[str]:
    # A folder of the same name on another disk must not pass for a shared one.
    probe = place / f".probe-{uuid.uuid4().hex}" if written else place
    if written:
        probe.write(b"")
    try:
        answers = on_every_node(Path(probe.path).exists)
    finally:
        if written:
            probe.delete()
    return [node["NodeManagerAddress"] for node, answer in answers if answer is False]


def require_shared(places: Mapping[str, Location], say: Callable[[str], None]) -> None:
    """Refuse a path on disk that some node can't see.

    `places` has each path under the name that messages give it. For "output", a probe file is written to prove
    that all nodes see the same folder.
    """
    on_disk = {name: place for name, place in places.items() if not place.on_s3}
    may_grow = bool(on_disk) and totals(capacity()).number > len(_alive())
    for name, place in on_disk.items():
        if len(_alive()) > 1 and (missing := _missing_on(place, written=name == "output")):
            raise NocrekError(f"{name}: the node {missing[0]} can't see {place}; use an s3:// address or a shared disk")
        if may_grow:
            say(f"{name}: nodes that start later will see {place} only if it is on a shared disk")
