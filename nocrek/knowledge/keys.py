"""Entries as vectors. Vectors are cached under a digest of what they were computed from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nocrek.knowledge.entry import Entry, digest
from nocrek.knowledge.files import default_entries
from nocrek.vision.images import load_image
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_SHIPPED = Path(__file__).with_name("default_keys.safetensors")

Vectors = dict[str, Tensor]


@dataclass(frozen=True)
class Snapshot:
    """One version of the knowledge. Each tensor is (entries, width), with zeros where there is nothing."""

    version: int
    entries: tuple[Entry, ...]
    names: Tensor
    definitions: Tensor
    photos: Tensor
    """The mean over an entry's photos."""

    def where(self, keep: Callable[[Entry], bool]) -> "Snapshot":
        rows = [row for row, entry in enumerate(self.entries) if keep(entry)]
        entries = tuple(self.entries[row] for row in rows)
        return Snapshot(self.version, entries, self.names[rows], self.definitions[rows], self.photos[rows])


def encoder_id(spec: ExtractorSpec) -> str:
    # The grids play no part in keys.
    return digest(f"{spec.kind} {spec.checkpoint} {spec.preprocessing}")


def _prompt(entry: Entry) -> str:
    return f"a photo of a {entry.name}."


def digests(entry: Entry) -> list[str]:
    """Those of all the vectors that the entry needs."""
    return [*(digest(text) for text in (_prompt(entry), entry.definition) if text), *entry.photos]


def shipped_vectors(spec: ExtractorSpec) -> Vectors:
    """The default vocabulary's vectors, so that captioning with it needs no text encoder."""
    if encoder_id(spec) != encoder_id(ExtractorSpec()):
        return {}
    tensors = load_file(_SHIPPED)
    return {bytes(key).hex(): row for key, row in zip(tensors["digests"].tolist(), tensors["vectors"], strict=True)}


def missing_vectors(
    entries: Sequence[Entry], known: Vectors, encoder: Siglip, read_photos: Callable[[Entry], Mapping[str, bytes]]
) -> Vectors:
    """Compute the vectors that the entries need and `known` lacks. Text that the encoder can't read gets zeros."""
    # Each text, with the part of it that is the entry's own.
    pairs = [pair for entry in entries for pair in ((_prompt(entry), entry.name), (entry.definition, entry.definition))]
    texts = {text: own for text, own in pairs if text and digest(text) not in known}
    vectors: Vectors = {}
    if texts:
        readable = torch.tensor(encoder.can_read(list(texts.values())))[:, None]
        vectors |= zip(map(digest, texts), encoder.texts(list(texts)) * readable, strict=True)
    for entry in entries:
        if wanted := [key for key in entry.photos if key not in known and key not in vectors]:
            stored = read_photos(entry)
            whole_photos = encoder.regions([load_image(stored[key]) for key in wanted])[:, 0]
            vectors |= dict(zip(wanted, whole_photos, strict=True))
    return vectors


def make_snapshot(version: int, entries: Sequence[Entry], vectors: Vectors, width: int) -> Snapshot:
    names, definitions, photos = torch.zeros(3, len(entries), width)
    for row, entry in enumerate(entries):
        names[row] = vectors[digest(_prompt(entry))]
        if entry.definition:
            definitions[row] = vectors[digest(entry.definition)]
        if entry.photos:
            photos[row] = torch.stack([vectors[key] for key in entry.photos]).float().mean(0)
    return Snapshot(version, tuple(entries), names, definitions, photos)


def loose_snapshot(entries: Sequence[Entry], encoder: Siglip) -> Snapshot:
    """Entries that are in no store, and so have no photos, as version 0."""
    vectors = shipped_vectors(encoder.spec)
    vectors |= missing_vectors(entries, vectors, encoder, lambda entry: {})
    return make_snapshot(0, entries, vectors, len(next(iter(vectors.values()))))


def ship_default_vectors(known: Vectors, encoder: Siglip) -> None:
    entries = default_entries()
    vectors = known | missing_vectors(entries, known, encoder, lambda entry: {})
    keys = sorted({digest(text) for entry in entries for text in (_prompt(entry), entry.definition)})
    digests = torch.tensor([list(bytes.fromhex(key)) for key in keys], dtype=torch.uint8)
    save_file({"digests": digests, "vectors": torch.stack([vectors[key] for key in keys])}, _SHIPPED)


if __name__ == "__main__":  # Run after editing default_vocabulary.csv.
    ship_default_vectors(shipped_vectors(ExtractorSpec()), Siglip(ExtractorSpec(), torch.device("cpu")))
