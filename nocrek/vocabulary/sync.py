"""Keeps a model's vocabulary in step with a store, reading only what changed."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import torch

from nocrek.knowledge.commits import Stamp
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.exchange.files import default_entries
from nocrek.knowledge.progress import Progress
from nocrek.knowledge.snapshot import Snapshot
from nocrek.models.bundle import Model
from nocrek.vocabulary.building import build_segment
from nocrek.vocabulary.embedding import EmbeddedEntries, embed_entries, gather_vectors
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.key_cache import FrequencyCache, KeyCache
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.vocabulary import Vocabulary

_PREPARED_AT_ONCE = 32  # entries; their vectors are saved and dropped, so that memory stays flat
_CALIBRATED_AT_ONCE = 1024  # entries; so that their vectors stay in the CPU's cache


def cache_keys(store: EntryTable, encoder: Encoder) -> None:
    """Compute and save what the latest version needs and the cache lacks."""

    def fill(latest: Snapshot) -> None:
        entries = latest.entries()
        KeyCache(store.location, encoder).vectors(entries, latest.photos)
        FrequencyCache(store.location).of(entry.name for entry in entries)

    store.read(fill)


def embed_store(store: EntryTable, encoder: Encoder) -> EmbeddedEntries:
    """Embed every entry of the latest version."""

    def embed(latest: Snapshot) -> EmbeddedEntries:
        entries = latest.entries()
        vectors = KeyCache(store.location, encoder).vectors(entries, latest.photos)
        return gather_vectors(latest.version, entries, vectors, encoder)

    return store.read(embed)


def read_knowledge(store: EntryTable | None, encoder: Encoder) -> EmbeddedEntries:
    """The store's latest version, or the default vocabulary."""
    return embed_store(store, encoder) if store else embed_entries(default_entries(), encoder)


class VocabularySync:
    def __init__(self, store: EntryTable, model: Model, encoder: Encoder, device: torch.device) -> None:
        self._store, self.model, self._device = store, model, device
        self._encoder, self._cache = encoder, KeyCache(store.location, encoder)
        self._frequencies = FrequencyCache(store.location)
        self._lock, self._stamp = threading.Lock(), Stamp(0, "")
        self.current = Vocabulary(0)

    def prepare(self, edits: Sequence[Edit], progress: Progress) -> None:
        """Compute the keys of a change before it is committed, so that no reader has to wait for them."""
        photos = {edit.entry.name: edit.photos for edit in edits}
        entries = iter(progress([edit.entry for edit in edits], "Computing keys"))
        while some := list(islice(entries, _PREPARED_AT_ONCE)):
            self._cache.vectors(some, lambda entry: photos[entry.name], lambda items, stage: items)

    def refresh(self) -> Vocabulary:
        """Bring `current` up to the store's latest version, and return it."""
        with self._lock:
            self._store.read(self._follow)
            return self.current

    def _follow(self, latest: Snapshot) -> None:
        stamp = self._store.commits.stamp(latest)
        if stamp == self._stamp:
            return
        base = self.current
        if (gone := self._store.commits.touched(latest, self._stamp)) is not None:
            added = latest.entries(gone)
        else:
            if stamp.version <= base.version:  # A backup was put back. New segments make replicas notice.
                base = Vocabulary(0)
            before, after = set(base), latest.entries()
            gone = {entry.name for entry in before - set(after)}
            added = [entry for entry in after if entry not in before]
        self.current = base.changed(latest.version, gone, self._segment(latest, added) if added else None)
        self._stamp = stamp

    def _segment(self, latest: Snapshot, entries: Sequence[Entry]) -> Segment:
        vectors = self._cache.vectors(entries, latest.photos)
        frequencies, parts = self._frequencies.of(entry.name for entry in entries), []
        for start in range(0, len(entries), _CALIBRATED_AT_ONCE):
            chunk = gather_vectors(latest.version, entries[start : start + _CALIBRATED_AT_ONCE], vectors, self._encoder)
            parts.append(build_segment(replace(chunk, frequencies=frequencies), self.model, self._device))
        del vectors  # They take as much memory as the joined keys will.
        return Segment.joined(parts)
