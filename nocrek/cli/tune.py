"""nocrek tune"""

import argparse

from nocrek.cli.options import Commands, add_address_option, add_command, count


def register(commands: Commands) -> None:
    parser = add_command(commands, "tune", "Sweep training or decoding settings, and keep the best.")
    parser.epilog = "Example: nocrek tune open data=shards output=sweeps/first --trials 8"
    parser.add_argument("sweep", metavar="SWEEP", help="finetune, decoding, open, quick, alpha, paper or a YAML file")
    parser.add_argument("changes", nargs="*", metavar="key=value", help="for the recipe; data= and output= are needed")
    parser.add_argument("--model", help="for a decoding sweep (default: the starter model)")
    parser.add_argument("--trials", type=count(1), metavar="N", help="default: the file's")
    parser.add_argument("--concurrent", type=count(1), metavar="N", help="trials at once (default: the file's)")
    parser.add_argument("--resume", action="store_true", help="go on with the sweep in output=")
    parser.add_argument("--dry-run", action="store_true", help="check everything, estimate the cost, and write nothing")
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from nocrek.training.api import tune

    flags = {key: getattr(options, key) for key in ("model", "trials", "concurrent", "resume", "dry_run")}
    result = tune(options.sweep, *options.changes, **flags)
    print(result)
    return int(not options.dry_run and (result.partial or not result.model))
