"""Feature extraction on Ray Data: each task turns the photos of one job into one shard."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import torch
from PIL import Image
from tqdm import tqdm

from nocrek.cluster.capacity import require_shared
from nocrek.cluster.pool import map_on_pool
from nocrek.cluster.runtime import ray_session
from nocrek.common.hardware import pick_device, usable_cores
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import with_words
from nocrek.data.captions.layouts import has_unique_ids, named_by_file
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.data.held_out import LeakFilter
from nocrek.data.packs import PackIndex, index_pack, read_packed
from nocrek.data.plan import ShardJob, shard_precision
from nocrek.data.shards import write_shard
from nocrek.data.sources import PhotoSource
from nocrek.data.texts import embed_captions, text_spec
from nocrek.errors import NocrekError
from nocrek.photos.images import decode_image
from nocrek.photos.limits import MAX_BYTES
from nocrek.vision.extractors import open_extractor
from nocrek.vision.regions import Scenes
from nocrek.vision.spec import ExtractorSpec


class ShardWriter:
    """Loads the extractor once, and writes one shard for each job. With no `images`, it embeds the captions."""

    def __init__(self, images: Location | None, spec: ExtractorSpec, threads: int, precision: str) -> None:
        torch.set_num_threads(threads)
        self.images = images
        self.extractor = open_extractor(spec, pick_device(), precision)

    def write(self, job: ShardJob) -> int:
        """Write the job's shard, and return its number of photos."""
        if self.images is None:
            vectors = embed_captions(self.extractor, [group.captions for group in job.photos])
            scenes = Scenes(vectors[:, None], [[] for _ in vectors])
        else:
            photos = [self.extractor.reduce(image) for image in _decoded(job, self.images)]
            scenes = LeakFilter(job.hidden).clean_scenes(self.extractor.scenes(photos))
        write_shard(job.target, job.photos, scenes)
        return len(job.photos)

    __call__ = write


def _decoded(job: ShardJob, images: Location) -> Iterator[Image.Image]:
    for pack, group in groupby(zip(job.photos, job.sources, strict=True), lambda pair: pair[1].pack):
        photos, sources = zip(*group, strict=True)
        files = read_packed(images / pack, sources) if pack else ((images / p.file).read(MAX_BYTES) for p in photos)
        for photo, source, data in zip(photos, sources, files, strict=True):
            yield decode_image(data, str(images / photo.file), orientation=source.orientation)


def _indexer(folder: Location, threads: int) -> Callable[[str], PackIndex]:
    return partial(index_pack, folder)


def index_packs(
    folder: Location, packs: Sequence[str]
) -> tuple[list[AnnotatedPhoto], dict[str, PhotoSource | NocrekError]]:
    """Read packs on Ray's workers, within a `ray_session`. Returns their photos, and the source of each `file`."""
    require_shared({"photos": folder}, tqdm.write)
    results = tqdm(map_on_pool(partial(_indexer, folder), packs, "cpu"), "Checking photos", len(packs), unit=" files")
    indexes = {index.name: index for index in results}
    photos = [photo for name in packs for photo in indexes[name].photos]
    if not any(photo.captions for photo in with_words(photos)):
        raise NocrekError(f"{folder / packs[0]}: holds no captions")
    sources = {file: source for index in indexes.values() for file, source in index.sources.items()}
    return photos if has_unique_ids(photos) else named_by_file(photos), sources


def extract(jobs: Sequence[ShardJob], images: Location | None, spec: ExtractorSpec, already_done: int) -> None:
    """Write the jobs' shards on all of Ray's GPUs or cores. `already_done` photos start the progress bar."""
    precision = shard_precision(spec if images else text_spec(spec))
    # Loaded here first, so that a wrong checkpoint gives one short message and local workers find it downloaded.
    open_extractor(spec, torch.device("cpu"), precision).load()
    total = already_done + sum(len(job.photos) for job in jobs)
    with ray_session(cpus=usable_cores()):
        require_shared(({"photos": images} if images else {}) | {"output": jobs[0].target.parent}, tqdm.write)
        unit = " photos" if images else " texts"
        with tqdm(desc="Extracting features", total=total, initial=already_done, unit=unit) as progress:
            for photos in map_on_pool(
                partial(ShardWriter, images, spec, precision=precision), jobs, photos=total - already_done
            ):
                progress.update(photos)
