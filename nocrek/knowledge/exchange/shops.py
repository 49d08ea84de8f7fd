"""Turns the rows of a shop's export into one entry for each product, and one for each variant with its own photo."""

import html
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from lxml import etree

from nocrek.common.markup import is_html, plain_text
from nocrek.common.rows import Row
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry, folded, identity
from nocrek.knowledge.exchange.layouts import OPTION_COLUMNS
from nocrek.knowledge.exchange.photo_paths import split_paths
from nocrek.knowledge.exchange.records import Record, cells_of, definition_from, record_of, shortened
from nocrek.knowledge.fields import MAX_NAME
from nocrek.language.categories import kind_from
from nocrek.language.words import split_words

_GOOGLE = "http://base.google.com/ns/1.0"


def feed_items(text: str, source: object) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Yield the products of an RSS or Atom feed, each with its place. Google's elements beat the plain ones."""
    tags, stream = ("{*}item", "{*}entry", "{*}product"), io.BytesIO(text.lstrip().encode())
    try:
        for _, item in etree.iterparse(stream, tag=tags, encoding="utf-8", resolve_entities=False):
            plain, google = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
            for child in item.iterchildren(etree.Element):
                tag = etree.QName(child)
                (google if tag.namespace == _GOOGLE else plain)[tag.localname].append(" ".join(child.itertext()))
            yield f"{source}, line {item.sourceline}", plain | google
            item.clear()
    except etree.XMLSyntaxError as error:
        raise NocrekError(f"{source}: not valid XML: {error.msg}") from error


def shop_records(rows: Sequence[Row], warnings: list[str]) -> list[Record]:
    """Make one record for each name. Products that share a name become one entry."""
    records: dict[str, Record] = {}
    for product in _products(rows):
        if not split_words(_text(product[0], "name")):
            warnings.append(f"{product[0].where}: this product has no name, so it is left out")
            continue
        variants = list(_variants(product))
        if (
            len(variants) == 1
            and variants[0].entry == Entry(variants[0].entry.name)
            and not variants[0].paths["photos"]
        ):
            warnings.append(f"{product[0].where}: {variants[0].entry.name!r} has only a name, so it is left out")
            continue
        for record in variants:
            earlier = records.setdefault(identity(record.entry.name), record)
            if earlier is record:
                continue
            earlier.paths["photos"] += record.paths["photos"]
            if earlier.entry.id != record.entry.id and not any(earlier is variant for variant in variants):
                cause = f"another product is named {record.entry.name!r} too"
                warnings.append(f"{record.where}: {cause}, so the two are one entry with no id")
                records[identity(record.entry.name)] = replace(earlier, entry=replace(earlier.entry, id=""))
    return list(records.values())


def _products(rows: Sequence[Row]) -> list[list[Row]]:
    """Group the rows by product, each with its main row first."""
    keys = list(map(_product_key, rows))
    parents = {name: key for row, key in zip(rows, keys, strict=True) for name in (_id_of(row), f"id:{row.text('id')}")}
    groups = defaultdict(list)
    for row, key in zip(rows, keys, strict=True):
        groups[parents.get(parent, parent) if (parent := _text(row, "parent")) else key].append(row)
    return [
        sorted(group, key=lambda row: ("parent" in row.values, "name" not in row.values)) for group in groups.values()
    ]


def _product_key(row: Row) -> str:
    key = unicodedata.normalize("NFKC", row.text("product key")).rstrip(".")
    return folded(key or f"{_id_of(row)} {row.text('name')}")


def _variants(rows: list[Row]) -> Iterator[Record]:
    """Yield the product, then its variants. Variants that show the same photo, as sizes do, are one entry."""
    main = rows[0]
    photos = [[path for cell in cells_of(row, "photos") for path in split_paths(cell)] for row in rows]
    gallery = [path for row in rows for cell in row.texts("product gallery") for path in split_paths(cell)]
    cover = next(chain(gallery, photos[0]), "")
    looks: dict[str, list[Row]] = {cover: []}  # By their first photo.
    owners = {cover: cover} | {paths[0]: paths[0] for paths in photos if paths}
    for row, paths in zip(rows, photos, strict=True):
        looks.setdefault(look := next(iter(paths), cover), []).append(row)
        owners |= {path: look for path in paths if path not in owners}
    for look, alike in looks.items():
        if look == cover:
            alike = [row for row in alike if row is main or "parent" not in row.values]  # A parent speaks for itself.
            name = _shared_parts([_text(row, "name") for row in (main, *alike)])
        else:
            name = _shared_parts([_variant_name(row, _text(main, "name")) for row in alike])
        sources = *alike[:1], main
        cells = (row.text(column) for row in sources for column in ("definition", "short description"))
        kinds = [
            html.unescape(cell) for row in sources for key in ("kind", "product category") for cell in row.texts(key)
        ]
        record = record_of(
            sources[0],
            name=shortened(name, MAX_NAME),
            definition=next(filter(None, map(definition_from, filter(None, cells))), ""),
            kind=shortened(kind_from(kinds, name), MAX_NAME),
            id=next(filter(None, map(_id_of, alike)), ""),
        )
        shown = [path for path in dict.fromkeys(chain(gallery, *photos)) if owners.get(path, cover) == look]
        yield replace(record, paths=record.paths | {"photos": shown})


def _variant_name(row: Row, product: str) -> str:
    if split_words(name := _text(row, "name")) and name != product:
        return name
    options = [_text(row, column) for column in OPTION_COLUMNS if row.text(column) not in ("", "Default Title")]
    return f"{product} - {', '.join(options)}" if options else product


def _shared_parts(names: Sequence[str]) -> str:
    """Return what all names have: "Tee - Red" of "Tee - Red, S" and "Tee - Red, M", or "Tee" of "Tee S", "Tee M"."""
    for between in (r"(\s[-–/|]\s|,\s)", r"(\s+)"):
        first, *others = (["", *re.split(between, name)] for name in names if name)  # Each part follows its separator.
        shared = set(first[1::2]).intersection(*others)
        if first[1] in shared:
            return "".join(gap + part for gap, part in zip(first[::2], first[1::2], strict=True) if part in shared)
    return "".join(first)


def _id_of(row: Row) -> str:
    return _text(row, "sku" if "sku" in row.given else "id")


def _text(row: Row, column: str) -> str:
    """Return a cell without HTML, and without the apostrophe that guards it against spreadsheets."""
    cell = row.text(column)
    return re.sub(r"^'(?=[=+@-]|\d+$)", "", plain_text(cell) if is_html(cell) else html.unescape(cell))
