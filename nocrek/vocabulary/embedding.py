"""Entries as vectors. Vectors are cached under a digest of what they were computed from."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.knowledge.entry import Entry, digest
from nocrek.knowledge.files import default_entries
from nocrek.vision.precision import VARIABLE
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.frequencies import ship_frequencies

_SHIPPED = Path(__file__).with_name("default_keys.safetensors")
_SHIPPED_WIDTH = 768
_TEXTS_AT_ONCE = 16  # Between them, another thread's word gets its turn.
CELLS = ":cells"
"""Follows a photo's digest in the key of its regions, which are cached as one flat vector."""

Vectors = dict[str, Tensor]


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


def digests(entry: Entry, encoder: Encoder) -> list[str]:
    """List the cache keys of all the vectors that the entry needs."""
    own = encoder.sources(entry)
    texts = [digest(text) for text in (own.prompt, own.definition, own.kind) if text]
    return [*texts, *own.photos, *(key + CELLS for key in (*own.photos, *own.not_photos) if encoder.reads_cells)]


def shipped_vectors(encoder: Encoder) -> Vectors:
    """Load the default vocabulary's vectors, so that captioning with it needs no text encoder."""
    if encoder.id != default_encoder(torch.device("cpu")).id:
        return {}
    tensors = load_file(_SHIPPED)
    return {bytes(key).hex(): row for key, row in zip(tensors["digests"].tolist(), tensors["vectors"], strict=True)}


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
        vectors |= zip(map(digest, chunk), encoder.texts(chunk, [texts[text] for text in chunk]), strict=True)
    for entry in entries:
        if lacking := [key for key in digests(entry, encoder) if key not in known and key not in vectors]:
            stored = read_photos(entry)
            for photo in {key.removesuffix(CELLS) for key in lacking}:
                cells = encoder.cells(stored[photo])
                fresh = {photo: cells[0]} | ({photo + CELLS: cells.flatten()} if encoder.reads_cells else {})
                vectors |= {key: vector for key, vector in fresh.items() if key not in known}
    return vectors


def gather_vectors(version: int, entries: Sequence[Entry], vectors: Vectors, encoder: Encoder) -> EmbeddedEntries:
    sources, nothing = list(map(encoder.sources, entries)), torch.zeros(encoder.width, dtype=torch.float16)

    def stacked(texts: list[str]) -> Tensor:
        return torch.stack([nothing, *(vectors[digest(text)] if text else nothing for text in texts)])[1:].float()

    names, definitions = stacked([own.prompt for own in sources]), stacked([own.definition for own in sources])
    photos, cells, kinds = torch.zeros_like(names), {}, {}
    for row, (entry, own) in enumerate(zip(entries, sources, strict=True)):
        if own.kind:
            kinds[entry.kind] = vectors[digest(own.kind)]
        for key in (*own.photos, *own.not_photos) if encoder.reads_cells else ():
            if vectors[key + CELLS].any():
                cells[key] = vectors[key + CELLS].view(-1, encoder.width)
        if examples := [vectors[key] for key in own.photos if vectors[key].any()]:
            photos[row] = torch.stack(examples).float().mean(0)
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
    as_bytes = torch.tensor([list(bytes.fromhex(key)) for key in keys], dtype=torch.uint8)
    save_file({"digests": as_bytes, "vectors": torch.stack([vectors[key] for key in keys])}, _SHIPPED)
    ship_frequencies(entry.name for entry in entries)


if __name__ == "__main__":  # Run after editing default_vocabulary.csv.
    _ship_default_vectors()
