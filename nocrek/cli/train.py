"""nocrek train"""

import argparse

from nocrek.cli.options import Commands, add_address_option, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "train", "Train a model on prepared shards.")
    parser.epilog = "Example: nocrek train open data=shards output=runs/first workers=2 optim.epochs=4"
    parser.add_argument(
        "recipe",
        metavar="RECIPE",
        help="finetune (go on from the starter), open, open-scst, paper, vis2w ... or a YAML file",
    )
    parser.add_argument("changes", nargs="*", metavar="key=value", help="data= and output= are needed")
    parser.add_argument("--resume", action="store_true", help="go on with the run in output=, on any number of workers")
    parser.add_argument("--dry-run", action="store_true", help="check everything, estimate the cost, and write nothing")
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.training.api import train

    print(train(options.recipe, *options.changes, resume=options.resume, dry_run=options.dry_run))
