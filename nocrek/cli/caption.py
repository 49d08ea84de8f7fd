"""nocrek caption"""

import argparse
import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from nocrek.captioning.caption import Caption
from nocrek.cli.library import add_library_options, caption_library, check_library_options, report_sidecars
from nocrek.cli.messages import report_unusable
from nocrek.cli.options import Commands, add_captioner_options, add_command
from nocrek.errors import NocrekError


def register(commands: Commands) -> None:
    parser = add_command(commands, "caption", "Caption photos.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photo, a folder of them or an s3:// prefix")
    add_captioner_options(parser)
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


def _lines(path: str, result: Caption) -> str:
    return "\n".join(f"{path}\t{it.caption}\t{it.score}" for it in result.alternatives) or f"{path}\t{result}"


@contextmanager
def _loading() -> Iterator[None]:
    """Keep the garbage collector off what is loaded here, to the end. It would take a fifth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run(options: argparse.Namespace) -> int:
    with _loading():
        from nocrek.captioning.drawing import Drawings
        from nocrek.captioning.options import CaptionOptions
        from nocrek.captioning.pipeline import Pipeline
        from nocrek.common.storage import Location
        from nocrek.library.sidecars import Captioned, Sidecars
        from nocrek.photos.files import find_photos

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
    if options.output is not None:
        return caption_library(options, asked)
    with _loading():
        pipeline = Pipeline.open(options.model, options.knowledge, device=options.device)
        vocabulary = pipeline.vocabulary()
    files, failed = [], False

    def fail(image: str, error: str) -> None:
        nonlocal failed
        failed = True
        if options.json:
            print(json.dumps({"image": image, "error": error}), flush=True)
        else:
            print(f"nocrek: {error}", file=sys.stderr)

    for path in options.paths:
        try:
            files += find_photos(path)
        except NocrekError as error:
            fail(path, str(error))
    if options.knowledge:
        report_unusable(vocabulary.unusable)
    places = [file.location for file in files]
    sidecars = Sidecars(options.sidecar, places)
    drawings = Drawings(Location.parse(options.draw), files) if options.draw else None
    for file, result in zip(files, pipeline.caption_photos(files, asked), strict=True):
        path, place = file.path, file.location
        if isinstance(result, NocrekError):
            fail(path, str(result))
        else:
            print(json.dumps({"image": path, **asdict(result)}) if options.json else _lines(path, result), flush=True)
            sidecars.write([Captioned(place, result.caption, [mention.name for mention in result.mentions])])
            if drawings:
                drawings.write(file, result.detections)
    report_sidecars(sidecars)
    return int(failed or bool(sidecars.problems))
