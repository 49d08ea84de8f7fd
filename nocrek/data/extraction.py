"""Feature extraction on Ray Data: each task turns the photos of one job into one shard."""

import pickle
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from tqdm import tqdm

from nocrek.data.held_out import LeakFilter
from nocrek.data.plan import ShardJob
from nocrek.data.shards import write_shard
from nocrek.errors import NocrekError
from nocrek.hardware import pick_device, usable_cores
from nocrek.runtime import SPARE_CPUS, quiet_ray_data, ray_session
from nocrek.storage import Location
from nocrek.vision.extractors import open_extractor
from nocrek.vision.images import load_image
from nocrek.vision.spec import ExtractorSpec

_CORES_A_WORKER = 4


class _ShardWriter:
    def __init__(self, images: Location, spec: ExtractorSpec, threads: int) -> None:
        torch.set_num_threads(threads)
        self.images = images
        self.extractor = open_extractor(spec, pick_device())

    def __call__(self, batch: pa.Table) -> dict[str, list[Any]]:
        job: ShardJob = pickle.loads(batch["job"][0].as_py())
        try:
            photos = [self.extractor.reduce(load_image(self.images / photo.file)) for photo in job.photos]
            write_shard(job.target, job.photos, LeakFilter(job.hidden).clean_scenes(self.extractor.scenes(photos)))
        except NocrekError as error:
            # Returned, because Ray would print a raised error with its traceback.
            return {"photos": [0], "error": [str(error)]}
        return {"photos": [len(photos)], "error": [""]}


def extract(jobs: Sequence[ShardJob], images: Location, spec: ExtractorSpec, already_done: int) -> None:
    # Here a wrong checkpoint gives one short message, and local workers find the download done.
    _ = open_extractor(spec, torch.device("cpu")).vision
    total = already_done + sum(len(job.photos) for job in jobs)
    with ray_session(cpus=usable_cores()) as resources:
        import ray.data

        quiet_ray_data()
        gpus = int(resources.get("GPU", 0))
        cores = max(1, int(resources["CPU"]) - SPARE_CPUS)
        workers = min(len(jobs), gpus or max(1, cores // _CORES_A_WORKER))
        threads = max(1, min(cores // workers, _CORES_A_WORKER if gpus else usable_cores()))
        rows = [{"job": pickle.dumps(job)} for job in jobs]
        written = ray.data.from_items(rows, override_num_blocks=len(jobs)).map_batches(
            _ShardWriter,
            fn_constructor_args=(images, spec, threads),
            batch_format="pyarrow",
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
            num_cpus=threads,
            # Ray prints an alarming notice for restartable actors. A rerun resumes, so little is lost.
            max_restarts=0,
            num_gpus=1 if gpus else 0,
        )
        with tqdm(desc="Extracting features", total=total, initial=already_done, unit=" photos") as progress:
            # With prefetching, progress would lag a whole shard behind.
            for batch in written.iter_batches(batch_size=None, prefetch_batches=0):
                if errors := [error for error in batch["error"] if error]:
                    raise NocrekError(errors[0])
                progress.update(int(sum(batch["photos"])))
