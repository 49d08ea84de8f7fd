"""The nodes of the Ray that this process has joined."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nocrek.cluster.layout import Nodes, totals
from nocrek.common.storage import Location
from nocrek.errors import NocrekError

_WITHOUT_LIMIT = 10_000
_ANSWER_SECONDS = 120


def _alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def _sized(resources: Mapping[str, float], number: int = 1) -> Nodes:
    return Nodes(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), number)


def running() -> list[Nodes]:
    return [_sized(node["Resources"]) for node in _alive()]


def most_cpus() -> int:
    """Of any one running node."""
    return max(1, *(nodes.cpus for nodes in running()))


def capacity() -> list[Nodes]:
    """The most that the autoscaler may start, or else what is running."""
    from ray._private.state import state  # Ray has no public way to ask; Ray Train uses this one.

    config = state.get_cluster_config() if state.gcs_options else None  # Ray Client has no such connection.
    groups = config.node_group_configs if config else ()
    possible = [_sized(it.resources, _WITHOUT_LIMIT if it.max_count < 0 else it.max_count) for it in groups]
    return max(running(), possible, key=lambda nodes: (totals(nodes).gpus, totals(nodes).cpus))


def _on(node_id: str) -> dict[str, Any]:
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}}


def on_this_node() -> dict[str, Any]:
    """Options for an actor that must live as long as this process's node does."""
    import ray

    return _on(ray.get_runtime_context().get_node_id())


def on_every_node(ask: Callable[[], Any]) -> list[tuple[dict[str, Any], Any]]:
    """Each node, with its answer or the exception that it gave instead."""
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
    """Refuses a path on disk that some node can't see. The one named "output" must be the very same folder."""
    for name, place in places.items():
        if place.on_s3:
            continue
        if len(_alive()) > 1 and (missing := _missing_on(place, written=name == "output")):
            raise NocrekError(f"{name}: the node {missing[0]} can't see {place}; use an s3:// address or a shared disk")
        if totals(capacity()).number > len(_alive()):
            say(f"{name}: nodes that start later will see {place} only if it is on a shared disk")
