"""Runs jobs that need an image encoder on a pool of Ray Data actors, one for each GPU or for every few cores."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from nocrek.cluster.capacity import limit, running
from nocrek.cluster.layout import Nodes, lay_out, totals
from nocrek.cluster.runtime import last_cause, on_cluster, quiet_ray_data, use_only_granted_gpus
from nocrek.common.hardware import usable_cores
from nocrek.errors import NocrekError

_CORES_A_WORKER = 4
# A node takes minutes to start, so a worker on a new one is asked for only if it gets about as much work.
_PHOTOS_A_NEW_GPU, _PHOTOS_A_NEW_CPU_WORKER = 10_000, 1_000

Job = TypeVar("Job")
Result = TypeVar("Result")


class PoolWorker:
    """A Ray Data actor. Each row that it gets is one pickled job, and each that it returns one pickled result."""

    def __init__(self, start: list[Any], threads: int) -> None:
        use_only_granted_gpus()
        self._start, self._threads = start[0], threads
        self._work: Callable[[Any], Any] | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        import ray

        try:
            self._work = self._work or pickle.loads(ray.get(self._start))(self._threads)
            result = self._work(pickle.loads(batch["job"][0].as_py()))
        except NocrekError as error:
            result = error  # Returned, because Ray would print a raised error with its traceback.
        return pa.table({"result": [pickle.dumps(result)]})


def pool_size(now: Sequence[Nodes], most: Sequence[Nodes], photos: int, device: str, cores: int | None = None) -> int:
    """Count the workers to ask for: all that fit on the running nodes, and as many more as the photos repay."""
    on_gpus = device != "cpu" and totals(most).gpus > 0

    def room(nodes: Sequence[Nodes]) -> int:
        cpus, gpus, machines = totals(nodes)
        return gpus if on_gpus else max(min(machines, cpus - 1), (cores or cpus) // _CORES_A_WORKER)

    repaid = photos // (_PHOTOS_A_NEW_GPU if on_gpus else _PHOTOS_A_NEW_CPU_WORKER)
    return max(1, room(now), min(room(most), repaid))


def map_on_pool(
    start: Callable[[int], Callable[[Job], Result]], jobs: Sequence[Job], device: str = "auto", photos: int = 0
) -> Iterator[Result]:
    """Yield the jobs' results as they come. Call this within a `ray_session`.

    Each actor calls `start` with its number of threads, and gets the function that does a job. A job whose actor is
    lost is done again. `device` is "auto", "cpu" or "gpu". `photos` counts those of all jobs.
    """
    import ray.data

    quiet_ray_data()
    nodes, local_cores = limit().nodes, None if on_cluster() else usable_cores()
    workers = min(len(jobs), pool_size(running(), nodes, photos, device, local_cores))
    layout = lay_out(nodes, workers, device, local_cores)
    # Ray adds actors at 1.75 jobs for each, which a pool that hands out one at a time never reaches.
    ray.data.DataContext.get_current().autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    rows = [{"job": pickle.dumps(job)} for job in jobs]
    results = ray.data.from_items(rows, override_num_blocks=len(jobs)).map_batches(
        PoolWorker,
        # `start` may hold a whole model, which the object store sends to each node once.
        fn_constructor_args=([ray.put(pickle.dumps(start))], layout.threads),
        batch_format="pyarrow",
        batch_size=1,
        # On a cluster, work starts with the nodes that there are.
        compute=ray.data.ActorPoolStrategy(
            min_size=1 if on_cluster() else workers,
            initial_size=workers,
            max_size=workers,
            max_tasks_in_flight_per_actor=1,
        ),
        num_cpus=layout.threads,
        # Ray prints an alarming notice for restartable actors, so only a cluster, which may lose nodes, has them.
        max_restarts=-1 if on_cluster() else 0,
        num_gpus=int(layout.gpu),
    )
    try:
        # With prefetching, results would lag a whole job behind.
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, batch["result"].to_pylist()):
                if isinstance(result, NocrekError):
                    raise result
                yield result
    except ray.exceptions.RayError as error:
        raise NocrekError(f"a worker failed: {last_cause(error)}; run the same command again to go on") from error
