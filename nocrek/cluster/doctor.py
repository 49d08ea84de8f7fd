"""Finds what would stop a run, and says how to mend it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from nocrek.cluster import probe
from nocrek.cluster.capacity import fit_workers, limit, on_every_node, running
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


class Finding(NamedTuple):
    text: str
    mend: str = ""
    """The remedy for a fault; empty if there is no fault."""
    warning: bool = False


def node_findings(name: str, ray_gpus: int, found: Mapping[str, Any], own: Mapping[str, str]) -> Iterator[Finding]:
    """Compare what `probe.examine` found on a node with Ray's count of its GPUs and with this process's versions."""
    odd = [
        f"{key} is {value}" + ("" if value == own[key] else f", but {own[key]} here")
        for key, value in found["versions"].items()
        if value != own[key] or value == "missing"
    ]
    if odd:
        yield Finding(f"{name}: {'; '.join(odd)}", _REINSTALL)
    else:
        yield Finding(f"{name}: {', '.join(f'{key} {value}' for key, value in own.items())}")
    gpus = found["gpus"]
    if len(gpus) < ray_gpus:
        advice = "Install a CUDA build of torch, and a driver that is new enough for it."
        yield Finding(f"{name}: Ray counts {ray_gpus} GPU(s), but torch can use {len(gpus)}", advice)
    elif gpus and not ray_gpus:
        yield Finding(f"{name}: has {len(gpus)} GPU(s), but Ray counts none", "Start Ray there with --num-gpus.")
    else:
        yield Finding(f"{name}: " + (f"{ray_gpus} × {gpus[0]}" if gpus else "no GPU"))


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
    """Check each running node, its access to the bucket, and the room for the workers."""
    place = None
    if bucket:
        if not bucket.startswith("s3://"):
            raise NocrekError(f"{bucket}: --bucket takes an s3:// address")
        try:
            place = Location.parse(bucket)
        except NocrekError as error:
            yield Finding(str(error), f"Check its name, or make it with `aws s3 mb`. {_ACCESS}")
    with ray_session(cpus=max(workers, usable_cores())):
        from ray import cloudpickle

        cloudpickle.register_pickle_by_value(probe)
        own = probe.versions()
        asked = partial(probe.examine, (place.path, place.endpoint, place.region) if place else None)
        for node, found in on_every_node(asked):
            name = f"node {node['NodeManagerAddress']}"
            if isinstance(found, Exception):
                yield Finding(f"{name}: can't run a task: {last_cause(found)}", _REINSTALL)
                continue
            yield from node_findings(name, int(node["Resources"].get("GPU", 0)), found, own)
            if place:
                fault = found["bucket"]
                yield Finding(f"{name}: {place}: {fault or 'can list, write, read and delete'}", fault and _ACCESS)
        yield from _budget(workers, device)
