"""Commits a change exactly once, and reads the history that the commits leave."""

import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC
from typing import Any, NamedTuple

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from nocrek.common.storage import Location
from nocrek.errors import Unavailable, reason
from nocrek.knowledge import head, tables, transactions
from nocrek.knowledge.differences import Difference, counted
from nocrek.knowledge.snapshot import Snapshot

REMEMBERED_REQUESTS = 128
"""A repeated request is recognised for this many later versions."""
_NAMED = 100
_RACE_SECONDS = 60
_PROPERTY = "nocrek:note"
_SHOWN = ("action", "names", "count", "restored", "added", "changed", "removed", "fields")


@dataclass(frozen=True)
class Note:
    """What a commit did. It is stored with the commit."""

    action: str = "change"
    names: Sequence[str] = ()
    """The first hundred that it touched."""
    count: int | None = None
    """How many entries it touched, if that is known."""
    restored: int | None = None
    added: int | None = None
    changed: int | None = None
    removed: int | None = None
    fields: Sequence[str] = ()
    """The fields that it changed in any entry."""
    request: str = ""
    earlier: Mapping[str, int] = field(default_factory=dict)
    """For a prune: the versions that recent requests made, since their own notes may go."""
    commit: str = ""
    """Lance's id of the transaction."""

    @classmethod
    def about(cls, action: str, names: Sequence[str], differences: Sequence[Difference]) -> "Note":
        fields = list(dict.fromkeys(key for difference in differences for key in difference.fields))
        counts: dict[str, Any] = counted(differences)
        return cls(action, list(names[:_NAMED]), len(names), fields=fields, **counts)

    @property
    def is_complete(self) -> bool:
        """Whether `names` has every entry that it touched."""
        return self.count == len(self.names)


Plan = Callable[[Snapshot], tuple[Any, Note]]
"""Makes the Lance transaction of a change to the given version, and its note."""


class Stamp(NamedTuple):
    """Identifies a version. The number alone does not, since a store may be replaced by a backup."""

    version: int
    commit: str


class _Overtaken(Unavailable):
    """Another commit came first."""


