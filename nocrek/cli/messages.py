"""Notices that several commands print."""

import sys
from collections.abc import Sequence

_SHOWN = 5


def report_unusable(names: Sequence[str], count: int | None = None) -> None:
    """`names` may be only the first of `count`."""
    if count := count or len(names):
        shown = ", ".join(names[:_SHOWN]) + (", ..." if count > _SHOWN else "")
        entries = "1 entry" if count == 1 else f"{count} entries"
        print(f"nocrek: this model can't use {entries}, which hold nothing that it reads: {shown}", file=sys.stderr)
