"""`nocrek push`: uploads a model to the Hugging Face Hub."""

import argparse

from nocrek.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "push", "Upload a model with its card to the Hugging Face Hub.")
    parser.epilog = "Log in first with `hf auth login`, or set HF_TOKEN."
    parser.add_argument("model", metavar="MODEL", help="a model's or a run's folder, or its s3:// address")
    parser.add_argument("repository", metavar="OWNER/NAME", help="the id that --model then takes")
    parser.add_argument("--public", action="store_true", help="make a new repository public (default: private)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.models.sharing import push

    print(push(options.model, options.repository, public=options.public))
