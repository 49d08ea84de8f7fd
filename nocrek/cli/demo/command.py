"""nocrek demo"""

import argparse

from nocrek.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", "Teach a word, train on drawn pictures, then teach a running server.")
    parser.add_argument("--output", help="keep the demo's files in this new folder")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.cli.demo.tour import run_tour

    run_tour(options.output)
