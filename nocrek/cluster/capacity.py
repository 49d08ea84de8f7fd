"""The nodes of the Ray that this process has joined: those that run, and those that it can start."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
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
_DYING_SECONDS = 10


def alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def running() -> list[Nodes]:
    """The size of each node that is running."""
    return [sized(node["Resources"]) for node in alive()]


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


def free_orphaned_groups() -> None:
    """Remove this job's placement groups whose actor has ended, waiting a moment for Ray Train's controllers to end.

    Ray keeps them until the job ends. Ray Train's cleaner needs the dashboard, and misses workers that are starting.
    """
    import ray
    from ray._private.state import state  # The public tables don't say who made a group.
    from ray.core.generated.gcs_pb2 import ActorTableData as Actor
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData as Group
    from ray.util.placement_group import PlacementGroup

    job, deadline = ray.JobID.from_hex(ray.get_runtime_context().get_job_id()), time.monotonic() + _DYING_SECONDS
    tables = state._connect_and_get_accessor()  # noqa: SLF001
    while True:
        actors, processes = list(map(Actor.FromString, tables.get_actor_table(job, None))), state.workers()
        # A controller runs on for a moment after Ray has declared it dead, and may then replace its workers' group.
        ended = {
            actor.actor_id
            for actor in actors
            if actor.state == Actor.DEAD and actor.address.worker_id.hex() not in processes
        }
        for group in map(Group.FromString, tables.get_placement_group_table()):
            if group.creator_actor_id in ended and group.state != Group.REMOVED and not group.is_detached:
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
        controllers = {actor.actor_id for actor in actors if actor.class_name == "TrainController"}
        if controllers <= ended or time.monotonic() > deadline:
            return
        time.sleep(0.1)


def _on(node_id: str) -> dict[str, Any]:
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}}


def on_this_node() -> dict[str, Any]:
    """Options that keep an actor on this process's node, which outlives the workers' nodes."""
    import ray

    return _on(ray.get_runtime_context().get_node_id())


def on_nodes(
    calls: Sequence[tuple[Mapping[str, Any], Callable[[], Any]]], seconds: float = _ANSWER_SECONDS
) -> list[Any]:
    """Call each function on its node, all at once and each in a new process. Returns the answers or exceptions."""
    import ray

    task, deadline = ray.remote(max_calls=1, max_retries=0)(lambda ask: ask()), time.monotonic() + seconds
    answers: list[Any] = []
    for pending in [task.options(**_on(node["NodeID"])).remote(ask) for node, ask in calls]:
        try:
            answers.append(ray.get(pending, timeout=max(0, deadline - time.monotonic())))
        except ray.exceptions.GetTimeoutError:
            ray.cancel(pending, force=True)
            answers.append(TimeoutError(f"no answer within {seconds:.0f} seconds"))
        except ray.exceptions.RayError as error:
            answers.append(error)
    return answers


def _missing_on(place: Location, written: bool) -> list[str]:
    # A folder of the same name on another disk must not pass for a shared one.
    probe = place.nearest_existing() / f".probe-{uuid.uuid4().hex}" if written else place
    nodes = alive()
    if written:
        probe.write(b"")
    try:
        answers = on_nodes([(node, Path(probe.path).exists) for node in nodes])
    finally:
        if written:
            probe.delete()
    return [node["NodeManagerAddress"] for node, answer in zip(nodes, answers, strict=True) if answer is False]


def require_shared(places: Mapping[str, Location], say: Callable[[str], None]) -> None:
    """Refuse a path on disk that some node can't see.

    `places` has each path under the name that messages give it. For "output", a probe file is written to prove
    that all nodes see the same folder.
    """
    on_disk = {name: place for name, place in places.items() if not place.on_s3}
    may_grow = bool(on_disk) and totals(limit().nodes).number > len(alive())
    for name, place in on_disk.items():
        if len(alive()) > 1 and (missing := _missing_on(place, written=name == "output")):
            raise NocrekError(f"{name}: the node {missing[0]} can't see {place}; use an s3:// address or a shared disk")
        if may_grow:
            say(f"{name}: nodes that start later will see {place} only if it is on a shared disk")
