"""An entry: one name that captions can use, and what is known about it."""

import csv
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from nocrek.errors import NocrekError
from nocrek.knowledge.fields import Field, checked_name
from nocrek.knowledge.verdicts import joined
from nocrek.language.words import Phrase, plural_of, split_words, tidy

MAX_DEFINITION = 2000
MAX_PHOTOS = 64
DIGEST_BYTES = 16
FEATURE_MARK = b"nocrek feature\n"
"""Starts an example that is a box's feature, not a photo."""
_PHOTO_HEADINGS = ("photo", "image", "images", "picture", "pictures", "photo path", "image path", "image file")


def folded(name: str) -> str:
    """A name without its case, spacing and Unicode form."""
    return tidy(name).casefold()


def identity(name: str) -> str:
    """The key that tells entries apart: the folded name, except that a dog called Bear is not the word "bear"."""
    key = folded(name)
    return key.capitalize() if name != name.lower() and key in built_in_words() else key


@cache
def built_in_words() -> dict[str, dict[str, str]]:
    """The rows of the default vocabulary, by name. All names are in lower case."""
    with (Path(__file__).parent / "exchange/default_vocabulary.csv").open(encoding="utf-8", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def is_namesake(name: str) -> bool:
    """Whether the name is a built-in word with a capital, and so an entry beside that word."""
    return identity(name) != folded(name)


def folder_key(name: str) -> str:
    """The key by which a folder's name matches an entry's. Case doesn't count, and "-" and "_" match spaces."""
    return folded(name.replace("-", " ").replace("_", " "))


def digest(content: str | bytes) -> str:
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[: 2 * DIGEST_BYTES]


def _declare(*described: Any, **options: Any) -> Any:
    spec = Field(*described, **options)
    return field(default="" if spec.shape == "text" else (), metadata={"field": spec})


@dataclass(frozen=True)
class Entry:
    name: str
    """Spelt in captions exactly as here."""
    definition: str = _declare("text", "what it looks like", MAX_DEFINITION, ("definitions", "description"))
    plural: str = _declare("text", "default: automatic, for common nouns only", headings=("plurals",), is_word=True)
    synonyms: tuple[str, ...] = _declare("words", "another word for it", 50, ("synonym",))
    photos: tuple[str, ...] = _declare("photos", "an example photo", MAX_PHOTOS, _PHOTO_HEADINGS)
    attribution: str = _declare("text", "the definition's source and licence", 500)
    kind: str = _declare("text", 'what sort of thing it is, such as "dog"', headings=("category",), is_word=True)
    grammar: str = _declare("text", "proper (Luna), count (a mug) or mass (milk)", choices=("proper", "count", "mass"))
    id: str = _declare("text", "your own id for it, such as a SKU", 200, ("sku",))
    not_photos: tuple[str, ...] = _declare("photos", "a photo of something else like it", MAX_PHOTOS, ("not_photo",))
    verdicts: tuple[str, ...] = _declare("verdicts", "what `nocrek correct` has noted of single photos")

    @classmethod
    def checked(cls, name: str, *in_order: str | Iterable[str], **named: str | Iterable[str]) -> "Entry":
        """Make an entry from a user's values for `TEXT_FIELDS`, or raise if one is not allowed."""
        given = dict(zip(TEXT_FIELDS, in_order, strict=False)) | named
        values: dict[str, Any] = {key: TEXT_FIELDS[key].checked(value) for key, value in given.items()}
        return cls(checked_name(name), **values)

    def check_photo_count(self, count: int, what: str = "photos") -> None:
        if count > MAX_PHOTOS:
            raise NocrekError(f"{self.name!r} would have more than {MAX_PHOTOS} {what}")

    def over(self, old: "Entry | None" = None) -> "Entry":
        """Apply this entry as an update to `old`: empty fields keep their values, and photos and verdicts add up."""
        old = old or Entry(self.name)
        values = {key: getattr(self, key) or getattr(old, key) for key in TEXT_FIELDS}
        for key in PHOTO_FIELDS:
            # A photo is either an example or a counter-example, whichever it was given as last.
            kept = [photo for photo in getattr(old, key) if photo in getattr(self, key) or photo not in self.all_photos]
            values[key] = tuple(dict.fromkeys((*kept, *getattr(self, key))))
            self.check_photo_count(len(values[key]), key)
        values["verdicts"] = joined(*old.verdicts, *self.verdicts)
        if self.definition not in ("", old.definition):
            values["attribution"] = self.attribution
        merged = Entry(self.name, **values)
        return replace(merged, plural=self.plural or _given_plural(old, self.name) or _automatic_plural(merged))

    @property
    def forms(self) -> tuple[Phrase, Phrase]:
        """The words of the singular and of the plural. With no plural, both are the singular."""
        return split_words(self.name), split_words(self.plural or self.name)

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.name, self.plural, self.definition, *self.synonyms)

    @property
    def etag(self) -> str:
        """Changes whenever any field does."""
        return digest(json.dumps(vars(self)))

    @property
    def given_not_photos(self) -> set[str]:
        """The counter-examples that no verdict brought."""
        return {photo for photo in self.not_photos if not any(photo in verdict for verdict in self.verdicts)}

    @property
    def all_photos(self) -> tuple[str, ...]:
        """The digests of the examples and the counter-examples."""
        return tuple(photo for key in PHOTO_FIELDS for photo in getattr(self, key))


def _automatic_plural(entry: Entry) -> str:
    """Proper and mass names get none. Nor does a product or other named thing, which has a kind or an id."""
    is_named_thing = (entry.kind or entry.id) and entry.name not in built_in_words()
    return "" if is_named_thing or entry.grammar in ("proper", "mass") else plural_of(entry.name)


def _given_plural(entry: Entry, new_name: str) -> str:
    """The plural that the user gave, if any. A regular one follows a change of the name."""
    if not entry.plural or entry.plural == _automatic_plural(entry):
        return ""
    return plural_of(new_name) if entry.plural == plural_of(entry.name) else entry.plural


FIELDS: dict[str, Field] = {f.name: replace(f.metadata["field"], name=f.name) for f in fields(Entry)[1:]}
"""Every field but the name."""
TEXT_FIELDS = {key: spec for key, spec in FIELDS.items() if spec.shape != "photos"}
PHOTO_FIELDS = {key: spec for key, spec in FIELDS.items() if spec.shape == "photos"}


def built_in_entry(name: str) -> Entry:
    row = built_in_words()[name]
    return Entry(name, row["definition"], row["plural"], tuple(filter(None, row["synonyms"].split("|")))).over()


def describe(entry: Entry) -> dict[str, Any]:
    """An entry as listings, replies and exports show it: with the number of its photos, not their digests."""
    counts = {spec.count_key: len(getattr(entry, key)) for key, spec in PHOTO_FIELDS.items()}
    return {key: getattr(entry, key) for key in ("name", *TEXT_FIELDS)} | counts


def fingerprint(entries: Iterable[Entry]) -> str:
    """A digest of what the entries hold. It depends on no version number, store or order."""
    return digest(" ".join(sorted(entry.etag for entry in entries)))
