"""Entries as vectors. Vectors are cached under a digest of what they were computed from."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.knowledge.entry import Entry, digest
from nocrek.knowledge.exchange.files import default_entries
from nocrek.vision.precision import VARIABLE
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.frequencies import ship_frequencies

_SHIPPED = Path(__file__).with_name("default_keys.safetensors")
_SHIPPED_WIDTH = 768
_TEXTS_AT_ONCE = 16  # Between them, another thread's word gets its turn.
CELLS = ":cells"
"""Follows a photo's digest in the key of its regions, which are cached as one flat vector."""

Vectors = dict[str, bytes]
"""In fp16, as they are stored. A tensor for each would slow the loading of a large store."""


@dataclass(frozen=True)
class EmbeddedEntries:
    """One version of the knowledge. Each tensor is (entries, width), with zeros where there is nothing."""

    version: int
    entries: tuple[Entry, ...]
    names: Tensor
    definitions: Tensor
    photos: Tensor
    """The mean over an entry's photos."""
    cells: Mapping[str, Tensor] = field(default_factory=dict)
    """(regions, width) for each readable example and counter-example, by its digest."""
    kinds: Mapping[str, Tensor] = field(default_factory=dict)
    """(width,) for each kind."""
    frequencies: Mapping[str, float] = field(default_factory=dict)
    """Those of the names' Zipf frequencies that are at hand."""

    def where(self, keep: Callable[[Entry], bool]) -> "EmbeddedEntries":
        rows = [row for row, entry in enumerate(self.entries) if keep(entry)]
        entries = tuple(self.entries[row] for row in rows)
        return replace(
            self, entries=entries, names=self.names[rows], definitions=self.definitions[rows], photos=self.photos[rows]
        )


def default_encoder(device: torch.device) -> Encoder:
    return Encoder(ExtractorSpec(), KeySpec(), _SHIPPED_WIDTH, device)


def as_bytes(vector: Tensor) -> bytes:
    return vector.numpy().tobytes()


def as_rows(vectors: Iterable[bytes], width: int) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(vectors), np.float16).reshape(-1, width))


def digests(entry: Entry, encoder: Encoder) -> list[str]:
    """List the cache keys of all the vectors that the entry needs."""
    own = encoder.sources(entry)
    keys = [*map(digest, filter(None, (own.prompt, own.definition, own.kind))), *own.photos]
    if encoder.reads_cells and (own.photos or own.not_photos):
        keys += [key + CELLS for key in (*own.photos, *own.not_photos)]
    return keys


def shipped_vectors(encoder: Encoder) -> Vectors:
    """Load the default vocabulary's vectors, so that captioning with it needs no text encoder."""
    if encoder.id != default_encoder(torch.device("cpu")).id:
        return {}
    tensors = load_file(_SHIPPED)
    return {as_bytes(key).hex(): as_bytes(row) for key, row in zip(tensors["digests"], tensors["vectors"], strict=True)}


def missing_vectors(
    entries: Sequence[Entry], known: Vectors, encoder: Encoder, read_photos: Callable[[Entry], Mapping[str, bytes]]
) -> Vectors:
    """Compute the vectors that the entries need and `known` lacks."""
    texts = {encoder.sources(entry).prompt: entry.name for entry in entries}
    texts |= {encoder.sources(entry).definition: entry.definition for entry in entries}
    texts |= {encoder.sources(entry).kind: entry.kind for entry in entries}
    wanted = [text for text in texts if text and digest(text) not in known]
    vectors: Vectors = {}
    for start in range(0, len(wanted), _TEXTS_AT_ONCE):
        chunk = wanted[start : start + _TEXTS_AT_ONCE]
        rows = encoder.texts(chunk, [texts[text] for text in chunk])
        vectors |= zip(map(digest, chunk), map(as_bytes, rows), strict=True)
    for entry in entries:
        if lacking := [key for key in digests(entry, encoder) if key not in known and key not in vectors]:
            stored = read_photos(entry)
            for photo in {key.removesuffix(CELLS) for key in lacking}:
                cells = encoder.cells(stored[photo])
                fresh = {photo: cells[0]} | ({photo + CELLS: cells} if encoder.reads_cells else {})
                vectors |= {key: as_bytes(vector) for key, vector in fresh.items() if key not in known}
    return vectors


def gather_vectors(version: int, entries: Sequence[Entry], vectors: Vectors, encoder: Encoder) -> EmbeddedEntries:
    sources, nothing = list(map(encoder.sources, entries)), bytes(2 * encoder.width)

    def stacked(texts: list[str]) -> Tensor:
        return as_rows([vectors[digest(text)] if text else nothing for text in texts], encoder.width).float()

    names, definitions = stacked([own.prompt for own in sources]), stacked([own.definition for own in sources])
    photos, cells, kinds = torch.zeros_like(names), {}, {}
    for row, (entry, own) in enumerate(zip(entries, sources, strict=True)):
        if own.kind and entry.kind not in kinds:
            kinds[entry.kind] = as_rows([vectors[digest(own.kind)]], encoder.width)[0]
        for key in (*own.photos, *own.not_photos) if encoder.reads_cells else ():
            if (regions := as_rows([vectors[key + CELLS]], encoder.width)).any():
                cells[key] = regions
        if examples := [vectors[key] for key in own.photos if vectors[key] != nothing]:
            photos[row] = as_rows(examples, encoder.width).float().mean(0)
    return EmbeddedEntries(version, tuple(entries), names, definitions, photos, cells, kinds)


def embed_entries(entries: Sequence[Entry], encoder: Encoder) -> EmbeddedEntries:
    """Embed entries that are in no store, and so have no photos. The result is version 0."""
    vectors = shipped_vectors(encoder)
    return gather_vectors(0, entries, vectors | missing_vectors(entries, vectors, encoder, lambda entry: {}), encoder)


def _ship_default_vectors() -> None:
    os.environ[VARIABLE] = "fp32"
    entries, encoder = default_entries(), default_encoder(torch.device("cpu"))
    vectors = shipped_vectors(encoder)
    vectors |= missing_vectors(entries, vectors, encoder, lambda entry: {})
    keys = sorted({key for entry in entries for key in digests(entry, encoder)})
    names = torch.tensor([list(bytes.fromhex(key)) for key in keys], dtype=torch.uint8)
    save_file({"digests": names, "vectors": as_rows([vectors[key] for key in keys], encoder.width)}, _SHIPPED)
    ship_frequencies(entry.name for entry in entries)


if __name__ == "__main__":  # Run after editing default_vocabulary.csv.
    _ship_default_vectors()
