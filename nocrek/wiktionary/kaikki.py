"""Noun senses from a kaikki.org dump, read one line at a time."""

import io
import json
from collections.abc import Collection, Iterator
from typing import Any

from tqdm import tqdm
from xopen import xopen

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason
from nocrek.wiktionary.senses import Sense, titles

_MAX_LINE = 64 << 20


def read_dump(source: Location, names: Collection[str]) -> dict[str, list[Sense]]:
    """Find the English noun senses of each name. The dump may be compressed."""
    wanted: dict[str, list[Sense]] = {title: [] for name in names for title in titles(name)}
    checked = False
    for number, line in enumerate(_lines(source), 1):
        # Parsing is the slow part, and most lines are no English noun. A last line without its end may be cut short.
        if not line.strip() or (checked and line.endswith(b"\n") and not (b'"noun"' in line and b'"en"' in line)):
            continue
        try:
            item = json.loads(line)
            checked = checked or bool(item.keys() & {"word", "redirect"}) or bool(item["word"])
            if item.get("word") in wanted and (item.get("pos"), item.get("lang_code")) == ("noun", "en"):
                wanted[item["word"]] += _senses(item)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else reason(error)
            raise NocrekError(f"{source}, line {number}: not a line of a kaikki.org dump: {cause}") from error
    if not checked:
        raise NocrekError(f"{source}: the dump is empty")
    return {name: [sense for title in titles(name) for sense in wanted[title]] for name in names}


def _senses(item: dict[str, Any]) -> Iterator[Sense]:
    plural = next((form["form"] for form in item.get("forms", ()) if form.get("tags") == ["plural"]), "")
    for sense in item.get("senses", ()):
        # A sub-sense lists its parents' glosses before its own, and their labels hold for it too.
        if glosses := sense.get("raw_glosses") or sense.get("glosses"):
            inherited = [label for gloss in glosses[:-1] for label in Sense.parse("", gloss).labels]
            labels = [*item.get("tags", ()), *sense.get("tags", ()), *sense.get("raw_tags", ()), *inherited]
            yield Sense.parse(item["word"], glosses[-1], map(str, labels), plural=str(plural))


def _lines(source: Location) -> Iterator[bytes]:
    with (
        source.open() as file,
        tqdm(None, "Reading the dump", file.size(), False, unit="B", unit_scale=True, delay=5, disable=None) as bar,
        xopen(io.BufferedReader(file, 1 << 20), "rb", threads=0) as stream,
    ):
        try:
            while line := stream.readline(_MAX_LINE + 1):
                if len(line) > _MAX_LINE:
                    raise NocrekError(f"{source}: has a line of over {_MAX_LINE >> 20} MB, so it is not JSONL")
                bar.update(file.tell() - bar.n)
                yield line
        except (NocrekError, OSError):
            raise
        except Exception as error:  # Each of xopen's decompressors has its own kind.
            raise NocrekError(f"{source}: the archive is cut short or damaged: {reason(error)}") from error
