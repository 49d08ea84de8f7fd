"""A checked change to one entry."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry, digest
from nocrek.knowledge.examples import Example, stored_bytes


@dataclass(frozen=True)
class Edit:
    entry: Entry
    photos: Mapping[str, bytes] = field(default_factory=dict, compare=False)
    """The bytes of `entry.all_photos`, by digest."""
    cleared: Collection[str] = ()
    """The fields whose old values go even if `entry` leaves them empty."""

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
            own = {digest(data): data for data in map(stored_bytes, examples)}
            if own.keys() & stored.keys():
                raise NocrekError(f"{entry.name!r} has one photo both as an example and as a counter-example")
            digests[key] = tuple(own)
            stored |= own
        return cls(replace(entry, **digests), stored, cleared)

    def applied_to(self, old: Entry | None) -> Entry:
        blank = Entry("")
        return self.entry.over(old and replace(old, **{name: getattr(blank, name) for name in self.cleared}))
