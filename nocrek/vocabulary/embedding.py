"""Entries as vectors. Vectors are cached under a digest of what they were computed from."""

import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.knowledge.entry import FEATURE_MARK, Entry, digest
from nocrek.knowledge.exchange.files import default_entries
from nocrek.language.word_lists import KINDS_WITH_NAMES
from nocrek.photos.images import load_image
from nocrek.recognition.roles import role_of
from nocrek.recognition.second_look import VERSION
from nocrek.recognition.views import ExampleViews
from nocrek.vision.photo import Photo
from nocrek.vision.precision import VARIABLE
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.frequencies import ship_frequencies

_SHIPPED = Path(__file__).with_name("default_keys.safetensors")
_SHIPPED_WIDTH = 768
_GUESSED_NOUNS = 5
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
    views: Mapping[str, ExampleViews] = field(default_factory=dict)
    """For the examples and counter-examples that had a second look, by `views_key`."""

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


def views_key(photo: str, entry: Entry) -> str:
    """The cache key of a photo's boxes, which depend on what the entry says that it is."""
    return f"{photo}:{VERSION}:{digest(entry.kind or str(role_of(entry).is_individual))}"


def digests(entry: Entry, encoder: Encoder) -> list[str]:
    """List the cache keys of all the vectors that the entry needs."""
    parts = encoder.sources(entry)
    keys = [*map(digest, filter(None, (parts.prompt, parts.definition, parts.kind))), *parts.photos]
    if encoder.reads_cells and (parts.photos or parts.not_photos):
        keys += [key + CELLS for key in (*parts.photos, *parts.not_photos)]
    if encoder.second_look:
        keys += [views_key(key, entry) for key in entry.all_photos]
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
    at_hand = ChainMap(vectors, known)
    for entry in entries:
        lacking = [key for key in digests(entry, encoder) if key not in at_hand]
        stored = read_photos(entry) if lacking else {}
        for photo in dict.fromkeys(key.partition(":")[0] for key in lacking):
            if photo in lacking or photo + CELLS in lacking:
                cells = encoder.cells(stored[photo])
                fresh = {photo: cells[0], photo + CELLS: cells}
                vectors |= {key: as_bytes(vector) for key, vector in fresh.items() if key in lacking}
            if (key := views_key(photo, entry)) in lacking:
                vectors[key] = _views(stored[photo], as_rows([at_hand[photo + CELLS]], encoder.width), entry, encoder)
    return vectors


def _views(data: bytes, cells: Tensor, entry: Entry, encoder: Encoder) -> bytes:
    """Give an example a second look, unless it has no pixels or shows a class. Those get no bytes."""
    if data.startswith(FEATURE_MARK) or not encoder.second_look:
        return b""
    if not (kind := entry.kind):
        words = default_words()
        cosines = cells.float() @ words.names.T
        nouns = [words.entries[row].name for row in (cosines[0] + cosines.amax(0)).topk(_GUESSED_NOUNS).indices]
        kind = next((noun for noun in nouns if noun in KINDS_WITH_NAMES), nouns[0])
        if not (role_of(entry).is_individual or kind in KINDS_WITH_NAMES):
            return b""
    return encoder.second_look.example(Photo(load=partial(load_image, data)), kind).to_bytes()


@cache
def default_words() -> EmbeddedEntries:
    return embed_entries(default_entries(), default_encoder(torch.device("cpu")))


def gather_vectors(version: int, entries: Sequence[Entry], vectors: Vectors, encoder: Encoder) -> EmbeddedEntries:
    sources, nothing = list(map(encoder.sources, entries)), bytes(2 * encoder.width)

    def stacked(texts: list[str]) -> Tensor:
        return as_rows([vectors[digest(text)] if text else nothing for text in texts], encoder.width).float()

    names, definitions = stacked([parts.prompt for parts in sources]), stacked([parts.definition for parts in sources])
    photos, cells, kinds, views = torch.zeros_like(names), {}, {}, {}
    for row, (entry, parts) in enumerate(zip(entries, sources, strict=True)):
        if parts.kind and entry.kind not in kinds:
            kinds[entry.kind] = as_rows([vectors[digest(parts.kind)]], encoder.width)[0]
        for key in (*parts.photos, *parts.not_photos) if encoder.reads_cells else ():
            if (regions := as_rows([vectors[key + CELLS]], encoder.width)).any():
                cells[key] = regions
            if data := vectors.get(views_key(key, entry)):
                views[views_key(key, entry)] = ExampleViews.from_bytes(data)
        if examples := [vectors[key] for key in parts.photos if vectors[key] != nothing]:
            photos[row] = as_rows(examples, encoder.width).float().mean(0)
    return EmbeddedEntries(version, tuple(entries), names, definitions, photos, cells, kinds, views=views)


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
