"""nocrek knowledge"""

import argparse
import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from nocrek.cli.options import Commands, add_command
from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.knowledge.store import KnowledgeStore


def register(commands: Commands) -> None:
    group = add_command(commands, "knowledge", "Manage the words that captions can use.")
    actions = group.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, summary: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        parser = add_command(actions, name, summary)
        parser.add_argument("--knowledge", required=run is not _list, metavar="STORE", help="a folder or s3:// address")
        if run in (_add, _import):
            parser.add_argument("--model", help="compute keys for this model's encoder (default: the starter's)")
        parser.set_defaults(run=run)
        return parser

    parser = action("init", "Create a store with the default vocabulary.", _init)
    parser.add_argument("--empty", action="store_true", help="with no entries")
    parser = action("add", "Add a word, or update one.", _add)
    parser.add_argument("name", metavar="NAME", help="spelt as captions should spell it")
    parser.add_argument("--definition", default="", metavar="TEXT", help="what it looks like")
    parser.add_argument("--photo", action="append", default=[], metavar="PATH", help="an example, or a folder of them")
    parser.add_argument("--plural", default="", metavar="P", help="default: by the rules of English")
    parser.add_argument("--synonym", action="append", default=[], metavar="S", help="another word for it")
    action("remove", "Remove words.", _remove).add_argument("names", nargs="+", metavar="NAME")
    parser = action("list", "List the entries (without --knowledge: the default vocabulary).", _list)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser = action("import", "Add or update all rows of a file, or none.", _import)
    parser.add_argument("file", metavar="FILE", help="CSV or JSONL with name, definition, plural, synonyms")


def _init(options: argparse.Namespace) -> None:
    from nocrek.knowledge.store import KnowledgeStore

    store = KnowledgeStore.create(options.knowledge, empty=options.empty)
    print(f"Created a store with {len(store.entries())} entries (version {store.version})")


def _add(options: argparse.Namespace) -> None:
    from nocrek.vision.images import photos_at

    photos = [photo for path in options.photo for photo in photos_at(path)]
    fields = {"definition": options.definition, "plural": options.plural, "synonyms": options.synonym}
    _write(options, lambda store: store.add(options.name, photos=photos, **fields), f"Saved {options.name}")


def _import(options: argparse.Namespace) -> None:
    _write(options, lambda store: store.import_file(options.file), f"Imported {options.file}")


def _write(options: argparse.Namespace, change: "Callable[[KnowledgeStore], int]", done: str) -> None:
    """Commit a change, then compute its keys so that the next caption need not."""
    from nocrek.hardware import pick_device
    from nocrek.knowledge.store import KnowledgeStore
    from nocrek.models.bundle import read_settings
    from nocrek.vision.siglip import Siglip

    store, settings = KnowledgeStore(options.knowledge), read_settings(options.model)
    version = change(store)
    print(f"{done} ({len(store.entries())} entries, version {version})", flush=True)
    try:
        store._snapshot(Siglip(settings.extractor, pick_device()), settings.network.feature_width)
    except NocrekError as error:
        print(f"nocrek: its keys will be computed when they are first used, because {error}", file=sys.stderr)


def _remove(options: argparse.Namespace) -> None:
    from nocrek.knowledge.store import KnowledgeStore

    version = KnowledgeStore(options.knowledge).remove(*options.names)
    print(f"Removed {', '.join(options.names)} (version {version})")


def _list(options: argparse.Namespace) -> None:
    from nocrek.knowledge.entry import default_entries
    from nocrek.knowledge.store import KnowledgeStore

    for entry in KnowledgeStore(options.knowledge).entries() if options.knowledge else default_entries():
        if options.json:
            fields = {key: getattr(entry, key) for key in ("name", "definition", "plural", "synonyms")}
            print(json.dumps({**fields, "photo_count": len(entry.photos)}))
        else:
            print(f"{entry.name}\t{entry.definition}" + (f" [photos: {len(entry.photos)}]" if entry.photos else ""))
