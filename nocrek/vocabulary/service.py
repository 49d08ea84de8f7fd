"""What can be done with a store, with the replies of the HTTP interface. The server and the command line share it."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nocrek.common.records import Source
from nocrek.errors import NotFound
from nocrek.knowledge import files
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry_table import EntryTable

if TYPE_CHECKING:
    from nocrek.vocabulary.sync import VocabularySync

_NEAREST = 5

Reply = dict[str, Any]


class KnowledgeService:
    """If `sync` is given, a write returns only when the vocabulary that it keeps has the change.

    A write that repeats a recent `request` id is not applied again.
    """

    def __init__(self, store: EntryTable, sync: "VocabularySync | None" = None) -> None:
        self._store, self._sync = store, sync

    def get(self, name: str) -> Reply:
        found = self._store.entries([name])
        if not found:
            raise NotFound(f"the knowledge has no entry named {name[:200]!r}")
        return files.describe(found[0])

    def search(self, text: str, offset: int, limit: int) -> Reply:
        version, (total, entries) = self._store.read(lambda at: (at.version, at.search(text, offset, limit)))
        return {"version": version, "total": total, "entries": [files.describe(entry) for entry in entries]}

    def history(self, offset: int, limit: int) -> Reply:
        commits = self._store.commits
        return self._store.read(lambda at: {"version": at.version, "changes": commits.history(at, limit, offset)})

    def export(self, layout: str) -> Iterator[bytes]:
        if layout == "csv":
            yield from files.as_csv(self._store.entries())
        else:
            yield from files.as_jsonl(self._store.read(lambda latest: latest.with_photos()))

    def put(self, edit: Edit, request: str = "") -> Reply:
        reply = self._write([edit], lambda: self._store.apply("add", [edit], request))
        vocabulary, name = self._sync and self._sync.current, edit.entry.name
        nearest = vocabulary.nearest(name, _NEAREST) if vocabulary else []
        return reply | {
            "name": name,
            "usable": not vocabulary or name not in vocabulary.unusable,
            "nearest": [
                {"name": entry.name, "definition": entry.definition, "similarity": round(cosine, 2)}
                for entry, cosine in nearest
            ],
        }

    def import_file(self, source: Source, request: str = "") -> Reply:
        edits = files.read_edits(source)
        return self._write(edits, lambda: self._store.apply("import", edits, request)) | {"imported": len(edits)}

    def remove(self, names: Sequence[str], request: str = "") -> Reply:
        return self._write([], lambda: self._store.remove(names, request))

    def roll_back(self, version: int, request: str = "") -> Reply:
        return self._write([], lambda: self._store.roll_back(version, request))

    def _write(self, edits: Sequence[Edit], commit: Callable[[], int]) -> Reply:
        if self._sync:
            self._sync.prepare(edits)
        version = commit()
        if self._sync:
            return {"version": version, "entries": len(self._sync.refresh())}
        return {"version": version, "entries": len(self._store.latest())}
