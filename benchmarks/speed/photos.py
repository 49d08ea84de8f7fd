"""From JPEG to caption on the CPU: the default encoder beside fp32, and beside SmolVLM."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.speed import smolvlm
from benchmarks.speed.timing import Comparison
from nocrek import Captioner
from nocrek.captioning.pipeline import Pipeline
from nocrek.cluster.runtime import environment
from nocrek.data.parquet import read_table
from nocrek.data.shards import Split
from nocrek.evaluation.scores import score_captions
from nocrek.evaluation.splits import caption_split
from nocrek.vision.precision import VARIABLE

_WARM_UP, _TIMED_IN_FP32 = 4, 96


def _timed(files: Sequence[Path], precision: str) -> tuple[list[str], float]:
    with environment({VARIABLE: precision}):
        captioner = Captioner(device="cpu")
    captioner.caption_many(files[:_WARM_UP])
    started = time.perf_counter()
    return [caption.caption for caption in captioner.caption_many(files)], len(files) / (time.perf_counter() - started)


def compare(split: Split, images: Path, peer_photos: int) -> Iterator[Comparison]:
    tables = [read_table(split.folder / name, rows) for name, rows in split.manifest.shards.items()]
    files = {row["id"]: images / row["file"] for table in tables for row in table.select(["id", "file"]).to_pylist()}
    if split.manifest.precision != "fp32":
        raise SystemExit(f"{split.folder}: these are the baseline's features, so prepare them in fp32")
    truths, exact = caption_split(Pipeline.open(device="cpu"), split)

    def scores(label: str, captions: dict[str, str]) -> dict[str, float]:
        found = score_captions({key: truths[key] for key in captions}, captions, split.manifest.held_out, brief=True)
        return {f"{label} {name}": found[name] for name in ("CIDEr", "F1")}

    said, rate = _timed(list(files.values()), "auto")
    ours = dict(zip(files, said, strict=True))
    own, other = scores("our", ours), scores("fp32's", exact)
    slow = _timed(list(files.values())[:_TIMED_IN_FP32], "fp32")[1]
    yield Comparison("JPEG to caption, beside fp32", "photos/s", rate, slow, own | other)

    if peer_photos:
        some = sorted(files)[:: max(1, len(files) // peer_photos)][:peer_photos]
        said, peer = smolvlm.caption([files[key] for key in some])
        own, other = scores("our", {key: ours[key] for key in some}), scores("its", dict(zip(some, said, strict=True)))
        yield Comparison("JPEG to caption, beside SmolVLM", "photos/s", rate, peer, own | other)
