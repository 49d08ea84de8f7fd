"""nocrek knowledge wiktionary"""

import argparse
import os
import sys
from contextlib import suppress
from functools import cache

from nocrek.cli.knowledge.target import add_target_options, open_target, write_with_keys
from nocrek.cli.options import Commands, add_command
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry, folded
from nocrek.knowledge.fields import checked_name
from nocrek.wiktionary.senses import Sense, decent, most_visible


def register(actions: Commands) -> None:
    parser = add_command(actions, "wiktionary", "Add words with their definitions from Wiktionary.")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--names", dest="list", metavar="FILE", help="one name a line, or CSV or JSONL with `name`")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--dump", metavar="FILE", help="a kaikki.org JSONL dump; it may be compressed")
    source.add_argument("--api", default="https://en.wiktionary.org", metavar="URL", help="default: %(default)s")
    parser.add_argument(
        "--contact",
        default=os.environ.get("NOCREK_CONTACT", ""),
        metavar="TEXT",
        help="your email address or web page, which Wikimedia asks of its API's users (default: NOCREK_CONTACT)",
    )
    parser.add_argument("--timeout", type=float, default=15, metavar="SECONDS", help="for each request (default: 15)")
    parser.add_argument("--sense", action="append", default=[], metavar="NAME=N", help="take sense N of this name")
    parser.add_argument("--choose", action="store_true", help="ask which sense to take, where there are several")
    parser.add_argument("--dry-run", action="store_true", help="show all senses, and save nothing")
    add_target_options(parser, required=False, keys=True)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from nocrek.common.records import Upload
    from nocrek.knowledge.exchange.exports import as_jsonl
    from nocrek.vocabulary.definition_fit import SiglipLikeness

    names = _names(options)
    chosen = _chosen_senses(options.sense, names)
    if not options.dry_run:
        if not (options.knowledge or options.server):
            raise NocrekError("give --knowledge STORE, --server URL or --dry-run")
        open_target(options).history(0, 1)  # A wrong target should fail before a dump of many gigabytes is read.
    likeness, entries, missing = cache(SiglipLikeness), [], []
    for name, found in _look_up(names, options).items():
        if not (senses := decent(found)):
            missing.append(name)
            cause = "has only senses that may be offensive" if any(s.offensive for s in found) else "has no such noun"
            print(f"nocrek: {name}: Wiktionary {cause}", file=sys.stderr)
            continue
        place = chosen.get(folded(name))
        if place is None:
            place = most_visible(name, senses, lambda *arguments: likeness()(*arguments))
            if options.choose and len(senses) > 1:
                place = _ask(name, senses, place)
        elif place >= len(senses):
            raise NocrekError(f"--sense {name}={place + 1}: it has only {len(senses)} sense(s); --dry-run lists them")
        line = f"{name}\t{place + 1} of {len(senses)}\t{senses[place].text}"
        print(_listing(name, senses, place) if options.dry_run else line, flush=True)
        entries.append(_entry(name, senses[place]))
    if entries and not options.dry_run:
        file = Upload("wiktionary.jsonl", b"".join(as_jsonl((entry, {}) for entry in entries)))
        reply = write_with_keys(options, lambda target: target.import_file(file))
        print(f"Saved {len(entries)} of {len(names)} ({reply['entries']} entries, version {reply['version']})")
    return int(bool(missing))


def _names(options: argparse.Namespace) -> list[str]:
    from nocrek.common.storage import Location
    from nocrek.knowledge.exchange.files import read_names

    names = [*map(checked_name, options.names), *(read_names(Location.parse(options.list)) if options.list else ())]
    if not names:
        raise NocrekError("give some names, or a file of them with --names")
    return list({folded(name): name for name in names}.values())


def _chosen_senses(arguments: list[str], names: list[str]) -> dict[str, int]:
    chosen = {}
    for argument in arguments:
        name, _, number = argument.rpartition("=")
        if not (number.isdecimal() and int(number) and folded(name) in map(folded, names)):
            raise NocrekError(f"--sense {argument}: expected NAME=N, with one of the names and a number from 1")
        chosen[folded(name)] = int(number) - 1
    return chosen


def _look_up(names: list[str], options: argparse.Namespace) -> dict[str, list[Sense]]:
    from tqdm import tqdm

    from nocrek.common.storage import Location
    from nocrek.wiktionary.kaikki import read_dump
    from nocrek.wiktionary.rest import Wiktionary

    if options.dump:
        return read_dump(Location.parse(options.dump), names)
    if not 0 < options.timeout <= 3600:
        raise NocrekError("--timeout must be above 0 and at most 3600 seconds")
    site = Wiktionary(options.api, options.timeout, options.contact)
    return {name: site.senses(name) for name in tqdm(names, "Asking Wiktionary", leave=False, delay=5, disable=None)}


def _entry(name: str, sense: Sense) -> Entry:
    with suppress(NocrekError):  # The page's plural is only spelt right for the page's own title.
        if sense.word == name:
            return Entry.checked(name, sense.text, sense.plural, (), sense.attribution)
    return Entry.checked(name, sense.text, attribution=sense.attribution)


def _listing(name: str, senses: list[Sense], picked: int) -> str:
    lines = [name]
    for place, sense in enumerate(senses):
        labels = ", ".join(sense.labels) or ("labelled" if sense.hidden_label else "")
        lines.append(f"{'*' if place == picked else ' '} {place + 1:2}. {f'({labels}) ' if labels else ''}{sense.text}")
    return "\n".join(lines)


def _ask(name: str, senses: list[Sense], picked: int) -> int:
    print(_listing(name, senses, picked))
    while True:
        try:
            answer = input(f"Which sense? [{picked + 1}] ").strip() or str(picked + 1)
        except EOFError as error:
            raise NocrekError("--choose got no answer, so nothing was saved") from error
        if answer in map(str, range(1, len(senses) + 1)):
            return int(answer) - 1
