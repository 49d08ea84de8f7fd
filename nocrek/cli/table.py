"""nocrek table"""

import argparse

from nocrek.cli.options import Commands, add_command, add_device_option, count
from nocrek.errors import NocrekError

_OF_NOCREK, _OF_EXPANSION = ("scores", "knowledge", "retrieval"), ("constraints", "examples")


def register(commands: Commands) -> None:
    parser = add_command(commands, "table", "Run one of the papers' experiments, and print it as Markdown.")
    parser.add_argument("name", choices=_OF_NOCREK + _OF_EXPANSION, help="the first three are NOC-REK's")
    parser.add_argument("--data", required=True, help="the output of `nocrek prepare`")
    parser.add_argument("--split", default="val", help="default: val")
    parser.add_argument("--model", action="append", help="give several to compare them (default: the starter)")
    parser.add_argument("--knowledge", metavar="STORE", help="default: the built-in vocabulary; for vis2w, --examples")
    parser.add_argument("--examples", default="val", metavar="SPLIT", help="has vis2w's example boxes (default: val)")
    parser.add_argument("--repeats", type=count(2), default=50, metavar="N", help="draws of examples (default: 50)")
    parser.add_argument("--spice", action="store_true", help="also SPICE, which downloads CoreNLP on first use")
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.captioning.families import family_of
    from nocrek.common.hardware import pick_device
    from nocrek.common.storage import Location
    from nocrek.data.shards import Split
    from nocrek.evaluation.java import require_spice_java
    from nocrek.experiments import expansion_tables, nocrek_tables
    from nocrek.experiments.bench import Bench
    from nocrek.knowledge.entry_table import EntryTable
    from nocrek.models.bundle import Model

    if options.spice:
        require_spice_java()
    split = Split.open(Location.parse(options.data), options.split)
    models = {uri or "starter": Model.load(uri) for uri in options.model or [None]}
    is_nocrek = options.name in _OF_NOCREK
    family = "NOC-REK" if is_nocrek else "UpDown"
    if wrong := [name for name, model in models.items() if family_of(model).title != family]:
        raise NocrekError(f"{wrong[0]}: the table {options.name} is for {family} models")
    store = EntryTable(options.knowledge) if options.knowledge else None
    bench = Bench(split, models, store, pick_device(options.device), options.examples, options.repeats, options.spice)
    for table in getattr(nocrek_tables if is_nocrek else expansion_tables, options.name)(bench):
        print(table, flush=True)
