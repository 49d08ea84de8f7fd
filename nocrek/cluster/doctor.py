"""Finds what would stop a run, and says how to mend it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from nocrek.cluster import probe
from nocrek.cluster.capacity import alive, fit_workers, limit, on_nodes, running
from nocrek.cluster.collective import all_reduce_faults
from nocrek.cluster.layout import totals
from nocrek.cluster.runtime import last_cause, ray_session
from nocrek.common.hardware import usable_cores
from nocrek.common.storage import Location
from nocrek.errors import NocrekError

_ACCESS = (
    "Give it credentials (an instance profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY where Ray is started) "
    "with the rights in cluster/aws.yaml. For a server other than Amazon's, set AWS_ENDPOINT_URL."
)
_REINSTALL = "Run `ray up` again, or install this checkout there with cluster/setup.sh and restart Ray."
_NETWORK = "Let the nodes reach each other on all ports, and check the network between them."
_PING_SECONDS = 25


class Finding(NamedTuple):
    text: str
    mend: str = ""
    """The remedy for a fault; empty if there is no fault."""
    warning: bool = False


def node_findings(name: str, ray_gpus: int, found: Mapping[str, Any], expected: Mapping[str, str]) -> Iterator[Finding]:
    """Compare what `probe.examine` found on a node with Ray's count of its GPUs and with this process's versions."""
    odd = [
        f"{key} is {value}" + ("" if value == expected[key] else f", but {expected[key]} here")
        for key, value in found["versions"].items()
        if value != expected[key] or value == "missing"
    ]
    if odd:
        yield Finding(f"{name}: {'; '.join(odd)}", _REINSTALL)
    else:
        yield Finding(f"{name}: {', '.join(f'{key} {value}' for key, value in expected.items())}")
    gpus = found["gpus"]
    if len(gpus) < ray_gpus:
        advice = "Install a CUDA build of torch, and a driver that is new enough for it."
        yield Finding(f"{name}: Ray counts {ray_gpus} GPU(s), but torch can use {len(gpus)}", advice)
    elif gpus and not ray_gpus:
        yield Finding(f"{name}: has {len(gpus)} GPU(s), but Ray counts none", "Start Ray there with --num-gpus.")
    else:
        yield Finding(f"{name}: " + (f"{ray_gpus} × {gpus[0]}" if gpus else "no GPU"))
    if gpus and found["lacks"]:
        lacks = " and ".join(found["lacks"])
        yield Finding(f"{name}: lacks {lacks}, which Triton needs on a GPU", "Install gcc and python3-dev there.")


def _name(node: Mapping[str, Any]) -> str:
    return f"node {node['NodeManagerAddress']}"


def _collectives(reports: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> Iterator[Finding]:
    """Try gloo across all nodes, and NCCL across those with GPUs. `reports` pairs each node with its probe's."""
    for backend in ("gloo", "nccl"):
        able = [(node, found) for node, found in reports if backend == "gloo" or found["gpus"]]
        if len(able) < 2:
            continue
        names = {node["NodeID"]: f"{_name(node)} (interface {found['interfaces'][backend]})" for node, found in able}
        faults, first = all_reduce_faults([node for node, _ in able], backend), able[0][0]
        advice = (
            f"{_NETWORK} Set {backend.upper()}_SOCKET_IFNAME where Ray is started to the interface that joins them."
        )
        for node, cause in faults:
            partner = "the others" if node is first else names[first["NodeID"]]
            yield Finding(f"{names[node['NodeID']]}: an all-reduce by {backend} with {partner} fails: {cause}", advice)
        if not faults:
            yield Finding(f"an all-reduce by {backend} works across {len(able)} nodes")


def _nodes(place: Location | None) -> Iterator[Finding]:
    import ray

    ray.cloudpickle.register_pickle_by_value(probe)
    here, answering, reports = ray.get_runtime_context().get_node_id(), [], []
    nodes = sorted(alive(), key=lambda node: node["NodeID"] != here)
    addresses = {node["NodeManagerAddress"] for node in nodes}
    lost = {_name(node) for node in ray.nodes() if node["NodeManagerAddress"] not in addresses and _was_lost(node)}
    yield from (Finding(f"{name}: Ray has lost contact with it. {_NETWORK}", warning=True) for name in sorted(lost))
    # A quick call comes first, since the full probe may take minutes on a node that has just started.
    for node, answer in zip(nodes, on_nodes([(node, probe.free_port) for node in nodes], _PING_SECONDS), strict=True):
        if isinstance(answer, Exception):
            yield Finding(f"{_name(node)}: can't run a task: {last_cause(answer)}", f"{_NETWORK} {_REINSTALL}")
        else:
            answering.append(node)
    asked = partial(probe.examine, (place.path, place.endpoint, place.region) if place else None)
    for node, found in zip(answering, on_nodes([(node, asked) for node in answering]), strict=True):
        if isinstance(found, Exception):
            yield Finding(f"{_name(node)}: can't run a task: {last_cause(found)}", _REINSTALL)
            continue
        reports.append((node, found))
        yield from node_findings(_name(node), int(node["Resources"].get("GPU", 0)), found, probe.versions())
        if place:
            fault = found["bucket"]
            yield Finding(f"{_name(node)}: {place}: {fault or 'can list, write, read and delete'}", fault and _ACCESS)
    yield from _collectives(reports)


def _was_lost(node: Mapping[str, Any]) -> bool:
    """Whether a node left without notice, and not by scaling down."""
    from ray.core.generated.common_pb2 import NodeDeathInfo

    return bool(node["DeathReason"] == NodeDeathInfo.UNEXPECTED_TERMINATION)


def _budget(workers: int, device: str) -> Iterator[Finding]:
    """Report the cluster's size, and whether that many workers fit on it."""
    now, most = totals(running()), totals(limit(for_gpus=device != "cpu").nodes)
    growth = f"; it can grow to {most.cpus} CPUs and {most.gpus} GPU(s)" if most != now else ""
    yield Finding(f"Ray has {now.number} node(s), {now.cpus} CPUs and {now.gpus} GPU(s){growth}")
    warnings: list[str] = []
    try:
        layout = fit_workers(workers, device, warnings.append)
    except NocrekError as error:
        problem, _, advice = str(error).partition("; ")
        yield Finding(problem, f"{advice[0].upper()}{advice[1:]}.")
    else:
        kind = "GPU" if layout.gpu else "CPU"
        fits = f"{workers} {kind} worker(s) fit, with {layout.threads} core(s) each and one for Ray Data"
        yield Finding(warnings[0], warning=True) if warnings else Finding(fits)


def examine(bucket: str | None, workers: int, device: str) -> Iterator[Finding]:
    """Check each running node, its access to the bucket and to the others, and the room for the workers."""
    place = None
    if bucket:
        if not bucket.startswith("s3://"):
            raise NocrekError(f"{bucket}: --bucket takes an s3:// address")
        try:
            place = Location.parse(bucket)
        except NocrekError as error:
            yield Finding(str(error), f"Check its name, or make it with `aws s3 mb`. {_ACCESS}")
    with ray_session(cpus=max(workers, usable_cores())):
        yield from _nodes(place)
        yield from _budget(workers, device)
