"""`nocrek caption --output`: the flags and the messages of a run over a whole library."""

import argparse
import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from nocrek.cli.messages import report_unusable
from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.captioning.options import CaptionOptions
    from nocrek.library.job import Summary
    from nocrek.library.sidecars import Sidecars


def add_library_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "a whole library", "With --output, a stopped run goes on, and a later run does only new and changed photos."
    )
    group.add_argument("--output", metavar="FILE", help="write a .parquet, .csv or .jsonl table, on disk or S3")
    group.add_argument(
        "--sidecar", action="append", default=[], choices=("xmp", "txt"), help="also write a file beside each photo"
    )
    group.add_argument(
        "--recaption", action="store_true", help="caption all photos again from kept features, as after a new word"
    )
    group.add_argument("--address", help="run on a Ray cluster: auto or HOST:PORT (default: in this process)")


def check_library_options(options: argparse.Namespace) -> None:
    if options.output is None and (options.recaption or options.address):
        raise NocrekError(f"{'--recaption' if options.recaption else '--address'} goes with --output")
    if options.output is not None and options.alternatives:
        raise NocrekError("the table of --output has no column for --alternatives; use --json in its place")


def caption_library(options: argparse.Namespace, asked: "CaptionOptions") -> int:
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.common.storage import Location
    from nocrek.library.distributed import pool_device
    from nocrek.library.job import LibraryJob, list_library
    from nocrek.library.sidecars import Sidecars
    from nocrek.library.table import check_output

    pool = pool_device(options.device) if options.address else None
    output, photos = Location.parse(options.output), list_library(options.paths)
    check_output(output)
    pipeline = Pipeline.open(options.model, options.knowledge, device="cpu" if pool else options.device)
    job = LibraryJob(pipeline, str(Location.parse(options.knowledge)) if options.knowledge else "", asked, output, _say)
    if options.knowledge:
        report_unusable(job.vocabulary.unusable)
    sidecars = Sidecars(options.sidecar, (photo.location for photo in photos.values()))
    summary = job.run(photos, sidecars, options.recaption, pool)
    if summary.outdated:
        _say(f"{summary.outdated} caption(s) come from other knowledge than this; --recaption brings them up to date")
    if summary.left_out:
        _say(f"{summary.left_out} file(s) of earlier runs were not found this time, and have no row")
    report_sidecars(sidecars)
    print(json.dumps({"output": str(output), **asdict(summary)}) if options.json else f"{output}: {_told(summary)}")
    return int(bool(summary.failed or sidecars.problems))


def report_sidecars(sidecars: "Sidecars") -> None:
    for problem in sidecars.problems:
        _say(f"no sidecar was written: {problem}")
    if sidecars.kept:
        _say(
            f"{len(sidecars.kept)} sidecar(s) keep a description that nocrek did not write, such as {sidecars.kept[0]}"
        )


def _told(summary: "Summary") -> str:
    kept = f" ({summary.from_kept_features} from kept features)" if summary.from_kept_features else ""
    unchanged = summary.photos - summary.captioned - summary.failed
    counts = f"{summary.captioned} captioned{kept}, {unchanged} unchanged, {summary.failed} failed"
    return f"{summary.photos} photos: {counts}; knowledge version {summary.knowledge_version}"


def _say(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"nocrek: {message}", file=sys.stderr)
