"""nocrek download"""

import argparse
import shlex
import sys
from pathlib import Path

from nocrek.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "download", "Download a public data set, and print how to prepare it.")
    parser.epilog = "If it is stopped, run the same command again: it resumes."
    parser.add_argument("definition", metavar="YAML", help="a file in the repository's datasets/")
    parser.add_argument("--output", required=True, type=Path, help="a folder on disk")
    parser.add_argument("--no-photos", action="store_true", help="only the annotations, if you have features")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.common.storage import Location
    from nocrek.data.catalog import Dataset

    dataset = Dataset.read(Location.parse(options.definition))
    if problems := dataset.fetch(options.output, photos=not options.no_photos):
        heading = f"nocrek: {len(problems)} photo(s) are missing or damaged at the source; --skip-bad leaves them out:"
        print(heading, *problems, sep="\n  ", file=sys.stderr)
    print(f"# {dataset.credit}\n# To prepare it (add --extractor, or --features, to each):")
    for line in dataset.prepare:
        arguments = (part.replace("{folder}", str(options.output)) for part in shlex.split(line))
        print(shlex.join(["nocrek", "prepare", *arguments, *(["--skip-bad"] if problems else [])]))
