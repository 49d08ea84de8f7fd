"""The operations on a store that the server and the command line share. They return the HTTP interface's replies."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from nocrek.common.records import Source
from nocrek.errors import NotFound
from nocrek.knowledge import pruning
from nocrek.knowledge.differences import report
from nocrek.knowledge.edit import ALWAYS, Condition, Edit, no_entry
from nocrek.knowledge.entry import FEATURE_MARK, PHOTO_FIELDS, Entry, describe, identity
from nocrek.knowledge.entry_table import EntryTable, edited, rolled_back
from nocrek.knowledge.examples import thumbnail
from nocrek.knowledge.exchange import exports
from nocrek.knowledge.exchange.catalogue import Catalogue
from nocrek.knowledge.progress import Progress, progress_bar
from nocrek.knowledge.snapshot import Snapshot

if TYPE_CHECKING:
    from nocrek.vocabulary.sync import VocabularySync

_NEAREST = 5

Reply = dict[str, Any]


class KnowledgeService:
    """If `sync` is given, a write computes its keys. If it `follows`, the write waits until the vocabulary has them.

    A write that repeats a recent `request` id is not applied again.
    """

    def __init__(self, store: EntryTable, sync: "VocabularySync | None" = None, follows: bool = True) -> None:
        self._store, self._sync, self._prepare = store, sync if follows else None, sync.prepare if sync else None
        self._committing = threading.Lock()  # Or a stream of small writes could overtake a large one for ever.

    def details(self, name: str) -> Reply:
        """An entry with its etag, the addresses of its photos, and its review by the model."""
        entry = self._store.read(lambda latest: _entry(latest, name))
        query = urlencode({"name": entry.name})
        photos = {
            field: [{"id": key, "url": f"/v1/photos/{key}?{query}"} for key in getattr(entry, field)]
            for field in PHOTO_FIELDS
        }
        return {"entry": describe(entry), "etag": entry.etag, **photos, **self._review(entry.name)}

    def tagged(self, name: str) -> tuple[Reply, str]:
        """An entry and its etag."""
        entry = self._store.read(lambda latest: _entry(latest, name))
        return describe(entry), entry.etag

    def photo(self, name: str, key: str, side: int | None) -> bytes:
        """One of an entry's photos as a JPEG, reduced to at most `side` pixels."""

        def read(latest: Snapshot) -> bytes:
            if key not in (entry := _entry(latest, name)).all_photos:
                raise NotFound(f"{entry.name!r} has no photo with the id {key[:50]!r}")
            return latest.photos(replace(entry, photos=(key,), not_photos=()))[key]

        if (data := self._store.read(read)).startswith(FEATURE_MARK):
            raise NotFound(f"this example of {name!r} is the feature of a box, not a photo")
        return thumbnail(data, side) if side else data

    def search(self, text: str, offset: int, limit: int) -> Reply:
        version, (total, entries) = self._store.read(lambda at: (at.version, at.search(text, offset, limit)))
        return {"version": version, "total": total, "entries": [describe(entry) for entry in entries]}

    def history(self, offset: int, limit: int) -> Reply:
        commits = self._store.commits
        return self._store.read(lambda at: {"version": at.version, "changes": commits.history(at, limit, offset)})

    def changes(self, version: int) -> Reply:
        return report(self._store.changes(version))

    def export(self, layout: str) -> Iterator[bytes]:
        if layout == "csv":
            yield from exports.as_csv(self._store.entries())
        else:
            write = exports.as_zip if layout == "zip" else exports.as_jsonl
            yield from write(self._store.read(lambda latest: latest.with_photos()))

    def put(self, edit: Edit, request: str = "") -> Reply:
        name = edit.rename_to or edit.entry.name
        reply = self._apply("rename" if edit.rename_to else "add", [edit], request, progress_bar)
        saved = self._store.read(lambda at: at.at(max(reply["version"], at.oldest)).entries([name]))
        return reply | {"name": name, "etag": saved[0].etag if saved else ""} | self._review(name)

    def import_file(self, *sources: Source, dry_run: bool = False) -> Reply:
        """Import tables, folders of photos and ZIP files."""
        catalogue = Catalogue(self._store.entries).read(sources)
        reply = self.import_edits(catalogue.edits(self._store.entries), dry_run)
        return reply | {"warnings": catalogue.warnings, "unmatched": catalogue.unmatched}

    def import_edits(
        self, edits: Sequence[Edit], dry_run: bool, request: str = "", progress: Progress = progress_bar
    ) -> Reply:
        if dry_run:
            reply = self._store.read(lambda latest: _state(latest) | report(edited(latest, edits)))
        else:
            reply = self._reported(self._apply("import", edits, request, progress))
        return reply | {"imported": len(edits)}

    def remove(self, names: Sequence[str], request: str = "", condition: Condition = ALWAYS) -> Reply:
        return self._write(lambda: self._store.remove(names, request, condition))

    def roll_back(
        self,
        version: int,
        request: str = "",
        names: Sequence[str] | None = None,
        latest: int | None = None,
        dry_run: bool = False,
    ) -> Reply:
        if dry_run:
            return self._store.read(lambda at: _state(at) | report(rolled_back(at, version, names)))
        return self._reported(self._write(lambda: self._store.roll_back(version, request, names, latest)))

    def undo(self, version: int, request: str = "", dry_run: bool = False) -> Reply:
        """Take back one version's change, and keep the later ones."""
        if dry_run:
            return self._store.read(lambda at: _state(at) | report(self._store.undone(at, version)))
        return self._reported(self._write(lambda: self._store.undo(version, request)))

    def prune(self, keep: int) -> Reply:
        with self._committing:
            pruned = pruning.prune(self._store, keep)
        return self._write(lambda: pruned.version) | pruned._asdict()

    def _apply(self, action: str, edits: Sequence[Edit], request: str, progress: Progress) -> Reply:
        if self._prepare and not (request and self._store.read(lambda at: self._store.commits.made_by(at, request))):
            # An edit that will be refused is refused here, before its keys are computed.
            changed = self._store.read(lambda latest: edited(latest, edits))
            by_name = {identity(edit.rename_to or edit.entry.name): edit for edit in edits}
            whole = [_in_full(by_name[identity(after.name)], after) for _, after in changed if after]
            self._prepare(whole, progress)
        return self._write(lambda: self._store.apply(action, edits, request))

    def _reported(self, reply: Reply) -> Reply:
        try:
            return reply | self.changes(reply["version"])
        except NotFound:  # A prune came right after it. The write still stands.
            return reply | report([])

    def _write(self, commit: Callable[[], int]) -> Reply:
        with self._committing:
            version = commit()
        entries = len(self._sync.refresh()) if self._sync else self._store.read(len)
        return {"version": version, "entries": entries}

    def _review(self, name: str) -> Reply:
        """Tell how the model uses an entry: its nearest entries, its kind and grammar, and any warnings."""
        if not self._sync or (vocabulary := self._sync.current).named(name) is None:
            return {"usable": True, "nearest": [], "kind": "", "kind_inferred": False, "grammar": "", "warnings": []}
        from nocrek.vocabulary.review import review_entry  # It needs torch, which a plain `list` should not load.

        nearest = [
            {"name": entry.name, "definition": entry.definition, "kind": entry.kind, "similarity": round(cosine, 2)}
            for entry, cosine in vocabulary.nearest(name, _NEAREST)
        ]
        review = review_entry(vocabulary, name)
        return {"usable": name not in vocabulary.unusable, "nearest": nearest, **asdict(review)}


def _entry(snapshot: Snapshot, name: str) -> Entry:
    if not (entry := snapshot.find([name])[name]):
        raise no_entry(name)
    return entry


def _state(snapshot: Snapshot) -> Reply:
    return {"version": snapshot.version, "entries": len(snapshot)}


def _in_full(edit: Edit, after: Entry) -> Edit:
    """The edit with all texts that the entry will have, since a key may be computed from several."""
    return Edit(replace(after, **{field: getattr(edit.entry, field) for field in PHOTO_FIELDS}), edit.photos)
