"""Keeps a model's vocabulary in step with a store, reading only what changed."""

import threading
from collections.abc import Sequence
from typing import Any

import torch

from nocrek.knowledge import rows
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry, identity
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.files import default_entries
from nocrek.models.bundle import Model
from nocrek.vocabulary.embedding import EmbeddedEntries, Vectors, embed_entries, gather_vectors
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.key_cache import KeyCache
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.vocabulary import Vocabulary

_CALIBRATED_AT_ONCE = 4096


def _stored_vectors(cache: KeyCache, table: Any, entries: Sequence[Entry]) -> Vectors:
    return cache.vectors(entries, lambda entry: rows.read_photos(table, [entry.name]))


def cache_keys(store: EntryTable, encoder: Encoder) -> None:
    with store.latest() as table:
        _stored_vectors(KeyCache(store.location, encoder), table, rows.read(table))


def embed_store(store: EntryTable, encoder: Encoder) -> EmbeddedEntries:
    """All of the latest version."""
    with store.latest() as table:
        entries = rows.read(table)
        vectors = _stored_vectors(KeyCache(store.location, encoder), table, entries)
        return gather_vectors(table.version, entries, vectors, encoder)


def read_knowledge(store: EntryTable | None, encoder: Encoder) -> EmbeddedEntries:
    """The store's latest version, or the default vocabulary."""
    return embed_store(store, encoder) if store else embed_entries(default_entries(), encoder)


class VocabularySync:
    def __init__(self, store: EntryTable, model: Model, encoder: Encoder, device: torch.device) -> None:
        self._store, self._model, self._device = store, model, device
        self._encoder, self._cache = encoder, KeyCache(store.location, encoder)
        self._lock = threading.Lock()
        self.current = Vocabulary(0)

    def prepare(self, edits: Sequence[Edit]) -> None:
        """Compute the keys of a change before it is committed, so that no reader has to wait for them."""
        photos = {key: data for edit in edits for key, data in edit.photos.items()}
        self._cache.vectors([edit.entry for edit in edits], lambda entry: photos)

    def refresh(self) -> Vocabulary:
        """The store's latest version."""
        with self._lock, self._store.latest() as table:
            if table.version != self.current.version:
                gone, added = self._difference(table)
                self.current = self.current.changed(table.version, gone, self._segment(table, added) if added else None)
            return self.current

    def _difference(self, table: Any) -> tuple[set[str], list[Entry]]:
        touched = self._store.commits.touched(table, self.current.version) if self.current.version else None
        if touched is not None:
            return touched, rows.read(table, touched)
        before, after = set(self.current), set(rows.read(table))
        return {entry.name for entry in before - after}, sorted(after - before, key=lambda entry: identity(entry.name))

    def _segment(self, table: Any, entries: Sequence[Entry]) -> Segment:
        vectors = _stored_vectors(self._cache, table, entries)
        chunks = (entries[start : start + _CALIBRATED_AT_ONCE] for start in range(0, len(entries), _CALIBRATED_AT_ONCE))
        embedded_chunks = (gather_vectors(table.version, chunk, vectors, self._encoder) for chunk in chunks)
        return Segment.joined([Segment.build(embedded, self._model, self._device) for embedded in embedded_chunks])
