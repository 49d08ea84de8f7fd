"""A checked change to one entry."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nocrek.errors import NocrekError, NotFound, Stale
from nocrek.knowledge.entry import MAX_PHOTOS, PHOTO_FIELDS, Entry, digest
from nocrek.knowledge.examples import Example, Photo, identified, stored_bytes
from nocrek.knowledge.verdicts import PHOTO_DIGITS, Answer, Verdict, by_photo

ANY = "*"


@dataclass(frozen=True)
class Condition:
    """What must hold of an entry for a change to go ahead, as in HTTP's If-Match and If-None-Match."""

    match: tuple[str, ...] = ()
    """If any are given, the entry must have one of these etags. ANY matches every entry that exists."""
    none_match: tuple[str, ...] = ()

    def check(self, name: str, present: Entry | None) -> None:
        etags = {ANY, present.etag} if present else set()
        if self.match and etags.isdisjoint(self.match):
            raise Stale(f"{name!r} was {'changed' if present else 'removed'} by someone else meanwhile")
        if present and not etags.isdisjoint(self.none_match):
            raise Stale(f"an entry named {present.name!r} exists already")


ALWAYS = Condition()


@dataclass(frozen=True)
class Edit:
    entry: Entry
    photos: Mapping[str, bytes] = field(default_factory=dict, compare=False)
    """The bytes of `entry.all_photos`, by digest."""
    cleared: Collection[str] = ()
    """The fields whose old values go even if `entry` leaves them empty."""
    removed_photos: Collection[str] = ()
    """The digests of the old examples and counter-examples that go."""
    rename_to: str = ""
    condition: Condition = ALWAYS

    @classmethod
    def of(
        cls,
        entry: Entry,
        photos: Iterable[Example] = (),
        cleared: Collection[str] = (),
        not_photos: Iterable[Example] = (),
    ) -> "Edit":
        """Decode the photos, and add their digests to the entry."""
        digests: dict[str, Any] = {}
        stored: dict[str, bytes] = {}
        for key, examples in {"photos": list(photos), "not_photos": list(not_photos)}.items():
            entry.check_photo_count(len(examples), key)
            encoded = {digest(data): data for data in map(stored_bytes, examples)}
            if encoded.keys() & stored.keys():
                raise NocrekError(f"{entry.name!r} has one photo both as an example and as a counter-example")
            digests[key] = tuple(encoded)
            stored |= encoded
        return cls(replace(entry, **digests), stored, cleared)

    @classmethod
    def verdicts(
        cls, name: str, answer: Answer, photos: Iterable[tuple[Photo, Sequence[float] | str | None]]
    ) -> "Edit":
        """Give one answer about some photos, each with a box or None. Each becomes an example or a counter-example."""
        verdicts, stored = [], {}
        for photo, box in photos:
            sha256, shares = identified(photo, box)
            example = ""
            if answer != "forget":
                data = stored_bytes(photo if box is None else (photo, box))
                stored[example := digest(data)] = data
            verdicts.append(str(Verdict(answer, sha256[:PHOTO_DIGITS], example, shares)))
        taught: dict[str, Any] = {"photos" if answer == "yes" else "not_photos": tuple(stored)}
        return cls(replace(Entry.checked(name, verdicts=verdicts), **taught), stored, condition=Condition(match=(ANY,)))

    def applied_to(self, old: Entry | None) -> Entry:
        """Return the entry after this edit, or raise if the edit doesn't fit `old`."""
        name = self.entry.name
        self.condition.check(name, old)
        if not old:
            if self.rename_to or self.removed_photos:
                raise no_entry(name)
            return self.entry.over()
        if unknown := [key for key in self.removed_photos if key not in old.all_photos]:
            raise NotFound(f"{name!r} has no photo with the id {unknown[0][:50]!r}")
        # An overruled verdict takes back what it taught.
        earlier, given = by_photo(old.verdicts if self.entry.verdicts else ()), by_photo(self.entry.verdicts)
        taught = {verdict.example for verdict in given.values()}
        gone = {*self.removed_photos, *({earlier[photo].example for photo in earlier.keys() & given} - taught)}
        kept: dict[str, Any] = {
            key: tuple(photo for photo in getattr(old, key) if photo not in gone) for key in PHOTO_FIELDS
        }
        kept |= {key: getattr(Entry(""), key) for key in self.cleared if not self._repeats(key, old)}
        if "definition" in kept:
            kept["attribution"] = ""
        added: dict[str, Any] = {}
        for key in PHOTO_FIELDS:  # A verdict holds even if there is no room for its example.
            held, new = kept[key], getattr(self.entry, key)
            surplus = taught.intersection([photo for photo in new if photo not in held][MAX_PHOTOS - len(held) :])
            added[key] = tuple(photo for photo in new if photo not in surplus)
            kept |= {other: tuple(photo for photo in kept[other] if photo not in surplus) for other in PHOTO_FIELDS}
        return replace(self.entry, name=self.rename_to or name, **added).over(replace(old, **kept))

    def _repeats(self, key: str, old: Entry) -> bool:
        return bool(getattr(self.entry, key) == getattr(old, key))


def no_entry(name: str) -> NotFound:
    return NotFound(f"the knowledge has no entry named {name[:200]!r}")
