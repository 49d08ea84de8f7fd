"""nocrek tune"""

import argparse

from nocrek.cli.options import Commands, add_address_option, add_command, count


def register(commands: Commands) -> None:
    parser = add_command(commands, "tune", "Sweep training or decoding settings, and keep the best.")
    parser.epilog = "Example: nocrek tune tuning/open.yaml data=shards output=sweeps/first --trials 8"
    parser.add_argument("sweep", metavar="SWEEP", help="a YAML file, such as those in tuning/")
    parser.add_argument("changes", nargs="*", metavar="key=value", help="for the recipe; data= and output= are needed")
    parser.add_argument("--model", help="for a decoding sweep (default: the starter model)")
    parser.add_argument("--trials", type=count(1), metavar="N", help="default: the file's")
    parser.add_argument("--concurrent", type=count(1), metavar="N", help="trials at once (default: the file's)")
    parser.add_argument("--resume", action="store_true", help="go on with the sweep in output=")
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from nocrek.common.storage import Location
    from nocrek.training.sweeps.definition import read_sweep
    from nocrek.training.sweeps.report import as_markdown

    sizes = {key: value for key in ("trials", "concurrent") if (value := getattr(options, key))}
    sweep = read_sweep(Location.parse(options.sweep), options.changes, options.model, **sizes)
    from nocrek.training.sweeps.launch import run_sweep

    results = run_sweep(sweep, options.resume)
    print(as_markdown(results, sweep))
    if results.best:
        folder = Location.parse(sweep.recipe.output) / "best"
        print(f"The best trial{' so far' if results.partial else ''} has its recipe and model in {folder}")
    return int(results.partial or not results.best)
