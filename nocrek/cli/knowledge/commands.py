"""nocrek knowledge"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

from nocrek.cli.knowledge import changes, check, research, wiktionary
from nocrek.cli.knowledge.entry_options import add_entry_options, edit_from
from nocrek.cli.knowledge.target import add_target_options, open_target, write_with_keys
from nocrek.cli.options import Commands, add_command, count
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import PHOTO_FIELDS, Entry, describe
from nocrek.knowledge.fields import checked_name

_EVERYTHING = 2**31
_FLAGS = {"--dry-run": "show what would change, and change nothing", "--json": "print one JSON object a line"}


def register(commands: Commands) -> None:
    group = add_command(commands, "knowledge", "Manage the words that captions can use.")
    actions = group.add_subparsers(required=True, metavar="ACTION")

    def action(
        name: str, summary: str, run: Callable[[argparse.Namespace], None], *flags: str, **target: bool
    ) -> argparse.ArgumentParser:
        parser = add_command(actions, name, summary)
        add_target_options(parser, **target)
        for flag in flags:
            parser.add_argument(flag, action="store_true", help=_FLAGS[flag])
        parser.set_defaults(run=run)
        return parser

    parser = add_command(actions, "init", "Create a store with the default vocabulary.")
    parser.set_defaults(run=_init)
    parser.add_argument("--knowledge", required=True, metavar="STORE", help="a folder or s3:// address")
    parser.add_argument("--empty", action="store_true", help="with no entries")
    add_entry_options(action("add", "Add a word, or update one.", _add, "--json", keys=True))
    action("get", "Show one entry.", _get, "--json").add_argument("name", metavar="NAME")
    parser = action("rename", "Give an entry another name.", _rename, keys=True)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("new_name", metavar="NEW_NAME")
    parser = action("remove", "Remove words, or single photos of one.", _remove)
    parser.add_argument("names", nargs="+", metavar="NAME")
    summary = "remove only this photo: the file that was added, or its id from `get`"
    parser.add_argument("--photo", action="append", default=[], metavar="FILE|ID", help=summary)
    parser = action("list", "List the entries (by default: the built-in vocabulary).", _list, "--json", required=False)
    _add_page_options(parser, _EVERYTHING)
    parser.add_argument("--search", default="", metavar="TEXT", help="only the entries that hold this text")
    summary = "Add or update all entries of tables and folders of photos, or none."
    parser = action("import", summary, _import, "--dry-run", "--json", keys=True)
    summary = "a table, a shop's export, a ZIP file, or a folder with a table's photos or a subfolder for each name"
    parser.add_argument("paths", nargs="+", metavar="PATH", help=summary)
    summary = "download the photos that are given as web addresses into this folder (default: the first PATH-photos)"
    parser.add_argument("--download", nargs="?", const="", metavar="FOLDER", help=summary)
    parser = action("export", "Write all entries to a file that can be imported.", _export)
    parser.add_argument("file", metavar="FILE", help="a .jsonl or .zip (with photos), a .csv, or - for JSONL")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser = action("history", "List the versions, newest first.", _history, "--json")
    _add_page_options(parser, 20)
    parser.add_argument("version", nargs="?", type=count(1), metavar="VERSION", help="show what this one changed")
    parser = action("rollback", "Bring back an earlier version's entries, as a new version.", _roll_back, "--dry-run")
    parser.add_argument("version", type=count(1), metavar="VERSION")
    parser = action("undo", "Take back one version's change, and keep the later ones.", _undo, "--dry-run")
    parser.add_argument("version", type=count(1), metavar="VERSION")
    parser = action("prune", "Erase old versions, with the photos and keys that only they used.", _prune)
    parser.add_argument("--keep", required=True, type=count(1), metavar="N", help="how many versions stay")
    check.register(actions)
    wiktionary.register(actions)
    research.register(actions)


def _add_page_options(parser: argparse.ArgumentParser, limit: int) -> None:
    parser.add_argument("--offset", type=count(0), default=0, metavar="N", help="skip this many")
    parser.add_argument("--limit", type=count(1), default=limit, metavar="N", help="print at most this many")


def _print_changes(options: argparse.Namespace, done: str, reply: dict[str, Any]) -> None:
    heading = "Dry run: nothing was saved. This would change:" if options.dry_run else f"{done} {_state(reply)}"
    print(json.dumps(reply) if getattr(options, "json", False) else "\n".join([heading, *changes.lines(reply)]))


def _state(reply: dict[str, Any]) -> str:
    return f"({reply['entries']} entries, version {reply['version']})"


def _init(options: argparse.Namespace) -> None:
    from nocrek.knowledge.store import KnowledgeStore

    store = KnowledgeStore.create(options.knowledge, empty=options.empty)
    print(f"Created a store with {len(store.entries())} entries (version {store.version})")


def _add(options: argparse.Namespace) -> None:
    edit = edit_from(options)
    reply = write_with_keys(options, lambda target: target.put(edit))
    print(json.dumps(reply) if options.json else f"Saved {options.name} {_state(reply)}", flush=True)
    if reply["nearest"] and not options.json:
        nearest = ", ".join(f"{other['name']} {other['similarity']:.2f}" for other in reply["nearest"])
        print(f"Nearest entries: {nearest}", file=sys.stderr)
    if reply["kind_inferred"] and not options.json:
        print(f'Its kind seems to be "{reply["kind"]}"; set another with --kind.', file=sys.stderr)
    changes.warn(reply["warnings"])


def _rename(options: argparse.Namespace) -> None:
    from nocrek.knowledge.edit import Edit

    edit = Edit(Entry.checked(options.name), rename_to=checked_name(options.new_name, "new name"))
    reply = write_with_keys(options, lambda target: target.put(edit))
    print(f"Renamed {options.name} to {reply['name']} {_state(reply)}")


def _import(options: argparse.Namespace) -> None:
    from nocrek.common.storage import Location
    from nocrek.knowledge.exchange.downloads import with_downloads

    sources: list[Any] = [Location.parse(path) for path in options.paths]
    if options.download is not None:
        open_target(options).history(0, 1)  # A wrong target should fail before thousands of photos are downloaded.
        first = Location.parse(options.paths[0])
        folder = Location.parse(options.download) if options.download else first.parent / f"{first.name}-photos"
        sources, problems = with_downloads(sources, folder)
        changes.warn(problems)
    if options.dry_run:
        reply = open_target(options).import_file(*sources, dry_run=True)
    else:
        reply = write_with_keys(options, lambda target: target.import_file(*sources), review=False)
    changes.warn(reply["warnings"])
    _print_changes(options, f"Imported {', '.join(options.paths)}", reply)


def _prune(options: argparse.Namespace) -> None:
    reply = open_target(options).prune(options.keep)
    freed = f"{reply['freed_bytes'] / 1e6:.1f} MB freed"
    print(f"The history starts at version {reply['oldest']}; {freed} {_state(reply)}")


def _remove(options: argparse.Namespace) -> None:
    if options.photo:
        return _remove_photos(options)
    print(f"Removed {', '.join(options.names)} (version {open_target(options).remove(options.names)['version']})")


def _remove_photos(options: argparse.Namespace) -> None:
    from nocrek.knowledge.edit import Edit
    from nocrek.knowledge.examples import photo_id

    if len(options.names) > 1:
        raise NocrekError("--photo goes with one name")
    target = open_target(options)
    details = target.details(options.names[0])
    name, ids = details["entry"]["name"], [photo["id"] for key in PHOTO_FIELDS for photo in details[key]]
    chosen = sorted({photo_id(photo, ids, name) for photo in options.photo})
    reply = target.put(Edit(Entry(name), removed_photos=chosen))
    print(f"Removed {len(chosen)} of the {len(ids)} photos of {name} (version {reply['version']})")


def _roll_back(options: argparse.Namespace) -> None:
    reply = open_target(options).roll_back(options.version, dry_run=options.dry_run)
    _print_changes(options, f"Brought back version {options.version}", reply)


def _undo(options: argparse.Namespace) -> None:
    reply = open_target(options).undo(options.version, dry_run=options.dry_run)
    _print_changes(options, f"Took back the change of version {options.version}", reply)


def _get(options: argparse.Namespace) -> None:
    details = open_target(options).details(options.name)
    entry = details["entry"] | {
        f"{spec.item}_ids": [photo["id"] for photo in details[key]] for key, spec in PHOTO_FIELDS.items()
    }
    shown = {key: ", ".join(value) if isinstance(value, list | tuple) else value for key, value in entry.items()}
    print(json.dumps(entry) if options.json else "\n".join(f"{key}\t{value}" for key, value in shown.items() if value))


def _list(options: argparse.Namespace) -> None:
    entries: Iterable[dict[str, Any]]
    if options.knowledge or options.server:
        entries = open_target(options).search(options.search, options.offset, options.limit)["entries"]
    else:
        from nocrek.knowledge.exchange.files import default_entries
        from nocrek.knowledge.snapshot import as_entries, as_rows, matching

        found = as_entries(matching(as_rows(default_entries(), {}), options.search))
        entries = map(describe, found[options.offset :][: options.limit])
    for entry in entries:
        photos = f" [photos: {entry['photo_count']}]" if entry["photo_count"] else ""
        print(json.dumps(entry) if options.json else f"{entry['name']}\t{entry['definition']}{photos}")


def _history(options: argparse.Namespace) -> None:
    if options.version:
        reply = open_target(options).changes(options.version)
        print(json.dumps(reply) if options.json else "\n".join(changes.lines(reply)))
        return
    for change in open_target(options).history(options.offset, options.limit)["changes"]:
        print(json.dumps(change) if options.json else changes.history_line(change))


def _export(options: argparse.Namespace) -> None:
    from nocrek.common.storage import Location
    from nocrek.knowledge.exchange.exports import save

    target = open_target(options)
    if options.file == "-":
        sys.stdout.buffer.writelines(target.export("jsonl"))
        return
    file = Location.parse(options.file)
    layout = file.name.lower().rpartition(".")[2]
    if layout not in ("csv", "jsonl", "zip"):
        raise NocrekError(f"{file}: the name must end in .jsonl, .zip or .csv")
    if file.exists() and not options.overwrite:
        raise NocrekError(f"{file}: already exists; choose another name, or pass --overwrite")
    save(target.export(layout), file)
    print(f"Exported to {file}" + (" (without photos: only .jsonl and .zip hold them)" if layout == "csv" else ""))
