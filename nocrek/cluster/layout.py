"""Fits training workers onto nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from nocrek.errors import NocrekError

CORES_A_GPU = 4


class Nodes(NamedTuple):
    """Machines of one size."""

    cpus: int
    gpus: int
    number: int = 1


class Layout(NamedTuple):
    """What each worker reserves."""

    gpu: bool
    threads: int


def totals(nodes: Sequence[Nodes]) -> Nodes:
    """Add up the CPUs, the GPUs and the number of all these nodes."""
    cpus, gpus = sum(kind.cpus * kind.number for kind in nodes), sum(kind.gpus * kind.number for kind in nodes)
    return Nodes(cpus, gpus, sum(kind.number for kind in nodes))


def lay_out(nodes: Sequence[Nodes], workers: int, device: str, cores: int | None = None) -> Layout:
    """Give each worker as many cores as fit, or raise if the workers don't fit.

    `cores` limits the workers' cores in all, for a private Ray, which counts more CPUs than the machine has.
    """
    cpus, gpus, _ = totals(nodes)
    gpu = device == "gpu" or (device == "auto" and gpus > 0)
    if gpu and gpus < workers:
        raise NocrekError(
            f"{workers} worker(s) need as many GPUs, and Ray can get {gpus}; lower workers, add nodes or set device=cpu"
        )
    # One CPU stays free, or Ray Data would wait for ever.
    most = min((cpus - 1) // workers, max(1, cores // workers) if cores else cpus, CORES_A_GPU if gpu else cpus)
    for threads in range(most, 0, -1):
        if sum(min(kind.cpus // threads, kind.gpus if gpu else workers) * kind.number for kind in nodes) >= workers:
            return Layout(gpu, threads)
    raise NocrekError(
        f"{workers} worker(s) need a CPU each{' beside their GPU' if gpu else ''}, and Ray Data needs one more, "
        f"but Ray can get {cpus}; lower workers or add nodes"
    )
