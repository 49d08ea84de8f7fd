"""The knowledge actor: it owns the writes to the store, and hands immutable snapshots to the replicas.

It keeps nothing that the store lacks, so after a crash it starts again from the store.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from nocrek.common.hardware import pick_device
from nocrek.common.records import Upload
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model
from nocrek.serving.calls import answering, listen_on_this_node_only
from nocrek.serving.entry_body import EntryBody
from nocrek.serving.settings import ServerSettings
from nocrek.vocabulary.embedding import embed_entries
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.service import KnowledgeService, Reply
from nocrek.vocabulary.sync import VocabularySync

_POLL_SECONDS = 1.0
_EXPORT_CHUNK = 1 << 20
_NAMED = 20

Parts = list[tuple[Segment | str, frozenset[int]]]
"""A vocabulary's parts, with the id in place of each segment that the replica has."""


class Knowledge:
    def __init__(self, settings: ServerSettings, threads: int) -> None:
        listen_on_this_node_only()
        torch.set_num_threads(threads)
        assert settings.knowledge
        model, store, cpu = Model.load(settings.model), EntryTable(settings.knowledge), pick_device("cpu")
        encoder = Encoder(*model.settings.encoding, cpu)
        self._sync = VocabularySync(store, model, encoder, cpu)
        self._service = KnowledgeService(store, self._sync)
        self._model_id, self._problem = model.id, ""
        # Loads the text encoder now, so that the first word is as quick as the rest.
        embed_entries([Entry("warm-up").over()], encoder)
        self._sync.refresh()
        # Imports have a line of their own: computing their keys can take long, and must not hold up one word.
        self._writes, self._imports = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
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

    async def snapshot(self, version: int, held: Collection[str]) -> tuple[int, Parts] | None:
        """The current vocabulary, or None if the replica has it."""
        current = self._sync.current
        if version == current.version and set(held) == {segment.id for segment, _ in current.parts}:
            return None
        return current.version, [
            (segment.id if segment.id in held else segment, hidden) for segment, hidden in current.parts
        ]

    async def status(self) -> Reply:
        current = self._sync.current
        return {
            "model": self._model_id,
            "knowledge_version": current.version,
            "entries": len(current),
            "unusable": len(current.unusable),
            "unusable_names": current.unusable[:_NAMED],
            "store_problem": self._problem or None,
        }

    @answering
    async def read(self, method: str, *arguments: Any) -> Reply:
        return await asyncio.to_thread(getattr(self._service, method), *arguments)

    @answering
    async def write(self, method: str, *arguments: Any) -> Reply:
        return await asyncio.wrap_future(self._writes.submit(getattr(self._service, method), *arguments))

    @answering
    async def put(self, body: EntryBody, request: str) -> Reply:
        work = self._writes.submit(lambda: self._service.put(body.edit(), request))
        return await asyncio.wrap_future(work)

    @answering
    async def import_file(self, file: Upload, request: str) -> Reply:
        return await asyncio.wrap_future(self._imports.submit(self._service.import_file, file, request))

    async def export(self, layout: str) -> AsyncIterator[bytes | NocrekError]:
        lines = self._service.export(layout)
        try:
            while chunk := await asyncio.to_thread(_next_chunk, lines):
                yield chunk
        except NocrekError as error:
            yield error


def _next_chunk(lines: Iterator[bytes]) -> bytes:
    chunk = bytearray()
    while len(chunk) < _EXPORT_CHUNK and (line := next(lines, None)):
        chunk += line
    return bytes(chunk)