class Commits:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._notes: dict[int, Note] = {}

    def _read_note(self, latest: Snapshot, version: int) -> Note:
        with tables.lance_errors(self._location):
            transaction = copy(latest.table).read_transaction(version)  # A table serves one thread at a time.
        written = ((transaction and transaction.transaction_properties) or {}).get(_PROPERTY)
        note = Note(**json.loads(written)) if written else Note("create" if version == 1 else "change")
        return replace(note, commit=transaction.uuid if transaction else "")

    def stamp(self, latest: Snapshot) -> Stamp:
        return Stamp(latest.version, self._read_note(latest, latest.version).commit)

    def descends_from(self, latest: Snapshot, stamp: Stamp) -> bool:
        """Whether the stamped version is in the history of `latest`."""
        present = latest.oldest <= stamp.version <= latest.version
        return present and self._read_note(latest, stamp.version).commit == stamp.commit

    def notes(self, latest: Snapshot, versions: Sequence[int]) -> dict[int, Note]:
        """The notes of those of the versions that have not been pruned."""
        known = {version: note for version, note in self._notes.items() if version <= latest.version}
        if known and not self.descends_from(latest, Stamp(max(known), known[max(known)].commit)):
            known = {}
        versions = [version for version in versions if version >= latest.oldest]
        missing = [version for version in versions if version not in known]
        known.update(tables.in_parallel(lambda version: (version, self._read_note(latest, version)), missing))
        recent = latest.version - 2 * REMEMBERED_REQUESTS
        self._notes = {version: note for version, note in known.items() if version > recent}
        return {version: known[version] for version in versions}

    def touched(self, latest: Snapshot, since: Stamp) -> set[str] | None:
        """The names that changed after a version, or None if the notes don't tell."""
        if latest.version - since.version > REMEMBERED_REQUESTS or not self.descends_from(latest, since):
            return None
        notes = self.notes(latest, range(since.version + 1, latest.version + 1)).values()
        if not all(note.is_complete for note in notes):
            return None
        return {name for note in notes for name in note.names}

    def history(self, latest: Snapshot, limit: int, offset: int) -> list[dict[str, Any]]:
        """A page of the versions, newest first."""
        with tables.lance_errors(self._location):
            if latest.covered is not None:
                offset += sum(item["version"] > latest.version for item in latest.table.versions())
            last = latest.covered.version if latest.covered is not None else latest.version
            page = latest.table.versions(offset=offset, limit=limit, descending=True) if offset < last else []
        notes = self.notes(latest, [item["version"] for item in page])
        return [
            {
                "version": item["version"],
                "time": item["timestamp"].astimezone(UTC).isoformat(timespec="seconds"),
                "entries": int(item["metadata"]["total_rows"]),
                **{key: getattr(notes[item["version"]], key) for key in _SHOWN},
            }
            for item in page
            if item["version"] in notes
        ]

    def _requests(self, latest: Snapshot, since: int) -> dict[str, int]:
        """The version that each request made, for the versions after `since`."""
        notes = self.notes(latest, range(since + 1, latest.version + 1)).items()
        made = {request: version for _, note in notes for request, version in note.earlier.items() if version > since}
        return made | {note.request: version for version, note in notes if note.request}

    def made_by(self, latest: Snapshot, request: str) -> int | None:
        """The recent version that a request made, if any."""
        return self._requests(latest, max(0, latest.version - REMEMBERED_REQUESTS)).get(request)

    def commit(self, plan: Plan, request: str = "") -> int:
        """Commit the transaction that `plan` makes of the latest version, and return the new version.

        If another commit comes first, the plan is made again from its result. If a recent version carries
        `request`, that version is returned and nothing is done.
        """
        base = Snapshot.latest(self._location)
        since = max(0, base.version - REMEMBERED_REQUESTS) if request else base.version
        # Always an id: after a lost reply from S3, the other commit may be this very one.
        request = request or uuid.uuid4().hex

        def attempt() -> int:
            nonlocal base
            try:
                if base.covered is not None:
                    self._settle_copy(base, base.covered)
                    base = Snapshot.latest(self._location)
                done = self._requests(base, since).get(request) if base.version > since else None
                return done or self._commit_on(base, plan, request)
            except tables.FAILURES as error:
                before, base = base, Snapshot.latest(self._location)
                kind = Unavailable if base.version == before.version else _Overtaken
                raise kind(f"{self._location}: the change was not saved: {reason(error)}") from error

        racing = retry_if_exception_type(_Overtaken)
        pause = wait_random_exponential(0.01, max=0.25)
        return Retrying(retry=racing, stop=stop_after_delay(_RACE_SECONDS), wait=pause, reraise=True)(attempt)

    def _commit_on(self, base: Snapshot, plan: Plan, request: str) -> int:
        transaction, note = plan(base)
        if note.action == "prune":
            note = replace(note, earlier=self._requests(base, max(0, base.version - REMEMBERED_REQUESTS)))
        return _commit(
            base, transaction, replace(note, request=request), head.announce(self._location, base.version + 1)
        )

    def _settle_copy(self, copied: Snapshot, covered: Snapshot) -> None:
        """Commit the version that was copied in on top of the higher ones, which stay in the history."""
        note = Note("restore", restored=copied.version)
        _commit(covered, transactions.restore(covered, copied), note, head.properties_of(copied.table))


def _commit(base: Snapshot, transaction: Any, note: Note, properties: dict[str, str]) -> int:
    import lance

    written = {key: value for key, value in asdict(note).items() if value not in ({}, "", None)}
    transaction.transaction_properties = properties | {_PROPERTY: json.dumps(written)}
    if not isinstance(transaction.operation, lance.LanceOperation.Overwrite):
        return int(lance.LanceDataset.commit(base.table, transaction).version)
    # Lance would put an overwrite on top of other commits, and so undo them. With no retries it takes the
    # next version or fails. That version may be free again after a prune, hence the check.
    if base.table.latest_version != base.version:
        raise Unavailable("other changes keep coming first")
    return int(lance.LanceDataset.commit(base.table, transaction, max_retries=0).version)
