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
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.training.recipe import load_recipe

    recipe = load_recipe(options.recipe, options.changes)
    from nocrek.training.run.launch import train

    print(f"Exported the model to {train(recipe, options.resume)}")
