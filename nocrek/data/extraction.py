"""Feature extraction on Ray Data: each task turns the photos of one job into one shard."""

import pickle
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from tqdm import tqdm

from nocrek.cluster.capacity import capacity, require_shared
from nocrek.cluster.layout import lay_out, totals
from nocrek.cluster.runtime import on_cluster, quiet_ray_data, ray_session
from nocrek.common.hardware import pick_device, usable_cores
from nocrek.common.storage import Location
from nocrek.data.held_out import LeakFilter
from nocrek.data.plan import ShardJob, shard_precision
from nocrek.data.shards import write_shard
from nocrek.errors import NocrekError
from nocrek.vision.extractors import open_extractor
from nocrek.vision.images import load_image
from nocrek.vision.spec import ExtractorSpec

_CORES_A_WORKER = 4


class ShardWriter:
    """A Ray Data actor that loads the extractor once, and writes one shard for each job."""

    def __init__(self, images: Location, spec: ExtractorSpec, threads: int, precision: str) -> None:
        torch.set_num_threads(threads)
        self.images = images
        self.extractor = open_extractor(spec, pick_device(), precision)

    def write(self, job: ShardJob) -> None:
        photos = [self.extractor.reduce(load_image(self.images / photo.file)) for photo in job.photos]
        write_shard(job.target, job.photos, LeakFilter(job.hidden).clean_scenes(self.extractor.scenes(photos)))

    def __call__(self, batch: pa.Table) -> dict[str, list[Any]]:
        job: ShardJob = pickle.loads(batch["job"][0].as_py())
        try:
            self.write(job)
        except NocrekError as error:
            # Returned, because Ray would print a raised error with its traceback.
            return {"photos": [0], "error": [str(error)]}
        return {"photos": [len(job.photos)], "error": [""]}


def extract(jobs: Sequence[ShardJob], images: Location, spec: ExtractorSpec, already_done: int) -> None:
    """Write the jobs' shards on all of Ray's GPUs or cores. `already_done` photos start the progress bar."""
    precision = shard_precision(spec)
    # Loaded here first, so that a wrong checkpoint gives one short message and local workers find it downloaded.
    open_extractor(spec, torch.device("cpu"), precision).load()
    total = already_done + sum(len(job.photos) for job in jobs)
    with ray_session(cpus=usable_cores()):
        import ray.data

        quiet_ray_data()
        require_shared({"photos": images, "output": jobs[0].target.parent}, tqdm.write)
        nodes, local_cores = capacity(), None if on_cluster() else usable_cores()
        cpus, gpus, machines = totals(nodes)
        workers = min(len(jobs), gpus or max(min(machines, cpus - 1), (local_cores or cpus) // _CORES_A_WORKER, 1))
        threads = lay_out(nodes, workers, "auto", local_cores).threads
        rows = [{"job": pickle.dumps(job)} for job in jobs]
        written = ray.data.from_items(rows, override_num_blocks=len(jobs)).map_batches(
            ShardWriter,
            fn_constructor_args=(images, spec, threads, precision),
            batch_format="pyarrow",
            batch_size=1,
            # On a cluster, work starts with the nodes that there are.
            compute=ray.data.ActorPoolStrategy(
                min_size=1 if on_cluster() else workers, max_size=workers, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=threads,
            # Ray prints an alarming notice for restartable actors, so only a cluster, which may lose nodes, has them.
            max_restarts=-1 if on_cluster() else 0,
            num_gpus=1 if gpus else 0,
        )
        with tqdm(desc="Extracting features", total=total, initial=already_done, unit=" photos") as progress:
            # With prefetching, progress would lag a whole shard behind.
            for batch in written.iter_batches(batch_size=None, prefetch_batches=0):
                if errors := [error for error in batch["error"] if error]:
                    raise NocrekError(errors[0])
                progress.update(int(sum(batch["photos"])))
