"""Feature extraction on Ray Data: each task turns the photos of one job into one shard."""

from collections.abc import Sequence
from typing import Any

import torch
from tqdm import tqdm

from nocrek.data.plan import ShardJob
from nocrek.data.shards import write_shard
from nocrek.errors import NocrekError
from nocrek.hardware import pick_device, usable_cores
from nocrek.runtime import quiet_ray_data, ray_session
from nocrek.storage import Location
from nocrek.vision.images import load_image
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_CORES_A_WORKER = 4


class _ShardWriter:
    def __init__(self, jobs: Any, images: Location, spec: ExtractorSpec, threads: int) -> None:
        import ray

        torch.set_num_threads(threads)
        self.jobs: Sequence[ShardJob] = ray.get(jobs[0])
        self.images = images
        self.extractor = Siglip(spec, pick_device())

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        job = self.jobs[int(batch["id"][0])]
        try:
            photos = [self.extractor.reduce(load_image(self.images / photo.file)) for photo in job.photos]
            write_shard(job.target, job.photos, self.extractor.regions(photos))
        except NocrekError as error:
            # Returned, because Ray would print a raised error with its traceback.
            return {"photos": [0], "error": [str(error)]}
        return {"photos": [len(photos)], "error": [""]}


def extract(jobs: Sequence[ShardJob], images: Location, spec: ExtractorSpec, already_done: int) -> None:
    # Here a wrong checkpoint gives one short message, and local workers find the download done.
    _ = Siglip(spec, torch.device("cpu")).vision
    total = already_done + sum(len(job.photos) for job in jobs)
    with ray_session(cpus=usable_cores()) as resources:
        import ray.data

        quiet_ray_data()
        gpus = int(resources.get("GPU", 0))
        cores = max(1, int(resources["CPU"]) - 2)
        workers = min(len(jobs), gpus or max(1, cores // _CORES_A_WORKER))
        threads = max(1, min(cores // workers, _CORES_A_WORKER if gpus else usable_cores()))
        written = ray.data.range(len(jobs), override_num_blocks=len(jobs)).map_batches(
            _ShardWriter,
            # In a list, so that Ray passes the reference and not a copy of every job.
            fn_constructor_args=([ray.put(list(jobs))], images, spec, threads),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
            num_cpus=threads,
            num_gpus=1 if gpus else 0,
        )
        with tqdm(desc="Extracting features", total=total, initial=already_done, unit=" photos") as progress:
            for row in written.iter_rows():
                if row["error"]:
                    raise NocrekError(row["error"])
                progress.update(int(row["photos"]))
