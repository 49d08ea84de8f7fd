"""The knowledge actor: it owns the writes to the store, and hands immutable snapshots to the replicas.

It keeps nothing that the store lacks, so after a crash it starts again from the store.
"""

import asyncio
import logging
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import torch
from PIL import Image

from nocrek.captioning.pipeline import Pipeline
from nocrek.common.records import Upload
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.evaluation.trials import check_examples
from nocrek.knowledge.edit import ANY, Condition, Edit
from nocrek.knowledge.entry import Entry, built_in_words, digest, identity
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.examples import Photo, preview
from nocrek.knowledge.exchange import exports
from nocrek.knowledge.exchange.catalogue import Catalogue
from nocrek.knowledge.snapshot import Snapshot
from nocrek.knowledge.verdicts import Answer, by_photo
from nocrek.library.review import Verdicts
from nocrek.models.bundle import Model
from nocrek.serving.deployments.calls import answering, listen_on_this_node_only
from nocrek.serving.deployments.pending_edit import PendingEdit
from nocrek.serving.settings import ServerSettings
from nocrek.vocabulary.embedding import embed_entries
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.service import KnowledgeService, Reply
from nocrek.vocabulary.sync import VocabularySync
from nocrek.vocabulary.vocabulary import Vocabulary

_POLL_SECONDS = 1.0
_NAMED = 20

T = TypeVar("T")
Parts = list[tuple[Segment | str, frozenset[int]]]
"""A vocabulary's parts, with the id in place of each segment that the replica has."""


def revision_of(vocabulary: Vocabulary) -> str:
    """A digest of what a vocabulary holds. Its version alone won't do, since a copied store can have the same."""
    return digest(repr([vocabulary.version, *((segment.id, hash(hidden)) for segment, hidden in vocabulary.parts)]))


def _unless_changed(edits: Sequence[Edit], seen: Snapshot) -> list[Edit]:
    """Make each edit go ahead only if its entry is still as it was in `seen`."""
    entries = seen.entries([edit.entry.name for edit in edits])
    conditions = {identity(entry.name): Condition(match=(entry.etag,)) for entry in entries}
    absent = Condition(none_match=(ANY,))
    return [replace(edit, condition=conditions.get(identity(edit.entry.name), absent)) for edit in edits]


@lru_cache(1)
def _answers(vocabulary: Vocabulary) -> Verdicts:
    return {
        entry.name: {photo: verdict.answer for photo, verdict in by_photo(entry.verdicts).items()}
        for entry in vocabulary
        if entry.verdicts or entry.photos or entry.name not in built_in_words()
    }


def _warm_up(encoder: Encoder) -> None:
    embed_entries([Entry("warm-up").over()], encoder)
    if encoder.reads_cells:
        encoder.extractor.scenes([Image.new("RGB", (64, 64))])


