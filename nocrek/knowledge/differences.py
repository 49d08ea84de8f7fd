"""What a change does to each entry."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nocrek.knowledge.entry import FIELDS, Entry, describe, identity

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


def counted(differences: Iterable[Difference]) -> dict[str, int]:
    counts = Counter(difference.change for difference in differences)
    return {change: counts[change] for change in ("added", "changed", "removed")}


def report(differences: Sequence[Difference]) -> dict[str, Any]:
    """Count the differences and list them, as replies show them. If there are too many, additions are cut first."""
    listed = [
        {
            "name": it.name,
            "change": it.change,
            "fields": it.fields,
            "before": it.before and describe(it.before),
            "after": it.after and describe(it.after),
        }
        for it in sorted(differences, key=lambda it: it.before is None)[:MAX_LISTED]
    ]
    return {**counted(differences), "differences": listed}
