"""Vectors for a store's entries, cached beside its table for each encoder."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import torch
from tqdm import tqdm

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge import tables
from nocrek.knowledge.entry import Entry
from nocrek.vocabulary import embedding
from nocrek.vocabulary.encoder import Encoder

_SAVED_EVERY = 128  # entries
_MAX_FILES = 32
_ROWS_A_FILE = 2048


class KeyCache:
    """Nothing here is the only copy, so a cache that can't be read or written only costs time."""

    def __init__(self, store: Location, encoder: Encoder) -> None:
        self._location = store / "_keys" / encoder.id
        self._encoder = encoder
        self._shipped = embedding.shipped_vectors(encoder)

    def vectors(
        self, entries: Sequence[Entry], read_photos: Callable[[Entry], Mapping[str, bytes]]
    ) -> embedding.Vectors:
        """All that the entries need. Those that must be computed are saved as they come."""
        needs = [embedding.digests(entry, self._encoder) for entry in entries]
        vectors = self._shipped | self._read({key for own in needs for key in own} - self._shipped.keys())
        lacking = [entry for entry, own in zip(entries, needs, strict=True) if not all(key in vectors for key in own)]
        with tqdm(None, "Computing keys", len(lacking), delay=5, leave=False, disable=None) as progress:
            for start in range(0, len(lacking), _SAVED_EVERY):
                chunk = lacking[start : start + _SAVED_EVERY]
                fresh = embedding.missing_vectors(chunk, vectors, self._encoder, read_photos)
                self.write(fresh)
                vectors |= fresh
                progress.update(len(chunk))
        return vectors

    def _read(self, digests: set[str]) -> embedding.Vectors:
        with suppress(NocrekError), tables.lance_errors(self._location):
            if digests and tables.has_table(self._location):
                rows = tables.select(tables.open_table(self._location), ["digest", "vector"], "digest", digests)
                return {
                    key: torch.frombuffer(bytearray(vector), dtype=torch.float16)
                    for key, vector in zip(rows["digest"].to_pylist(), rows["vector"].to_pylist(), strict=True)
                }
        return {}

    def write(self, vectors: embedding.Vectors) -> None:
        if not vectors:
            return
        columns = {"digest": list(vectors), "vector": [row.numpy().tobytes() for row in vectors.values()]}
        with suppress(NocrekError), tables.lance_errors(self._location):
            table = tables.write_table(self._location, pa.table(columns), "append")
            if sum(fragment.physical_rows < _ROWS_A_FILE for fragment in table.get_fragments()) > _MAX_FILES:
                table.optimize.compact_files(target_rows_per_fragment=_ROWS_A_FILE)
