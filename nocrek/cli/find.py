"""nocrek find"""

import argparse
import json
from dataclasses import asdict

from nocrek.cli.library import loading, say
from nocrek.cli.options import Commands, add_command, count


def register(commands: Commands) -> None:
    parser = add_command(commands, "find", "Search a captioned library. Words, names and a photo can be combined.")
    parser.add_argument("words", nargs="*", metavar="WORDS", help='what the photos show, such as "a birthday cake"')
    parser.add_argument("--in", dest="table", required=True, help="the table that `nocrek caption --output` wrote")
    parser.add_argument("--name", action="append", default=[], help="only photos that have this name of yours")
    parser.add_argument("--like", metavar="PHOTO", help="rank by likeness to this photo")
    parser.add_argument("--limit", type=count(1), metavar="N", help="list N photos (default: 20; all for --name alone)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    with loading():
        from nocrek.library.search import Library

        library = Library(options.table)
        found = library.find(" ".join(options.words), names=options.name, like=options.like, limit=options.limit)
    for photo in found:
        print(json.dumps(asdict(photo)) if options.json else f"{photo.path}\t{photo.caption or ''}")
    if (options.words or options.like) and (missed := library.count_unindexed()):
        say(f"{missed} photo(s) have no kept features, and were not searched; run `nocrek caption` on them again")
    if not found:
        say(f"none of the {len(library)} photos was found")
    return 0