class Knowledge:
    def __init__(self, settings: ServerSettings, threads: int) -> None:
        listen_on_this_node_only()
        torch.set_num_threads(threads)
        assert settings.knowledge
        model, store, cpu = Model.load(settings.model), EntryTable(settings.knowledge), torch.device("cpu")
        encoder = Encoder(*model.settings.encoding, cpu)
        self._sync = VocabularySync(store, model, encoder, cpu)
        self._store, self._service = store, KnowledgeService(store, self._sync)
        self._problem = ""
        self._importing: Reply | None = None
        self._sync.refresh()
        # Imports have a thread of their own: computing their keys can take long, and must not hold up one word.
        self._writes, self._imports, self._previews, self._checks = (ThreadPoolExecutor(1) for _ in range(4))
        self._check = lru_cache(1)(self._check_examples)
        # Captions need only snapshots, so the encoders load meanwhile. If that fails, the first write says why.
        loading = self._writes.submit(_warm_up, encoder)
        self._imports.submit(loading.exception)
        self._polling = asyncio.get_running_loop().create_task(self._poll())

    async def _poll(self) -> None:
        """Picks up what others write straight to the store. While the store is away, the last version serves."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await asyncio.to_thread(self._sync.refresh)
                self._problem = ""
            except Exception as error:  # Whatever it was, the next poll may work.
                if self._problem != str(error):
                    logging.getLogger("ray.serve").warning("The store can't be followed: %s", error)
                self._problem = str(error)

    async def snapshot(self, revision: str, held: Collection[str]) -> tuple[int, Parts] | None:
        """Return the current vocabulary, or None if it has that `revision`. `held` are the replica's segment ids."""
        current = self._sync.current
        if revision == revision_of(current):
            return None
        return current.version, [
            (segment.id if segment.id in held else segment, hidden) for segment, hidden in current.parts
        ]

    async def status(self) -> Reply:
        current = self._sync.current
        return {
            "model": self._sync.model.id,
            "knowledge_version": current.version,
            "revision": revision_of(current),
            "entries": len(current),
            "unusable": len(current.unusable),
            "unusable_names": current.unusable[:_NAMED],
            "store_problem": self._problem or None,
            "importing": self._importing,
        }

    @answering
    async def read(self, method: str, *arguments: Any) -> Reply:
        return await asyncio.to_thread(getattr(self._service, method), *arguments)

    @answering
    async def details(self, name: str) -> Reply:
        version, details = self._sync.current.version, await asyncio.to_thread(self._service.details, name)
        return details | {"version": version, "built_in": details["entry"]["name"] in built_in_words()}

    @answering
    async def write(self, method: str, *arguments: Any) -> Reply:
        return await asyncio.wrap_future(self._writes.submit(getattr(self._service, method), *arguments))

    @answering
    async def put(self, pending: PendingEdit, request: str) -> Reply:
        def save() -> Reply:
            edit = pending.decoded()
            return self._service.put(edit, request) | {"photo_ids": edit.entry.all_photos}

        return await asyncio.wrap_future(self._writes.submit(save))

    @answering
    async def correct(self, name: str, answer: Answer, photos: list[Photo], box: str | None, request: str) -> Reply:
        def save() -> Reply:
            edit = Edit.verdicts(self._service.tagged(name)[0]["name"], answer, [(photo, box) for photo in photos])
            return self._service.put(edit, request) | {"photo_ids": edit.entry.all_photos}

        return await asyncio.wrap_future(self._writes.submit(save))

    async def verdicts(self) -> Verdicts:
        return await asyncio.to_thread(_answers, self._sync.current)

    @answering
    async def preview(self, photo: Upload) -> bytes:
        return await asyncio.wrap_future(self._previews.submit(preview, photo))

    @answering
    async def prune(self, keep: int) -> Reply:
        # After any import under way, whose keys no version uses yet.
        return await asyncio.wrap_future(self._imports.submit(self._service.prune, keep))

    @answering
    async def check(self) -> Reply:
        return await asyncio.wrap_future(self._checks.submit(self._check, revision_of(self._sync.current)))

    def _check_examples(self, revision: str) -> Reply:
        """Caption each example as if it had not been taught. `revision` is only the key of the cached report."""
        return check_examples(Pipeline(self._sync.model, None, torch.device("cpu")), self._store.latest())

    @answering
    async def export(self, layout: str, path: str) -> None:
        await asyncio.to_thread(exports.save, self._service.export(layout), Location.parse(path))

    @answering
    async def import_files(self, folder: str, dry_run: bool, previewed: int | None, request: str) -> Reply:
        work = self._imports.submit(self._import, Location.parse(folder), dry_run, previewed, request)
        return await asyncio.wrap_future(work)

    def _import(self, folder: Location, dry_run: bool, previewed: int | None, request: str) -> Reply:
        try:
            catalogue = Catalogue(self._store.entries).read_sent(folder)
            edits = catalogue.edits(self._store.entries, self._counted)
            if not folder.exists():  # Its photos would count as missing, and the rest be saved without them.
                raise NocrekError("the import was cancelled")
            if previewed is not None:
                edits = self._store.read(lambda latest: _unless_changed(edits, latest.at(previewed)))
            reply = self._service.import_edits(edits, dry_run, request, self._counted)
        finally:
            self._importing = None
        return reply | {"warnings": catalogue.warnings, "unmatched": catalogue.unmatched}

    def _counted(self, items: Sequence[T], stage: str) -> Iterator[T]:
        for done, item in enumerate(items):
            self._importing = {"stage": stage, "done": done, "total": len(items)}
            yield item
