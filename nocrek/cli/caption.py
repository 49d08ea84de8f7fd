"""nocrek caption"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from nocrek.captioning.caption import Caption
from nocrek.cli.library import (
    add_library_options,
    caption_library,
    check_library_options,
    loading,
    open_sidecars,
    report_sidecars,
    say,
)
from nocrek.cli.messages import report_unusable
from nocrek.cli.options import Commands, add_captioner_options, add_command, add_writer_option
from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.library.record import Record
    from nocrek.photos.files import PhotoFile


def register(commands: Commands) -> None:
    parser = add_command(commands, "caption", "Caption photos.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photo, a folder of them or an s3:// prefix")
    add_captioner_options(parser)
    add_writer_option(parser)
    parser.add_argument("--require", action="append", default=[], metavar="WORD", help="must be said (at most 3)")
    parser.add_argument("--forbid", action="append", default=[], metavar="WORD", help="must not be said")
    parser.add_argument("--vocabulary", action="append", metavar="WORD", help="retrieve only from these entries")
    parser.add_argument("--tag", action="append", metavar="WORD", help="for vis2w: a thing in the photos")
    parser.add_argument(
        "--min-confidence", type=float, metavar="P", help="0 to 1; higher gives fewer wrong names, and misses more"
    )
    parser.add_argument("--alternatives", type=int, default=0, metavar="N", help="list the N best captions (up to 10)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--draw", metavar="FOLDER", help="write a copy of each photo there, with its names' boxes")
    add_library_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    with loading():
        from nocrek.captioning.options import CaptionOptions
        from nocrek.captioning.pipeline import BATCH, Pipeline
        from nocrek.library.listing import LibraryListing
        from nocrek.library.record import Record

    asked = CaptionOptions.checked(
        options.require,
        options.forbid,
        options.vocabulary,
        not options.no_force,
        options.tag,
        options.min_confidence,
        options.alternatives,
    )
    check_library_options(options)
    listing = LibraryListing(options.paths, lists_missing=options.output is None)
    for note in listing.notes:
        say(note)
    if options.output is not None:
        return caption_library(options, asked, listing)
    with loading():
        pipeline = Pipeline.open(options.model, options.knowledge, options.device, options.writer)
        vocabulary = pipeline.vocabulary()
    if options.knowledge:
        report_unusable(vocabulary.unusable)
    sidecars, failures = open_sidecars(options, listing), list(listing.errors)
    for path, message in failures:
        _print_error(path, message, options.json)

    def captioned() -> Iterator[tuple["PhotoFile", Record]]:
        for photo, result in zip(listing.photos, pipeline.caption_photos(listing.photos, asked), strict=True):
            if isinstance(result, NocrekError):
                failures.append((photo.path, str(result)))
                _print_error(photo.path, str(result), options.json)
                continue
            record = Record(photo.path).with_result(result, with_keywords=options.tags_only)
            for file in (photo, *photo.raws):
                print(_line(file.path, result, record if options.tags_only else None, options.json), flush=True)
            yield photo, record

    sidecars.write(captioned(), at_once=BATCH)
    report_sidecars(sidecars)
    return int(bool(failures or sidecars.problems))


def _print_error(path: str, message: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"image": path, "error": message}), flush=True)
    else:
        say(message)


def _line(path: str, result: Caption, tags: "Record | None", as_json: bool) -> str:
    if tags:
        found = {"keywords": tags.keywords, "detections": tags.detections, "candidates": tags.candidates}
        return json.dumps({"image": path, **found}) if as_json else f"{path}\t{', '.join(tags.keywords)}"
    if as_json:
        return json.dumps({"image": path, **asdict(result)})
    return "\n".join(f"{path}\t{other.caption}\t{other.score}" for other in result.alternatives) or f"{path}\t{result}"
