"""nocrek correct"""

import argparse
import json
from operator import methodcaller
from typing import Any

from nocrek.cli.knowledge.changes import warn
from nocrek.cli.knowledge.target import add_target_options, open_target, write_with_keys
from nocrek.cli.options import Commands, add_command

_FLAGS: dict[Any, tuple[str, str]] = {
    "yes": ("--is", "shows"),
    "no": ("--is-not", "does not show"),
    "forget": ("--forget", "has no verdict on"),
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "correct", "Say for good that a photo shows a name, or that it doesn't.")
    parser.add_argument("photo", metavar="PHOTO")
    verdict = parser.add_mutually_exclusive_group(required=True)
    for answer, (flag, meaning) in _FLAGS.items():
        verdict.add_argument(flag, dest=answer, action="append", metavar="NAME", help=f"the photo {meaning} this entry")
    parser.add_argument("--box", metavar="L,T,R,B", help="the thing that is meant, in pixels or as fractions")
    parser.add_argument("--json", action="store_true", help="print the reply as JSON")
    add_target_options(parser, keys=True)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.knowledge.edit import Edit

    answer, target = next(answer for answer in _FLAGS if getattr(options, answer)), open_target(options)
    for name in [target.details(name)["entry"]["name"] for name in getattr(options, answer)]:
        edit = Edit.verdicts(name, answer, [(options.photo, options.box)])
        reply = write_with_keys(options, methodcaller("put", edit))
        done = f"{options.photo} {_FLAGS[answer][1]} {name} (version {reply['version']})"
        print(json.dumps(reply) if options.json else done)
        warn(reply["warnings"])
