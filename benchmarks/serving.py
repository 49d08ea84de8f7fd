"""Measures the figures in docs/serving.md, and prints them as Markdown tables."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

import requests
import torch
from torch.nn.functional import normalize

from benchmarks.tables import hardware, table
from nocrek import KnowledgeStore
from nocrek.captioning.pipeline import BATCH
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.exchange.files import default_entries
from nocrek.photos.files import photos_in
from nocrek.vocabulary import embedding
from nocrek.vocabulary.key_cache import KeyCache

_NOCREK = [sys.executable, "-m", "nocrek"]
_WARM_UP = BATCH  # The command line prints a whole batch at once.
_WORDS, _TURNS = 20, 4


def make_store(folder: Path, size: int) -> Path:
    """Make the default vocabulary, filled up with made-up entries whose keys are its own with noise."""
    store, encoder = KnowledgeStore.create(folder), embedding.default_encoder(torch.device("cpu"))
    entries = [Entry(f"item {n}", f"thing number {n}", f"items {n}") for n in range(size - len(store.entries()))]
    if entries:
        real = embedding.as_rows(embedding.shipped_vectors(encoder).values(), encoder.width).float()
        digests = [key for entry in entries for key in embedding.digests(entry, encoder)]
        torch.manual_seed(0)
        noisy = real[torch.randint(len(real), (len(digests),))] + 0.03 * torch.randn(len(digests), real.shape[1])
        vectors = dict(zip(digests, map(embedding.as_bytes, normalize(noisy, dim=-1).half()), strict=True))
        KeyCache(EntryTable(store.uri).location, encoder).write(vectors)
        EntryTable(store.uri).apply("import", [Edit(entry) for entry in entries])
    return folder


@contextmanager
def serving(store: Path) -> Iterator[str]:
    command = [*_NOCREK, "serve", "--knowledge", str(store), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stdout or () if line.startswith("Serving on")).split()[2]
        finally:
            server.terminate()


def command_line_rate(photos: Sequence[Path], store: Path) -> float:
    """Measure photos a second from the end of the first batch on, so that start-up does not count."""
    command = [*_NOCREK, "caption", "--knowledge", str(store), *map(str, photos)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        times = [time.monotonic() for _ in process.stdout or ()]
    return (len(times) - _WARM_UP) / (times[-1] - times[_WARM_UP - 1])


def timed(action: Callable[[], requests.Response]) -> float:
    started = time.monotonic()
    action().raise_for_status()
    return time.monotonic() - started


def spread(seconds: Sequence[float]) -> list[str]:
    return [f"{statistics.quantiles(seconds, n=20, method='inclusive')[cut]:.2f}" for cut in (9, 18)]


def load(address: str, photos: Sequence[Path], clients: int) -> tuple[float, list[float]]:
    def caption(photo: Path) -> float:
        return timed(lambda: requests.post(f"{address}/v1/captions", photo.read_bytes()))

    started = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        seconds = list(pool.map(caption, photos))
    return len(photos) / (time.monotonic() - started), seconds


def teach(address: str, photo: Path, number: int) -> tuple[float, float]:
    """Time a new word: seconds until its write is acknowledged, and until a caption retrieves it."""
    name, body = f"Gadget {number}", json.dumps({"definition": f"a small red tool with {number} handles"})
    write = timed(lambda: requests.put(f"{address}/v1/knowledge/{name}", body))
    read = timed(lambda: requests.post(f"{address}/v1/captions", photo.read_bytes(), params={"vocabulary": name}))
    return write, write + read


def teach_by_photos(address: str, photos: Sequence[Path], number: int) -> float:
    files = [("photos", (photo.name, photo.read_bytes())) for photo in photos[3 * number : 3 * number + 3]]
    return timed(lambda: requests.put(f"{address}/v1/knowledge/Rex {number}", files=files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photos")
    parser.add_argument("--count", type=int, default=96, help="photos in each measurement")
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    photos = photos_in(options.photos)[: _WARM_UP + options.count]
    print(hardware(), end="\n\n")
    sizes, words = (len(default_entries()), 100_000), []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        stores = [make_store(Path(scratch, str(size)), size) for size in sizes]
        captions = [["`nocrek caption`", sizes[0], "", f"{command_line_rate(photos, stores[0]):.2f}", "", ""]]
        addresses = [servers.enter_context(serving(store)) for store in stores]
        for address in addresses:
            load(address, photos[:_WARM_UP], options.clients)
        for clients, some in ((options.clients, photos[_WARM_UP:]), (1, photos[-_WORDS // _TURNS :])):
            # The servers take turns, since a shared machine's speed drifts.
            turns = [[load(address, some, clients) for address in addresses] for _ in range(_TURNS)]
            for size, results in zip(sizes, zip(*turns, strict=True), strict=True):
                rates, seconds = zip(*results, strict=True)
                rate = statistics.harmonic_mean(rates)
                captions.append(["server", size, clients, f"{rate:.2f}", *spread([*chain(*seconds)])])
        for size, address in zip(sizes, addresses, strict=True):
            writes, wholes = zip(*(teach(address, photos[0], number) for number in range(_WORDS)), strict=True)
            shown = [teach_by_photos(address, photos, number) for number in range(min(_WORDS, len(photos) // 3))]
            words.append([size, *spread(writes), *spread(wholes), *spread(shown)])
    table(["", "Entries", "Clients", "Photos/s", "p50, s", "p95, s"], captions)
    table(["Entries", "Write p50, s", "p95", "Write and caption p50, s", "p95", "By 3 photos p50, s", "p95"], words)


if __name__ == "__main__":
    main()
