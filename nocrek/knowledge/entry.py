"""One word of the knowledge, and files of them."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from nocrek.errors import NocrekError
from nocrek.records import read_rows
from nocrek.storage import Location
from nocrek.words import Phrase, plural_of, split_words, tidy

MAX_NAME = 100
MAX_DEFINITION = 2000
MAX_SYNONYMS = 50
MAX_PHOTOS = 64
MAX_IMPORT_ROWS = 200_000

_COLUMNS = {
    "name": ("names", "word"),
    "definition": ("definitions", "description"),
    "plural": ("plurals",),
    "synonyms": ("synonym",),
}


def identity(name: str) -> str:
    """Names that differ only in case, spacing or Unicode form are one name."""
    return tidy(name).casefold()


def checked_name(text: str, what: str = "name") -> str:
    name = _checked_text(text, what, MAX_NAME)
    if not split_words(name):
        raise NocrekError(f"the {what} {name!r} has no letters or digits" if name else f"the {what} is empty")
    return name


def _checked_text(text: str, what: str, limit: int) -> str:
    clean = tidy(text).strip("\u200b\ufeff")
    if len(clean) > limit:
        raise NocrekError(f"the {what} {clean[:30]!r}... is longer than {limit} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in clean):
        raise NocrekError(f"the {what} {clean[:30]!a} holds control characters or undecodable bytes")
    return clean


@dataclass(frozen=True)
class Entry:
    name: str
    """Spelt in captions exactly as here."""
    definition: str = ""
    plural: str = ""
    synonyms: tuple[str, ...] = ()
    photos: tuple[str, ...] = ()
    """The digests of the example photos."""

    @classmethod
    def checked(cls, name: str, definition: str = "", plural: str = "", synonyms: Iterable[str] = ()) -> "Entry":
        others = [checked_name(text, "synonym") for text in ([synonyms] if isinstance(synonyms, str) else synonyms)]
        if len(others) > MAX_SYNONYMS:
            raise NocrekError(f"{name!r} has more than {MAX_SYNONYMS} synonyms")
        return cls(
            checked_name(name),
            _checked_text(definition, "definition", MAX_DEFINITION),
            checked_name(plural, "plural") if plural.strip() else "",
            tuple(dict.fromkeys(others)),
        )

    def over(self, old: "Entry | None" = None) -> "Entry":
        """This entry as an update: what it leaves empty is kept from `old`, and photos add up."""
        old = old or Entry(self.name)
        photos = tuple(dict.fromkeys(old.photos + self.photos))
        if len(photos) > MAX_PHOTOS:
            raise NocrekError(f"{self.name!r} would have more than {MAX_PHOTOS} photos")
        return replace(
            self,
            definition=self.definition or old.definition,
            plural=self.plural or (old.plural if old.name == self.name else "") or plural_of(self.name),
            synonyms=self.synonyms or old.synonyms,
            photos=photos,
        )

    @property
    def forms(self) -> tuple[Phrase, Phrase]:
        """The words of the singular and of the plural."""
        return split_words(self.name), split_words(self.plural)

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.name, self.plural, self.definition, *self.synonyms)


def read_entries(source: Location) -> list[Entry]:
    """The entries of a CSV or JSONL file. Any bad row refuses the whole file."""
    rows = read_rows(source, _COLUMNS, required=("name",))
    if not 0 < len(rows) <= MAX_IMPORT_ROWS:
        raise NocrekError(f"{source}: holds {len(rows)} entries; an import takes 1 to {MAX_IMPORT_ROWS}")
    entries: dict[str, Entry] = {}
    for row in rows:
        fields = row.text("name"), row.text("definition"), row.text("plural"), row.items("synonyms")
        try:
            entry = Entry.checked(*fields)
        except NocrekError as error:
            raise NocrekError(f"{row.where}: {error}") from error
        if entries.setdefault(identity(entry.name), entry) != entry:
            raise NocrekError(f"{row.where}: {entry.name!r} stands in an earlier row too, with other values")
    return list(entries.values())


@cache
def default_entries() -> tuple[Entry, ...]:
    source = Location.parse(Path(__file__).with_name("default_vocabulary.csv"))
    return tuple(entry.over() for entry in read_entries(source))
