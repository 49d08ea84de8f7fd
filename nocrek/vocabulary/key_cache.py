"""What is cached beside a store's table: its entries' vectors for each encoder, and its names' frequencies."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from nocrek.common.storage import Location
from nocrek.knowledge.entry import Entry, digest
from nocrek.knowledge.key_files import KeyFiles, KeyRow
from nocrek.knowledge.progress import Progress, progress_bar
from nocrek.vocabulary import embedding
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.frequencies import frequency_of, shipped_frequencies

_SAVED_EVERY = 64  # vectors
_FREQUENCY = struct.Struct("<d")


class KeyCache:
    """Nothing here is the only copy, so a cache that can't be read or written only costs time."""

    def __init__(self, store: Location, encoder: Encoder) -> None:
        self._files, self._encoder = KeyFiles(store, encoder.id), encoder
        self._shipped = embedding.shipped_vectors(encoder)

    def vectors(
        self,
        entries: Sequence[Entry],
        read_photos: Callable[[Entry], Mapping[str, bytes]],
        progress: Progress = progress_bar,
    ) -> embedding.Vectors:
        """Return all vectors that the entries need. Those that must be computed are saved as they come."""
        needs = partial(embedding.digests, encoder=self._encoder)
        wanted = {key for entry in entries for key in needs(entry)} - self._shipped.keys()
        vectors = self._shipped | self._files.read(wanted)
        if not (missing := wanted.difference(vectors)):
            return vectors
        lacking = [entry for entry in entries if not missing.isdisjoint(needs(entry))]
        for chunk in _chunks(progress(lacking, "Computing keys"), lambda entry: len(needs(entry))):
            fresh = embedding.missing_vectors(chunk, vectors, self._encoder, read_photos)
            self.write(fresh, chunk)
            vectors |= fresh
        return vectors

    def write(self, vectors: embedding.Vectors, entries: Iterable[Entry] = ()) -> None:
        """Save vectors that belong to these entries. A prune drops those whose entry is not given."""
        sources = {key: source for entry in entries for key, source in self._sources(entry).items()}
        self._files.write([KeyRow(key, sources.get(key, key), data) for key, data in vectors.items()])

    def _sources(self, entry: Entry) -> dict[str, str]:
        """For each of an entry's keys, the digest of the photo or the text that it is computed from."""
        sources = {
            key: next((photo for photo in entry.all_photos if key.startswith(photo)), digest(entry.definition))
            for key in embedding.digests(entry, self._encoder)
        }
        for text, part in ((entry.kind, Entry(entry.name, kind=entry.kind)), (entry.name, Entry(entry.name))):
            sources |= dict.fromkeys(embedding.digests(part, self._encoder), digest(text))
        return sources


class FrequencyCache:
    """The frequencies of a store's own names. They lie among its keys, and are pruned with them."""

    def __init__(self, store: Location) -> None:
        self._files = KeyFiles(store, "zipf")

    def of(self, names: Iterable[str]) -> dict[str, float]:
        """Return the frequencies of those names that the default vocabulary lacks."""
        new = set(names).difference(shipped_frequencies())
        found = {name: _FREQUENCY.unpack(data)[0] for name, data in self._files.read(new).items()}
        fresh = {name: frequency_of(name) for name in new.difference(found)}
        self._files.write([KeyRow(name, digest(name), _FREQUENCY.pack(zipf)) for name, zipf in fresh.items()])
        return found | fresh


def _chunks(entries: Iterable[Entry], size: Callable[[Entry], int]) -> Iterator[list[Entry]]:
    chunk, total = [], 0
    for entry in entries:
        chunk.append(entry)
        if (total := total + size(entry)) >= _SAVED_EVERY:
            yield chunk
            chunk, total = [], 0
    yield chunk
