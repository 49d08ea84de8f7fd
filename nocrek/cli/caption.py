"""nocrek caption"""

import argparse
import json
import sys
from dataclasses import asdict

from nocrek.cli.messages import report_unusable
from nocrek.cli.options import Commands, add_captioner_options, add_command
from nocrek.errors import NocrekError


def register(commands: Commands) -> None:
    parser = add_command(commands, "caption", "Caption photos.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photo, or a folder of them")
    add_captioner_options(parser)
    parser.add_argument("--require", action="append", default=[], metavar="WORD", help="must be said (at most 3)")
    parser.add_argument("--forbid", action="append", default=[], metavar="WORD", help="must not be said")
    parser.add_argument("--vocabulary", action="append", metavar="WORD", help="retrieve only from these entries")
    parser.add_argument("--tag", action="append", metavar="WORD", help="for vis2w: a thing in the photos")
    parser.add_argument(
        "--min-confidence", type=float, metavar="P", help="0 to 1; higher gives fewer wrong names, and misses more"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from nocrek.captioning.options import CaptionOptions
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.vision.images import photos_at

    asked = CaptionOptions.checked(
        options.require, options.forbid, options.vocabulary, not options.no_force, options.tag, options.min_confidence
    )
    pipeline = Pipeline.open(options.model, options.knowledge, device=options.device)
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
            files += photos_at(path)
        except NocrekError as error:
            fail(path, str(error))
    if options.knowledge:
        report_unusable(pipeline.vocabulary().unusable)
    for file, result in zip(files, pipeline.caption_photos(files, asked), strict=True):
        if isinstance(result, NocrekError):
            fail(file, str(result))
        else:
            print(json.dumps({"image": file, **asdict(result)}) if options.json else f"{file}\t{result}", flush=True)
    return int(failed)
