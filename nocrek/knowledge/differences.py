"""What a change does to each entry."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nocrek.errors import Stale
from nocrek.knowledge.entry import FIELDS, Entry, describe, identity
from nocrek.knowledge.verdicts import by_photo

MAX_LISTED = 1000


class Difference(NamedTuple):
    before: Entry | None
    after: Entry | None

    @property
    def name(self) -> str:
        return next(entry.name for entry in (self.after, self.before) if entry)

    @property
    def change(self) -> str:
        return "added" if not self.before else "changed" if self.after else "removed"

    @property
    def fields(self) -> list[str]:
        """The fields that differ, for an entry that is there both before and after."""
        keys = ("name", *FIELDS) if self.before and self.after else ()
        return [key for key in keys if getattr(self.before, key) != getattr(self.after, key)]


def between(before: Iterable[Entry], after: Iterable[Entry]) -> list[Difference]:
    """Compare two sets of entries by name."""
    old, new = ({identity(entry.name): entry for entry in entries} for entries in (before, after))
    return [Difference(old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)]


def reverted(change: Difference, now: Entry | None) -> Entry | None:
    """Take one change back out of an entry, and keep what was changed in it since. Raises Stale if the two clash."""
    before, after = change
    if now in (before, after):
        return before
    if not (before and after and now):
        raise Stale(f"{change.name!r} was changed again later; undo that first")
    values: dict[str, Any] = {}
    for key in change.fields:
        old, new, present = (getattr(entry, key) for entry in (before, after, now))
        if isinstance(present, tuple):
            kept = [item for item in present if item in old or item not in new]
            values[key] = tuple(dict.fromkeys([*kept, *(item for item in old if item not in new)]))
        elif present in (old, new):
            values[key] = old
        else:
            raise Stale(f"the {key} of {change.name!r} was changed again later; undo that first")
    entry = replace(now, **values)
    if len(by_photo(entry.verdicts)) < len(entry.verdicts):
        raise Stale(f"a photo got another verdict on {change.name!r} later; undo that first")
    if len(set(entry.all_photos)) < len(entry.all_photos):
        raise Stale(f"a photo of {change.name!r} was given again later, as the opposite; undo that first")
    entry.check_photo_count(max(len(entry.photos), len(entry.not_photos)))
    return entry


def counted(differences: Iterable[Difference]) -> dict[str, int]:
    counts = Counter(difference.change for difference in differences)
    return {change: counts[change] for change in ("added", "changed", "removed")}


def report(differences: Sequence[Difference]) -> dict[str, Any]:
    """Count the differences and list them, as replies show them. If there are too many, additions are cut first."""
    listed = [
        {
            "name": difference.name,
            "change": difference.change,
            "fields": difference.fields,
            "before": difference.before and describe(difference.before),
            "after": difference.after and describe(difference.after),
        }
        for difference in sorted(differences, key=lambda pair: pair.before is None)[:MAX_LISTED]
    ]
    return {**counted(differences), "differences": listed}
