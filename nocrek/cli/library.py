"""`nocrek caption --output`: the flags and the messages of a run over a whole library."""

import argparse
import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from nocrek.cli.messages import report_unusable
from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.captioning.options import CaptionOptions
    from nocrek.library.job import Summary
    from nocrek.library.listing import LibraryListing
    from nocrek.library.sidecars import Sidecars


def add_library_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "a whole library", "With --output, a stopped run goes on, and a later run does only what has changed."
    )
    group.add_argument("--output", metavar="FILE", help="write a .parquet, .csv or .jsonl table, on disk or S3")
    group.add_argument(
        "--sidecar", action="append", default=[], choices=("xmp", "txt"), help="also write a file beside each photo"
    )
    group.add_argument("--tags-only", action="store_true", help="give names and keywords, and no sentence")
    group.add_argument("--changes", action="store_true", help="list the photos that last gained or lost a name")
    group.add_argument("--recaption", action="store_true", help="caption all again, even with other options or model")
    group.add_argument("--address", help="run on a Ray cluster: auto or HOST:PORT (default: in this process)")


def check_library_options(options: argparse.Namespace) -> None:
    for flag in ("recaption", "changes", "address"):
        if options.output is None and getattr(options, flag):
            raise NocrekError(f"--{flag} goes with --output")
    if options.alternatives and options.output is not None:
        raise NocrekError("the table of --output has no column for --alternatives; use --json in its place")
    if options.alternatives and options.tags_only:
        raise NocrekError("--tags-only gives no sentences, so it has no --alternatives")


@contextmanager
def loading() -> Iterator[None]:
    """Keep the garbage collector off what is loaded here, to the end. It would take a fifth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def caption_library(options: argparse.Namespace, asked: "CaptionOptions", listing: "LibraryListing") -> int:
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.common.storage import Location
    from nocrek.library.distributed import pool_device
    from nocrek.library.job import LibraryJob, LibrarySettings
    from nocrek.library.rows import name_changes
    from nocrek.library.table import existing_table
    from nocrek.models.bundle import hub_id

    pool, output = pool_device(options.device) if options.address else None, Location.parse(options.output)
    for _, message in listing.errors:
        say(message)
    if not listing.photos:
        return 1
    existing_table(output)  # A wrong --output is refused before the model is loaded.
    pipeline = Pipeline.open(options.model, options.knowledge, "cpu" if pool else options.device, options.writer)
    model = (hub_id(options.model) or str(Location.parse(options.model))) if options.model else ""
    model += f" --writer {options.writer}" if options.writer else ""
    store = str(Location.parse(options.knowledge)) if options.knowledge else ""
    settings = LibrarySettings(output, asked, model, store, options.recaption, options.tags_only, pool)
    job, sidecars = LibraryJob(pipeline, settings, listing, say), open_sidecars(options, listing)
    if options.knowledge:
        report_unusable(job.vocabulary.unusable)
    summary, rows = job.run(sidecars)
    report_sidecars(sidecars)
    _report_rows(summary, options.changes)
    for name, changes in name_changes(rows if options.changes else []).items():
        for change, path in ((change, path) for change, paths in changes.items() for path in paths):
            line = {"change": change, "name": name, "path": path}
            print(json.dumps(line) if options.json else "\t".join(line.values()))
    print(json.dumps({"output": str(output), **asdict(summary)}) if options.json else f"{output}: {_counts(summary)}")
    return int(bool(summary.failed or sidecars.problems or listing.errors))


def open_sidecars(options: argparse.Namespace, listing: "LibraryListing") -> "Sidecars":
    from nocrek.captioning.drawing import Drawings
    from nocrek.common.storage import Location
    from nocrek.library.sidecars import Sidecars

    drawings = Drawings(Location.parse(options.draw), listing.photos) if options.draw else None
    return Sidecars(options.sidecar, listing.photos, options.tags_only, drawings)


def report_sidecars(sidecars: "Sidecars") -> None:
    for problem in sidecars.problems:
        say(f"a file was not written: {problem}")
    if kept := sidecars.kept:
        say(f"{len(kept)} sidecar(s) keep a description that nocrek did not write, such as {min(kept)}")


def _report_rows(summary: "Summary", lists_changes: bool) -> None:
    if summary.left_out:
        say(f"{summary.left_out} photo(s) of earlier runs are gone, and have no row any more")
    if summary.other_rows:
        outdated = f"; {summary.outdated} of them are out of date" if summary.outdated else ""
        say(f"{summary.other_rows} row(s) of photos that this run did not read were kept{outdated}")
    for name, counts in summary.changes.items():
        say(f"{name}: {counts['gained']} photo(s) gained this name, and {counts['lost']} lost it")
    if summary.changes and not lists_changes:
        say("the same command with --changes lists them")


def _counts(summary: "Summary") -> str:
    kept = f" ({summary.from_kept_features} from kept features)" if summary.from_kept_features else ""
    unchanged = summary.photos - summary.captioned - summary.failed
    counts = f"{summary.captioned} captioned{kept}, {unchanged} unchanged, {summary.failed} failed"
    return f"{summary.photos} photos: {counts}; knowledge version {summary.knowledge_version}"


def say(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"nocrek: {message}", file=sys.stderr)
