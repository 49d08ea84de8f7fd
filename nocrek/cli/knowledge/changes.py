"""Words for what an import, a rollback or a version changed."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from nocrek.knowledge.entry import PHOTO_FIELDS

_SHOWN_NAMES = 5
_SHOWN_CHARACTERS = 40


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"nocrek: warning: {warning}", file=sys.stderr)


def lines(reply: dict[str, Any]) -> Iterator[str]:
    """A line for each entry that differs, then the counts."""
    for item in reply["differences"]:
        if item["change"] == "changed":
            detail = "; ".join(_field_change(key, item["before"], item["after"]) for key in item["fields"])
        else:
            counts = {key: (item["after"] or item["before"])[spec.count_key] for key, spec in PHOTO_FIELDS.items()}
            detail = "; ".join(f"{key}: {count}" for key, count in counts.items() if count)
        yield f"{item['change']}\t{item['name']}\t{detail}".rstrip()
    counts = {change: reply[change] for change in ("added", "changed", "removed")}
    unlisted = sum(counts.values()) - len(reply["differences"])
    summary = ", ".join(f"{count} {change}" for change, count in counts.items() if count or change != "removed")
    yield summary + (f" ({unlisted} of them not listed)" if unlisted else "")


def _field_change(key: str, before: dict[str, Any], after: dict[str, Any]) -> str:
    if key == "verdicts":
        return f"verdicts: {len(before[key])} -> {len(after[key])}"
    shown = PHOTO_FIELDS[key].count_key if key in PHOTO_FIELDS else key
    return f"{key}: {_short(before[shown])} -> {_short(after[shown])}"


def _short(value: Any) -> str:
    if isinstance(value, int):
        return str(value)
    text = value if isinstance(value, str) else ", ".join(value)
    return f'"{text[:_SHOWN_CHARACTERS]}{"..." if len(text) > _SHOWN_CHARACTERS else ""}"'


def history_line(change: dict[str, Any]) -> str:
    what = (" to " if change["action"] == "rename" else ", ").join(change["names"][:_SHOWN_NAMES])
    if (change["count"] or 0) > _SHOWN_NAMES:
        what += f" and {change['count'] - _SHOWN_NAMES} more"
    if change["restored"]:
        what = f"{'of' if change['action'] == 'undo' else 'to'} version {change['restored']}{what and ': '}{what}"
    if change["fields"]:
        what += f" (changed: {', '.join(change['fields'])})"
    return f"{change['version']}\t{change['time']}\t{change['entries']} entries\t{change['action']} {what}".rstrip()
