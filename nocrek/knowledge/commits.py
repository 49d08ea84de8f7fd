"""A store's versions: committing one exactly once, and reading what each did."""

import json
import random
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import asdict, dataclass
from datetime import UTC
from typing import Any

from nocrek.common.storage import Location
from nocrek.errors import Unavailable, reason
from nocrek.knowledge import tables

REMEMBERED_REQUESTS = 128
"""A repeated request is recognised for this many later versions."""
_NAMED = 100
_RACE_SECONDS = 60
_PROPERTY = "nocrek:note"


@dataclass(frozen=True)
class Note:
    """What a commit says of itself."""

    action: str = "change"
    names: Sequence[str] = ()
    """The first hundred."""
    count: int | None = None
    """How many entries it touched, if that is known."""
    restored: int | None = None
    request: str = ""

    @classmethod
    def about(cls, action: str, names: Sequence[str]) -> "Note":
        return cls(action, names[:_NAMED], len(names))


class Commits:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._notes: dict[int, Note] = {}

    def _read_note(self, table: Any, version: int) -> Note:
        if version in (known := self._notes):
            return known[version]
        with tables.lance_errors(self._location):
            transaction = copy(table).read_transaction(version)  # A table can serve only one thread at a time.
        written = ((transaction and transaction.transaction_properties) or {}).get(_PROPERTY)
        return Note(**json.loads(written)) if written else Note("create" if version == 1 else "change")

    def notes(self, table: Any, versions: Sequence[int]) -> dict[int, Note]:
        missing = [version for version in versions if version not in self._notes]
        with ThreadPoolExecutor(16) as pool:  # On S3, each is a round trip.
            known = dict(zip(missing, pool.map(lambda version: self._read_note(table, version), missing), strict=True))
        notes = {version: known.get(version) or self._read_note(table, version) for version in versions}
        oldest = table.version - 2 * REMEMBERED_REQUESTS
        self._notes = {version: note for version, note in (self._notes | known).items() if version > oldest}
        return notes

    def touched(self, table: Any, since: int) -> set[str] | None:
        """The names that changed after a version, or None if the notes don't tell."""
        if not 0 <= table.version - since <= REMEMBERED_REQUESTS:
            return None
        notes = self.notes(table, range(since + 1, table.version + 1)).values()
        if any(note.count != len(note.names) for note in notes):
            return None
        return {name for note in notes for name in note.names}

    def history(self, table: Any, limit: int, offset: int) -> list[dict[str, Any]]:
        """Newest first."""
        with tables.lance_errors(self._location):
            versions = table.versions(offset=offset, limit=limit, descending=True) if offset < table.version else []
        notes = self.notes(table, [item["version"] for item in versions])
        return [
            {
                "version": item["version"],
                "time": item["timestamp"].astimezone(UTC).isoformat(timespec="seconds"),
                "entries": int(item["metadata"]["total_rows"]),
                **{key: value for key, value in asdict(notes[item["version"]]).items() if key != "request"},
            }
            for item in versions
        ]

    def commit(self, plan: Callable[[Any], Any], note: Note, request: str = "") -> int:
        """Commit the transaction that `plan` makes of the latest table, and return the new version.

        If a rival touches the same rows first, the plan is made again from its result. If a recent version
        carries `request`, that version is returned and nothing is done.
        """
        import lance

        table = tables.open_table(self._location)
        since = max(0, table.version - REMEMBERED_REQUESTS) if request else table.version
        # Always an id: after a lost reply from S3, the rival may be this very commit.
        request = request or uuid.uuid4().hex
        deadline = time.monotonic() + _RACE_SECONDS
        while True:
            for version, earlier in self.notes(table, range(since + 1, table.version + 1)).items():
                if earlier.request == request:
                    return version
            since = table.version
            with tables.lance_errors(self._location):
                transaction = plan(table)
            transaction.transaction_properties = {_PROPERTY: json.dumps(asdict(note) | {"request": request})}
            try:
                return int(lance.LanceDataset.commit(table, transaction).version)
            except (OSError, ValueError, RuntimeError, lance.commit.CommitConflictError) as error:
                time.sleep(random.uniform(0, 0.05))
                table = tables.open_table(self._location)
                if table.version == since or time.monotonic() > deadline:
                    raise Unavailable(f"{self._location}: the change was not saved: {reason(error)}") from error
